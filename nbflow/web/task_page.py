"""The page of a run or of one of its tasks, with its log, its notifications and its buttons."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response, StreamingResponse
from starlette.routing import Route

from nbflow.driver.resuming.withheld import restore
from nbflow.model.errors import NbflowError
from nbflow.model.reuse import Resume
from nbflow.model.tasks import day_of
from nbflow.model.values import Typed, encode
from nbflow.scheduler.slot_runs import mended_run
from nbflow.store import Store, locks
from nbflow.store.notifications import NotificationStore
from nbflow.web.details import TaskDetails
from nbflow.web.forms import given
from nbflow.web.handlers import (
    chunks,
    existing_file,
    fields,
    locate,
    locate_attempt,
    page,
    query_number,
    threaded,
    with_store,
)
from nbflow.web.visitor import address, url

CHILDREN_LISTED, MESSAGES_LISTED = 40, 50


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
    return StreamingResponse(
        chunks(existing_file(store.log(locate_attempt(request, store)), "log")), media_type="text/plain"
    )


async def resume(request: Request) -> Response:
    """Finishes the task's run. With `redo`, only that task or date runs again, and what follows from it."""
    sent = await fields(request)
    run, task = await with_store(request, locate)
    redo = [sent["redo"]] if sent.get("redo") else []
    if run.by_hand:
        raise NbflowError(f"Run {run.id} was run by hand. Run its cells again, or start {run.source} from this page.")
    if not redo and not await with_store(request, lambda _, store: store.tasks.not_ok(run.id, limit=1)):
        raise NbflowError(f"Run {run.id} has finished, so there is nothing to resume.")
    if redo and (mended := await with_store(request, lambda _, store: mended_run(store, run, take=True))):
        await request.app.state.started.start(mended)
        return RedirectResponse(url(f"/runs/{mended.id}"), 303)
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
    return RedirectResponse(address(task) if day_of(task) else url(f"/runs/{run.id}"), 303)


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
