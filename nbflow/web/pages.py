"""The GET handlers. Each runs in a worker thread with its own store, so that runs never wait for a page."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response, StreamingResponse

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Run, Status, Task
from nbflow.model.times import parse_date
from nbflow.scheduler.status import overview
from nbflow.store import Store
from nbflow.store.calendar import NOTEBOOK, SCHEDULE, Calendar
from nbflow.store.notifications import NotificationStore
from nbflow.web.calendar_view import CalendarView
from nbflow.web.details import TaskDetails
from nbflow.web.forms import Form, notebooks_in, typed_for
from nbflow.web.notebooks import POLICY, render_notebook
from nbflow.web.templating import address, render
from nbflow.web.timeline import path_to_cause

RUNS_LISTED, CHILDREN_LISTED, MESSAGES_LISTED = 20, 40, 50


def page(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    return HTMLResponse(render(template, project=request.app.state.project.folder.name, link=address, **values), code)


def runs(request: Request, store: Store) -> Response:
    status, series, until, before = (request.query_params.get(name, "") for name in ("status", "of", "until", "before"))
    if status not in ("", *Status):
        raise NbflowError(f"{status!r} is not a status. A run is one of: {', '.join(Status)}.")
    name = series.partition(":")[2] or None
    end = datetime.combine(_day(until) + timedelta(1), time()).timestamp() if until and not before else None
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
        runs=[(run, roots[run.id]) for run in listed if run.id in roots],
        causes={id: path_to_cause(store, root) for id, root in roots.items()},
        older=ids[-1] if len(found) > RUNS_LISTED else None,
        statuses=list(Status),
        series=[NOTEBOOK + source for source in store.runs.sources()]
        + [SCHEDULE + name for name in store.runs.schedules()],
        chosen={"status": status, "of": series, "until": until},
        before=before,
    )


def task(request: Request, store: Store) -> Response:
    run, found = locate(request, store)
    after, only_failed = _number(request, "after"), "trouble" in request.query_params
    details = TaskDetails(store, run, found, size=CHILDREN_LISTED, after=after, only_failed=only_failed)
    return page(request, "task.html", details=details)


def notifications(request: Request, store: Store) -> Response:
    run, _ = locate(request, store)
    found = NotificationStore(store.database).since(run.id, _number(request, "after"), MESSAGES_LISTED + 1)
    later = found[MESSAGES_LISTED - 1].id if len(found) > MESSAGES_LISTED else None
    return page(request, "notifications.html", root=store.runs.root(run), messages=found[:MESSAGES_LISTED], later=later)


def notebook(request: Request, store: Store) -> Response:
    path = _file(store.notebook(_attempt(request, store)), "output notebook")
    # `sandbox` holds even when the address is opened outside its frame.
    policy = f"sandbox; {POLICY}; frame-ancestors 'self'"
    return HTMLResponse(render_notebook(path), headers={"Content-Security-Policy": policy})


def download(request: Request, store: Store) -> Response:
    path = _file(store.notebook(_attempt(request, store)), "output notebook")
    name = re.sub(r"[^\w.-]", "_", path.name, flags=re.ASCII)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(_chunks(path), media_type="application/x-ipynb+json", headers=headers)


def log(request: Request, store: Store) -> Response:
    return StreamingResponse(_chunks(_file(store.log(_attempt(request, store)), "log")), media_type="text/plain")


def calendar(request: Request, store: Store) -> Response:
    calendar, start = Calendar(store.database), request.query_params.get("from")
    known = calendar.series()
    series = request.query_params.get("of") or next(iter(known), "")
    if series and series not in known:
        raise HTTPException(404, f"{series.partition(':')[2] or series} has no dates on the calendar.")
    span = calendar.span(series)
    view = span and CalendarView(store, series, span=span, start=_day(start) if start else None)
    return page(request, "calendar.html", known=known, series=series, view=view)


def schedules(request: Request, store: Store) -> Response:
    return page(request, "schedules.html", overview=overview(store), dated=set(Calendar(store.database).series()))


def start(request: Request, store: Store) -> Response:
    if source := request.query_params.get("notebook"):
        like = store.runs.get(request.query_params.get("like"))
        typed = typed_for(like) if like else {}
        return page(request, "form.html", form=Form(store.project, source), typed=typed, date="", problem="")
    return page(request, "start.html", notebooks=list(islice(notebooks_in(store.project), 500)))


def locate(request: Request, store: Store) -> tuple[Run, Task]:
    id = request.path_params["id"]
    if (found := store.tasks.get(id)) and (run := store.runs.get(found.run)):
        return run, found
    raise HTTPException(404, f"There is no run or task {id!r}. It may have been cleaned away.")


def _attempt(request: Request, store: Store) -> Task:
    _, latest = locate(request, store)
    number = _number(request, "attempt")
    for attempt in [latest, *store.tasks.attempts(latest.id)]:
        if number in (-1, attempt.attempt):
            return attempt
    raise HTTPException(404, f"{latest.name} has no attempt {number}.")


def _file(path: Path | None, what: str) -> Path:
    if not path or not path.is_file():
        raise HTTPException(404, f"This task has no {what}.")
    return path


def _chunks(path: Path) -> Iterator[bytes]:
    """Streams a file, without a promised length: it may grow or be replaced meanwhile."""
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            yield chunk


def _number(request: Request, name: str) -> int:
    text = request.query_params.get(name, "-1")
    if not re.fullmatch(r"-1|[0-9]{1,15}", text):
        raise NbflowError(f"{name}={text!r} is not a whole number.")
    return int(text)


def _day(text: str) -> date:
    if not 1800 < (day := parse_date(text)).year < 3000:
        raise NbflowError(f"{text} is too far from today.")
    return day
