"""Runs the tasks that need a process: their attempts, retries, timeouts and cancelling."""

import asyncio
import math
import time
from typing import Any

from msgspec.structs import replace

from nbflow.driver.digests import Names, add_name
from nbflow.driver.followers import plan_followers
from nbflow.driver.identity import named_secrets, next_attempt, pending_child
from nbflow.driver.node import AttemptNode
from nbflow.driver.own_code import OwnCodeRunner
from nbflow.driver.plans import TaskPlan, plan_task
from nbflow.driver.resuming.clearing import note_files_left
from nbflow.driver.resuming.facts import SubtaskReuse, is_stale
from nbflow.driver.run_state import RunState
from nbflow.driver.worker_pool import WorkerPool
from nbflow.model.errors import NbflowError, WorkerLost
from nbflow.model.jobs import Outcome
from nbflow.model.protocol import AnyCall, ExitEarly, SensorCall
from nbflow.model.reuse import Action, still_owed
from nbflow.model.tasks import Failure, Kind, Status, StepTask, notebook_of
from nbflow.model.times import spell

DEEPEST = 64
LOSSES = 3
"""How often a task may lose its worker without that counting against its retries."""

_SHORTEST_POLL = 5.0  # the time that a sensor's last poll gets
_AFTER_ALL = 1 << 30  # the position of the first subtask that follows a notebook


