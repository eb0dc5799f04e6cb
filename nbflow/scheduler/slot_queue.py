"""The scheduler's queue of due slots: which start next, which are missed, healed, or resumed after a crash."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from nbflow.driver.resuming.withheld import known_secrets
from nbflow.model.errors import describe
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Status, Task
from nbflow.notifications.delivery import post
from nbflow.scheduler.dispatcher import SlotDispatcher
from nbflow.scheduler.healing import MOST_FAILURES, goes_first, to_heal
from nbflow.scheduler.schedules import CheckedSchedule
from nbflow.scheduler.slot_runs import SlotRuns, is_outdated
from nbflow.store import Store, locks
from nbflow.store.runs import KILLED
from nbflow.store.slots import Slot, SlotStatus, SlotStore

MOST_STARTS = 5  # a run may itself be what brings the machine down
OVERLAP = "The run before it was still going."
_VERSIONS_AT_ONCE = 200  # so that a long backfill's slots don't hold up a tick


class SlotQueue:
    def __init__(self, store: Store, dispatcher: SlotDispatcher, echo: Callable[[str], None]) -> None:
        self.freed = asyncio.Event()
        self._store = store
        self._slots = SlotStore(store)
        self._dispatcher = dispatcher
        self._echo = echo
        self._active: dict[str, dict[int, float]] = defaultdict(dict)  # by schedule and slot: when it started
        self._healing: set[tuple[str, int]] = set()  # slots that run in the place of a due one, ahead of it
        self._had_due_slot: set[str] = set()  # schedules whose latest start was that of a due slot

    def start_due(self, schedules: Mapping[str, CheckedSchedule], settings: Settings) -> None:
        """Starts as many slots as `workers` and each schedule's `overlap` allow."""
        self._slots.record_versions(limit=_VERSIONS_AT_ONCE)
        paused = self._slots.paused()
        room = settings.workers - sum(map(len, self._active.values()))
        names = dict.fromkeys(self._slots.schedules_with_owed() + self._slots.schedules_with_requests())
        for schedule in (schedules[name] for name in names if name in schedules):
            name, active, overlap = schedule.name, self._active[schedule.name], schedule.config.overlap
            if overlap == "skip" and active:
                self._slots.skip_waiting(name, SlotStatus.MISSED, OVERLAP, later_than=min(active.values()))
            self._report_missed(schedule, settings)
            if is_paused := schedule.config.paused or name in paused:
                self._slots.skip_waiting(name, SlotStatus.PAUSED)
            most = max(1, settings.workers // 2) if overlap == "allow" else 1
            for slot in self._candidates(schedule, most, paused=is_paused) if room > 0 else ():
                is_ours = slot.time in active or (name, slot.time) in self._healing
                if room > 0 and len(active) < most and not is_ours and self._dispatcher.is_free(slot):
                    self._start(schedule, settings, slot)
                    room -= 1

    def is_running(self, name: str) -> bool:
        return bool(self._active.get(name))

    def _candidates(self, schedule: CheckedSchedule, most: int, *, paused: bool) -> list[Slot]:
        """The slots to start next. Due and past ones take turns, so that neither kind keeps the other waiting."""
        name = schedule.name
        due = [] if paused else self._slots.queue(name, most)
        past = self._slots.requested(name, most, after=schedule.config.after, paused=paused)
        return past[:1] + due + past[1:] if name in self._had_due_slot else due + past

    def _start(self, schedule: CheckedSchedule, settings: Settings, slot: Slot) -> None:
        if slot.owed:
            self._had_due_slot.add(schedule.name)
        else:
            self._had_due_slot.discard(schedule.name)
        # A due slot waits for a past one whatever `overlap` says, or else filling one slot would cost another.
        self._active[schedule.name][slot.time] = time.time() if slot.owed else math.inf
        self._dispatcher.start(self._handle(schedule, settings, slot))

    async def _handle(self, schedule: CheckedSchedule, settings: Settings, slot: Slot) -> None:
        try:
            root = self._dispatcher.root(slot)
            if not slot.owed:
                await self._run_again(schedule, settings, slot)
            elif root and not self._was_cut_off(slot, root):
                self._end_without_run(schedule, settings, slot, problem=None)
            elif slot.starts >= MOST_STARTS:
                problem = f"Its run was cut off {slot.starts} times, so it is not resumed again."
                self._end_without_run(schedule, settings, slot, problem=problem)
            elif schedule.heal and not slot.starts:
                await self._heal_and_run(schedule, settings, slot)
            else:
                await self._run_due(schedule, settings, slot)
            self.freed.set()
        finally:
            del self._active[schedule.name][slot.time]

    async def _heal_and_run(self, schedule: CheckedSchedule, settings: Settings, due: Slot) -> None:
        """Heals the slots that go first, and runs the due one. If that succeeds, the others are queued."""
        name, first = schedule.name, due.time - int(schedule.heal)
        last_success, tried, failures = self._slots.last_success(name, first), set(), 0
        for slot in to_heal(self._slots.unfilled(name, first, due.time - 1)):
            if failures < MOST_FAILURES and goes_first(slot, last_success) and self._can_heal(schedule, slot):
                tried.add(slot.time)
                self._healing.add((name, slot.time))
                try:
                    await self._run_again(schedule, settings, slot, healing=True)
                finally:
                    self._healing.remove((name, slot.time))
                if not self._has_finished(slot):
                    failures += 1
            if self._dispatcher.stopping:
                return
        await self._run_due(schedule, settings, due)
        if self._has_finished(due):
            rest = to_heal(self._slots.unfilled(name, first, due.time - 1))
            self._slots.request([slot for slot in rest if slot.time not in tried], "heal")

    def _can_heal(self, schedule: CheckedSchedule, slot: Slot) -> bool:
        upstream = self._slots.upstream(schedule.config.after, slot.time)
        if upstream and upstream.status != SlotStatus.SUCCEEDED:
            return False
        is_paused = schedule.name in self._slots.paused()
        return not (is_paused or slot.owed or slot.time in self._active[schedule.name] or self._slots.is_taken(slot))

    def _has_finished(self, slot: Slot) -> bool:
        return (self._slots.get(slot.schedule, slot.time) or slot).status.ok

    def _is_final(self, root: Task) -> bool:
        return root.status.ok or locks.asked_to_cancel(self._store.runs.folder(root.run))

    def _was_cut_off(self, slot: Slot, root: Task) -> bool:
        if self._is_final(root):
            return False
        if root.status == Status.CANCELLED:  # by a scheduler that stopped, or that died while it was stopping
            return slot.status == SlotStatus.WAITING or slot.owner is not None
        return slot.status == SlotStatus.WAITING or root.status.active or root.retrying or root.error == KILLED

    async def _run_due(self, schedule: CheckedSchedule, settings: Settings, slot: Slot) -> None:
        """Starts the slot's run, or resumes the one that was cut off."""
        runs, stored = SlotRuns(self._store.project, schedule, settings), self._store.runs.get(slot.run)
        upstream = self._slots.upstream(schedule.config.after, slot.time)
        try:
            run = runs.new(slot, as_of=upstream.as_of if upstream and upstream.heals else slot.as_of)
            run = runs.resumed(stored, run) if stored else run
        except Exception as refusal:  # whatever it is, it must cost only this slot
            self._end_without_run(schedule, settings, slot, problem=describe(refusal))
        else:
            await self._drive(schedule, settings, run, slot=slot, record=slot)

    async def _run_again(
        self, schedule: CheckedSchedule, settings: Settings, slot: Slot, *, healing: bool = False
    ) -> None:
        """Runs a past slot. Its run is resumed, unless its files, its parameters or its upstream data have changed."""
        if slot.is_done:  # someone has finished it meanwhile
            self._slots.swap(slot, replace(slot, request=""))
            return
        runs = SlotRuns(self._store.project, schedule, settings)
        stored = None if is_outdated(self._slots, slot) else self._store.runs.get(slot.run)
        heals = slot.heals if slot.stale else slot.heals + 1
        try:
            new = runs.new(slot, as_of=slot.as_of or slot.time)
            runs.check(new)
            run = runs.resumed_or_new(stored, new)
        except Exception as refusal:
            if self._slots.swap(slot, refused := replace(slot, request="", stale=False, heals=heals)):
                self._end_without_run(schedule, settings, refused, problem=describe(refusal))
            return
        if healing or slot.request == "heal":  # the next slot will try again
            run = replace(run, retries=0)
        again = replace(slot, owed=True, starts=0, heals=heals, stale=False)
        await self._drive(schedule, settings, run, slot=again, record=slot)

    async def _drive(
        self, schedule: CheckedSchedule, settings: Settings, run: Run, *, slot: Slot, record: Slot
    ) -> None:
        dispatcher = self._dispatcher
        if not (taken := dispatcher.take(schedule, slot, run, record=record)):
            return
        self._log(schedule, slot, f"{'resumed' if run.id == slot.run else 'started'}, run {run.id}")
        try:
            await dispatcher.drive(run, settings)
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
            if schedule.heal:
                what += f" The next slot heals those of the last {schedule.config.heal}."
            self._notify(schedule, settings, f"missed {first} {last}", what=what, start=start, end=end)
            self._slots.mark_reported(schedule.name, note)

    def _notify(
        self, schedule: CheckedSchedule, settings: Settings, key: str, *, what: str, start: str, end: str
    ) -> None:
        command = self._store.project.command("backfill", schedule.name, "--from", start, "--to", end)
        text = f"Schedule {schedule.name} {what}\nTo make up for it: {command}"
        post(self._store, schedule.name, key, text=text, settings=settings)
        self._echo(text)

    def _log(self, schedule: CheckedSchedule, slot: Slot, what: str) -> None:
        self._echo(f"{schedule.name} for {schedule.label(slot.time)} {what}")
