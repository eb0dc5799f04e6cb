"""Runs the past slots that are missing or failed."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nbflow.driver.resuming.withheld import differs_only_in_secrets, value_digest
from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Run, Values
from nbflow.model.values import plain
from nbflow.scheduler.backfill_range import BackfillRange
from nbflow.scheduler.dispatcher import SlotDispatcher
from nbflow.scheduler.timetable import label
from nbflow.sources.flow_files import read_source
from nbflow.sources.parameters import Origin
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStatus, SlotStore


class SlotResult(Struct, frozen=True):
    logical_date: datetime
    status: SlotStatus
    ran: bool  # in this backfill
    run: str | None
    outputs: dict[str, Any]
    notebook: str | None
    error: str | None


class Backfill:
    def __init__(
        self, store: Store, asked: BackfillRange, given: Values, *, redo: bool, remark: Callable[[str], None]
    ) -> None:
        self._store = store
        self._slots = SlotStore(store)
        self._range = asked
        self._given = given
        self._redo = redo
        self._remark = remark
        self._adopt_former_slots()
        self._planned = asked.slots(self._slots, int(time.time()))
        self._queue = deque(slot for slot in self._planned if redo or not slot.status.ok)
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
            self._remark(str(refusals[0]))
        return [self._result(slot) for slot in self._planned]

    def _adopt_former_slots(self) -> None:
        """Slots that were stored with no trace of their secret values go to the first backfill that asks for them."""
        asked, schedule = self._range, self._range.schedule
        if not schedule.former_name:
            return
        given, unsure = self._given.keys() - self._known_by_name, 0
        for slot in self._slots.between(schedule.former_name, asked.first, asked.last):
            run = self._store.runs.find(slot.run) if slot.run and self._store.tasks.get(slot.run) else None
            names = {name for name, origin in run.origins.items() if origin == Origin.COMMAND} if run else given
            if names - self._known_by_name == given and not self._slots.is_taken(slot):
                self._slots.move(slot, schedule.name)
                unsure += slot.status.ok
        if unsure and given and not self._redo:
            self._remark(
                f"An older nbflow finished {unsure:,} of these slots, and kept no trace of its secret values."
                " They now count as done for the values given here. If they ran with others, add --redo."
            )

    @cached_property
    def _known_by_name(self) -> set[str]:
        """The parameters that are annotated `Secret`."""
        folder = self._store.project.folder
        declared = [read_source((folder / file).resolve()).parameters or {} for file in self._range.schedule.files]
        return {name for each in declared for name, parameter in each.items() if parameter.known_by_name}

    def _can_resume(self, stored: Run, new: Run) -> bool:
        """A resume keeps its parameters, so a slot that is asked for with others starts anew."""
        if (stored.source, stored.chain) != (new.source, new.chain):
            return False
        return all(self._is_same_value(stored, new, name) for name in stored.params.keys() | new.params.keys())

    def _is_same_value(self, stored: Run, new: Run, name: str) -> bool:
        if name not in stored.withheld:
            return name in stored.params and name in new.params and stored.params[name] == new.params[name]
        if name not in new.params or name in self._known_by_name:
            return True
        if name in self._given and name in stored.digests:
            return stored.digests[name] == value_digest(self._store.project, new.params[name])
        return differs_only_in_secrets(stored.params[name], new.params[name])  # the settings may rotate a secret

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
        if slot != planned and (slot.status.ok or (slot.status == SlotStatus.FAILED and not slot.owner)):
            return True  # someone else has run it meanwhile
        if after := schedule.config.after:
            upstream = self._slots.get(after, slot.time)
            if not upstream or upstream.status != SlotStatus.SUCCEEDED:
                self._problems[slot.time] = f"It runs after {after}, which has not succeeded for that time."
                self._log(slot)
                return True
        run, stored = dispatcher.new_run(schedule, settings, slot, given=self._given), self._store.runs.get(slot.run)
        if stored and not self._redo and self._can_resume(stored, run):
            run = dispatcher.resumed_run(stored, run, settings)
        if not (taken := dispatcher.take(slot, run, record=record)):
            return False
        try:
            await dispatcher.drive(run, settings)
        except NbflowError:
            self._queue.clear()  # the others would be refused alike
            self._slots.undo_swap(taken, record)
            raise
        self._ran.add(slot.time)
        self._log(dispatcher.release(taken))
        return True

    def _log(self, slot: Slot) -> None:
        result = self._result(slot)
        self._remark("  ".join(filter(None, (label(result.logical_date), result.status, result.run, result.error))))

    def _result(self, planned: Slot) -> SlotResult:
        slot = self._slots.get(planned.schedule, planned.time) or planned
        if problem := self._problems.get(slot.time):
            slot = replace(slot, status=SlotStatus.WAITING, note=problem, run=None)
        root = self._dispatcher.root(slot)
        notebook = root and self._store.notebook(root)
        return SlotResult(
            self._range.schedule.timetable.moment(slot.time),
            slot.status,
            ran=slot.time in self._ran,
            run=slot.run,
            outputs=plain(root.outputs) if root else {},
            notebook=str(notebook) if notebook else None,
            error=slot.note or (root.error.message if root and root.error else None),
        )
