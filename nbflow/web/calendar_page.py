"""The calendar page."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nbflow.store import Store
from nbflow.store.calendar import Calendar
from nbflow.web.calendar_view import CalendarView
from nbflow.web.handlers import page, parse_day, threaded


def calendar(request: Request, store: Store) -> Response:
    calendar, start = Calendar(store.database), request.query_params.get("from")
    known = calendar.series()
    series = request.query_params.get("of") or next(iter(known), "")
    if series and series not in known:
        raise HTTPException(404, f"{series.partition(':')[2] or series} has no dates on the calendar.")
    span = calendar.span(series)
    view = span and CalendarView(store, series, span=span, start=parse_day(start) if start else None)
    return page(request, "calendar.html", known=known, series=series, view=view)


ROUTES = [threaded("/calendar", calendar)]
