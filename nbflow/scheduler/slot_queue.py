"""The scheduler's queue of due slots: which start next, which are missed, and which resume after a crash."""

import asyncio
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from nbflow.driver.resuming.withheld import known_secrets
from nbflow.model.errors import describe
from nbflow.model.settings import Settings
from nbflow.model.tasks import Status, Task
from nbflow.notifications.delivery import post
from nbflow.scheduler.dispatcher import SlotDispatcher
from nbflow.scheduler.schedules import CheckedSchedule
from nbflow.store import Store, locks
from nbflow.store.runs import KILLED
from nbflow.store.slots import Slot, SlotStatus, SlotStore

MOST_STARTS = 5  # a run may itself be what brings the machine down
OVERLAP = "The run before it was still going."


class SlotQueue:
    def __init__(self, store: Store, dispatcher: SlotDispatcher, remark: Callable[[str], None]) -> None:
        self.freed = asyncio.Event()
        self._store = store
        self._slots = SlotStore(store)
        self._dispatcher = dispatcher
        self._remark = remark
        self._active: dict[str, dict[int, float]] = defaultdict(dict)  # by schedule and slot: when it started

    def start_due(self, schedules: Mapping[str, CheckedSchedule], settings: Settings) -> None:
        """Starts as many slots as `workers` and each schedule's `overlap` allow."""
        paused = self._slots.paused()
        room = settings.workers - sum(map(len, self._active.values()))
        for schedule in (schedules[name] for name in self._slots.schedules_with_owed() if name in schedules):
            active, overlap = self._active[schedule.name], schedule.config.overlap
            if overlap == "skip" and active:
                self._slots.skip_waiting(schedule.name, SlotStatus.MISSED, OVERLAP, later_than=min(active.values()))
            self._report_missed(schedule, settings)
            if schedule.config.paused or schedule.name in paused:
                self._slots.skip_waiting(schedule.name, SlotStatus.PAUSED)
                continue
            most = max(1, settings.workers // 2) if overlap == "allow" else 1
            for slot in self._slots.queue(schedule.name, most) if room > 0 else ():
                if room > 0 and len(active) < most and slot.time not in active and self._dispatcher.is_free(slot):
                    active[slot.time] = time.time()
                    self._dispatcher.start(self._handle(schedule, settings, slot))
                    room -= 1

    async def _handle(self, schedule: CheckedSchedule, settings: Settings, slot: Slot) -> None:
        try:
            root = self._dispatcher.root(slot)
            if root and not self._was_cut_off(slot, root):
                self._end_without_run(schedule, settings, slot, problem=None)
            elif slot.starts >= MOST_STARTS:
                problem = f"Its run was cut off {slot.starts} times, so it is not resumed again."
                self._end_without_run(schedule, settings, slot, problem=problem)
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
        dispatcher, stored = self._dispatcher, self._store.runs.get(slot.run)
        new = dispatcher.new_run(schedule, settings, slot, given={})
        if not (taken := dispatcher.take(slot, stored or new, record=slot)):
            return
        self._log(schedule, slot, f"{'resumed' if stored else 'started'}, run {taken.run}")
        try:
            await dispatcher.drive(dispatcher.resumed_run(stored, new, settings) if stored else new, settings)
        except Exception as error:  # whatever it is, it must cost only this slot
            if dispatcher.is_free(taken):  # else a `nbflow resume` got there first, and its end counts
                latest = self._slots.get(slot.schedule, slot.time) or taken
                self._end_without_run(schedule, settings, latest, problem=describe(error))
            return
        root = dispatcher.root(taken)
        # Failed counts too: a shutdown may signal the kernel a moment before the server.
        if dispatcher.stopping and not (root and self._is_final(root)):
            dispatcher.release(taken, status=SlotStatus.WAITING, owed=True)
            self._log(schedule, slot, "was stopped, and will be resumed at the next start")
        else:
            self._log(schedule, slot, dispatcher.release(taken).status)

    def _end_without_run(
        self, schedule: CheckedSchedule, settings: Settings, slot: Slot, *, problem: str | None
    ) -> None:
        """Fails the slot with `problem`, or else gives it the status of its run, which has ended already."""
        if not self._dispatcher.take_over(slot):
            return
        if not problem:
            self._dispatcher.release(slot)
            return
        note, when = known_secrets(self._store.project).text(problem), schedule.label(slot.time)
        what = f"could not run for {when}. {note}"
        self._notify(schedule, settings, f"failed {slot.time}", what=what, start=when, end=when)
        self._dispatcher.release(slot, status=SlotStatus.FAILED, note=note)

    def _report_missed(self, schedule: CheckedSchedule, settings: Settings) -> None:
        for note, count, first, last in self._slots.unreported_misses(schedule.name):
            start, end = schedule.label(first), schedule.label(last)
            which = f"its slot at {start}" if count == 1 else f"{count:,} slots, from {start} to {end}"
            what = f"missed {which}. {note}"
            self._notify(schedule, settings, f"missed {first} {last}", what=what, start=start, end=end)
            self._slots.mark_reported(schedule.name, note)

    def _notify(
        self, schedule: CheckedSchedule, settings: Settings, key: str, *, what: str, start: str, end: str
    ) -> None:
        command = shlex.join(["nbflow", "backfill", schedule.name, "--from", start, "--to", end])
        text = f"Schedule {schedule.name} {what}\nTo make up for it: {command}"
        post(self._store, schedule.name, key, text, settings=settings)
        self._remark(text)

    def _log(self, schedule: CheckedSchedule, slot: Slot, what: str) -> None:
        self._remark(f"{schedule.name} for {schedule.label(slot.time)} {what}")
