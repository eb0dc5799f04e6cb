"""Runs a graph: starts each task when those before it have ended, with many running at once.

All of it happens on the calling thread, one event at a time. Tasks that wait for the same ones start in the order of
their calls, and a task's key names those that it waited for. So no key depends on timing.
"""

import itertools
import math
import queue
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook.flows.functions import FunctionTask
from nbflow.in_notebook.flows.graph import (
    MOST_TASKS,
    FlowGraph,
    FlowNode,
    InnerFlow,
    InvalidFlow,
    Pending,
    fill,
    find_node,
    held_in,
    item_arguments,
    items_of,
)
from nbflow.in_notebook.flows.results import RESULT, NodeResult, as_outputs
from nbflow.in_notebook.outputs import TaskExit
from nbflow.in_notebook.runtime import driver
from nbflow.model import protocol
from nbflow.model.errors import NbflowError, describe, suggestion, user_traceback
from nbflow.model.keys import digest
from nbflow.model.protocol import AnyCall, FunctionCall, GraphPosition, SensorCall
from nbflow.model.tasks import Failure, Kind, PlannedTask, Status, Task, Values
from nbflow.model.times import day_in
from nbflow.model.triggers import reason_not_to_run
from nbflow.model.values import Unstorable, encode, encode_all

DEEPEST = 64
MOST_PLANNED = 200
"""So many of a flow's tasks are recorded by name before they start."""


class FlowRunner:
    def __init__(self, tick: Callable[[], None] | None = None) -> None:
        """`tick` is called a few times a second."""
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._tick = tick
        self._sent: set[str] = set()
        self._running: set[Future[Any]] = set()

    def run(self, id: str, graph: FlowGraph, workers: int | None) -> NodeResult:
        """Run the graph as the children of task `id`."""
        ended: list[NodeResult] = []
        GraphRun(self, id, graph, done=ended.append, limits=[WorkerLimit(workers)] if workers else []).begin()
        try:
            while not ended:
                with suppress(queue.Empty):
                    self.events.get(timeout=0.3 if self._tick else None)()
                if self._tick:
                    self._tick()
        except KeyboardInterrupt:
            driver().tell(protocol.CancelChildren(id))
            for answer in self._running:
                answer.exception()
            raise
        return ended[0]

    def start(self, parent: str, call: AnyCall, then: Callable[[Future[Any]], None]) -> None:
        if isinstance(call, FunctionCall):
            if call.package in self._sent:
                call = replace(call, function=protocol.PackedFunction())
            self._sent.add(call.package)
        self._running.add(answer := driver().submit(protocol.StartTask(parent, call)))

        def on_answer() -> None:
            self._running.discard(answer)
            then(answer)

        answer.add_done_callback(lambda _: self.events.put(on_answer))