class TaskRunner:
    def __init__(self, state: RunState, own_code: OwnCodeRunner) -> None:
        self._state = state
        self._tree = state.tree
        self._own_code = own_code
        self._workers = WorkerPool(state.settings.workers)
        self._reuse = SubtaskReuse(state.tree, state.receipts, state.claims)
        self._refusal: str | None = None

    async def run_root(self, plan: TaskPlan, pending: StepTask) -> StepTask:
        """Raises NbflowError if a flow's graph has a mistake, so that none of its tasks ran."""
        for name, given in self._state.run.params.items():
            value = plan.binding.values.get(name, given)
            add_name(self._tree.digests.names, name, value, whole=name in plan.binding.secret)
        names = named_secrets(self._state, plan, by_caller=False)
        try:
            task = await self._run_attempts(None, plan, pending, chain=self._state.run.chain, names=names)
        finally:
            if self._tree.tasks.not_ok(pending.id, limit=1):
                await self._state.receipts.count_upserted(pending.id)
        if self._refusal:
            raise NbflowError(self._tree.secrets.text(self._refusal))
        return task

    async def start(self, parent: AttemptNode, call: AnyCall) -> StepTask:
        """Run a child for a process that waits for it."""
        with self._workers.waiting(parent.process):
            plan = plan_task(call, parent.folder, run=self._state.run, secrets=self._tree.secrets)
            return await self._run_child(parent, plan)

    async def _run_child(
        self, parent: AttemptNode, plan: TaskPlan, *, follows: bool = False, chain: tuple[str, ...] = ()
    ) -> StepTask:
        above = [node.task.name for node in reversed(parent.lineage()) if notebook_of(node.task)]
        if len(above) >= DEEPEST:
            raise NbflowError(
                f"Subtasks nest more than {DEEPEST} deep: {' > '.join([*above[:4], '...', plan.name])}."
                " Does one invoke itself without end?"
            )
        pending, names = pending_child(self._state, parent, plan, follows=follows)
        return await self._run_attempts(parent, plan, pending, chain=chain, names=names)

    async def _run_attempts(
        self, parent: AttemptNode | None, plan: TaskPlan, pending: StepTask, *, chain: tuple[str, ...], names: Names
    ) -> StepTask:
        """Reuses the task's stored result, or else runs attempts until one succeeds or none is left."""
        call, stored = plan.call, self._tree.tasks.step(pending.id)

        def new_node(task: StepTask) -> AttemptNode:
            node = AttemptNode(
                task, parent, plan.folder, params=plan.binding.values, declared=tuple(plan.declared), names=names
            )
            node.in_order, node.after = call.kind != Kind.FLOW, call.graph_position.after if call.graph_position else 0
            node.redo = stored is not None and stored.evidence.reopened == "redo"
            return node

        changed = ""
        if stored and call.inputs and not stored.cached_from and not self._tree.resume.alone:
            changed = await self._state.cache.changed_input(new_node(stored), plan)
        if changed:
            pending = replace(pending, reason=f"It ran again, because {changed}.")
        elif parent and call.inputs is not None and _may_use_cache(stored):
            node = new_node(next_attempt(pending, stored))
            found = await self._state.cache.find(node, plan)
            if isinstance(found, StepTask) and stored and stored.cached_from == found.id:
                return self._reuse.keep(stored, pending, parent)
            if isinstance(found, StepTask):
                return self._answer_from_cache(node, found)
            if found:
                pending = replace(pending, reason=f"It ran, because {found}.")
        elif stored and parent and stored.status.ok and not stored.cached_from:
            answer = await self._reuse.answer(stored, new_node(pending), parent)
            if isinstance(answer, StepTask):
                return answer
            pending = replace(pending, reason=f"It ran again, because {answer.reason}.")
        elif stored and parent and not stored.status.ok and self._is_left_by_redo(stored, new_node(pending)):
            return self._reuse.keep(
                replace(stored, error=stored.error or Failure("It has not run yet.")), pending, parent
            )
        failures = losses = 0
        poll = call.every if isinstance(call, SensorCall) else None
        deadline = time.monotonic() + (math.inf if poll is None or call.timeout is None else call.timeout)
        while True:
            node = new_node(next_attempt(pending, stored))
            if stored and stored.then is not None and stored.code == pending.code and not changed:
                await self._keep_own_code(stored, node)
            wait = call.retry.wait_after(failures + 1)
            last = wait is None
            try:
                task = await self._attempt(node, plan, chain=chain, last=last, until=deadline)
            except WorkerLost as lost:
                losses += 1
                task = self._close(node, Status.FAILED, Failure(str(lost)), retrying=losses <= LOSSES or not last)
                if losses <= LOSSES:
                    stored = self._tree.tasks.step(pending.id)
                    continue
            await self._state.cache.end(node)
            changed = ""
            if task.status == Status.PENDING:
                await self._pause(task, parent, min(poll or 0, deadline - time.monotonic()))
            elif task.retrying:
                failures += 1
                await self._state.receipts.count_upserted(node.path)
                await self._pause(task, parent, wait or 0)
            else:
                return task
            stored = self._tree.tasks.step(pending.id)

    def _answer_from_cache(self, node: AttemptNode, last_success: StepTask) -> StepTask:
        self._state.cache.skip(node, last_success)
        self._record_own_code(node, Outcome())
        return self._close(node, Status.SUCCEEDED)

    async def _pause(self, task: StepTask, parent: AttemptNode | None, seconds: float) -> None:
        """Between attempts a task holds neither a process nor a worker."""
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            if task.status.active:
                self._tree.write(replace(task, status=Status.CANCELLED, note=""), parent)
            raise

    def _is_left_by_redo(self, stored: StepTask, node: AttemptNode) -> bool:
        """`nbflow redo` runs another failed task only if that follows from what it redoes."""
        first_try = node.parent is not None and (stored.ended or 0) < self._tree.began
        return self._tree.resume.alone and first_try and not stored.evidence.reopened and not is_stale(stored, node)

    async def _keep_own_code(self, stored: StepTask, node: AttemptNode) -> None:
        """Reuses the outputs of the task's own code if they still stand, so that only its followers run again."""
        decision, receipts = await self._reuse.judge(stored, node, own_code=True)
        if decision.action == Action.SKIP:
            outputs = self._tree.tasks.load_values(stored, stored.outputs)
            node.task = replace(
                node.task, outputs=outputs, then=stored.then, notebook=stored.notebook, warnings=stored.warnings
            )
            node.revised, node.has_stored_results = stored.evidence.own_revised, True
            self._state.claims.adopt(node, (receipt.stored for receipt in receipts))

    async def _attempt(
        self, node: AttemptNode, plan: TaskPlan, *, chain: tuple[str, ...], last: bool, until: float
    ) -> StepTask:
        """Runs the task's own code, and then its followers. `until` is when a sensor gives up."""
        call, runs_own_code = plan.call, node.step.then is None
        self._tree.open(node, runs_own_code)
        try:
            async with asyncio.timeout(None) as deadline:
                async with self._workers.working(node):
                    deadline.reschedule(_deadline(call, until))
                    self._tree.update(node, status=Status.RUNNING, started=time.time())
                    outcome = await self._own_code.run(node, plan) if runs_own_code else Outcome()
                if outcome.waiting and isinstance(call, SensorCall):
                    if time.monotonic() >= until:
                        raise TimeoutError
                    return self._close(node, Status.PENDING, note=f"Not yet. It looks every {spell(call.every)}.")
                if outcome.refused and not node.parent and not node.position and outcome.error:
                    self._refusal, last = outcome.error.message, True
                if runs_own_code:
                    self._record_own_code(node, outcome)
                error = await self._finish(node, outcome, chain)
        except TimeoutError:
            error, last = _timed_out(node, call), last or isinstance(call, SensorCall)
        except WorkerLost:
            raise
        except NbflowError as refusal:
            error = _at(call, str(refusal))
        except OSError as failure:
            error = Failure(f"{failure.strerror or failure}: {failure.filename or node.step.notebook}")
        except asyncio.CancelledError:
            self._close_cancelled(node)
            raise
        if error:
            return self._close(node, Status.FAILED, error, retrying=not last and not self._is_final(node, error))
        if skip := _skip(node):
            return self._close(node, Status.SKIPPED, note=skip.note)
        return self._close(node, Status.SUCCEEDED)

    def _is_final(self, node: AttemptNode, error: Failure) -> bool:
        """Whether another attempt is pointless, because all that failed in this one would fail again."""
        failed = [task for task in self._tree.tasks.subtree(node.task.id) if task.error and task.id != node.task.id]
        parents = {task.parent for task in failed}
        causes = [task.error for task in failed if task.error and task.id not in parents]
        return all(cause.final for cause in causes) and (error.final or any(map(error.repeats, causes)))

    def _record_own_code(self, node: AttemptNode, outcome: Outcome) -> None:
        self._state.receipts.add_opened(node)
        note_files_left(self._tree, self._state.receipts, node)
        result = [bool(outcome.error), not outcome.error and bool(_skip(node)), node.task.outputs]
        # With no receipts to compare, a task that the user had redone counts as changed.
        self._tree.revise(node, result, regardless=node.redo and not node.saved)

    async def _finish(self, node: AttemptNode, outcome: Outcome, chain: tuple[str, ...]) -> Failure | None:
        """Runs the task's followers, unless its own code failed or skipped. Returns the attempt's error, if any."""
        error = outcome.error
        if not error and not _skip(node):
            self._tree.update(node)
            error = await self._follow(node, chain)
        error = error or self._owed(node)
        if not node.parent and node.again:  # so that the run's total counts only what is still there
            await self._state.receipts.check(node.path, earlier=True)
        return error

    def _close_cancelled(self, node: AttemptNode) -> None:
        where = f"in cell {node.interrupted.cell}" if node.interrupted and node.interrupted.cell else ""
        if node.parent:
            node.parent.process.awaited = node.awaited or f"{node.task.name} was {where or 'under way'}"
        self._close(node, Status.CANCELLED, note=f"It was stopped {where}." if where else "")

    def _close(self, node: AttemptNode, status: Status, error: Failure | None = None, **changes: Any) -> StepTask:
        self._tree.close(node, status, error, **changes)
        return node.step

    def _owed(self, node: AttemptNode) -> Failure | None:
        self._tree.drop_unused_children(node)
        if not node.owed:
            return None
        node.task = replace(node.task, then=None)
        return Failure(still_owed(list(dict.fromkeys(node.owed))), decisive=True)

    async def _follow(self, node: AttemptNode, chain: tuple[str, ...]) -> Failure | None:
        node.position, node.in_order = _AFTER_ALL, True
        for plan, rest in plan_followers(self._state, node, chain):
            child = await self._run_child(node, plan, follows=True, chain=rest)
            if child.error:
                return Failure(child.error.passed_up(child.name))
        return None


