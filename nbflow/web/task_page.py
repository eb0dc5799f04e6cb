"""The page of a run or of one of its tasks, with its log, its notifications and its buttons."""

import asyncio

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from nbflow.driver.resuming.withheld import restore
from nbflow.model.errors import NbflowError
from nbflow.model.reuse import Resume
from nbflow.model.tasks import day_of
from nbflow.model.values import Typed, encode
from nbflow.scheduler.slot_runs import replacement_run
from nbflow.store import Store, locks
from nbflow.store.notifications import NotificationStore
from nbflow.web.details import TaskDetails
from nbflow.web.forms import given
from nbflow.web.handlers import (
    existing_file,
    fields,
    locate,
    locate_attempt,
    page,
    query_number,
    threaded,
    with_store,
)
from nbflow.web.logs import readable_log
from nbflow.web.visitor import address, url

CHILDREN_LISTED, MESSAGES_LISTED = 40, 50


class _SecretsNeeded(NbflowError):
    """The run can't go on until its secrets are typed."""


def task(request: Request, store: Store) -> Response:
    run, found = locate(request, store)
    after, only_failed = query_number(request, "after"), "trouble" in request.query_params
    details = TaskDetails(store, run, found, size=CHILDREN_LISTED, after=after, only_failed=only_failed)
    return page(request, "task.html", details=details)


def notifications(request: Request, store: Store) -> Response:
    run, _ = locate(request, store)
    found = NotificationStore(store.database).since(run.id, query_number(request, "after"), MESSAGES_LISTED + 1)
    later = found[MESSAGES_LISTED - 1].id if len(found) > MESSAGES_LISTED else None
    return page(request, "notifications.html", root=store.runs.root(run), messages=found[:MESSAGES_LISTED], later=later)


def log(request: Request, store: Store) -> Response:
    path = existing_file(store.log(locate_attempt(request, store)), "log")
    return StreamingResponse(readable_log(path), media_type="text/plain")


async def resume(request: Request) -> Response:
    """Finishes the task's run. With `redo`, only that task or date runs again, and what follows from it."""
    sent = await fields(request)
    run, task = await with_store(request, locate)
    redo = [sent["redo"]] if sent.get("redo") else []
    if run.by_hand:
        raise NbflowError(f"Run {run.id} was run by hand. Run its cells again, or start {run.source} from this page.")
    secrets, started = given(sent), request.app.state.started

    def is_ending(_: Request, store: Store) -> bool:
        """Whether the run shows as ended while its driver still holds it, as when it sends its last messages."""
        root = store.runs.root(run)
        return not (root.status.active or root.retrying) and locks.is_alive(store.runs.folder(run.id))

    async def begin() -> str:
        while await with_store(request, is_ending):
            await asyncio.sleep(0.05)
        if not redo and await with_store(request, lambda _, store: locks.is_alive(store.runs.folder(run.id))):
            return run.id  # someone else was quicker
        if not redo and not await with_store(request, lambda _, store: store.runs.is_unfinished(run.id)):
            raise NbflowError(f"Run {run.id} has finished, so there is nothing to resume.")
        if redo and (replacement := await with_store(request, lambda _, store: replacement_run(store, run, take=True))):
            return str(await started.start(replacement))
        if run.withheld and not secrets:
            raise _SecretsNeeded("")
        typed = {name: encode(Typed(text)) for name, text in secrets.items() if text}
        restored = restore(request.app.state.project, run, typed)
        return str(await started.start(restored, Resume(tuple(redo), alone=bool(redo))))

    try:
        id = await started.once((run.id, *redo), begin, lasting=False)
    except NbflowError as refusal:
        if not (secrets or isinstance(refusal, _SecretsNeeded)):
            raise
        values = {"run": run, "task": task, "redo": redo, "typed": secrets, "problem": str(refusal)}
        return page(request, "secrets.html", 400 if secrets else 200, **values)
    return RedirectResponse(address(task) if day_of(task) and id == run.id else url(f"/runs/{id}"), 303)


def cancel(request: Request, store: Store) -> Response:
    run, task = locate(request, store)
    if run.by_hand:
        raise NbflowError(f"Run {run.id} is run by hand: stop its kernel.")
    if locks.is_alive(folder := store.runs.folder(run.id)):  # if it has just ended, its page says how
        locks.ask_to_cancel(folder)
    return RedirectResponse(address(task), 303)


ROUTES = [
    threaded("/runs/{id}", task),
    threaded("/tasks/{id}", task),
    threaded("/tasks/{id}/log", log),
    threaded("/runs/{id}/notifications", notifications),
    threaded("/tasks/{id}/cancel", cancel, "POST"),
    Route("/tasks/{id}/resume", resume, methods=["POST"]),
]
