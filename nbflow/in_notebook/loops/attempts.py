"""One attempt at one item: calls the body, and gathers the evidence that a resume will judge it by."""

import inspect
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from nbflow.in_notebook import scope
from nbflow.in_notebook.loops import printing
from nbflow.in_notebook.loops.capture_checks import CaptureChecks
from nbflow.in_notebook.loops.resuming import FinishedItem
from nbflow.in_notebook.outputs import TaskExit
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking import effects, libraries
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.in_notebook.tracking.effects import Effects
from nbflow.in_notebook.tracking.transcripts import ReplayDiverged, Transcript
from nbflow.model.errors import ExpectationFailed, NbflowError, Outage, ResumeRefused, describe, user_traceback
from nbflow.model.protocol import LoopState, RecordItem, RestartItem, Saved
from nbflow.model.reuse import Action, Decision, Facts
from nbflow.model.tasks import ANY_FILE, Evidence, Failure, ItemTask, Kind, Status
from nbflow.model.values import Unstorable, brief, encode, encode_exactly

_QUICK = 0.001
"""While items take less than this, their start is not worth a record."""

_DIVERGED = (
    "It ran again on its recorded replies, but then asked for others, and it may have changed something by then."
    " The next resume fetches it anew."
)


class PlannedItem(Struct, frozen=True, gc=False):
    position: int
    id: str
    value: Any
    encoded: Any
    stored: FinishedItem | None = None
    decision: Decision | None = None  # for an item that has finished before

    @property
    def is_reused(self) -> bool:
        return self.decision is not None and self.decision.action == Action.SKIP


class ItemAttempts:
    def __init__(
        self,
        state: LoopState,
        body: Callable[[Any], Any],
        captures: Captures,
        *,
        checks: CaptureChecks,
        parallel: bool,
        reuse: bool | None,
    ) -> None:
        self._driver = driver()
        self._loop = state.id
        self._body = body
        self._captures = captures
        self._checks = checks
        self._reuse = reuse
        self._outer = scope.item.get()
        self._parallel = parallel or bool(self._outer and self._outer.parallel)
        self._evidence = Evidence(
            inputs=state.inputs,
            unknown=captures.unknown,
            reads=(ANY_FILE,) if captures.names & libraries.UNSEEN_READS else (),
        )
        self.quick = False  # the last attempt took less than _QUICK
        self.seen = Facts()  # what running the body has shown
        runtime().observe_items()

    def run(self, planned: PlannedItem, attempt: int, replay: bool) -> tuple[ItemTask, Any, BaseException | None]:
        """Returns the attempt's record, the body's result, and its error."""
        started = time.time()
        task = ItemTask(
            planned.id, self._driver.task_context.run.id, self._loop, Kind.ITEM, brief(planned.encoded), Status.RUNNING,
            planned.position, {"item": planned.encoded}, attempt=attempt, started=started, code=self._captures.code,
        )  # fmt: skip
        item = scope.Item(
            planned.id, task.name, planned.value, planned.position, attempt, self._outer, self._parallel, []
        )
        item.announce, item.reuse = lambda: self._driver.tell(RecordItem(self._loop, task)), self._reuse
        token = scope.item.set(item)
        status, result, note, error, failure = Status.SUCCEEDED, None, "", None, None
        try:
            if not self.quick or attempt > 1:
                runtime().task_id()  # which announces its start
            result = self._call(item, replay)
        except TaskExit as stop:
            status, result, note = stop.status, stop.result, stop.note
        except (Exception, SystemExit) as raised:
            status, error = Status.FAILED, raised
            failure = Failure(
                describe(raised),
                user_traceback(raised),
                decisive=isinstance(raised, Outage | ResumeRefused),
                final=isinstance(raised, ExpectationFailed) or self._would_add_rows_twice(item),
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
        self.quick = ended - started < _QUICK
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
        observed = item.effects = Effects(transcript, lambda: (driver(), runtime().task_id()))
        token = effects.current.set(observed)
        try:
            with transcript:
                result = self._body(item.value)
        except ReplayDiverged:
            self._checks.compare_now()
            if self._captures.changes or self._captures.unknown or observed.repeats_harm:
                raise NbflowError(_DIVERGED) from None
            self._driver.tell(RestartItem(runtime().task_id()))
            return self._call(item, replay=False, first=False)
        finally:
            effects.current.reset(token)
            self._report_files(observed)
        if result is not None and inspect.iscoroutine(result):
            result.close()
            raise NbflowError(
                "The body returned a coroutine, which nothing runs. Call it with asyncio.run(...), and give the loop"
                " two or more workers, since a kernel's own thread has an event loop already."
            )
        return result

    def _would_add_rows_twice(self, item: scope.Item) -> bool:
        with effects.ignored():
            return self._reuse is None and bool(item.effects and item.effects.added_rows)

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
            seen = self.seen
            self.seen = Facts(
                changes=seen.changes or evidence.changes,
                unknown=seen.unknown or evidence.unknown,
                effect=seen.effect or evidence.effect,
            )
        return evidence


def _has_changed(planned: PlannedItem) -> bool:
    try:
        return bool(encode(planned.value) != planned.encoded)
    except Unstorable:
        return True
