"""The schedules of nbflow.toml, checked."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSimError
from msgspec import Struct

from nbflow.model.env_variables import UnsetVariable
from nbflow.model.errors import NbflowError, closest, suggestion
from nbflow.model.settings import Schedule, Settings
from nbflow.model.tasks import Values
from nbflow.model.times import seconds
from nbflow.model.values import encode_all
from nbflow.project.folder import SETTINGS_FILE
from nbflow.scheduler.timetable import NICKNAMES, Timetable, label
from nbflow.store.cleaning import age
from nbflow.store.slots import StoredSchedule


class CheckedSchedule(Struct, frozen=True):
    """A schedule with its settings parsed. A notebook that is backfilled by day gets one too."""

    name: str  # what its slots are stored under
    config: Schedule
    timetable: Timetable  # for one that runs after another, that one's
    params: Values = {}
    timeout: float | None = None
    heal: float = 0  # seconds
    unset: str = ""  # the error for a parameter whose variable is not set
    named: bool = True  # it is in nbflow.toml
    former_name: str | None = None  # what its slots were stored under while masked values were not told apart

    @property
    def files(self) -> tuple[str, ...]:
        return (self.config.run, *self.config.then)

    def label(self, time: int) -> str:
        return label(self.timetable.moment(time))

    def stored(self) -> StoredSchedule:
        config = self.config
        return StoredSchedule(
            self.name, config.run, config.cron, after=config.after, timezone=self.timetable.timezone, held=config.paused
        )


def read_schedules(settings: Settings) -> dict[str, CheckedSchedule]:
    """Raises NbflowError for the first mistake in the schedules or the retention."""
    retention(settings)
    for name, schedule in settings.schedules.items():
        with _at_setting(f"schedules.{name}"):
            if (schedule.cron is None) == (schedule.after is None):
                raise NbflowError('it needs exactly one of cron (like "0 6 * * *") and after (another schedule).')
    return {name: _checked(name, settings.schedules) for name in settings.schedules}


def check_schedule_name(name: str, schedules: Mapping[str, object]) -> None:
    if name not in schedules:
        raise NbflowError(f"{SETTINGS_FILE} has no schedule {name!r}.{suggestion(name, schedules)}")


def retention(settings: Settings) -> float | None:
    with _at_setting("retention"):
        return None if settings.retention is None else age(settings.retention)


@contextmanager
def _at_setting(key: str) -> Iterator[None]:
    try:
        yield
    except NbflowError as error:
        raise NbflowError(f"{SETTINGS_FILE}: {key}: {error}") from None


def _checked(name: str, schedules: Mapping[str, Schedule]) -> CheckedSchedule:
    schedule, first = schedules[name], _first(name, schedules)
    timetable = _timetable(first, schedules[first])
    with _at_setting(f"schedules.{name}.timezone"):
        if schedule.timezone not in (None, timetable.timezone):
            raise NbflowError(
                f"it runs after {first}, so it has that one's zone, {timetable.timezone}. Leave this out."
            )
    with _at_setting(f"schedules.{name}.timeout"):
        timeout = None if schedule.timeout is None else seconds(schedule.timeout)
        if timeout == 0:
            raise NbflowError("no run would finish. Write a duration like 30m, or leave this out for no limit.")
    with _at_setting(f"schedules.{name}.heal"):
        heal = 0 if schedule.heal is None else age(schedule.heal)
    with _at_setting(f"schedules.{name}.params"):
        params = {key: value for key, value in schedule.params.items() if not isinstance(value, UnsetVariable)}
        unset = " ".join(str(value) for key, value in schedule.params.items() if key not in params)
        return CheckedSchedule(
            name, schedule, timetable, params=encode_all(params, "parameter"), timeout=timeout, heal=heal, unset=unset
        )


def _first(name: str, schedules: Mapping[str, Schedule]) -> str:
    """Follows `after` from this schedule, and returns the name of the one that has a cron."""
    path = [name]
    while (after := schedules[path[-1]].after) is not None:
        with _at_setting(f"schedules.{path[-1]}.after"):
            if after not in schedules:
                raise NbflowError(f"the file has no schedule {after!r}.{suggestion(after, schedules)}")
            if after in path:
                cycle = " after ".join([*path[path.index(after) :], after])
                raise NbflowError(f"{cycle} is a cycle, so none of them would run. Give one of them a cron instead.")
        path.append(after)
    return path[-1]


def _timetable(name: str, schedule: Schedule) -> Timetable:
    timetable = Timetable(schedule.cron or "", "UTC" if schedule.timezone is None else schedule.timezone)
    with _at_setting(f"schedules.{name}.timezone"):
        try:
            ZoneInfo(timetable.timezone)
        except (KeyError, ValueError, OSError):
            raise NbflowError(
                f"{timetable.timezone!r} is not a time zone.{closest(timetable.timezone, available_timezones())}"
                " Allowed: IANA names, like UTC or America/New_York."
            ) from None
    with _at_setting(f"schedules.{name}.cron"):
        try:
            timetable.after(int(time.time()))
        except (CronSimError, ValueError, StopIteration) as error:
            problem = {CronSimError: str(error).lower(), ValueError: "too few fields"}.get(type(error), "never due")
            raise NbflowError(
                f"{schedule.cron!r} is not a usable cron expression ({problem}). Allowed: minute (0-59), hour (0-23),"
                ' day of month (1-31), month (1-12) and day of week (0-7), like "30 6 * * mon-fri"; the same with'
                f" seconds first; or {', '.join(NICKNAMES)}."
            ) from None
    return timetable
