"""The list of runs."""

from datetime import datetime, time, timedelta

from starlette.requests import Request
from starlette.responses import Response

from nbflow.model.tasks import Status
from nbflow.store import Store
from nbflow.store.calendar import NOTEBOOK, SCHEDULE
from nbflow.views.facts import facts, path_to_cause
from nbflow.web.handlers import page, parse_day, threaded

RUNS_LISTED = 20


def runs(request: Request, store: Store) -> Response:
    status, series, until, before = (request.query_params.get(name, "") for name in ("status", "of", "until", "before"))
    name = series.partition(":")[2] or None
    end = datetime.combine(parse_day(until) + timedelta(1), time()).timestamp() if until and not before else None
    found = store.runs.newest(
        source=None if series.startswith(SCHEDULE) else name,
        schedule=name if series.startswith(SCHEDULE) else None,
        status=status or None,
        created_before=end,
        older_than_run=before or None,
        limit=RUNS_LISTED + 1,
    )
    listed = found[:RUNS_LISTED]
    ids = [run.id for run in listed]
    roots = store.tasks.by_id(ids)
    return page(
        request,
        "runs.html",
        runs=[(run, roots[run.id], facts(store, roots[run.id])) for run in listed if run.id in roots],
        causes={id: path_to_cause(store, root) for id, root in roots.items()},
        older=ids[-1] if len(found) > RUNS_LISTED else None,
        statuses=list(Status),
        series=[NOTEBOOK + source for source in store.runs.sources()]
        + [SCHEDULE + name for name in store.runs.schedules()],
        chosen={"status": status, "of": series, "until": until},
        before=before,
    )


ROUTES = [threaded("/", runs)]
