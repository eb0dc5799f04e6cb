"""Runs a graph: starts each task when those before it have ended, with many in flight at once.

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
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook.connection import link
from nbflow.in_notebook.definitions import EACH
from nbflow.in_notebook.flows.graph import MOST_TASKS, Graph, Node, Refusal, items_of
from nbflow.in_notebook.flows.pending import Pending, fill, held_in
from nbflow.in_notebook.flows.results import RESULT, as_outputs
from nbflow.in_notebook.flows.rules import Ending, objection
from nbflow.in_notebook.outputs import Stop
from nbflow.model.errors import NbflowError, describe, suggestion, user_traceback
from nbflow.model.keys import digest
from nbflow.model.protocol import (
    AnyCall,
    BeginFlow,
    CancelChildren,
    EndFlow,
    FunctionCall,
    GraphPosition,
    OmitTask,
    PackedFunction,
    RejectResult,
    SensorCall,
    StartTask,
)
from nbflow.model.tasks import Failure, Kind, Status, Task, Values
from nbflow.model.values import Unstorable, encode, encode_all

DEEPEST = 64


class Conductor:
    def __init__(self, tick: Callable[[], None] | None = None) -> None:
        """`tick` is called a few times a second."""
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._tick = tick
        self._sent: set[str] = set()
        self._flying: set[Future[Any]] = set()

    def run(self, id: str, graph: Graph, workers: int | None) -> Ending:
        """Run the graph as the children of task `id`."""
        ended: list[Ending] = []
        Level(self, id, graph, ended.append, [Limit(workers)] if workers else []).begin()
        try:
            while not ended:
                with suppress(queue.Empty):
                    self.events.get(timeout=0.3 if self._tick else None)()
                if self._tick:
                    self._tick()
        except KeyboardInterrupt:
            link().tell(CancelChildren(id))
            for answer in self._flying:
                answer.exception()
            raise
        return ended[0]

    def start(self, parent: str, call: AnyCall, then: Callable[[Future[Any]], None]) -> None:
        if isinstance(call, FunctionCall):
            if call.package in self._sent:
                call = replace(call, function=PackedFunction())
            self._sent.add(call.package)
        self._flying.add(answer := link().submit(StartTask(parent, call)))

        def landed() -> None:
            self._flying.discard(answer)
            then(answer)

        answer.add_done_callback(lambda _: self.events.put(landed))


class Limit:
    """A flow's `workers`: how many of its tasks, at any depth, may be under way."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[Callable[[], None]] = deque()

    def enter(self, go: Callable[[], None]) -> None:
        self._free -= 1
        self._waiting.append(go) if self._free < 0 else go()

    def leave(self) -> None:
        self._free += 1
        if self._waiting:
            self._waiting.popleft()()


