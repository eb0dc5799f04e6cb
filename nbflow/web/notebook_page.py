"""A task's output notebook, to read or to download, and the scripts that show it."""

import re
from collections.abc import Callable
from functools import cache
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from nbflow.model.tasks import Task, source_of
from nbflow.rendering import charts
from nbflow.rendering.documents import SANDBOX, policy, render_frame, static
from nbflow.rendering.sanitizing import Surroundings
from nbflow.store import Store
from nbflow.web.handlers import chunks, existing_file, locate_attempt, page, threaded
from nbflow.web.visitor import address


def alone(request: Request, store: Store) -> Response:
    task = locate_attempt(request, store)
    existing_file(store.notebook(task), "output notebook")
    return page(request, "notebook.html", task=task)


def frame(request: Request, store: Store) -> Response:
    # The task is read before its file, so that a notebook that is called finished is.
    task = locate_attempt(request, store)
    path = existing_file(store.notebook(task), "output notebook")
    file = path.stat()
    version = f'"{file.st_mtime_ns}-{file.st_size}"' if task.status.active else ""
    if version and request.headers.get("if-none-match") == version:
        return Response(status_code=304)
    document = render_frame(path, surroundings(store, task, address), watch=version)
    # `sandbox` holds even when the address is opened outside its frame.
    headers = {"Content-Security-Policy": f"sandbox {SANDBOX}; {policy()}; frame-ancestors 'self'"}
    return HTMLResponse(document.html, headers=headers)


def download(request: Request, store: Store) -> Response:
    path = existing_file(store.notebook(locate_attempt(request, store)), "output notebook")
    plain = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)
    headers = {"Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(path.name)}"}
    return StreamingResponse(chunks(path), media_type="application/x-ipynb+json", headers=headers)


def script(request: Request) -> Response:
    name = request.path_params["name"]
    if name == "host":
        return Response(static("host.js"), media_type="text/javascript")
    if name not in charts.PACKAGES or not charts.is_installed(name):
        raise HTTPException(404, f"There is no script {name!r}.")
    headers = {"Cache-Control": "private, max-age=3600"}
    return Response(charts.javascript(name), headers=headers, media_type="text/javascript")


def surroundings(store: Store, task: Task, link: Callable[[Task], str | None]) -> Surroundings:
    """A link to another notebook leads to the first task of this run that ran it."""

    @cache
    def first_tasks() -> dict[str, Task]:
        return {step.source: step for step in reversed(store.tasks.steps(task.run))}

    def address_of(source: str) -> str | None:
        return link(first_tasks()[source]) if source in first_tasks() else None

    return Surroundings(store.project.folder, source_of(task), address_of)


ROUTES = [
    threaded("/tasks/{id}/notebook", alone),
    threaded("/tasks/{id}/frame", frame),
    threaded("/tasks/{id}/download", download),
    Route("/static/notebooks/{name}.js", script),
]
