"""The graph that a flow's body builds, and the mistakes that can be seen in it before anything runs."""

import graphlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nbflow.in_notebook.definitions import EACH, TaskDefinition, building
from nbflow.in_notebook.flows import lines
from nbflow.in_notebook.flows.pending import Pending, fill, held_in
from nbflow.in_notebook.loops.item_lists import listed
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.masking import is_secret_name
from nbflow.model.protocol import AnyCall, FunctionCall
from nbflow.model.tasks import Kind
from nbflow.model.values import encode_all
from nbflow.sources.flow_files import read_source
from nbflow.sources.notebooks import Notebook
from nbflow.sources.outputs import outputs_of_function, outputs_of_notebook
from nbflow.sources.parameters import check_names

MOST_TASKS = 100_000

STAND_IN = "<an argument>"
"""Names the node behind a value that `nbflow check` can't know. It belongs to no flow."""


class Refusal(NbflowError):
    """A flow's mistakes, each on a line that says where it is."""


@dataclass(eq=False)
class Node:
    """One call of a task."""

    graph: "Graph"
    step: TaskDefinition
    call: AnyCall  # without its parameters
    name: str  # unique among its siblings
    position: int
    where: str
    arguments: dict[str, Any]  # may hold pending results
    mapped: tuple[str, ...] = ()
    upstream: dict["Node", str] = field(default_factory=dict)  # with the line that made each edge

    def wait_for(self, other: "Node", where: str = "") -> None:
        if other.name == STAND_IN:
            return
        if other.graph is not self.graph:
            raise NbflowError(f"{other.name} belongs to another flow. Pass its result to this one as an argument.")
        self.upstream.setdefault(other, where or lines.here())


class Graph:
    def __init__(self, folder: Path | None, where: str, spread: bool = False) -> None:
        """`folder` is what notebooks' paths are relative to, if that is known."""
        self.nodes: dict[str, Node] = {}
        self.result: Any = None
        self.folder = folder
        self.where = where
        self.spread = spread  # it holds the tasks of one `.map`
        self._problems: dict[str, None] = {}
        self._calls: Counter[str] = Counter()

    def build(self, body: Callable[[], Any]) -> "Graph":
        token = building.set(self)
        try:
            self.result = body()
        except NbflowError as error:
            if type(error) is not NbflowError:
                raise
            self._note(lines.raised_at(error), error)
        finally:
            building.reset(token)
        self._find_cycle()
        if self._problems:
            raise Refusal("\n".join(self._problems))
        return self

    def add(self, step: TaskDefinition, arguments: dict[str, Any], mapped: tuple[str, ...] = ()) -> Pending:
        if len(self.nodes) >= MOST_TASKS:
            raise NbflowError(f"A flow has at most {MOST_TASKS:,} tasks. Give each task a batch, or use nbflow.loop.")
        name, where, call = step.name, lines.here(), step.prepared()
        while name in self.nodes:
            self._calls[step.name] += 1
            name = f"{step.name}__{self._calls[step.name]}"
        node = Node(self, step.held(), call, name, len(self.nodes), where, {}, mapped)
        self.nodes[name] = node

        def link(pending: Pending) -> Pending:
            node.wait_for(pending.node, where)
            return pending

        listed = {key: items_of(value) if key in mapped else value for key, value in arguments.items()}
        node.arguments = fill(listed, link)
        try:
            if call.kind != Kind.FLOW:
                encode_all(fill(listed, lambda _: None), "argument")
            if call.kind == Kind.NOTEBOOK and self.folder:
                source = read_source((self.folder / call.target).resolve())
                check_names(source.path.name, source.parameters, (key for key in arguments if key != EACH))
                node.call = replace(
                    call, secret=tuple(key for key, each in (source.parameters or {}).items() if each.secret)
                )
        except NbflowError as error:
            self._note(where, error)
        # A result that goes to a secret parameter is a secret already where it is made.
        for pending in held_in(
            [value for key, value in listed.items() if key in node.call.secret or is_secret_name(key)]
        ):
            maker, output = pending.node, str(pending.path[0]) if pending.path else ""
            maker.call = replace(maker.call, hides=tuple({*maker.call.hides, output}))
        return Pending(node)

    def expect(self, step: TaskDefinition) -> None:
        """`shell("...")` alone on a line looks as if it adds a task, and would silently do nothing."""
        if lines.is_discarded():
            self._note(lines.here(), f"{step.name} is never called, so it would not run. Add () at the end.")

    def check_output(self, node: Node, key: Any) -> None:
        known = None if node.mapped or not isinstance(key, str) else self._outputs(node)
        if known is not None and key not in known:
            self._note(lines.here(), f"{node.name} has no output {key!r}.{suggestion(key, known)}")

    def _outputs(self, node: Node) -> frozenset[str] | None:
        if type(node.call) is FunctionCall:
            return outputs_of_function(node.call.function.source, node.call.function.imports)
        if node.call.kind == Kind.NOTEBOOK and self.folder and (path := self.folder / node.call.target).is_file():
            source = read_source(path.resolve())
            return outputs_of_notebook(source) if isinstance(source, Notebook) else None
        return None

    def _note(self, where: str, problem: object) -> None:
        self._problems[f"{where}: {problem}".removeprefix(": ")] = None

    def _find_cycle(self) -> None:
        try:
            graphlib.TopologicalSorter({node: node.upstream for node in self.nodes.values()}).prepare()
        except graphlib.CycleError as error:
            cycle: list[Node] = error.args[1]
            # Results flow only from earlier calls to later ones, so the edge at fault is one that points back.
            back = next(at for at in range(len(cycle) - 1) if cycle[at].position >= cycle[at + 1].position)
            ordered = [*cycle[back + 1 : -1], *cycle[: back + 2]]
            self._note(
                cycle[back + 1].upstream[cycle[back]],
                f"this makes a cycle, so none of its tasks could start: {' >> '.join(node.name for node in ordered)}.",
            )


def items_of(items: Any) -> Any:
    """What `.map` goes over, as a list; a dict gives its pairs."""

    if isinstance(items, Pending):
        return items
    if not hasattr(type(items), "__iter__") and not hasattr(type(items), "to_pylist"):
        raise NbflowError(f".map() needs a list of items, not {items!r}.")
    return listed(items.items() if isinstance(items, dict) else items)
