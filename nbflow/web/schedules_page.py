"""The schedules page: each schedule, and its slots that have yet to be dealt with."""

from collections.abc import Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from nbflow.scheduler.problems import current_problems
from nbflow.scheduler.status import overview
from nbflow.scheduler.status import pause as pause_schedule
from nbflow.scheduler.timetable import label
from nbflow.scheduler.unfilled import dismiss, request_fill, unfilled_slots
from nbflow.store import Store
from nbflow.store.calendar import Calendar
from nbflow.store.slots import LATEST
from nbflow.web.handlers import fields, page, query_number, threaded, with_store
from nbflow.web.visitor import url

SLOTS_IN_OVERVIEW, SLOTS_LISTED = 5, 40


def schedules(request: Request, store: Store) -> Response:
    found = overview(store, current_problems(store.project), listed=SLOTS_IN_OVERVIEW)
    return page(request, "schedules.html", overview=found, dated=set(Calendar(store.database).series()), label=label)


def slots(request: Request, store: Store) -> Response:
    name = request.query_params.get("name", "")
    known = overview(store, current_problems(store.project), listed=0).schedules
    if not (schedule := next((each for each in known if each.name == name), None)):
        raise HTTPException(404, f"There is no schedule {name!r}.")
    last = query_number(request, "until") if "until" in request.query_params else LATEST
    found = unfilled_slots(store, name, schedule.timezone, last=last, limit=SLOTS_LISTED + 1)
    older = int(found[-1].time.timestamp()) if len(found) > SLOTS_LISTED else None
    return page(request, "slots.html", schedule=schedule, slots=found[:SLOTS_LISTED], older=older, label=label)


async def pause(request: Request) -> Response:
    sent = await fields(request)
    name, paused = sent.get("name", ""), sent.get("paused") != "false"
    await with_store(request, lambda _, store: pause_schedule(store, name, paused))
    return RedirectResponse(url("/schedules"), 303)


def _on_slots(path: str, act: Callable[[Store, str, str | None, str | None], object]) -> Route:
    """A form with a schedule's `name`, and with `from` and `to` unless it means all of its unfilled slots."""

    async def endpoint(request: Request) -> Response:
        sent = await fields(request)
        await with_store(request, lambda _, store: act(store, sent.get("name", ""), sent.get("from"), sent.get("to")))
        return RedirectResponse(url("/schedules"), 303)

    return Route(path, endpoint, methods=["POST"])


ROUTES = [
    threaded("/schedules", schedules),
    threaded("/schedules/slots", slots),
    Route("/schedules", pause, methods=["POST"]),
    _on_slots("/schedules/fill", request_fill),
    _on_slots("/schedules/dismiss", dismiss),
]
