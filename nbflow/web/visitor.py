"""Whom the request under way is from, and the path that the page is served under."""

from contextvars import ContextVar
from typing import NamedTuple

from starlette.exceptions import HTTPException

from nbflow.model.tasks import Task


class Visitor(NamedTuple):
    owner: bool = False
    prefix: str = ""  # the public URL's path


# Not a template's variable, which imported macros would not see. Outside a request, as in a report, it is a viewer.
current: ContextVar[Visitor] = ContextVar("visitor", default=Visitor())  # noqa: B039


def url(path: str) -> str:
    """The link to a route's path, like `/calendar`. Every link, form and redirect goes through here."""
    return current.get().prefix + path


def address(task: Task) -> str:
    return url(f"/tasks/{task.id}" if task.parent else f"/runs/{task.id}")


def is_owner() -> bool:
    return current.get().owner


def require_owner() -> None:
    if not is_owner():
        raise HTTPException(403, "This needs the owner's token. You are signed in with the viewer's, which only reads.")
