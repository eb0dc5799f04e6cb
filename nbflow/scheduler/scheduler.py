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
from nbflow.notifications import deliver
from nbflow.project.folder import Project
from nbflow.scheduler.catchup import come_due, edited
from nbflow.scheduler.dispatcher import Dispatcher
from nbflow.scheduler.schedules import CheckedSchedule, retention
from nbflow.scheduler.taker import Taker
from nbflow.scheduler.timetable import Timetable
from nbflow.scheduler.watcher import SettingsWatcher
from nbflow.store import Store, locks
from nbflow.store.cleaning import remove_old_runs
from nbflow.store.slots import SlotStore

POLL = 0.2  # for edits and for other processes' writes; a due time is waited for exactly
WARM_AHEAD = 60


async def run_scheduler(project: Project, launcher: Launcher, remark: Callable[[str], None]) -> None:
    """Runs the project's schedules until cancelled, then stops their runs. The next start resumes them."""
    with Store(project, create=True) as store, ExitStack() as held:
        slots, watcher = SlotStore(store), SettingsWatcher(project, remark)
        await _take_turn(held, slots, watcher, remark)
        await Scheduler(store, Taker(store, launcher, held.enter_context(slots.owning())), watcher, remark).run()


async def _take_turn(
    held: ExitStack, slots: SlotStore, watcher: SettingsWatcher, remark: Callable[[str], None]
) -> None:
    """One scheduler of a project works at a time. The others keep reading the settings, ready to take over."""
    stood_by = False
    while True:
        watcher.poll()
        with suppress(NbflowError):
            held.enter_context(locks.own(slots.scheduler_lock))
            break
        if not stood_by:
            remark("Another scheduler is running this project's schedules. This one takes over when it stops.")
        stood_by = True
        await asyncio.sleep(POLL)
    if stood_by:
        remark("This scheduler has taken over.")


class Scheduler:
    def __init__(self, store: Store, taker: Taker, watcher: SettingsWatcher, remark: Callable[[str], None]) -> None:
        self._store = store
        self._slots = SlotStore(store)
        self._taker = taker
        self._watcher = watcher
        self._remark = remark
        self._dispatcher = Dispatcher(store, taker, remark)
        self._listings = self._slots.listings()
        self._watching = int(time.time())
        self._due: dict[str, float] = {}
        self._warmed: dict[tuple[str, ...], float] = {}
        self._begin()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._repeat(self._tick))
                group.create_task(self._repeat(self._deliver))
                group.create_task(self._repeat(self._clean))
        finally:
            await self._dispatcher.stop()

    async def _repeat(self, step: Callable[[], Awaitable[None]]) -> None:
        """A full disk or a locked store passes, so the scheduler outlasts it."""
        said = ""
        while True:
            try:
                await step()
                said = ""
            except (NbflowError, OSError, sqlite3.OperationalError) as error:
                if said != (said := describe(error)):
                    self._remark(f"The scheduler met a problem, and will keep trying: {said}")
                await asyncio.sleep(1)

    def _begin(self) -> None:
        """Have every schedule looked at anew."""
        schedules = self._watcher.schedules
        self._due = dict.fromkeys(schedules, 0)
        self._warmed.clear()
        for name in self._listings.keys() - schedules.keys() if self._watcher.ever_good else ():
            self._listings[name] = replace(self._listings[name], listed=False)
            self._slots.put_listing(self._listings[name])

    async def _tick(self) -> None:
        if self._watcher.poll():
            self._begin()
        schedules, now = self._watcher.schedules, int(time.time())
        paused = self._slots.paused()
        for name in [name for name, due in self._due.items() if due <= now]:
            self._record(schedules[name], name in paused, now)
        self._dispatcher.freed.clear()
        caught_up = {name: schedule for name, schedule in schedules.items() if self._due[name] > now}
        self._dispatcher.dispatch(caught_up, self._watcher.settings)
        self._store.database.flush()
        for name, schedule in caught_up.items():
            if self._due[name] < now + WARM_AHEAD and not (schedule.config.paused or name in paused):
                self._warm(schedule, now)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(POLL, min(self._due.values(), default=math.inf) - time.time())):
                await self._dispatcher.freed.wait()

    def _record(self, schedule: CheckedSchedule, paused: bool, now: int) -> None:
        """The time up to now belongs to the schedule as it was listed. Only then does an edit apply."""
        if listing := self._listings.get(schedule.name):
            paused = paused or listing.held or not listing.listed
            slots, listing = come_due(listing, schedule.config.catchup, paused, self._watching, now)
            self._slots.add(slots)
        if not (listing and listing.cron) or Timetable(listing.cron, listing.timezone).after(listing.seen) > now:
            listing = edited(listing, schedule.listing(), now)
            self._due[schedule.name] = schedule.timetable.after(max(now, listing.seen))
        self._listings[schedule.name] = listing
        self._slots.put_listing(listing)

    def _warm(self, schedule: CheckedSchedule, now: int) -> None:
        files = (schedule.config.run, *schedule.config.then)
        if now >= self._warmed.get(files, 0) + WARM_AHEAD:
            self._warmed[files] = now
            self._taker.warm(schedule, self._watcher.settings)

    async def _deliver(self) -> None:
        await asyncio.sleep(1)
        await deliver(self._store.project, settings=self._watcher.settings)

    async def _clean(self) -> None:
        settings, count = self._watcher.settings, 0
        limit = retention(settings)
        for _ in () if limit is None else remove_old_runs(self._store, limit):
            count += 1
            await asyncio.sleep(0)
        if count:
            self._remark(f"Removed {count} run{'s' * (count > 1)} older than {settings.retention}.")
        await asyncio.sleep(1 if limit is None else min(max(1, limit / 10), 600))
