"""Decides which of a loop's items to run or skip, retries them, and has each recorded as it ends."""

import itertools
import math
import threading
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook import scope
from nbflow.in_notebook.loops.attempts import ItemAttempts, PlannedItem
from nbflow.in_notebook.loops.capture_checks import CaptureChecks
from nbflow.in_notebook.loops.results import Results
from nbflow.in_notebook.loops.resuming import FinishedItem, Resumption
from nbflow.in_notebook.loops.stopping import LoopStop
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.model.errors import NbflowError, Outage, ResumeRefused
from nbflow.model.keys import Keys
from nbflow.model.masking import Secrets
from nbflow.model.protocol import BeginLoop, EndLoop, LoopState, PackedItems, PlanLoop, RecordItem
from nbflow.model.retry import RetryPolicy
from nbflow.model.reuse import SKIP, Action, Facts, decide, forecast
from nbflow.model.tasks import Failure, Status
from nbflow.model.values import Unstorable, encode, encode_exactly

_LARGEST_PLAN = 20_000_000  # bytes


class ItemRunner:
    def __init__(self, begin: BeginLoop, body: Callable[[Any], Any], captures: Captures, retry: RetryPolicy) -> None:
        self._driver = driver()
        self._state = msgspec.convert(self._driver.ask(begin), LoopState)
        self._name = begin.name
        self._captures = captures
        self._retry = retry
        outer = scope.item.get()
        outer_reuse = outer.reuse if outer else None
        self._reuse = outer_reuse if begin.options.reuse is None else begin.options.reuse
        self._resumption = Resumption(
            self._state, begin.name, captures, reuse=begin.options.reuse, outer_reuse=outer_reuse
        )
        self._keys = Keys(self._state.seed)
        self._in_order = not begin.options.parallel
        self._lock = threading.Lock()
        self._checksum = 0
        self._gives_data = False
        self._ran = False
        self._first_failed = math.inf
        self.id = self._state.id
        self.results = Results(begin.name)
        self.stopping = LoopStop()
        self.first_error: BaseException | None = None  # in item order
        self.fatal_error: NbflowError | None = None  # one that the other items would meet too
        self.left = 0  # unstarted items that `nbflow redo` leaves
        self._checks = CaptureChecks(self.id, captures, self._lock)
        self._attempts = ItemAttempts(
            self._state, body, captures, checks=self._checks, parallel=begin.options.parallel, reuse=self._reuse
        )

    def add(self, value: Any, after_work: bool) -> PlannedItem | None:
        """Adds the next item. Returns None if it needs no turn. `after_work` says that an item before it may run."""
        try:
            encoded = encode(value)
        except Unstorable as error:
            raise NbflowError(
                f"Item {len(self.results)} can't be stored: {error}. Loop over names or ids instead."
            ) from None
        id, position = self._keys.next(encoded)[0], self.results.expect(value)
        if type(encoded) in (list, dict) or (type(encoded) is str and "@" in encoded):
            _conceal_secrets(encoded)
        if stored := self._resumption.take(id, position):
            decision = self._resumption.decide(stored.facts)
            waits = self._in_order and (after_work or id in self._state.ordered)
            if waits or decision is not SKIP:
                return PlannedItem(position, id, value, encoded=encoded, stored=stored, decision=decision)
            self._skip(id, position, stored)
            return None
        if not self._resumption.leaves(id):
            return PlannedItem(position, id, value, encoded=encoded)
        if id in self._state.failures:
            self.results.settle(position, Status.FAILED, None, reason=self._state.failures.pop(id))
        else:
            self.left += 1
        return None

    def admit(self, to_run: list[PlannedItem]) -> None:
        """Raises ResumeRefused if some of these may not run again without the user's word."""
        if self._state.appended and self._reuse is None and not runtime().started_by_hand():
            raise ResumeRefused(
                f"The resume has stopped at {self._name}, whose failed items had added rows to"
                f" {self._state.appended[0]}, and would add them again. Delete that file to have all items write it"
                " anew, or pass reuse=True to the loop to go on as it is."
            )
        self._resumption.admit(
            {planned.id: planned.decision for planned in to_run if planned.decision and not planned.is_reused}
        )

    def plan(self, to_run: list[PlannedItem]) -> list[str]:
        """Tells the driver what is left to run, once all items are added. Returns the names of the owed items."""
        self._resumption.check_consumed()
        dropped = {*self._state.results, *self._state.failures}.difference(planned.id for planned in to_run)
        again = tuple(planned.id for planned in to_run if planned.stored and not planned.is_reused)
        reused = self.results.kept + sum(planned.is_reused for planned in to_run)
        items = _packed([planned for planned in to_run if not planned.is_reused])
        plan = PlanLoop(
            self.id,
            total=len(self.results),
            reused=reused,
            again=again,
            dropped=tuple(dropped),
            reason=self._resumption.reason(),
            to_run=items if len(items.columns) <= _LARGEST_PLAN else PackedItems(),
        )
        return list(self._driver.ask(plan))

    def run(self, planned: PlannedItem) -> Status:
        decision = planned.decision
        if planned.stored and planned.is_reused:
            self._checks.catch_up()
            decision = self._resumption.decide_in_turn(planned.id, planned.stored.facts)
            if decision.action == Action.SKIP:
                self._skip(planned.id, planned.position, planned.stored)
                return Status.SUCCEEDED
        recorded = planned.stored is not None or planned.id in self._state.failures
        earlier = self._state.attempts.get(planned.id, int(recorded))
        self._state.failures.pop(planned.id, None)
        self.results.under_way.add(planned.position)
        for failures in itertools.count():
            replay = not failures and decision is not None and decision.action == Action.REPLAY
            task, result, error = self._attempts.run(planned, earlier + failures + 1, replay)
            if isinstance(error, Outage | ResumeRefused):
                self.fatal_error = self.fatal_error or error
                self.stopping.set()
            wait = self._retry.wait_after(failures + 1) if task.error and not task.error.final else None
            if wait is None or self.stopping.is_set():
                break
            self._driver.tell(RecordItem(self.id, replace(task, retrying=True)))
            if self.stopping.wait(wait):
                break
        if error and self.stopping.interrupted:  # it may have failed only because its subtask was cancelled
            task, error = replace(task, status=Status.CANCELLED, error=None), None
        with self._lock:
            if error and planned.position < self._first_failed:
                self._first_failed, self.first_error = planned.position, error
            self.results.settle(
                planned.position, task.status, result, reason=task.error.message if task.error else task.note
            )
            if task.status.ok:
                self._checksum += _checksum(planned.id, task.outputs.get("result"))
            self._ran = True
            self._driver.tell(RecordItem(self.id, self._checks.note_changes(task, self._attempts.quick)))
        return task.status

    def with_other_inputs(self, planned: PlannedItem, what: str) -> PlannedItem:
        if not planned.stored:
            return planned
        return replace(planned, decision=self._resumption.decide(replace(planned.stored.facts, other_inputs=what)))

    def kept_its_result(self, planned: PlannedItem) -> bool:
        try:
            return (
                planned.stored is not None and encode_exactly(self.results[planned.position]) == planned.stored.encoded
            )
        except Unstorable:
            return False

    def end(self, status: Status, error: Failure | None) -> None:
        with self._lock:
            self._checks.catch_up()
        self.results.under_way.clear()
        seen = self._seen()
        note = (
            "" if self._driver.task_context.run.by_hand or (error and error.decisive) else forecast(seen, self._reuse)
        )
        self._driver.ask(
            EndLoop(
                self.id,
                status,
                error,
                note=note if self.results else "There were no items.",
                reason=self._resumption.reason(),
                reused=self.results.kept,
                gives_data=self._gives_data,
                checksum=self._checksum,
                unseen_work=self._ran and bool(seen.unknown),
            )
        )

    def how_to_go_on(self) -> str:
        """By hand, a sentence on what running the stopped loop's cell again would do."""
        with self._lock:
            self._checks.catch_up()
        seen = self._seen()
        if decide(seen, self._reuse).action == Action.SKIP:
            return "Run the cell again to do only what is left."
        if seen.unknown and self._reuse is None:
            return (
                f"Its body uses `{seen.unknown}`, so running the cell again starts over."
                " To do only what is left, pass reuse=True."
            )
        return "Running the cell again starts over."

    def _seen(self) -> Facts:
        captures, seen = self._captures, self._attempts.seen
        return replace(seen, changes=captures.changes or seen.changes, unknown=captures.unknown or seen.unknown)

    def _skip(self, id: str, position: int, stored: FinishedItem) -> None:
        if id in self._state.skipped:
            self.results.settle(position, Status.SKIPPED, stored.result, reason=self._state.skipped[id])
        else:
            self.results.keep(position, stored.result)
        self._checksum += _checksum(id, stored.encoded)
        self.results.kept += 1
        if stored.encoded is not None and not isinstance(stored.encoded, int):
            self._gives_data = True


def _packed(items: list[PlannedItem]) -> PackedItems:
    positions, ids = [item.position for item in items], [item.id for item in items]
    return PackedItems.pack(positions, ids, [item.encoded for item in items])


def _checksum(id: str, result: Any) -> int:
    return zlib.crc32(msgspec.json.encode((id, result)))


def _conceal_secrets(encoded: Any) -> None:
    found = Secrets()
    found.find("item", encoded)
    for value, name in found.known.items():
        runtime().conceal(name, value)
