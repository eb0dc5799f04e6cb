"""The range of a backfill: a schedule, and its first and last time."""

from datetime import timedelta
from itertools import islice, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.keys import digest, keyed_digest
from nbflow.model.masking import Secrets, is_secret_name
from nbflow.model.settings import Schedule, Settings
from nbflow.model.tasks import Values
from nbflow.model.times import parse_moment
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.scheduler.schedules import CheckedSchedule, check_schedule_name, read_schedules
from nbflow.scheduler.timetable import DAY, Timetable
from nbflow.sources.flow_files import read_source
from nbflow.store.slots import EARLIEST, LATEST, Slot, SlotStore

MOST_SLOTS = 100_000


class BackfillRange(Struct, frozen=True):
    project: Project
    settings: Settings
    schedule: CheckedSchedule
    first: int
    last: int

    def slots(self, records: SlotStore, now: int) -> list[Slot]:
        """The range's slots up to `now`, in order. A slot that is stored comes as its record."""
        timetable, last = self.schedule.timetable, min(self.last, now)
        if self.first > last:
            return []
        times = list(islice(timetable.between(self.first - 1, last), MOST_SLOTS + 1))
        if len(times) > MOST_SLOTS:
            raise NbflowError(f"That is more than {MOST_SLOTS:,} slots. Backfill a shorter time.")
        nearby = records.between(self.schedule.name, self.first - DAY, last + DAY)
        # A day that was recorded under an earlier cron has had its slots: today's cron would run it a second time.
        settled = {timetable.moment(slot.time).date() for slot in nearby if timetable.after(slot.time - 1) != slot.time}
        slots = {
            time: Slot(self.schedule.name, time, since)
            for since, time in pairwise([timetable.before(self.first), *times])
            if timetable.moment(time).date() not in settled
        }
        slots |= {slot.time: slot for slot in nearby if self.first <= slot.time <= last}
        return [slots[time] for time in sorted(slots)]

    def ignores_dates(self, given: Values) -> bool:
        """Whether this is a notebook by day that shows no way of knowing which day it runs for."""
        if self.schedule.named:
            return False
        notebook = read_source(self.project.folder / self.schedule.config.run)
        clues = f"{notebook.text} {given} {self.settings.params}"
        return not (getattr(notebook, "subtasks", True) or "${" in clues or "context" in clues)


def read_range(name: str, first: str, last: str, given: Values) -> BackfillRange:
    """Reads the arguments of `nbflow backfill`. `name` is a schedule or else a file."""
    file = Path(name)
    project = Project.find(file if file.is_file() else None)
    settings = project.settings()
    if name in settings.schedules:
        schedule = read_schedules(settings)[name]
    elif file.is_file() or file.suffix == ".ipynb":
        schedule = _by_day(project, file, given)
    else:
        raise NbflowError(
            f"{name!r} is not a file, and {SETTINGS_FILE} has no such schedule.{suggestion(name, settings.schedules)}"
        )
    return _range(project, settings, schedule, first=first, last=last)


def schedule_range(project: Project, name: str, first: str | None, last: str | None) -> BackfillRange:
    """A range of a schedule in nbflow.toml. An end that is not given is open."""
    settings = project.settings()
    check_schedule_name(name, settings.schedules)
    return _range(project, settings, read_schedules(settings)[name], first=first, last=last)


def _range(
    project: Project, settings: Settings, schedule: CheckedSchedule, *, first: str | None, last: str | None
) -> BackfillRange:
    start = EARLIEST if first is None else _bound(schedule.timetable, first, end=False)
    end = LATEST if last is None else _bound(schedule.timetable, last, end=True)
    if end < start:
        raise NbflowError(f"--to {last} lies before --from {first}.")
    return BackfillRange(project, settings, schedule, first=start, last=end)


def _by_day(project: Project, file: Path, given: Values) -> CheckedSchedule:
    """A daily schedule for a file. Each set of parameters has its own slots; `Secret` ones don't count."""
    declared, source = read_source(file.resolve()).parameters or {}, project.relative(file)
    secret = {name for name in given.keys() - declared.keys() if is_secret_name(name)}
    secret |= {name for name, parameter in declared.items() if parameter.secret}
    by_name = {name for name, parameter in declared.items() if parameter.known_by_name}
    public = [[name, given[name]] for name in sorted(given.keys() - secret)]
    schedule = CheckedSchedule(f"{source}#{digest(public)}", Schedule(source), Timetable("@daily", "UTC"), named=False)
    held = Secrets()
    for name, value in public:
        held.find(name, value)
    if secret == by_name and not held.known:
        return schedule
    identity = [[name, given[name]] for name in sorted(given.keys() - by_name)]
    return replace(schedule, name=f"{source}#{keyed_digest(project.digest_key(), identity)}", former_name=schedule.name)


def _bound(timetable: Timetable, text: str, end: bool) -> int:
    moment = parse_moment(text)
    if not 1900 <= moment.year < 9999:
        raise NbflowError(f"{text!r} is out of range. Years from 1900 to 9998 are allowed.")
    if moment.tzinfo:
        return int(moment.timestamp())
    if not end:
        return timetable.instant(moment)
    if {"T", " "} & set(text.strip()):  # a time that clocks show twice takes in both
        second = moment.replace(tzinfo=ZoneInfo(timetable.timezone), fold=1)
        return max(timetable.instant(moment), int(second.timestamp()))
    return timetable.instant(moment + timedelta(days=1)) - 1
