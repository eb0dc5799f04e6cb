"""Runs the past slots that are missing or failed."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Values
from nbflow.model.values import plain
from nbflow.scheduler.backfill_range import BackfillRange
from nbflow.scheduler.dispatcher import SlotDispatcher
from nbflow.scheduler.slot_runs import SlotRuns, is_outdated
from nbflow.scheduler.timetable import label
from nbflow.scheduler.unfilled import slot_state
from nbflow.sources.parameters import Origin
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStatus, SlotStore


class SlotResult(Struct, frozen=True):
    logical_date: datetime
    status: SlotStatus
    state: str  # the status, or a more exact state
    ran: bool  # in this backfill
    run: str | None
    outputs: dict[str, Any]
    notebook: str | None
    error: str | None


class Backfill:
    def __init__(
        self,
        store: Store,
        asked: BackfillRange,
        given: Values,
        *,
        redo: bool,
        echo: Callable[[str], None],
        fill: list[Slot] | None = None,
    ) -> None:
        """With `fill`, only those slots run, and none saves over what a later run has saved."""
        self._store = store
        self._slots = SlotStore(store)
        self._range = asked
        self._given = given
        self._redo = redo
        self._echo = echo
        self._fills = fill is not None
        self._runs = SlotRuns(store.project, asked.schedule, asked.settings, given=given)
        self._adopt_former_slots()
        self._slots.record_versions()
        self._planned = asked.slots(self._slots, int(time.time())) if fill is None else fill
        self._queue = deque(slot for slot in self._planned if redo or not slot.is_done)
        self._ran: set[int] = set()
        self._problems: dict[int, str] = {}

    async def run(self, launcher: Launcher, workers: int) -> list[SlotResult]:
        """Raises NbflowError only if nothing ran. Cancelling it cancels the runs under way."""
        with self._slots.new_owner() as owner:
            self._dispatcher = SlotDispatcher(self._store, launcher, owner)
            if self._queue:
                self._dispatcher.warm(self._range.schedule, self._range.settings)
            for _ in range(workers):
                self._dispatcher.start(self._work())
            refusals = await self._dispatcher.wait()
        if refusals and not (self._ran and isinstance(refusals[0], NbflowError)):
            raise refusals[0]
        if refusals:
            self._echo(str(refusals[0]))
        return [self._result(slot) for slot in self._planned]

    def _adopt_former_slots(self) -> None:
        """Takes over the slots that store format 1 kept under a name that ignored secret values."""
        asked, schedule = self._range, self._range.schedule
        if not schedule.former_name:
            return
        known_by_name = self._runs.known_by_name()
        given, unsure = self._given.keys() - known_by_name, 0
        for slot in self._slots.between(schedule.former_name, asked.first, asked.last):
            run = self._store.runs.find(slot.run) if slot.run and self._store.tasks.get(slot.run) else None
            names = {name for name, origin in run.origins.items() if origin == Origin.COMMAND} if run else given
            if names - known_by_name == given and not self._slots.is_taken(slot):
                self._slots.move(slot, schedule.name)
                unsure += slot.status.ok
        if unsure and given and not self._redo:
            self._echo(
                f"An older nbflow finished {unsure:,} of these slots, and kept no trace of its secret values."
                " They now count as done for the values given here. If they ran with others, add --redo."
            )

    async def _work(self) -> None:
        while self._queue and not self._dispatcher.stopping:
            planned = self._queue.popleft()
            if not await self._handle(planned):
                self._queue.append(planned)
                # Someone else has it. Go on with the others, and rest when only such slots may be left.
                await asyncio.sleep(0.2 / len(self._queue))

    async def _handle(self, planned: Slot) -> bool:
        """Runs the slot if it still needs that. Returns False if someone else has it, so it must be tried later."""
        schedule, settings, dispatcher = self._range.schedule, self._range.settings, self._dispatcher
        record = self._slots.get(schedule.name, planned.time)
        slot = record or planned
        if self._slots.is_taken(slot):
            return False
        if slot.progress != planned.progress and (
            slot.status.ok or (slot.status == SlotStatus.FAILED and not slot.owner)
        ):
            return True  # someone else has run it meanwhile
        if after := schedule.config.after:
            upstream = self._slots.get(after, slot.time)
            if not upstream or upstream.status != SlotStatus.SUCCEEDED:
                self._problems[slot.time] = f"It runs after {after}, which has not succeeded for that time."
                self._log(slot)
                return True
        protects = (self._fills or slot.stale) and not self._redo
        new = self._runs.new(slot, as_of=(slot.as_of or slot.time) if protects else None)
        stored = None if self._redo or is_outdated(self._slots, slot) else self._store.runs.get(slot.run)
        run = self._runs.resumed_or_new(stored, new)
        if not (taken := dispatcher.take(schedule, slot, run, record=record)):
            return False
        try:
            await dispatcher.drive(run, settings.without_reports())  # readers want no mail for each past date
        except NbflowError:
            self._queue.clear()  # the others would be refused alike
            self._slots.undo_swap(taken, record)
            raise
        self._ran.add(slot.time)
        self._log(dispatcher.release(taken))
        return True

    def _log(self, slot: Slot) -> None:
        result = self._result(slot)
        self._echo("  ".join(filter(None, (label(result.logical_date), result.state, result.run, result.error))))

    def _result(self, planned: Slot) -> SlotResult:
        slot = self._slots.get(planned.schedule, planned.time) or planned
        if problem := self._problems.get(slot.time):
            slot = replace(slot, status=SlotStatus.WAITING, note=problem, run=None)
        root = self._dispatcher.root(slot)
        notebook = root and self._store.notebook(root)
        return SlotResult(
            self._range.schedule.timetable.moment(slot.time),
            slot.status,
            state=slot_state(self._store, slot),
            ran=slot.time in self._ran,
            run=slot.run,
            outputs=plain(root.outputs) if root else {},
            notebook=str(notebook) if notebook else None,
            error=slot.note or (root.error.message if root and root.error else None),
        )
