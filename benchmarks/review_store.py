"""A store of any size for timing the review page, and the pages to time on it."""

import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from nbformat import v4

from nbflow.model.keys import digest
from nbflow.model.receipts import DataSet, Mode, Receipt
from nbflow.model.replies import RecordedReply, compress
from nbflow.model.tasks import Failure, Kind, Run, Status, Task, record_type
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.ledger import SealedReceipt
from nbflow.store.notifications import NewNotification, Notification, NotificationStore
from nbflow.store.partitions import DataSetRecord, key_of
from nbflow.store.replies import Transcripts, encode_entry, write_private
from nbflow.store.slots import Slot, SlotStatus, SlotStore, StoredSchedule
from nbflow.views import data_sets

BIG_RUN, BIG_SUBTASK, BIG_LOOP, LAST_ITEM = "big-run", "big-subtask", "big-loop", "last-item"

_SOURCE = "small.ipynb"
# In a bucket, so that no visit looks at the destination, which would make the small store's page the slower.
_ORDERS = DataSet("memory://orders", "parquet")

PAGES = [
    "/",
    "/?status=failed",
    "/?of=notebook:parent.ipynb&status=succeeded",
    "/?of=schedule:daily",
    f"/runs/{BIG_RUN}",
    f"/tasks/{BIG_SUBTASK}",
    f"/tasks/{BIG_LOOP}",
    f"/tasks/{BIG_LOOP}?trouble=1",
    f"/tasks/{LAST_ITEM}",
    f"/runs/{BIG_RUN}/notifications",
    f"/tasks/{LAST_ITEM}/replies/1",
    "/calendar",
    f"/calendar?of=data:{_ORDERS}&skip=10",
    f'/calendar?of=data:{_ORDERS}&in={{"account":"0"}}&day=2025-12-25',
    "/calendar?of=notebook:subtask.ipynb",
    "/calendar?of=schedule:daily",
    "/schedules",
    "/schedules/slots?name=daily",
    "/start",
    f"/start?notebook={_SOURCE}&like={BIG_RUN}",
    *(f"/tasks/{BIG_SUBTASK}/{part}" for part in ("notebook", "frame", "download", "log")),
]

_LAST_DAY = date(2025, 12, 31)
_DAYS = 1000
_FAILURE = Failure("ApiError: the server answered 500.")


def fill(project: Project, runs: int, items: int) -> None:
    """A daily schedule's runs, and then one run whose loop has this many dated items, each with a notification
    and a partition.

    Every seventh run and item has failed. Beyond a thousand days, the items are further accounts for the same days.
    """
    start = time.time() - 60 * runs
    (project.folder / "nbflow.toml").write_text(
        '[schedules.daily]\nrun = "parent.ipynb"\ncron = "0 6 * * *"\npaused = true\n'
    )
    with Store(project, create=True) as store:
        slots = SlotStore(store)
        slots.put_schedule(
            StoredSchedule("daily", "parent.ipynb", "0 6 * * *", None, "UTC", True, seen=int(time.time()))
        )
        for number in range(1, runs):
            day, failed = _LAST_DAY - timedelta(runs - 1 - number), number % 7 == 0
            run = _run(store, f"run-{number:06}", day, start + 60 * number, "daily")
            store.tasks.put(_task(run, run.id, None, Kind.NOTEBOOK, "parent.ipynb", failed, rows=100 + number % 50))
            due, status = int(run.logical_date.timestamp()), SlotStatus.FAILED if failed else SlotStatus.SUCCEEDED
            slots.add([Slot("daily", due, due - 86400, status, run=run.id)])
        run = _run(store, BIG_RUN, _LAST_DAY, start + 60 * runs, None)
        failures = len(range(6, items, 7))
        counts = {Status.SUCCEEDED: items - failures, Status.FAILED: failures}
        store.tasks.put(_task(run, run.id, None, Kind.NOTEBOOK, "parent.ipynb", True))
        store.tasks.put(_task(run, BIG_SUBTASK, run.id, Kind.NOTEBOOK, "subtask.ipynb", True, notebook=_SOURCE))
        _write_files(project, store.runs.folder(run.id))
        store.tasks.put(_task(run, BIG_LOOP, BIG_SUBTASK, Kind.LOOP, "fetch", True, total=items, counts=counts))
        notifications = NotificationStore(store.database)
        for first in range(0, items, _DAYS):
            batch = [_item(run, position, items) for position in range(first, min(first + _DAYS, items))]
            for item in batch:
                store.tasks.put(item)
            for item in batch:
                _save(store, run, item)
            for item in batch:
                text = f"fetch {item.day} {item.status}"
                notifications.add(
                    NewNotification(Notification(run.id, item.id, "item", "info", text, text, text, start)), ()
                )
            store.database.flush()
        store.partitions.register(record := DataSetRecord("orders", _ORDERS))
        store.partitions.add_user(record.key, "writes", "parent.ipynb")
        data_sets.summarize(store, record)
    reply = RecordedReply(request="", method="GET", url="/orders", fetched=start, status=200, body=compress(b"[]"))
    write_private(Transcripts(project, BIG_RUN).path(BIG_SUBTASK, LAST_ITEM), encode_entry(reply))


def _save(store: Store, run: Run, item: Task) -> None:
    """An item's receipt, or else its failure."""
    partition = {"account": str(item.params["item"]["account"]), "date": item.day}
    if not item.status.ok:
        store.partitions.fail(key_of("orders", partition), f"{run.id}/{item.id}")
        return
    receipt = Receipt(_ORDERS, partition, item.rows, run.created, "1:1", item.id, {"id": 0, "note": 3})
    place = {"data_set": "orders", "target": item.id, "path": f"{run.id}/{BIG_SUBTASK}/{BIG_LOOP}/{item.id}"}
    store.ledger.add(SealedReceipt(receipt), Mode.REPLACE, **place, run_created=run.created, revised=0)


def _write_files(project: Project, run_folder: Path) -> None:
    """A notebook to start, and the output notebook and log of a task."""
    run_folder.mkdir(exist_ok=True)
    notebook = v4.writes(v4.new_notebook(cells=[v4.new_code_cell("limit = 1", metadata={"tags": ["parameters"]})]))
    for folder in (project.folder, run_folder):
        (folder / _SOURCE).write_text(notebook)
    (run_folder / _SOURCE).with_suffix(".log").write_text("fetched a page\n" * 100)


def _run(store: Store, id: str, day: date, created: float, schedule: str | None) -> Run:
    moment = datetime(day.year, day.month, day.day, 6, tzinfo=UTC)
    run = Run(id, "parent.ipynb", created, moment, (moment - timedelta(1), moment), schedule=schedule)
    store.runs.add(run)
    return run


def _item(run: Run, position: int, items: int) -> Task:
    day = (_LAST_DAY - timedelta(position % _DAYS)).isoformat()
    id = LAST_ITEM if position == items - 1 else digest(position)
    params = {"item": {"day": day, "account": position // _DAYS}}
    fields = {"position": position, "day": day, "rows": 80 + position % 10, "params": params}
    return _task(run, id, BIG_LOOP, Kind.ITEM, day, position % 7 == 6, **fields)


def _task(run: Run, id: str, parent: str | None, kind: Kind, name: str, failed: bool, **fields) -> Task:
    status, error = (Status.FAILED, _FAILURE) if failed else (Status.SUCCEEDED, None)
    if kind == Kind.NOTEBOOK:
        fields["source"] = name
    times = {"started": run.created, "ended": run.created + 5}
    return record_type(kind)(id, run.id, parent, kind, name, status, error=error, **times, **fields)
