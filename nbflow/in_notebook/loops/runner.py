"""Runs a loop's items, and has each recorded as it ends."""

import inspect
import itertools
import math
import threading
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook import scope
from nbflow.in_notebook.loops import printing
from nbflow.in_notebook.loops.results import Results
from nbflow.in_notebook.loops.resuming import FinishedItem, Resumption
from nbflow.in_notebook.outputs import TaskExit
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking import effects, libraries
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.in_notebook.tracking.effects import Effects
from nbflow.in_notebook.tracking.transcripts import ReplayDiverged, Transcript
from nbflow.model.errors import NbflowError, Outage, ResumeRefused, describe, user_traceback
from nbflow.model.keys import Keys
from nbflow.model.masking import Secrets
from nbflow.model.protocol import BeginLoop, EndLoop, ItemsChecked, LoopState, PlanLoop, RecordItem, RestartItem, Saved
from nbflow.model.retry import RetryPolicy
from nbflow.model.reuse import Action, Decision, Facts, forecast
from nbflow.model.tasks import ANY_FILE, Evidence, Failure, ItemTask, Kind, Status
from nbflow.model.values import Unstorable, brief, encode, encode_exactly

_QUICK = 0.001
"""While items take less than this, their start is not worth a record."""

_CHECK_SHARE = 0.05
"""Where comparing the captured variables is slow, it gets this share of the loop's time."""

_DIVERGED = (
    "It ran again on its recorded replies, but then asked for others, and it may have changed something by then."
    " The next resume fetches it anew."
)


class PlannedItem(NamedTuple):
    position: int
    id: str
    value: Any
    encoded: Any
    stored: FinishedItem | None = None
    decision: Decision | None = None  # for an item that has finished before


