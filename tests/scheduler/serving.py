"""Schedules for tests, and a store as a scheduler leaves it."""

from datetime import UTC, datetime

from msgspec.structs import replace

from nbflow.project.folder import Project
from nbflow.scheduler.schedules import read_schedules
from nbflow.store import Store
from nbflow.store.slots import SlotStore

JOB = '[schedules.job]\nrun = "job.ipynb"\n'
EVERY_SECOND = JOB + 'cron = "* * * * * *"\nparams = { day = "${yyyymmddhhmiss}" }\n'
YEARLY = JOB + 'cron = "@yearly"\n'
FOLLOWER = '[schedules.later]\nrun = "job.ipynb"\nafter = "job"\nparams = { label = "later:" }\n'
YEAR = datetime.now(UTC).year
NEW_YEAR = f"{YEAR}-01-01"
DUE = int(datetime(YEAR, 1, 1, tzinfo=UTC).timestamp())


def after_downtime(work, settings, years=1):
    """Leave the store as a scheduler would have that stopped just before that many New Years."""
    work.write("nbflow.toml", settings)
    project, seen = Project(work.folder), int(datetime(YEAR - years, 12, 31, tzinfo=UTC).timestamp())
    with Store(project, create=True) as store:
        for entry in read_schedules(project.settings()).values():
            SlotStore(store).put_schedule(replace(entry.stored(), seen=seen))


def statuses(slots):
    return [slot.status for slot in slots]


def settled(slots):
    return bool(slots) and not any(slot.owed for slot in slots)


def stop(server):
    server.terminate()
    server.wait()
    assert "Traceback" not in server.said(), server.said()