def _may_use_cache(stored: StepTask | None) -> bool:
    """A task that has run in this run, or is to be redone, is judged as in any resume."""
    return stored is None or (bool(stored.cached_from) and not stored.evidence.reopened)


def _deadline(call: AnyCall, until: float) -> float | None:
    """When an attempt that starts now times out, by the event loop's clock."""
    if call.timeout is None:
        return None
    allowed = max(until - time.monotonic(), _SHORTEST_POLL) if isinstance(call, SensorCall) else call.timeout
    return asyncio.get_running_loop().time() + allowed


def _skip(node: AttemptNode) -> ExitEarly | None:
    """The task's call of `nbflow.skip`, if it made one."""
    return node.early_exit if node.early_exit and node.early_exit.status == Status.SKIPPED else None


def _at(call: AnyCall, message: str) -> Failure:
    return Failure(f"{call.where}: {message}" if call.where else message)


def _timed_out(node: AttemptNode, call: AnyCall) -> Failure:
    doing = f"{node.task.name} was still waiting" if isinstance(call, SensorCall) else node.awaited
    detail = f": {doing}" if doing else ""
    failure = _at(call, f"Timed out after {spell(call.timeout or 0)}{detail}.")
    if stop := node.interrupted:
        return replace(failure, cell=stop.cell, traceback=stop.traceback)
    return failure
