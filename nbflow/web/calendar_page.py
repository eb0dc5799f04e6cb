"""The calendar page, and its buttons."""

from collections.abc import Mapping
from datetime import date

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from nbflow.driver.data_sets.reconciler import Reconciler
from nbflow.store import Store
from nbflow.store.calendar import NOTEBOOK, Calendar
from nbflow.store.partitions import DataSetRecord
from nbflow.store.series import SeriesStore
from nbflow.views import data_sets
from nbflow.web.calendar.months import MARKS, PROBLEMS_LISTED
from nbflow.web.calendar.of_data_set import DATA, SERIES_LISTED, Choice, DataCalendar, calendar_link
from nbflow.web.calendar.of_runs import RunCalendar
from nbflow.web.handlers import fields, page, parse_day, query_number, threaded, with_store

_CONSTANTS = {"MARKS": MARKS, "PROBLEMS_LISTED": PROBLEMS_LISTED, "SERIES_LISTED": SERIES_LISTED, "DATA": DATA}


def calendar(request: Request, store: Store) -> Response:
    asked, records = request.query_params, store.partitions.data_sets()
    # A notebook that saves dates as partitions is shown by its data.
    writers = {NOTEBOOK + source for source in SeriesStore(store.database).dated_writers()}
    of_runs = [series for series in Calendar(store.database).series() if series not in writers]
    chosen = asked.get("of", "")
    if chosen in writers or not chosen:
        chosen = _most_pressing(store, records, chosen.removeprefix(NOTEBOOK), or_else=of_runs)
    start, skipped = _day(asked, "from"), max(0, query_number(request, "skip"))
    view: DataCalendar | RunCalendar | None = None
    if chosen.startswith(DATA):
        series_skipped = query_number(request, "more") if asked.get("more", "").isdecimal() else None
        choice = Choice(
            asked.get("in"), start, _day(asked, "day"), problems_skipped=skipped, series_skipped=series_skipped
        )
        view = DataCalendar(store, _record(store, chosen), choice)
    elif chosen in of_runs:
        view = RunCalendar(store, chosen, start=start, around=_day(asked, "day"), problems_skipped=skipped)
    elif chosen:
        raise HTTPException(404, f"{chosen.partition(':')[2] or chosen} has no dates on the calendar.")
    values = {"records": records, "of_runs": of_runs, "chosen": chosen, "view": view, "skipped": skipped}
    kept = {name: asked[name] for name in ("in", "from", "day") if name in asked} | {"of": chosen}
    return page(request, "calendar.html", 200, **values, **_CONSTANTS, kept=kept, data_sets=data_sets)


def _most_pressing(store: Store, records: list[DataSetRecord], writer: str, *, or_else: list[str]) -> str:
    """The data set with dates that most needs a look. With a `writer`, only among those that it writes."""
    summaries = [data_sets.summarize(store, record) for record in records]
    totals = {each.record.name: each.total for each in summaries if not writer or writer in each.written_by}
    dated = [name for name, total in totals.items() if total.first]
    if dated:
        return DATA + max(
            dated, key=lambda name: (totals[name].failed > 0, totals[name].problems > 0, totals[name].last)
        )
    return next(iter([*or_else, *(DATA + name for name in totals)]), "")


def _day(asked: Mapping[str, str], name: str) -> date | None:
    return parse_day(asked[name]) if asked.get(name) else None


def _record(store: Store, chosen: str) -> DataSetRecord:
    for record in store.partitions.data_sets():
        if DATA + record.name == chosen:
            return record
    raise HTTPException(404, f"No run has used a data set {data_sets.shown(chosen.removeprefix(DATA))!r}.")


async def mark_fine(request: Request) -> Response:
    """Marks the partitions of a series from `first` to `last` as fine, or only the one with the `label`."""
    sent = await fields(request)
    series, first, last, label = (sent.get(name, "") for name in ("in", "first", "last", "label"))

    def mark(_: Request, store: Store) -> str:
        record = _record(store, sent.get("of", ""))
        data_sets.summarize(store, record)
        partitions = store.partitions.of_series(record.key, series, first=first, last=last)
        found = [each for each in partitions if label in ("", each.label)]
        data_sets.mark_fine(store, record.key, found, fine=sent.get("fine") != "false")
        return calendar_link(record.name, series, first) if found else calendar_link(record.name)

    return RedirectResponse(await with_store(request, mark), 303)


async def compare(request: Request) -> Response:
    sent = await fields(request)

    def work(_: Request, store: Store) -> str:
        Reconciler(store).compare(record := _record(store, sent.get("of", "")))
        return calendar_link(record.name)

    return RedirectResponse(await with_store(request, work), 303)


ROUTES = [
    threaded("/calendar", calendar),
    Route("/calendar/fine", mark_fine, methods=["POST"]),
    Route("/calendar/compare", compare, methods=["POST"]),
]
