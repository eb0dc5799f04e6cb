"""The POST handlers. Each redirects to the page that shows its effect."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from nbflow.driver.resuming.withheld import restore
from nbflow.model.errors import NbflowError
from nbflow.model.reuse import Resume
from nbflow.model.tasks import day_of
from nbflow.model.values import Typed, encode
from nbflow.scheduler.status import pause as pause_schedule
from nbflow.store import Store, locks
from nbflow.web.forms import Form, given
from nbflow.web.pages import locate, page
from nbflow.web.templating import address

T = TypeVar("T")

LARGEST_FORM = 4 << 20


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
    threading.Thread(target=call, daemon=True).start()
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        raise HTTPException(503, "The server is stopping.") from None


async def start(request: Request) -> Response:
    sent = await _fields(request)
    form = await with_store(request, lambda _, store: Form(store.project, sent.get("notebook", "")))
    try:
        run = form.run(sent)
        await request.app.state.started.start(run)
    except NbflowError as refusal:
        return page(
            request, "form.html", 400, form=form, typed=form.echo(sent), date=sent.get("date", ""), problem=str(refusal)
        )
    return RedirectResponse(f"/runs/{run.id}", 303)


async def resume(request: Request) -> Response:
    """Finishes the task's run. With `redo`, only that task or date runs again, and what follows from it."""
    sent = await _fields(request)
    run, task = await with_store(request, locate)
    redo = [sent["redo"]] if sent.get("redo") else []
    if run.by_hand:
        raise NbflowError(f"Run {run.id} was run by hand. Run its cells again, or start {run.source} from this page.")
    if not redo and not await with_store(request, lambda _, store: store.tasks.not_ok(run.id, limit=1)):
        raise NbflowError(f"Run {run.id} has finished, so there is nothing to resume.")
    secrets = given(sent)

    def ask(problem: str = "") -> Response:
        return page(request, "secrets.html", 400 if problem else 200, run=run, task=task, redo=redo, problem=problem)

    if run.withheld and not secrets:
        return ask()
    try:
        typed = {name: encode(Typed(text)) for name, text in secrets.items() if text}
        await request.app.state.started.start(
            restore(request.app.state.project, run, typed), Resume(tuple(redo), alone=bool(redo))
        )
    except NbflowError as refusal:
        if not run.withheld:
            raise
        return ask(str(refusal))
    return RedirectResponse(address(task) if day_of(task) else f"/runs/{run.id}", 303)


def cancel(request: Request, store: Store) -> Response:
    run, task = locate(request, store)
    if run.by_hand:
        raise NbflowError(f"Run {run.id} is run by hand: stop its kernel.")
    if locks.is_alive(folder := store.runs.folder(run.id)):  # if it has just ended, its page says how
        locks.ask_to_cancel(folder)
    return RedirectResponse(address(task), 303)


async def pause(request: Request) -> Response:
    sent = await _fields(request)
    name, paused = sent.get("name", ""), sent.get("paused") != "false"
    await with_store(request, lambda _, store: pause_schedule(store, name, paused))
    return RedirectResponse("/schedules", 303)


async def _fields(request: Request) -> dict[str, str]:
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