class ItemRunner:
    def __init__(self, begin: BeginLoop, body: Callable[[Any], Any], captures: Captures, retry: RetryPolicy) -> None:
        self._driver = driver()
        self._state = msgspec.convert(self._driver.ask(begin), LoopState)
        self._body = body
        self._captures = captures
        self._retry = retry
        self._outer = scope.item.get()
        outer_reuse = self._outer.reuse if self._outer else None
        self._reuse = outer_reuse if begin.options.reuse is None else begin.options.reuse
        self._resumption = Resumption(self._state, begin.name, captures, begin.options.reuse, outer_reuse)
        self._keys = Keys(self._state.seed)
        self._evidence = Evidence(
            inputs=self._state.inputs,
            unknown=captures.unknown,
            reads=(ANY_FILE,) if captures.names & libraries.UNSEEN_READS else (),
        )
        self._in_order = not begin.options.parallel
        self._quick = False
        self._lock = threading.Lock()
        self._unchecked: list[str] = []  # items that have ended since the captured variables were last compared
        self._check_cost = 0.0
        self._next_check = 0.0
        self._reused = 0
        self._checksum = 0
        self._gives_data = False
        self._ran = False
        self._seen = Facts()  # what running the body has shown
        self._first_failed = math.inf
        self.id = self._state.id
        self.results = Results(begin.name)
        self.parallel = begin.options.parallel or bool(self._outer and self._outer.parallel)
        self.stopping = threading.Event()
        self.first_error: BaseException | None = None  # in item order
        self.fatal_error: NbflowError | None = None  # one that the other items would meet too
        self.left = 0  # unstarted items that `nbflow redo` leaves
        runtime().observe_items()

    def add(self, value: Any, after_work: bool) -> PlannedItem | None:
        """None if the item is settled already. `after_work` says that an item before it may run."""
        try:
            encoded = encode(value)
        except Unstorable as error:
            raise NbflowError(
                f"Item {len(self.results)} can't be stored: {error}. Loop over names or ids instead."
            ) from None
        id, position = self._keys.next(encoded)[0], self.results.expect(value)
        if isinstance(encoded, list | dict) or (isinstance(encoded, str) and "@" in encoded):
            _conceal_secrets(encoded)
        if stored := self._resumption.take(id, position):
            planned = PlannedItem(position, id, value, encoded, stored, self._resumption.decide(stored.facts))
            waits = self._in_order and (after_work or id in self._state.ordered)
            if waits or not _skips(planned):
                return planned
            self._skip(planned, stored)
            return None
        if not self._resumption.leaves(id):
            return PlannedItem(position, id, value, encoded)
        if id in self._state.failures:
            self.results.settle(position, Status.FAILED, None, self._state.failures.pop(id))
        else:
            self.left += 1
        return None

    def admit(self, to_run: list[PlannedItem]) -> None:
        """Raises ResumeRefused if some of these may not run again without the user's word."""
        self._resumption.admit(
            {planned.id: planned.decision for planned in to_run if planned.decision and not _skips(planned)}
        )

    def plan(self, to_run: list[PlannedItem]) -> list[str]:
        """Call when all items are added, with those that have not started. Returns the names of the owed ones."""
        self._resumption.check_consumed()
        dropped = (self._state.results.keys() | self._state.failures.keys()) - {planned.id for planned in to_run}
        again = tuple(planned.id for planned in to_run if planned.stored and not _skips(planned))
        reused = self._reused + sum(map(_skips, to_run))
        plan = PlanLoop(self.id, len(self.results), reused, again, tuple(dropped), self._resumption.reason())
        return list(self._driver.ask(plan))

    def run(self, planned: PlannedItem) -> Status:
        decision = planned.decision
        if planned.stored and _skips(planned):
            self.check()
            decision = self._resumption.decide_in_turn(planned.id, planned.stored.facts)
            if decision.action == Action.SKIP:
                self._skip(planned, planned.stored)
                return Status.SUCCEEDED
        recorded = planned.stored is not None or planned.id in self._state.failures
        earlier = self._state.attempts.get(planned.id, int(recorded))
        self._state.failures.pop(planned.id, None)
        for failures in itertools.count():
            replay = not failures and decision is not None and decision.action == Action.REPLAY
            task, result, error = self._attempt(planned, earlier + failures + 1, replay)
            if isinstance(error, Outage | ResumeRefused):
                self.fatal_error = self.fatal_error or error
                self.stopping.set()
            wait = self._retry.wait_after(failures + 1) if error else None
            if wait is None or self.stopping.is_set():
                break
            self._driver.tell(RecordItem(self.id, replace(task, retrying=True)))
            self.stopping.wait(wait)
        with self._lock:
            if error and planned.position < self._first_failed:
                self._first_failed, self.first_error = planned.position, error
            self.results.settle(planned.position, task.status, result, task.error.message if task.error else task.note)
            if not error:
                self._checksum += _checksum(planned.id, task.outputs.get("result"))
            self._ran = True
            self._record(task)
        return task.status

    def with_other_inputs(self, planned: PlannedItem, what: str) -> PlannedItem:
        if not planned.stored:
            return planned
        return planned._replace(decision=self._resumption.decide(replace(planned.stored.facts, other_inputs=what)))

    def kept_its_result(self, planned: PlannedItem) -> bool:
        try:
            return (
                planned.stored is not None and encode_exactly(self.results[planned.position]) == planned.stored.encoded
            )
        except Unstorable:
            return False

    def check(self) -> None:
        """Compare the captured variables, if any item has ended since that was last done."""
        if self._unchecked:
            self._compare_captures()
            self._driver.tell(ItemsChecked(self.id, tuple(self._unchecked), self._captures.changes))
            self._unchecked.clear()

    def end(self, status: Status, error: Failure | None) -> None:
        with self._lock:
            self.check()
        captures, seen = self._captures, self._seen
        seen = replace(seen, changes=captures.changes or seen.changes, unknown=captures.unknown or seen.unknown)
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
                reused=self._reused,
                gives_data=self._gives_data,
                checksum=self._checksum,
                unseen_work=self._ran and bool(seen.unknown),
            )
        )

    def _skip(self, planned: PlannedItem, stored: FinishedItem) -> None:
        reason = self._state.skipped.get(planned.id)
        status = Status.SUCCEEDED if reason is None else Status.SKIPPED
        self.results.settle(planned.position, status, stored.result, reason or "")
        self._checksum += _checksum(planned.id, stored.encoded)
        self._reused += 1
        self._gives_data |= not isinstance(stored.encoded, int | None)

    def _record(self, task: ItemTask) -> None:
        """Until the captured variables have been compared, the record says that the item has changed one."""
        captures = self._captures
        affordable = 0.002 if task.evidence.effect or not self._quick else 0.0001  # seconds
        if task.evidence.changes:
            captures.changes = captures.changes or task.evidence.changes
        if captures.watched and self._check_cost > affordable and time.monotonic() < self._next_check:
            self._unchecked.append(task.id)
        elif self._unchecked:
            self.check()
        elif captures.watched:
            self._compare_captures()
        if changes := captures.changes or (captures.watched if self._unchecked else ""):
            task = replace(task, evidence=replace(task.evidence, changes=changes))
        self._driver.tell(RecordItem(self.id, task))

    def _compare_captures(self) -> None:
        start = time.thread_time()
        with effects.ignored():
            self._captures.check()
        self._check_cost = time.thread_time() - start
        self._next_check = time.monotonic() + self._check_cost / _CHECK_SHARE

    def _attempt(self, planned: PlannedItem, attempt: int, replay: bool) -> tuple[ItemTask, Any, BaseException | None]:
        started = time.time()
        task = ItemTask(
            planned.id, self._driver.task_context.run.id, self.id, Kind.ITEM, brief(planned.encoded), Status.RUNNING,
            planned.position, {"item": planned.encoded}, attempt=attempt, started=started, code=self._captures.code,
        )  # fmt: skip
        item = scope.Item(
            planned.id, task.name, planned.value, planned.position, attempt, self._outer, self.parallel, []
        )
        item.announce, item.reuse = lambda: self._driver.tell(RecordItem(self.id, task)), self._reuse
        token = scope.item.set(item)
        status, result, note, error, failure = Status.SUCCEEDED, None, "", None, None
        try:
            if not self._quick or attempt > 1:
                runtime().task_id()
            result = self._call(item, replay)
        except TaskExit as stop:
            status, result, note = stop.status, stop.result, stop.note
        except (Exception, SystemExit) as raised:
            status, error, failure = (
                Status.FAILED,
                raised,
                Failure(describe(raised), user_traceback(raised), decisive=isinstance(raised, Outage | ResumeRefused)),
            )
        finally:
            scope.item.reset(token)
            printed = printing.release(item)
        try:
            outputs = {} if error else {"result": encode_exactly(result)}
        except Unstorable:  # it is still returned, but only running again can bring it back
            outputs, item.incomplete = {}, "the result can't be stored exactly"
        evidence = self._evidence_of(item, planned)
        ended = time.time()
        self._quick = ended - started < _QUICK
        task = replace(
            task,
            status=status,
            error=failure,
            outputs=outputs,
            evidence=evidence,
            ended=ended,
            note=note,
            printed=printed,
        )
        return task, result, error

    def _call(self, item: scope.Item, replay: bool, first: bool = True) -> Any:
        transcript = item.transcript = Transcript(
            driver, item.id, replay=replay, replay_failed=first and self._driver.task_context.run.replay_failed
        )
        observed = item.effects = Effects(transcript)
        token = effects.current.set(observed)
        try:
            with transcript:
                result = self._body(item.value)
        except ReplayDiverged:
            with self._lock:
                self._compare_captures()
            if self._captures.changes or self._captures.unknown or observed.repeats_harm:
                raise NbflowError(_DIVERGED) from None
            self._driver.tell(RestartItem(runtime().task_id()))
            return self._call(item, replay=False, first=False)
        finally:
            effects.current.reset(token)
            self._report_files(observed)
        if result is not None and inspect.iscoroutine(result):
            result.close()
            raise NbflowError("The body returned a coroutine, which nothing runs. Call it with asyncio.run(...).")
        return result

    def _report_files(self, observed: Effects) -> None:
        if observed.wrote:
            with effects.ignored():
                receipts = list(observed.receipts())
            for mode, receipt in receipts:
                self._driver.tell(Saved(runtime().task_id(), mode, (receipt,)))
        if self._outer and self._outer.effects:
            observed.pass_on(self._outer.effects)

    def _evidence_of(self, item: scope.Item, planned: PlannedItem) -> Evidence:
        evidence, observed = self._evidence, item.effects
        if observed and (observed.outside or observed.unknown or observed.reads):
            evidence = replace(
                evidence,
                effect=observed.outside,
                unknown=evidence.unknown or observed.unknown,
                reads=evidence.reads or observed.reads,
            )
        if item.incomplete:
            evidence = replace(evidence, incomplete=item.incomplete)
        if isinstance(planned.encoded, list | dict) and _has_changed(planned):
            evidence = replace(evidence, changes="item")
        if evidence is not self._evidence:
            seen = self._seen
            self._seen = Facts(
                changes=seen.changes or evidence.changes,
                unknown=seen.unknown or evidence.unknown,
                effect=seen.effect or evidence.effect,
            )
        return evidence


def _skips(planned: PlannedItem) -> bool:
    return planned.decision is not None and planned.decision.action == Action.SKIP


def _has_changed(planned: PlannedItem) -> bool:
    try:
        return bool(encode(planned.value) != planned.encoded)
    except Unstorable:
        return True


def _checksum(id: str, result: Any) -> int:
    return zlib.crc32(msgspec.json.encode((id, result)))


def _conceal_secrets(encoded: Any) -> None:
    found = Secrets()
    found.find("item", encoded)
    for value, name in found.known.items():
        runtime().conceal(name, value)
