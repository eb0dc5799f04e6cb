"""A task's record before it starts: the id by which a resume finds it again, and the digest of its inputs."""

import itertools
import re

from msgspec.structs import replace

from nbflow.driver.digests import Names, add_name
from nbflow.driver.node import AttemptNode
from nbflow.driver.plans import TaskPlan
from nbflow.driver.run_state import RunState
from nbflow.model.keys import digest
from nbflow.model.protocol import FunctionCall
from nbflow.model.tasks import Evidence, Status, StepTask
from nbflow.sources.parameters import Origin


def pending_child(state: RunState, parent: AttemptNode, plan: TaskPlan, *, follows: bool) -> tuple[StepTask, Names]:
    """The record of a child that has not started, and its secret parameters that are known by name."""
    pending = pending_task(state, plan)
    passed = {name: value for name, value in pending.params.items() if pending.origins[name] != "default"}
    call, mask, position = plan.call, state.tree.secrets.value, parent.next_position()
    key = call.graph_position.key if call.graph_position else pending.name
    identity = [pending.kind, key, pending.source, passed, follows]
    digests, names = state.tree.digests, parent.secret_names()
    for name, value in call.variables.items():
        state.tree.secrets.find(name, value)
    if not plan.path:
        captured = call.function.captured if isinstance(call, FunctionCall) else {}
        identity += [mask(call.target), digests.of(captured, names) if captured else {}]
    id, first = parent.keys.next(*identity)
    # Calls that are equal but for a secret could swap places from one attempt to the next.
    has_twin = id != first or (parent.task.attempt > 1 and state.tree.tasks.get(digest(1, first)) is not None)
    own_names = named_secrets(state, plan, by_caller=not has_twin)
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
        id = _choose_twin(state, parent, first, inputs=evidence.inputs) or id
    pending = replace(pending, id=id, parent=parent.task.id, position=position, follows=follows, evidence=evidence)
    return pending, own_names


def _choose_twin(state: RunState, parent: AttemptNode, first: str, *, inputs: str) -> str | None:
    """Of the stored calls that are equal but for their inputs, the one with these inputs, or else the first."""
    if first not in parent.twins:
        ids = itertools.chain([first], (digest(ordinal, first) for ordinal in itertools.count(1)))
        stored = itertools.takewhile(bool, map(state.tree.tasks.get, ids))
        parent.twins[first] = {task.id: task.evidence.inputs for task in stored if task}
    unused = parent.twins[first]
    chosen = next((id for id, theirs in unused.items() if theirs == inputs), None) or next(iter(unused), None)
    unused.pop(chosen or "", None)
    return chosen


def named_secrets(state: RunState, plan: TaskPlan, by_caller: bool) -> Names:
    """The task's secret parameters that are known by name. One that a caller passes must be annotated."""
    names: Names = {}
    for name in plan.binding.secret:
        annotated = name in plan.call.secret or (name in plan.declared and plan.declared[name].known_by_name)
        value = plan.binding.values[name]
        if plan.binding.origins[name] != Origin.CALLER or (by_caller and annotated):
            add_name(names, name, value)
    return {value: name for value, name in names.items() if value not in state.tree.digests.names}


def pending_task(state: RunState, plan: TaskPlan) -> StepTask:
    """The record of a task that has not started, with the id of the root task."""
    return StepTask(
        id=state.run.id,
        run=state.run.id,
        parent=None,
        kind=plan.call.kind,
        name=plan.name,
        status=Status.PENDING,
        params=plan.binding.masked(state.tree.secrets, plan.binding.values),
        origins=plan.binding.origins,
        source=state.project.relative(plan.path) if plan.path else "",
        code=plan.code,
        docs=plan.docs,
        upstream=plan.call.graph_position.upstream if plan.call.graph_position else (),
    )


def next_attempt(pending: StepTask, stored: StepTask | None) -> StepTask:
    attempt = stored.attempt + bool(stored.started) if stored else 1
    if stored:
        earlier = stored.evidence
        kept = ("result", "revised", "own_revised", "declared", "declared_changed")
        history = {name: getattr(earlier, name) for name in kept}
        pending = replace(pending, evidence=replace(pending.evidence, **history))
    stem = re.sub(r"[^\w-]+", "_", re.sub(r"\.\w+$", "", pending.name))[:60]
    name = f"{stem}-{pending.id[:10]}" if pending.parent else stem
    if attempt > 1:
        name += f".attempt{attempt}"
    return replace(pending, attempt=attempt, notebook=f"{name}.ipynb")