class WorkerLimit:
    """A flow's `workers`: how many of its tasks, at any depth, may be under way."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Callable[[], None]] = deque()

    def enter(self, start: Callable[[], None]) -> None:
        self._free -= 1
        if self._free < 0:
            self._waiting.append(start)
        else:
            start()

    def leave(self) -> None:
        self._free += 1
        if self._waiting:
            self._waiting.popleft()()


class GraphRun:
    """The tasks of one flow, or of one `.map`."""

    def __init__(
        self,
        runner: FlowRunner,
        id: str,
        graph: FlowGraph,
        *,
        done: Callable[[NodeResult], None],
        limits: list[WorkerLimit],
        after: float = 0,
        depth: int = 0,
    ) -> None:
        self._runner, self._id, self._graph, self._done = runner, id, graph, done
        self._limits, self._after, self._depth = limits, after, depth
        self._ended: dict[FlowNode, NodeResult] = {}
        self._not_chosen: dict[FlowNode, str] = {}  # by a branch, with its name
        self._waits = {node: len(node.upstream) for node in graph.nodes.values()}
        self._downstream: dict[FlowNode, list[FlowNode]] = {node: [] for node in self._waits}
        for node in self._waits:
            for earlier in node.upstream:
                self._downstream[earlier].append(node)

    def begin(self) -> None:
        planned = (
            PlannedTask(
                node.name, _kind(node), node.position, upstream=tuple(earlier.name for earlier in node.upstream)
            )
            for node in itertools.islice(self._waits, MOST_PLANNED)
        )
        driver().tell(protocol.PlanFlow(self._id, len(self._waits), tuple(planned)))
        for node in self._waits:
            if not node.upstream:
                self._runner.events.put(partial(self._launch, node))
        if not self._waits:
            self._runner.events.put(self._finish)

    def _launch(self, node: FlowNode) -> None:
        upstream = {earlier.name: self._ended[earlier] for earlier in node.upstream}
        key = digest(node.step.name, node.step.trigger, bool(node.mapped), sorted(end.id for end in upstream.values()))
        after = max([self._after, *(outcome.last_work for outcome in upstream.values())])
        position = GraphPosition(key, node.position, tuple(upstream), after=after)
        if node in self._not_chosen:
            return self._omit(node, position, f"Not run: {self._not_chosen[node]} did not choose it.")
        failed = next((outcome.failed_task for outcome in upstream.values() if outcome.failed_task), "")
        skipped = next((name for name, outcome in upstream.items() if outcome.status == Status.SKIPPED), "")
        if upstream and (reason := reason_not_to_run(node.step.trigger, failed=failed, skipped=skipped)):
            return self._omit(node, position, f"Not run: {reason}.", blamed=failed)
        try:
            arguments = fill(node.arguments, self._value)
            if node.mapped or node.call.kind == Kind.FLOW:
                return self._start_inner_graph(node, position, arguments)
            params = encode_all(arguments, "argument")
        except NbflowError as error:
            return self._omit(node, position, error=Failure(f"{node.where}: {error}"))
        call = replace(node.call, name=node.name, params=params, where=node.where, graph_position=position)
        limits = [] if isinstance(call, SensorCall) else self._limits
        start = partial(self._runner.start, self._id, call, partial(self._task_ended, node, position, limits=limits))
        for limit in limits:
            start = partial(limit.enter, start)
        return start()

    def _value(self, pending: Pending) -> Any:
        return self._ended[pending.node].part(pending.node.name, pending.path)

    def _task_ended(
        self, node: FlowNode, position: GraphPosition, answer: Future[Any], *, limits: list[WorkerLimit]
    ) -> None:
        for limit in limits:
            limit.leave()
        if error := answer.exception():
            return self._omit(node, position, error=Failure(f"{node.where}: {error}"))
        task = msgspec.convert(answer.result(), Task)
        # A task that holds a secret runs on every resume. That is no reason to repeat those after it.
        holds_secret = task.evidence.incomplete and not task.error
        last_work = position.after if holds_secret else max(position.after, task.ended or 0)
        return self._settle(node, NodeResult(task.id, task.status, task.outputs, error=task.error, last_work=last_work))

    def _omit(
        self, node: FlowNode, position: GraphPosition, note: str = "", *, blamed: str = "", error: Failure | None = None
    ) -> None:
        """Records a task that does not run: as failed if there is an error, and otherwise as skipped."""
        status = Status.FAILED if error else Status.SKIPPED
        id = driver().ask(
            protocol.OmitTask(
                self._id, _kind(node), node.name, graph_position=position, docs=node.call.docs, note=note, error=error
            )
        )
        self._settle(node, NodeResult(id, status, error=error, failed_task=blamed, last_work=position.after))

    def _start_inner_graph(self, node: FlowNode, position: GraphPosition, arguments: dict[str, Any]) -> None:
        """Builds and starts the graph of an inner flow or a `.map`, now that its arguments are known."""
        if (depth := self._depth + 1) > DEEPEST:
            raise NbflowError(f"Flows nest more than {DEEPEST} deep. Does {node.step.name} call itself without end?")
        map_graph = _expand_map(node, arguments) if node.mapped else None
        calls = [each.arguments for each in map_graph.nodes.values()] if map_graph else [arguments]
        secret = storable({name: [given.get(name) for given in calls] for name in node.call.secret})
        begin = protocol.BeginFlow(
            self._id,
            node.name,
            storable(arguments),
            docs=node.call.docs,
            graph_position=position,
            mapped=bool(map_graph),
            secret=secret,
        )
        id, limits = driver().ask(begin), self._limits

        def close(outcome: NodeResult) -> None:
            note = "There were no items." if map_graph and not map_graph.nodes else outcome.note
            driver().ask(protocol.EndFlow(id, outcome.status, outcome.outputs, error=outcome.error, note=note))
            self._settle(node, outcome)

        try:
            if not (graph := map_graph):
                assert isinstance(node.step, InnerFlow)
                graph = node.step.build(arguments, self._graph.folder)
                if node.step.workers:
                    limits = [*limits, WorkerLimit(node.step.workers)]
        except TaskExit as stop:
            return close(NodeResult(id, stop.status, as_outputs(stop.result), last_work=position.after, note=stop.note))
        except Exception as error:
            failure = Failure(describe(error), "" if isinstance(error, InvalidFlow) else user_traceback(error))
            return close(NodeResult(id, Status.FAILED, error=failure, last_work=position.after))
        inner = GraphRun(self._runner, id, graph, done=close, limits=limits, after=position.after, depth=depth)
        return inner.begin()

    def _settle(self, node: FlowNode, outcome: NodeResult) -> None:
        is_branch = isinstance(node.step, FunctionTask) and node.step.branch and not node.mapped
        if is_branch and outcome.status == Status.SUCCEEDED:
            self._choose(node, outcome)
        if outcome.error:
            outcome.failed_task = node.name
        self._ended[node] = outcome
        for later in self._downstream[node]:
            self._waits[later] -= 1
            if not self._waits[later]:
                self._runner.events.put(partial(self._launch, later))
        if len(self._ended) == len(self._waits):
            self._runner.events.put(self._finish)

    def _choose(self, branch: FlowNode, outcome: NodeResult) -> None:
        """Rules out the tasks right after a branch, but for those that it named and those that follow a named one."""
        after = {node.name: node for node in self._downstream[branch]}
        value = outcome.value
        if isinstance(value, list | tuple | set):
            names = list(map(str, value))
        else:
            names = [] if value is None else [str(value)]
        reached = [node for name in names if (node := find_node(after, name))]
        if unknown := [name for name in names if not find_node(after, name)]:
            problem = f"it chose {unknown[0]!r}, and no task right after it has that name."
            hint = suggestion(unknown[0], after)
            outcome.status, outcome.error = Status.FAILED, Failure(f"{branch.where}: {problem}{hint}")
            driver().ask(protocol.RejectResult(self._id, outcome.id, outcome.error))
            return
        seen = set(reached)
        for node in reached:
            reached += [later for later in self._downstream[node] if later not in seen]
            seen.update(self._downstream[node])
        self._not_chosen |= {node: branch.name for node in after.values() if node not in seen}

    def _finish(self) -> None:
        last_work = max([self._after, *(each.last_work for each in self._ended.values())])
        outcome = NodeResult(self._id, Status.SUCCEEDED, last_work=last_work)
        failed = [(node.name, error) for node in self._waits if (error := self._ended[node].error)]
        result = self._graph.result
        sources = [self._ended.get(pending.node) for pending in held_in(result)]
        if failed:
            others = f" ({len(failed) - 1} more failed too.)" if len(failed) > 1 else ""
            outcome.status, outcome.error = Status.FAILED, Failure(failed[0][1].passed_up(failed[0][0]) + others)
        elif self._depth and sources and all(source and source.status == Status.SKIPPED for source in sources):
            outcome.status, outcome.note = Status.SKIPPED, "The tasks that give its result were skipped."
        elif self._graph.is_map:
            ended = (self._ended[node] for node in self._waits)
            outcome.outputs = {RESULT: [encode(each.value) for each in ended]}
        else:
            try:
                outcome.outputs = as_outputs(fill(result, self._value))
            except NbflowError as error:
                outcome.status, outcome.error = Status.FAILED, Failure(f"{self._graph.where}: what it returns: {error}")
        self._done(outcome)


def _kind(node: FlowNode) -> Kind:
    return Kind.FLOW if node.mapped else node.call.kind


def _expand_map(node: FlowNode, arguments: dict[str, Any]) -> FlowGraph:
    """A node for each item, or for each combination of items."""
    lists = [items_of(arguments[name]) for name in node.mapped]
    if math.prod(map(len, lists)) > MOST_TASKS:
        raise NbflowError(f".map() takes at most {MOST_TASKS:,} items. Map over batches, or use nbflow.loop.")
    graph = FlowGraph(node.graph.folder, node.where, is_map=True)
    combinations = list(itertools.product(*lists))
    days = [day_in(list(map(_date_text, items))) for items in combinations]
    unique = len(set(days)) == len(days)
    for at, (items, day) in enumerate(zip(combinations, days, strict=True)):
        own = item_arguments(node.step, arguments | dict(zip(node.mapped, items, strict=True)))
        label = day if day and unique else f"{at}, {day}".removesuffix(", ")
        name = f"{node.name}[{label}]"
        graph.nodes[name] = FlowNode(
            graph, node.step, node.call, name=name, position=at, where=node.where, arguments=own
        )
    graph.result = [Pending(each) for each in graph.nodes.values()]
    return graph


def _date_text(item: Any) -> Any:
    """An item as `day_in` reads it. Only a date goes into a task's name, since anything else may be a secret."""
    if isinstance(item, dict | list | tuple):
        members = item.values() if isinstance(item, dict) else item
        return [str(member) for member in members if isinstance(member, str | date)]
    return str(item) if isinstance(item, str | date) else ""


def storable(arguments: dict[str, Any]) -> Values:
    """Encodes a flow's arguments for its record. One that can't be stored, such as a task, shows as its name."""
    shown = {}
    for name, value in arguments.items():
        try:
            shown[name] = encode(value)
        except Unstorable:
            shown[name] = f"<{getattr(value, '__name__', type(value).__name__)}>"
    return shown
