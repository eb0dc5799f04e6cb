"""The scheduler's loop: it records slots as they come due, and has them run."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError, describe
from nbflow.model.settings import Settings
from nbflow.model.wording import counted, plural
from nbflow.notifications.delivery import deliver
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.scheduler.catchup import come_due, edited
from nbflow.scheduler.dispatcher import SlotDispatcher
from nbflow.scheduler.problems import consequence
from nbflow.scheduler.schedules import CheckedSchedule, read_schedules, retention
from nbflow.scheduler.slot_queue import SlotQueue
from nbflow.scheduler.timetable import Timetable
from nbflow.store import Store, locks
from nbflow.store.cleaning import remove_old_runs
from nbflow.store.slots import SlotStore

POLL = 0.2  # for edits and for other processes' writes; a due time is waited for exactly
WARM_AHEAD = 60
WARM_EVERY = 10  # again, since a run may meanwhile have used up the Spark server


class SettingsWatcher:
    """Follows the edits of nbflow.toml and .env, and keeps the last good settings."""

    def __init__(self, project: Project, echo: Callable[[str], None]) -> None:
        self.settings = Settings()
        self.schedules: dict[str, CheckedSchedule] = {}
        self._project = project
        self._echo = echo
        self._seen = self._content()
        self._read: list[bytes] | None = None
        self.ever_good = False

    def poll(self) -> bool:
        """Reads the file if it has changed. Returns True if that gave new, good settings."""
        # An editor may empty the file before it writes, so a content counts only when it is seen twice.
        before, self._seen = self._seen, self._content()
        if self._seen != before or self._seen == self._read:
            return False
        try:
            settings = self._project.settings()
            schedules = read_schedules(settings)
        except NbflowError as error:
            self._read = self._seen
            self._echo(f"{error}\n{consequence(keeps_running=self.ever_good)}")
            return False
        if self._content() != self._seen:
            return False
        if schedules or self.schedules:
            self._echo(f"Read {counted(len(schedules), 'schedule')} from {SETTINGS_FILE}.")
        self.settings, self.schedules, self._read, self.ever_good = settings, schedules, self._seen, True
        return True

    def _content(self) -> list[bytes]:
        contents = []
        for name in (SETTINGS_FILE, ".env"):
            with suppress(OSError):  # reading the settings reports it
                contents.append((self._project.folder / name).read_bytes())
        return contents


async def run_scheduler(project: Project, launcher: Launcher, echo: Callable[[str], None]) -> None:
    """Runs the project's schedules until cancelled, then stops their runs. The next start resumes them."""
    with Store(project, create=True) as store, ExitStack() as held:
        slots, watcher, stood_by = SlotStore(store), SettingsWatcher(project, echo), False
        # One scheduler of a project works at a time. The others keep reading the settings, ready to take over.
        while True:
            watcher.poll()
            with suppress(NbflowError):
                held.enter_context(locks.own(slots.scheduler_lock))
                break
            if not stood_by:
                echo("Another scheduler is running this project's schedules. This one takes over when it stops.")
            stood_by = True
            await asyncio.sleep(POLL)
        if stood_by:
            echo("This scheduler has taken over.")
        dispatcher = SlotDispatcher(store, launcher, owner=held.enter_context(slots.new_owner()))
        await Scheduler(store, dispatcher, watcher, echo=echo).run()


class Scheduler:
    def __init__(
        self, store: Store, dispatcher: SlotDispatcher, watcher: SettingsWatcher, *, echo: Callable[[str], None]
    ) -> None:
        self._store = store
        self._slots = SlotStore(store)
        self._dispatcher = dispatcher
        self._watcher = watcher
        self._echo = echo
        self._queue = SlotQueue(store, dispatcher, echo)
        self._stored = self._slots.schedules()
        self._started = int(time.time())
        self._due: dict[str, float] = {}
        self._warmed: dict[tuple[str, ...], float] = {}
        self._settings_lock = ExitStack()
        self._has_settings = False
        self._reload()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._repeat(self._tick))
                group.create_task(self._repeat(self._deliver))
                group.create_task(self._repeat(self._clean))
        finally:
            self._dispatcher.cancel()
            await self._dispatcher.wait()
            self._settings_lock.close()

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        """Repeats the step for ever, also after errors that may pass, such as a full disk or a locked store."""
        said = ""
        while True:
            try:
                await step()
                said = ""
            except (NbflowError, OSError, sqlite3.OperationalError) as error:
                if describe(error) != said:
                    said = describe(error)
                    self._echo(f"The scheduler met a problem, and will keep trying: {said}")
                await asyncio.sleep(1)

    def _reload(self) -> None:
        """Makes the next tick look at every schedule, and unlists those that have left the file."""
        schedules = self._watcher.schedules
        self._due = dict.fromkeys(schedules, 0)
        self._warmed.clear()
        if not self._watcher.ever_good:
            return
        if not self._has_settings:
            self._settings_lock.enter_context(locks.own(self._slots.settings_lock))
            self._has_settings = True
        for name in self._stored.keys() - schedules.keys():
            self._stored[name] = replace(self._stored[name], listed=False)
            self._slots.put_schedule(self._stored[name])

    async def _tick(self) -> None:
        if self._watcher.poll():
            self._reload()
        schedules, now = self._watcher.schedules, int(time.time())
        paused = self._slots.paused()
        for name in [name for name, due in self._due.items() if due <= now]:
            self._record_due_slots(schedules[name], name in paused, now)
        self._queue.freed.clear()
        caught_up = {name: schedule for name, schedule in schedules.items() if self._due[name] > now}
        self._queue.start_due(caught_up, self._watcher.settings)
        self._store.database.flush()
        for name, schedule in caught_up.items():
            if self._due[name] < now + WARM_AHEAD and not (schedule.config.paused or name in paused):
                self._warm(schedule, now)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(POLL, min(self._due.values(), default=math.inf) - time.time())):
                await self._queue.freed.wait()

    def _record_due_slots(self, schedule: CheckedSchedule, paused: bool, now: int) -> None:
        """Records the slots up to now under the schedule as it was last listed, and then applies any edit."""
        if stored := self._stored.get(schedule.name):
            paused = paused or stored.held or not stored.listed
            slots, stored = come_due(stored, schedule.config.catchup, paused=paused, started=self._started, now=now)
            self._slots.add(slots)
        if not (stored and stored.cron) or Timetable(stored.cron, stored.timezone).after(stored.seen) > now:
            stored = edited(stored, schedule.stored(), now)
            self._due[schedule.name] = schedule.timetable.after(max(now, stored.seen))
        self._stored[schedule.name] = stored
        self._slots.put_schedule(stored)

    def _warm(self, schedule: CheckedSchedule, now: int) -> None:
        """Prepares the next run, unless one is under way: that may be what keeps a Spark server from being shared."""
        if now >= self._warmed.get(schedule.files, 0) + WARM_EVERY and not self._queue.is_running(schedule.name):
            self._warmed[schedule.files] = now
            self._dispatcher.warm(schedule, self._watcher.settings, due=self._due[schedule.name])

    async def _deliver(self) -> None:
        await asyncio.sleep(1)
        await deliver(self._store.project, settings=self._watcher.settings)

    async def _clean(self) -> None:
        settings, count = self._watcher.settings, 0
        limit = retention(settings)
        if limit is None:
            await asyncio.sleep(1)
            return
        for _ in remove_old_runs(self._store, limit):
            count += 1
            await asyncio.sleep(0)
        if count:
            self._echo(f"Removed {count} {plural('run', count)} older than {settings.retention}.")
        await asyncio.sleep(min(max(1, limit / 10), 600))
