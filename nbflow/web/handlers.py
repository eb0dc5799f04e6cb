"""What the pages' handlers share: a thread with a store, and readers of a request's parts."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from datetime import date
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Run, Task
from nbflow.model.times import parse_date
from nbflow.scheduler.problems import current_problems
from nbflow.store import Store
from nbflow.store.slots import SlotStore
from nbflow.web.templating import render
from nbflow.web.visitor import address

T = TypeVar("T")

LARGEST_FORM = 4 << 20


def threaded(path: str, answer: Callable[[Request, Store], Response], method: str = "GET") -> Route:
    """A route whose handler runs in a worker thread with its own store, so that runs never wait for a page."""

    def count_and_answer(request: Request, store: Store) -> Response:
        request.state.unfilled = SlotStore(store).count_unfilled()
        return answer(request, store)

    async def endpoint(request: Request) -> Response:
        return await with_store(request, count_and_answer)

    return Route(path, endpoint, methods=[method])


async def with_store(request: Request, work: Callable[[Request, Store], T]) -> T:
    """Calls `work` in a thread with its own store, away from the event loop that drives the runs."""
    future: Future[T] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                with Store(request.app.state.project) as store:
                    answer = work(request, store)
                future.set_result(answer)
            except Exception as error:
                future.set_exception(error)

    # A pool's threads are waited for at exit, and a huge notebook that is being rendered would hold that up.
    threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        raise HTTPException(503, "The server is stopping.") from None


def page(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    project = request.app.state.project
    values |= {
        "problems": current_problems(project).sentences(project),
        "unfilled": getattr(request.state, "unfilled", 0),
    }
    title = f"{project.folder.name} ({project.profile})" if project.profile else project.folder.name
    return HTMLResponse(render(template, project=title, link=address, **values), code)


async def fields(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FORM:
            raise HTTPException(413, f"A form holds {LARGEST_FORM >> 20} MB at most. Use `nbflow run -f FILE`.")
    if body and not request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        raise HTTPException(415, "Send the fields as application/x-www-form-urlencoded.")
    try:
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=10_000)
    except ValueError:
        raise NbflowError("The form is not UTF-8 text, or has more than 10,000 fields.") from None
    # Browsers send every line break as CRLF.
    return {name: text.replace("\r\n", "\n") for name, text in pairs}


def locate(request: Request, store: Store) -> tuple[Run, Task]:
    id = request.path_params["id"]
    if (found := store.tasks.get(id)) and (run := store.runs.get(found.run)):
        return run, found
    raise HTTPException(404, f"There is no run or task {id!r}. It may have been cleaned away.")


def locate_attempt(request: Request, store: Store) -> Task:
    _, latest = locate(request, store)
    number = query_number(request, "attempt")
    for attempt in [latest, *store.tasks.attempts(latest.id)]:
        if number in (-1, attempt.attempt):
            return attempt
    raise HTTPException(404, f"{latest.name} has no attempt {number}.")


def existing_file(path: Path | None, what: str) -> Path:
    if not path or not path.is_file():
        raise HTTPException(404, f"This task has no {what}.")
    return path


def chunks(path: Path) -> Iterator[bytes]:
    """Streams a file, without a promised length: it may grow or be replaced meanwhile."""
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            yield chunk


def query_number(request: Request, name: str) -> int:
    text = request.query_params.get(name, "-1")
    if not re.fullmatch(r"-1|[0-9]{1,15}", text):
        raise NbflowError(f"{name}={text!r} is not a whole number.")
    return int(text)


def parse_day(text: str) -> date:
    if not 1800 < (day := parse_date(text)).year < 3000:
        raise NbflowError(f"{text} is too far from today.")
    return day
