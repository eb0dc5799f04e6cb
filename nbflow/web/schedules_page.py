"""The schedules page."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from nbflow.scheduler.status import overview
from nbflow.scheduler.status import pause as pause_schedule
from nbflow.store import Store
from nbflow.store.calendar import Calendar
from nbflow.web.handlers import fields, page, threaded, with_store
from nbflow.web.visitor import url


def schedules(request: Request, store: Store) -> Response:
    return page(request, "schedules.html", overview=overview(store), dated=set(Calendar(store.database).series()))


async def pause(request: Request) -> Response:
    sent = await fields(request)
    name, paused = sent.get("name", ""), sent.get("paused") != "false"
    await with_store(request, lambda _, store: pause_schedule(store, name, paused))
    return RedirectResponse(url("/schedules"), 303)


ROUTES = [threaded("/schedules", schedules), Route("/schedules", pause, methods=["POST"])]
