"""Which task the running code belongs to: the process's own, or an item of a loop inside it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TextIO

from nbflow.in_notebook.connection import has_driver, link
from nbflow.in_notebook.jupyter import shell
from nbflow.in_notebook.tracking.effects import Effects
from nbflow.in_notebook.tracking.transcripts import Transcript
from nbflow.model.protocol import NewCell, RegisterSecret
from nbflow.model.settings import Settings
from nbflow.project.folder import Project


@dataclass(slots=True)
class Item:
    """One attempt at an item, while its body runs."""

    id: str
    name: str
    value: Any
    index: int
    attempt: int
    outer: "Item | None"
    parallel: bool  # other items run beside it
    printed: list[tuple[TextIO, str]]
    announce: Callable[[], None] | None = None  # quick items are recorded only at their end, unless they ask something
    transcript: Transcript | None = None
    effects: Effects | None = None
    incomplete: str = ""  # why its record could not stand in for it
    reuse: bool | None = None  # its loop's, which the loops inside it go by unless they have their own


item: ContextVar[Item | None] = ContextVar("nbflow_item", default=None)
_cell: int | None = None
named_secrets: dict[str, str] = {}  # what each call of `secret` gave: the value, and its name
_concealed: set[str] = set()
_untold: list[tuple[str, str]] = []  # by hand, secrets wait here until something starts a driver


def task_id() -> str:
    """The asker to name in a request."""
    for _ in range(len(_untold)):
        link().ask(RegisterSecret(link().task_context.task, *_untold.pop()))
    current = item.get()
    if current is None:
        if not has_driver():
            _notice_cell()
        return link().task_context.task
    if current.announce:
        current.announce()
        current.announce = None
    return current.id


def _notice_cell() -> None:
    global _cell
    if (cell := shell() and shell().execution_count) != _cell:
        _cell = cell
        link().tell(NewCell(link().task_context.task))


def mark_incomplete(reason: str) -> None:
    """The running item, and each around it, has done something that only running it again would bring back."""
    current = item.get()
    while current:
        current.incomplete, current = reason, current.outer


def conceal(name: str, value: str) -> None:
    """Mask a credential in all that the run writes from now on."""
    if value and value not in _concealed:
        if has_driver() or item.get():
            link().ask(RegisterSecret(link().task_context.task, name, value))
        else:
            _untold.append((name, value))
        _concealed.add(value)


def settings() -> Settings:
    return link().task_context.settings if has_driver() else Project.find().settings()


def logical_date() -> datetime:
    """By hand it is now, so that a kernel left open overnight moves on."""
    return link().task_context.run.moment if has_driver() else datetime.now().astimezone()


def variables() -> dict[str, Any]:
    """The notebook's variables, parameters among them."""
    import __main__

    return vars(__main__)
