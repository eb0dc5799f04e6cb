"""Runs the tasks that need a process: reuse, attempts, timeouts, cancelling, and what follows them."""

import asyncio
import itertools
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from nbflow.driver import plans
from nbflow.driver.attempts import AttemptRunner
from nbflow.driver.digests import add_name
from nbflow.driver.node import Node
from nbflow.driver.plans import Plan
from nbflow.driver.resuming.claims import Claims
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.resuming.reuse import SubtaskReuse, is_stale
from nbflow.driver.tree import Tree
from nbflow.driver.worker_pool import Slots
from nbflow.model.errors import NbflowError, WorkerLost
from nbflow.model.jobs import Outcome
from nbflow.model.keys import digest
from nbflow.model.protocol import AnyCall, FunctionCall, NotebookCall, SensorCall
from nbflow.model.reuse import Action, still_owed
from nbflow.model.settings import Settings
from nbflow.model.tasks import (
    Evidence,
    Failure,
    Kind,
    Run,
    Status,
    StepTask,
    notebook_of,
)
from nbflow.model.times import spell
from nbflow.project.folder import Project
from nbflow.sources.flow_files import read_source
from nbflow.sources.parameters import Origin

DEEPEST = 64
LOSSES = 3
"""How often a task may lose its worker without that counting against its retries."""

_SHORTEST_POLL = 5.0  # the time that a sensor's last poll gets
_AFTER_ALL = 1 << 30  # the position of the first subtask that follows a notebook