class Level:
    """The tasks of one flow, or of one `.map`."""

    def __init__(
        self,
        conductor: Conductor,
        id: str,
        graph: Graph,
        done: Callable[[Ending], None],
        limits: list[Limit],
        after: float = 0,
        depth: int = 0,
    ) -> None:
        self._conductor, self._id, self._graph, self._done = conductor, id, graph, done
        self._limits, self._after, self._depth = limits, after, depth
        self._ended: dict[Node, Ending] = {}
        self._passed_over: dict[Node, str] = {}  # by a branch, with its name
        self._waits = {node: len(node.upstream) for node in graph.nodes.values()}
        self._downstream: dict[Node, list[Node]] = {node: [] for node in self._waits}
        for node in self._waits:
            for earlier in node.upstream:
                self._downstream[earlier].append(node)

    def begin(self) -> None:
        for node in self._waits:
            if not node.upstream:
                self._conductor.events.put(partial(self._launch, node))
        if not self._waits:
            self._conductor.events.put(self._finish)

    def _launch(self, node: Node) -> None:
        upstream = {earlier.name: self._ended[earlier] for earlier in node.upstream}
        key = digest(node.step.name, node.step.trigger, bool(node.mapped), sorted(end.id for end in upstream.values()))
        after = max([self._after, *(ending.worked for ending in upstream.values())])
        graph_position = GraphPosition(key, node.position, tuple(upstream), after)
        if node in self._passed_over:
            return self._omit(node, graph_position, f"Not run: {self._passed_over[node]} did not choose it.")
        if refused := objection(node.step.trigger, upstream) if upstream else None:
            return self._omit(node, graph_position, f"Not run: {refused[0]}.", refused[1])
        try:
            arguments = fill(node.arguments, self._value)
            if node.mapped or node.call.kind == Kind.FLOW:
                return self._open(node, graph_position, arguments)
            call = replace(
                node.call,
                name=node.name,
                params=encode_all(arguments, "argument"),
                where=node.where,
                graph_position=graph_position,
            )
        except NbflowError as error:
            return self._omit(node, graph_position, error=Failure(f"{node.where}: {error}"))
        limits = [] if isinstance(call, SensorCall) else self._limits
        go = partial(self._conductor.start, self._id, call, partial(self._landed, node, graph_position, limits))
        for limit in limits:
            go = partial(limit.enter, go)
        return go()

    def _value(self, pending: Pending) -> Any:
        return self._ended[pending.node].part(pending.node.name, pending.path)

    def _landed(self, node: Node, graph_position: GraphPosition, limits: list[Limit], answer: Future[Any]) -> None:
        for limit in limits:
            limit.leave()
        if error := answer.exception():
            return self._omit(node, graph_position, error=Failure(f"{node.where}: {error}"))
        task = msgspec.convert(answer.result(), Task)
        # One that holds a secret runs on every resume. That is no reason to repeat those after it.
        worked = (
            graph_position.after
            if task.evidence.incomplete and not task.error
            else max(graph_position.after, task.ended or 0)
        )
        return self._settle(node, Ending(task.id, task.status, task.outputs, task.error, worked=worked))

    def _omit(
        self, node: Node, graph_position: GraphPosition, note: str = "", culprit: str = "", error: Failure | None = None
    ) -> None:
        kind = Kind.FLOW if node.mapped else node.call.kind
        id = link().ask(OmitTask(self._id, kind, node.name, graph_position, node.call.docs, note, error))
        self._settle(
            node, Ending(id, Status.FAILED if error else Status.SKIPPED, {}, error, culprit, graph_position.after)
        )

    def _open(self, node: Node, graph_position: GraphPosition, arguments: dict[str, Any]) -> None:
        """A flow, or a `.map`, whose own graph can be built now that its arguments are known."""
        if self._depth >= DEEPEST:
            raise NbflowError(f"Flows nest more than {DEEPEST} deep. Does {node.step.name} call itself without end?")
        spread = _spread(node, arguments) if node.mapped else None
        calls = [each.arguments for each in spread.nodes.values()] if spread else [arguments]
        secret = storable({name: [given.get(name) for given in calls] for name in node.call.secret})
        begin = BeginFlow(
            self._id,
            node.name,
            storable(arguments),
            docs=node.call.docs,
            graph_position=graph_position,
            mapped=bool(spread),
            secret=secret,
        )
        id, limits = link().ask(begin), self._limits

        def close(ending: Ending) -> None:
            note = "There were no items." * (spread is not None and not spread.nodes)
            link().ask(EndFlow(id, ending.status, ending.outputs, ending.error, note or ending.note))
            self._settle(node, ending)

        try:
            flow: Any = node.step
            graph = spread or flow.build(arguments, self._graph.folder)
        except Stop as stop:
            return close(Ending(id, stop.status, as_outputs(stop.result), worked=graph_position.after, note=stop.note))
        except Exception as error:
            failure = Failure(describe(error), "" if isinstance(error, Refusal) else user_traceback(error))
            return close(Ending(id, Status.FAILED, error=failure, worked=graph_position.after))
        if not spread and flow.workers:
            limits = [*limits, Limit(flow.workers)]
        return Level(self._conductor, id, graph, close, limits, graph_position.after, self._depth + 1).begin()

    def _settle(self, node: Node, ending: Ending) -> None:
        if getattr(node.step, "branch", False) and not node.mapped and ending.status == Status.SUCCEEDED:
            self._choose(node, ending)
        if ending.error:
            ending.culprit = node.name
        self._ended[node] = ending
        for later in self._downstream[node]:
            self._waits[later] -= 1
            if not self._waits[later]:
                self._conductor.events.put(partial(self._launch, later))
        if len(self._ended) == len(self._waits):
            self._conductor.events.put(self._finish)

    def _choose(self, branch: Node, ending: Ending) -> None:
        """Of the tasks right after a branch, those run that it named, and those that also follow a named one."""
        after = {node.name: node for node in self._downstream[branch]}
        value = ending.value
        names = list(map(str, value)) if isinstance(value, list | tuple | set) else [str(value)] * (value is not None)
        reached = [node for name in names if (node := after.get(name) or after.get(f"{name}.ipynb"))]
        for name in (name for name in names if name not in after and f"{name}.ipynb" not in after):
            problem = f"it chose {name!r}, and no task right after it has that name.{suggestion(name, after)}"
            ending.status, ending.error = Status.FAILED, Failure(f"{branch.where}: {problem}")
            link().ask(RejectResult(self._id, ending.id, ending.error))
            return
        seen = set(reached)
        for node in reached:
            reached += [later for later in self._downstream[node] if later not in seen]
            seen.update(self._downstream[node])
        self._passed_over |= {node: branch.name for node in after.values() if node not in seen}

    def _finish(self) -> None:
        ending = Ending(
            self._id, Status.SUCCEEDED, worked=max([self._after, *(e.worked for e in self._ended.values())])
        )
        failed = [(node.name, error) for node in self._waits if (error := self._ended[node].error)]
        result = self._graph.result
        sources = [self._ended.get(pending.node) for pending in held_in(result)]
        if failed:
            others = f" ({len(failed) - 1} more failed too.)" * (len(failed) > 1)
            ending.status, ending.error = Status.FAILED, Failure(failed[0][1].passed_up(failed[0][0]) + others)
        elif self._depth and sources and all(source and source.status == Status.SKIPPED for source in sources):
            ending.status, ending.note = Status.SKIPPED, "The tasks that give its result were skipped."
        elif self._graph.spread:
            ended = (self._ended[node] for node in self._waits)
            ending.outputs = {RESULT: [encode(each.value) for each in ended]}
        else:
            try:
                ending.outputs = as_outputs(fill(result, self._value))
            except NbflowError as error:
                ending.status, ending.error = Status.FAILED, Failure(f"{self._graph.where}: what it returns: {error}")
        self._done(ending)


def _spread(node: Node, arguments: dict[str, Any]) -> Graph:
    """A node for each item, or for each combination of items."""
    lists = [items_of(arguments[name]) for name in node.mapped]
    if math.prod(map(len, lists)) > MOST_TASKS:
        raise NbflowError(f".map() takes at most {MOST_TASKS:,} items. Map over batches, or use nbflow.loop.")
    graph = Graph(node.graph.folder, node.where, spread=True)
    for at, items in enumerate(itertools.product(*lists)):
        given = arguments | dict(zip(node.mapped, items, strict=True))
        own = node.step.arguments((given.pop(EACH),) if EACH in given else (), given)
        name = f"{node.name}[{at}]"
        graph.nodes[name] = Node(graph, node.step, node.call, name, at, node.where, own)
    graph.result = [Pending(each) for each in graph.nodes.values()]
    return graph


def storable(arguments: dict[str, Any]) -> Values:
    """A flow may be given anything, a task for one. Its record shows what can be shown."""
    shown = {}
    for name, value in arguments.items():
        try:
            shown[name] = encode(value)
        except Unstorable:
            shown[name] = f"<{getattr(value, '__name__', type(value).__name__)}>"
    return shown
