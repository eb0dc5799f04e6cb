"""What won't run: the mistakes in nbflow.toml, and the schedules whose next run would be refused."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from nbflow.driver.resuming.withheld import known_secrets
from nbflow.model.errors import NbflowError, describe
from nbflow.model.settings import Settings
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.scheduler.schedules import CheckedSchedule, read_schedules
from nbflow.scheduler.slot_runs import SlotRuns
from nbflow.store.slots import Slot, scheduler_has_settings


class Problems(Struct, frozen=True):
    error: str | None = None  # what is wrong with nbflow.toml
    refusals: dict[str, str] = {}  # by schedule: why its next run won't start

    def sentences(self, project: Project) -> list[str]:
        if not self.error:
            return [f"Schedule {name} won't run. {cause}" for name, cause in self.refusals.items()]
        return [f"{self.error}\n{consequence(keeps_running=scheduler_has_settings(project))}"]


_Stamps = dict[Path, object]
_last_found: dict[Project, tuple[_Stamps, Problems]] = {}


def consequence(*, keeps_running: bool) -> str:
    """What a broken nbflow.toml means for the schedules."""
    return f"{'The last good schedules keep running' if keeps_running else 'No schedule runs'} until this is mended."


def _refusals(project: Project, settings: Settings, schedules: Mapping[str, CheckedSchedule]) -> dict[str, str]:
    found, now = {}, int(time.time())
    for name, schedule in schedules.items():
        runs = SlotRuns(project, schedule, settings)
        try:
            runs.check(runs.new(Slot(name, now, now)))
        except (NbflowError, OSError) as error:
            found[name] = known_secrets(project).text(describe(error))
    causes = dict(found)
    for name, schedule in schedules.items():
        upstream = schedule.config.after
        while upstream and upstream not in causes:
            upstream = schedules[upstream].config.after
        if upstream:
            found.setdefault(name, f"It runs after {upstream}.")
    return found


def current_problems(project: Project) -> Problems:
    """Every page asks, so this looks again only when a file that the problems depend on has changed."""
    last = _last_found.get(project)
    if not last or _stamps(last[0]) != last[0]:
        last = _last_found[project] = _find(project)
    return last[1]


def _find(project: Project) -> tuple[_Stamps, Problems]:
    stamps = _stamps([project.folder / SETTINGS_FILE, project.folder / ".env"])
    try:
        settings = project.settings()
        schedules = read_schedules(settings)
    except NbflowError as error:
        return stamps, Problems(str(error))
    stamps |= _stamps({project.folder / file for schedule in schedules.values() for file in schedule.files})
    return stamps, Problems(None, _refusals(project, settings, schedules))


def _stamps(paths: Iterable[Path]) -> _Stamps:
    stamps: _Stamps = dict.fromkeys(paths)
    for path in stamps:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_ctime_ns, status.st_size)
    return stamps