class Runner:
    def __init__(
        self,
        run: Run,
        project: Project,
        settings: Settings,
        tree: Tree,
        executor: AttemptRunner,
        receipts: Receipts,
        claims: Claims,
    ) -> None:
        self._run = run
        self._project = project
        self._tree = tree
        self._executor = executor
        self._slots = Slots(settings.workers)
        self._receipts = receipts
        self._claims = claims
        self._reuse = SubtaskReuse(tree, receipts, claims)
        self._refusal: str | None = None

    def plan(self, call: AnyCall, parent: Node, named: bool = False) -> Plan:
        return plans.plan(call, parent.folder, self._run, self._tree.secrets, named)

    async def root(self, plan: Plan, blank: StepTask) -> StepTask:
        """Raises NbflowError if a flow's graph has a mistake, so that none of its tasks ran."""
        for name in self._run.params.keys() & {*self._run.withheld, *plan.binding.secret}:
            value = plan.binding.values.get(name, self._run.params[name])
            add_name(self._tree.digests.names, name, value, whole=name in plan.binding.secret)
        task = await self._attempts(None, plan, blank, self._run.chain, self._secret_names(plan, by_caller=False))
        if self._refusal:
            raise NbflowError(self._tree.secrets.text(self._refusal))
        return task

    async def start(self, parent: Node, call: AnyCall) -> StepTask:
        """Run a child for a process that waits for it."""
        with self._lending(parent.process):
            return await self._child(parent, self.plan(call, parent))

    @contextmanager
    def _lending(self, process: Node) -> Iterator[None]:
        if not process.waits:
            self._slots.give()
        process.waits += 1
        try:
            yield
        finally:
            process.waits -= 1
            if not process.waits:
                self._slots.take_back()

    async def _child(self, parent: Node, plan: Plan, follows: bool = False, chain: tuple[str, ...] = ()) -> StepTask:
        above = [node.task.name for node in reversed(parent.lineage()) if notebook_of(node.task)]
        if len(above) >= DEEPEST:
            raise NbflowError(
                f"Subtasks nest more than {DEEPEST} deep: {' > '.join([*above[:4], '...', plan.name])}."
                " Does one invoke itself without end?"
            )
        blank = self.blank(plan)
        passed = {name: value for name, value in blank.params.items() if blank.origins[name] != "default"}
        call, mask, position = plan.call, self._tree.secrets.value, parent.next_position()
        identity = [
            blank.kind,
            call.graph_position.key if call.graph_position else blank.name,
            blank.source,
            passed,
            follows,
        ]
        digests, names = self._tree.digests, parent.secret_names()
        for name, value in call.variables.items():
            self._tree.secrets.find(name, value)
        if not plan.path:
            captured = call.function.captured if isinstance(call, FunctionCall) else {}
            identity += [mask(call.target), digests.of(captured, names) if captured else {}]
        id, first = parent.keys.next(*identity)
        # Calls that are equal but for a secret could swap places from one attempt to the next.
        has_twin = id != first or (parent.task.attempt > 1 and self._tree.tasks.get(digest(1, first)) is not None)
        own_names = self._secret_names(plan, by_caller=not has_twin)
        hidden = {name: plan.binding.values[name] for name in passed if passed[name] != plan.binding.values[name]}
        inputs = [
            digests.of(hidden, names | own_names) if hidden else "",
            digests.of(call.target, names) if mask(call.target) != call.target else "",
            digests.of(call.variables, names) if call.variables else "",
            digests.of(call.for_variables, names) if call.for_variables and (own_names or not passed) else "",
            parent.process.task.evidence.inputs,
        ]
        position = call.graph_position.position if call.graph_position else position
        evidence = Evidence(inputs=digest(inputs) if any(inputs) else "")
        if parent.task.attempt > 1 and has_twin:
            id = self._choose_twin(parent, first, evidence.inputs) or id
        blank = replace(blank, id=id, parent=parent.task.id, position=position, follows=follows, evidence=evidence)
        return await self._attempts(parent, plan, blank, chain, own_names)

    def _choose_twin(self, parent: Node, first: str, inputs: str) -> str | None:
        """Of the stored calls that are equal but for their inputs, the one with these inputs, or else the first."""
        if first not in parent.twins:
            ids = itertools.chain([first], (digest(ordinal, first) for ordinal in itertools.count(1)))
            stored = itertools.takewhile(bool, map(self._tree.tasks.get, ids))
            parent.twins[first] = {task.id: task.evidence.inputs for task in stored if task}
        unused = parent.twins[first]
        chosen = next((id for id, theirs in unused.items() if theirs == inputs), None) or next(iter(unused), None)
        unused.pop(chosen or "", None)
        return chosen

    def _secret_names(self, plan: Plan, by_caller: bool) -> dict[str, str]:
        """The task's secret parameters that are known by name. One that a caller passes must be annotated."""
        names: dict[str, str] = {}
        for name in plan.binding.secret:
            annotated = name in plan.call.secret or (name in plan.declared and plan.declared[name].known_by_name)
            value = plan.binding.values[name]
            if plan.binding.origins[name] != Origin.CALLER or (by_caller and annotated):
                add_name(names, name, value)
        return {value: name for value, name in names.items() if value not in self._tree.digests.names}

    def blank(self, plan: Plan) -> StepTask:
        """The record of a root task that has not started."""
        return StepTask(
            id=self._run.id,
            run=self._run.id,
            parent=None,
            kind=plan.call.kind,
            name=plan.name,
            status=Status.PENDING,
            params=plan.binding.masked(self._tree.secrets, plan.binding.values),
            origins=plan.binding.origins,
            source=self._project.relative(plan.path) if plan.path else "",
            code=plan.code,
            docs=plan.docs,
            upstream=plan.call.graph_position.upstream if plan.call.graph_position else (),
        )

    async def _attempts(
        self, parent: Node | None, plan: Plan, blank: StepTask, chain: tuple[str, ...], names: dict[str, str]
    ) -> StepTask:
        call, stored = plan.call, self._tree.tasks.step(blank.id)

        def new_node(task: StepTask) -> Node:
            node = Node(task, parent, plan.folder, plan.binding.values, tuple(plan.declared), names=names)
            node.in_order, node.after = call.kind != Kind.FLOW, call.graph_position.after if call.graph_position else 0
            node.redo = stored is not None and stored.evidence.reopened == "redo"
            return node

        if stored and parent and stored.status.ok:
            answer = await self._reuse.answer(stored, new_node(blank), parent)
            if isinstance(answer, StepTask):
                return answer
            blank = replace(blank, reason=f"It ran again, because {answer.reason}.")
        elif stored and parent and self._is_left_by_redo(stored, new_node(blank)):
            return self._reuse.keep(
                replace(stored, error=stored.error or Failure("It has not run yet.")), blank, parent
            )
        failures = losses = 0
        poll = call.every if isinstance(call, SensorCall) else None
        deadline = time.monotonic() + (math.inf if poll is None or call.timeout is None else call.timeout)
        while True:
            node = new_node(self._next_attempt(blank, stored))
            if stored and stored.then is not None and stored.code == blank.code:
                await self._keep_own_code(stored, node)
            wait = call.retry.wait_after(failures + 1)
            last = wait is None
            try:
                task = await self._attempt(node, plan, chain, last, deadline)
            except WorkerLost as lost:
                losses += 1
                task = self._close(node, Status.FAILED, Failure(str(lost)), retrying=losses <= LOSSES or not last)
                if losses <= LOSSES:
                    stored = self._tree.tasks.step(blank.id)
                    continue
            if task.status == Status.PENDING:
                await self._pause(task, parent, min(poll or 0, deadline - time.monotonic()))
            elif task.retrying:
                failures += 1
                await self._pause(task, parent, wait or 0)
            else:
                return task
            stored = self._tree.tasks.step(blank.id)

    async def _pause(self, task: StepTask, parent: Node | None, seconds: float) -> None:
        """Between attempts a task holds neither a process nor a slot."""
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            if task.status.active:
                self._tree.write(replace(task, status=Status.CANCELLED, note=""), parent)
            raise

    def _is_left_by_redo(self, stored: StepTask, node: Node) -> bool:
        """`nbflow redo` runs another failed task only if that follows from what it redoes."""
        first_try = node.parent is not None and (stored.ended or 0) < self._tree.began
        return self._tree.resume.alone and first_try and not stored.evidence.reopened and not is_stale(stored, node)

    async def _keep_own_code(self, stored: StepTask, node: Node) -> None:
        """Its own code has succeeded. If that still stands, the same outputs are passed on to what follows it."""
        decision, receipts = await self._reuse.judge(stored, node, own_code=True)
        if decision.action == Action.SKIP:
            outputs = self._tree.tasks.load_values(stored, stored.outputs)
            node.task = replace(
                node.task, outputs=outputs, then=stored.then, notebook=stored.notebook, warnings=stored.warnings
            )
            node.revised, node.has_stored_results = stored.evidence.own_revised, True
            self._claims.adopt(node, (receipt.stored for receipt in receipts))

    def _next_attempt(self, blank: StepTask, stored: StepTask | None) -> StepTask:
        attempt = stored.attempt + bool(stored.started) if stored else 1
        if stored:
            earlier = stored.evidence
            history = {"result": earlier.result, "revised": earlier.revised, "own_revised": earlier.own_revised}
            blank = replace(blank, evidence=replace(blank.evidence, **history))
        stem = re.sub(r"[^\w-]+", "_", re.sub(r"\.\w+$", "", blank.name))[:60]
        name = stem + f"-{blank.id[:10]}" * bool(blank.parent) + f".attempt{attempt}" * (attempt > 1)
        return replace(blank, attempt=attempt, notebook=f"{name}.ipynb")

    async def _attempt(self, node: Node, plan: Plan, chain: tuple[str, ...], last: bool, until: float) -> StepTask:
        """`until` is when a sensor gives up."""
        tree, call = self._tree, plan.call
        is_sensor = isinstance(call, SensorCall)
        runs_own_code = node.step.then is None
        tree.open(node, runs_own_code)
        try:
            async with asyncio.timeout(None) as deadline:
                await self._slots.take(len(node.lineage()))
                try:
                    if call.timeout is not None:
                        allowed = max(until - time.monotonic(), _SHORTEST_POLL) if is_sensor else call.timeout
                        deadline.reschedule(asyncio.get_running_loop().time() + allowed)
                    tree.update(node, status=Status.RUNNING, started=time.time())
                    outcome = await self._executor.run(node, plan) if runs_own_code else Outcome()
                finally:
                    self._slots.give()
                if outcome.waiting and time.monotonic() >= until:
                    raise TimeoutError
                if outcome.waiting and isinstance(call, SensorCall):
                    return self._close(node, Status.PENDING, note=f"Not yet. It looks every {spell(call.every)}.")
                if outcome.refused and not node.parent and not node.position and outcome.error:
                    self._refusal, last = outcome.error.message, True
                error = outcome.error
                skipped = not error and node.leave is not None and node.leave.status == Status.SKIPPED
                if runs_own_code:
                    self._receipts.add_opened(node)
                    # With no receipts to compare, a task that the user had redone counts as changed.
                    tree.revise(node, [bool(error), skipped, node.task.outputs], node.redo and not node.saved)
                if not error and not skipped:
                    tree.update(node)
                    error = await self._follow(node, chain)
                error = error or self._owed(node)
                if not node.parent and node.again:  # so that the run's total counts only what is still there
                    await self._receipts.check(node.path, earlier=True)
                if skipped and node.leave and not error:
                    return self._close(node, Status.SKIPPED, note=node.leave.note)
        except TimeoutError:
            error, last = _timed_out(node, call), last or is_sensor
        except WorkerLost:
            raise
        except NbflowError as refusal:
            error = _at(call, str(refusal))
        except OSError as failure:
            error = Failure(f"{failure.strerror or failure}: {failure.filename or node.step.notebook}")
        except asyncio.CancelledError:
            where = f"in cell {node.interrupted.cell}" if node.interrupted and node.interrupted.cell else ""
            if node.parent:
                node.parent.process.awaited = node.awaited or f"{node.task.name} was {where or 'under way'}"
            self._close(node, Status.CANCELLED, note=where and f"It was stopped {where}.")
            raise
        if error:
            return self._close(node, Status.FAILED, error, retrying=not last)
        return self._close(node, Status.SUCCEEDED)

    def _close(self, node: Node, status: Status, error: Failure | None = None, **changes: Any) -> StepTask:
        self._tree.close(node, status, error, **changes)
        return node.step

    def _owed(self, node: Node) -> Failure | None:
        self._tree.drop_unused_children(node)
        if not node.owed:
            return None
        node.task = replace(node.task, then=None)
        return Failure(still_owed(list(dict.fromkeys(node.owed))), decisive=True)

    async def _follow(self, node: Node, chain: tuple[str, ...]) -> Failure | None:
        node.position, node.in_order = _AFTER_ALL, True
        for plan, rest in self._followers(node, chain):
            child = await self._child(node, plan, follows=True, chain=rest)
            if child.error:
                return Failure(child.error.passed_up(child.name))
        return None

    def _followers(self, node: Node, chain: tuple[str, ...]) -> Iterator[tuple[Plan, tuple[str, ...]]]:
        """What `then` named, in order, and the next notebook of `--then` with the rest of its chain."""
        task = node.step
        for then in task.then or ():
            params = plans.passed_by(then, task.name, task.outputs, node.params)
            yield self.plan(NotebookCall(then.path, params, variables=then.environment), node), ()
        if chain:
            path = self._project.folder / chain[0]
            params = plans.passed_on(task.name, task.outputs, read_source(path), self._run.renames)
            yield self.plan(NotebookCall(str(path), params), node, named=True), chain[1:]


def _at(call: AnyCall, message: str) -> Failure:
    return Failure(f"{call.where}: {message}" if call.where else message)


def _timed_out(node: Node, call: AnyCall) -> Failure:
    doing = f"{node.task.name} was still waiting" if isinstance(call, SensorCall) else node.awaited
    failure = _at(call, f"Timed out after {spell(call.timeout or 0)}{doing and f': {doing}'}.")
    if stop := node.interrupted:
        return replace(failure, cell=stop.cell, traceback=stop.traceback)
    return failure
