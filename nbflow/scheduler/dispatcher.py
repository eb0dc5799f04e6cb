"""Sees each slot that the scheduler owes to an end. After a crash it does just what it does at any other time."""

import asyncio
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from nbflow.driver.resuming.withheld import known_secrets
from nbflow.model.errors import describe
from nbflow.model.settings import Settings
from nbflow.model.tasks import Status, Task
from nbflow.notifications import post
from nbflow.scheduler.schedules import CheckedSchedule
from nbflow.scheduler.taker import Taker
from nbflow.scheduler.timetable import label
from nbflow.store import Store, locks
from nbflow.store.runs import KILLED
from nbflow.store.slots import Slot, SlotStatus, SlotStore

MOST_STARTS = 5  # a run may itself be what brings the machine down
OVERLAP = "The run before it was still going."


class _Work(NamedTuple):
    task: asyncio.Task[None]
    started: float


class Dispatcher:
    def __init__(self, store: Store, taker: Taker, remark: Callable[[str], None]) -> None:
        self.freed = asyncio.Event()
        self._store = store
        self._slots = SlotStore(store)
        self._taker = taker
        self._remark = remark
        self._active: dict[str, dict[int, _Work]] = defaultdict(dict)
        self._stopping = False

    def dispatch(self, schedules: Mapping[str, CheckedSchedule], settings: Settings) -> None:
        paused = self._slots.paused()
        room = settings.workers - sum(map(len, self._active.values()))
        for schedule in (schedules[name] for name in self._slots.owing() if name in schedules):
            active, overlap = self._active[schedule.name], schedule.config.overlap
            if overlap == "skip" and active:
                started = min(work.started for work in active.values())
                self._slots.pass_over(schedule.name, SlotStatus.MISSED, OVERLAP, later_than=started)
            self._report_missed(schedule, settings)
            if schedule.config.paused or schedule.name in paused:
                self._slots.pass_over(schedule.name, SlotStatus.PAUSED)
                continue
            most = max(1, settings.workers // 2) if overlap == "allow" else 1
            for slot in self._slots.queue(schedule.name, most) if room > 0 else ():
                if room > 0 and len(active) < most and slot.time not in active and self._is_free(slot):
                    active[slot.time] = _Work(asyncio.create_task(self._see_to(schedule, settings, slot)), time.time())
                    room -= 1

    async def stop(self) -> None:
        self._stopping = True
        tasks = [work.task for active in self._active.values() for work in active.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _is_free(self, slot: Slot) -> bool:
        """One of our own that isn't active is one whose end could not be written."""
        return not self._slots.is_taken(replace(slot, owner=None) if slot.owner == self._taker.owner else slot)

    async def _see_to(self, schedule: CheckedSchedule, settings: Settings, slot: Slot) -> None:
        try:
            root = self._taker.root(slot)
            if root and not self._was_cut_off(slot, root):
                self._close(schedule, settings, slot, None)
            elif slot.starts >= MOST_STARTS:
                self._close(
                    schedule, settings, slot, f"Its run was cut off {slot.starts} times, so it is not resumed again."
                )
            else:
                await self._run(schedule, settings, slot)
            self.freed.set()
        finally:
            del self._active[schedule.name][slot.time]

    def _is_final(self, root: Task) -> bool:
        return root.status.ok or locks.asked_to_cancel(self._store.runs.folder(root.run))

    def _was_cut_off(self, slot: Slot, root: Task) -> bool:
        if self._is_final(root):
            return False
        if root.status == Status.CANCELLED:  # by a scheduler that stopped, or that died while it was stopping
            return slot.status == SlotStatus.WAITING or slot.owner is not None
        return slot.status == SlotStatus.WAITING or root.status.active or root.retrying or root.error == KILLED

    async def _run(self, schedule: CheckedSchedule, settings: Settings, slot: Slot) -> None:
        taker, stored = self._taker, self._taker.stored(slot)
        new = taker.new(schedule, settings, slot, {})
        if not (taken := taker.take(slot, slot, stored or new)):
            return
        self._say(schedule, slot, f"{'resumed' if stored else 'started'}, run {taken.run}")
        try:
            await taker.drive(taker.resumed(stored, new, settings) if stored else new, settings)
        except Exception as error:  # whatever it is, it must cost only this slot
            if self._is_free(taken):  # else a `nbflow resume` got there first, and its end counts
                self._close(schedule, settings, self._slots.get(slot.schedule, slot.time) or taken, describe(error))
            return
        except asyncio.CancelledError:  # while its notifications went out
            pass
        root = taker.root(taken)
        # Failed counts too: a shutdown may signal the kernel a moment before the server.
        if self._stopping and not (root and self._is_final(root)):
            taker.release(taken, status=SlotStatus.WAITING, owed=True)
            self._say(schedule, slot, "was stopped, and will be resumed at the next start")
        else:
            self._say(schedule, slot, taker.release(taken).status)

    def _close(self, schedule: CheckedSchedule, settings: Settings, slot: Slot, problem: str | None) -> None:
        """End a slot that no run will end."""
        if not self._slots.swap(slot, replace(slot, owner=self._taker.owner)):
            return
        if not problem:
            self._taker.release(slot)
            return
        note, when = known_secrets(self._store.project).text(problem), label(schedule.timetable.moment(slot.time))
        self._tell(schedule, settings, f"failed {slot.time}", f"could not run for {when}. {note}", slot.time, slot.time)
        self._taker.release(slot, status=SlotStatus.FAILED, note=note)

    def _report_missed(self, schedule: CheckedSchedule, settings: Settings) -> None:
        for note, count, first, last in self._slots.unreported(schedule.name):
            start, end = (label(schedule.timetable.moment(time)) for time in (first, last))
            which = f"its slot at {start}" if count == 1 else f"{count:,} slots, from {start} to {end}"
            self._tell(schedule, settings, f"missed {first} {last}", f"missed {which}. {note}", first, last)
            self._slots.reported(schedule.name, note)

    def _tell(self, schedule: CheckedSchedule, settings: Settings, key: str, what: str, first: int, last: int) -> None:
        start, end = (label(schedule.timetable.moment(time)) for time in (first, last))
        command = shlex.join(["nbflow", "backfill", schedule.name, "--from", start, "--to", end])
        text = f"Schedule {schedule.name} {what}\nTo make up for it: {command}"
        post(self._store, schedule.name, key, text, settings=settings)
        self._remark(text)

    def _say(self, schedule: CheckedSchedule, slot: Slot, what: str) -> None:
        self._remark(f"{schedule.name} for {label(schedule.timetable.moment(slot.time))} {what}")
