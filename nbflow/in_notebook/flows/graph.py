"""The graph that a flow's body builds, its tasks' pending results, and the mistakes that show before anything runs."""

import copy
import graphlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Protocol, runtime_checkable

from msgspec.structs import replace

from nbflow.in_notebook.definitions import EACH, TaskDefinition, building
from nbflow.in_notebook.flows import source_lines
from nbflow.in_notebook.loops.item_lists import listed
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.masking import is_secret_name
from nbflow.model.protocol import AnyCall, FunctionCall
from nbflow.model.tasks import Kind
from nbflow.model.values import DEEPEST, encode_all
from nbflow.sources.flow_files import read_source
from nbflow.sources.notebooks import Notebook
from nbflow.sources.outputs import outputs_of_function, outputs_of_notebook
from nbflow.sources.parameters import check_names

MOST_TASKS = 100_000

STAND_IN = "<an argument>"
"""Names the node behind a value that `nbflow check` can't know. It belongs to no flow."""


class InvalidFlow(NbflowError):
    """A flow's mistakes, each on a line that says where it is."""


@dataclass(eq=False)
class FlowNode:
    """One call of a task."""

    graph: "FlowGraph"
    step: TaskDefinition
    call: AnyCall  # without its parameters
    name: str  # unique among its siblings
    position: int
    where: str
    arguments: dict[str, Any]  # may hold pending results
    mapped: tuple[str, ...] = ()
    upstream: dict["FlowNode", str] = field(default_factory=dict)  # with the line that made each edge

    def wait_for(self, other: "FlowNode", where: str = "") -> None:
        if other.name == STAND_IN:
            return
        if other.graph is not self.graph:
            raise NbflowError(f"{other.name} belongs to another flow. Pass its result to this one as an argument.")
        self.upstream.setdefault(other, where or source_lines.here())


class FlowGraph:
    def __init__(self, folder: Path | None, where: str, is_map: bool = False) -> None:
        """`folder` is what notebooks' paths are relative to, if that is known."""
        self.nodes: dict[str, FlowNode] = {}
        self.result: Any = None
        self.folder = folder
        self.where = where
        self.is_map = is_map  # it holds the tasks of one `.map`
        self._problems: dict[str, None] = {}
        self._calls: Counter[str] = Counter()

    def build(self, body: Callable[[], Any]) -> "FlowGraph":
        token = building.set(self)
        try:
            self.result = body()
        except NbflowError as error:
            if type(error) is not NbflowError:
                raise
            self._note(source_lines.raised_at(error), error)
        finally:
            building.reset(token)
        self._find_cycle()
        if self._problems:
            raise InvalidFlow("\n".join(self._problems))
        return self

    def add(self, step: TaskDefinition, arguments: dict[str, Any], mapped: tuple[str, ...] = ()) -> "Pending":
        if len(self.nodes) >= MOST_TASKS:
            raise NbflowError(f"A flow has at most {MOST_TASKS:,} tasks. Give each task a batch, or use nbflow.loop.")
        name, where, call = step.name, source_lines.here(), step.prepared()
        while name in self.nodes:
            self._calls[step.name] += 1
            name = f"{step.name}__{self._calls[step.name]}"
        node = FlowNode(
            self, step.held(), call, name=name, position=len(self.nodes), where=where, arguments={}, mapped=mapped
        )
        self.nodes[name] = node

        def add_edge(pending: Pending) -> Pending:
            node.wait_for(pending.node, where)
            return pending

        listed = {key: items_of(value) if key in mapped else value for key, value in arguments.items()}
        node.arguments = fill(listed, add_edge)
        try:
            if call.kind != Kind.FLOW:
                encode_all(fill(listed, lambda _: None), "argument")
            if call.kind == Kind.NOTEBOOK and self.folder:
                source = read_source((self.folder / call.target).resolve())
                check_names(source.path.name, source.parameters, (key for key in arguments if key != EACH))
                secret = tuple(key for key, each in (source.parameters or {}).items() if each.secret)
                node.call = replace(call, secret=secret)
        except NbflowError as error:
            self._note(where, error)
        # A result that goes to a secret parameter is a secret already where it is made.
        secrets = [value for key, value in listed.items() if key in node.call.secret or is_secret_name(key)]
        for pending in held_in(secrets):
            maker, output = pending.node, str(pending.path[0]) if pending.path else ""
            maker.call = replace(maker.call, hides=tuple({*maker.call.hides, output}))
        return Pending(node)

    def expect(self, step: TaskDefinition) -> None:
        """Refuses a definition like `shell("...")` alone on a line, which looks as if it adds a task and doesn't."""
        if source_lines.is_discarded():
            self._note(source_lines.here(), f"{step.name} is never called, so it would not run. Add () at the end.")

    def check_output(self, node: FlowNode, key: Any) -> None:
        known = None if node.mapped or not isinstance(key, str) else self._outputs(node)
        if known is not None and key not in known:
            self._note(source_lines.here(), f"{node.name} has no output {key!r}.{suggestion(key, known)}")

    def _outputs(self, node: FlowNode) -> frozenset[str] | None:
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
            cycle: list[FlowNode] = error.args[1]
            # Results flow only from earlier calls to later ones, so the edge at fault is one that points back.
            back = next(at for at in range(len(cycle) - 1) if cycle[at].position >= cycle[at + 1].position)
            ordered = [*cycle[back + 1 : -1], *cycle[: back + 2]]
            names = " >> ".join(node.name for node in ordered)
            where = cycle[back + 1].upstream[cycle[back]]
            self._note(where, f"this makes a cycle, so none of its tasks could start: {names}.")


@runtime_checkable
class InnerFlow(Protocol):
    """A node's task, if that is itself a flow. Its graph is built once its arguments are known."""

    @property
    def workers(self) -> int | None: ...

    def build(self, arguments: dict[str, Any], folder: Path | None) -> FlowGraph: ...


def find_node(nodes: Mapping[str, FlowNode], name: str) -> FlowNode | None:
    """The node of that name. A notebook may be named without its suffix."""
    return nodes.get(name) or nodes.get(f"{name}.ipynb")


def item_arguments(step: TaskDefinition, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of one of the calls that `.map` makes. An item under the name `EACH` is passed by position."""
    named = {name: value for name, value in given.items() if name != EACH}
    return step.arguments((given[EACH],) if EACH in given else (), named)


def items_of(items: Any) -> Any:
    """What `.map` goes over, as a list; a dict gives its pairs."""
    if isinstance(items, Pending):
        return items
    if not hasattr(type(items), "__iter__") and not hasattr(type(items), "to_pylist"):
        raise NbflowError(f".map() needs a list of items, not {items!r}.")
    return listed(items.items() if isinstance(items, dict) else items)


class Pending:
    """A task's result to come. Pass it to another task, pick a part of it with `[...]`, or order it with `>>`."""

    __slots__ = ("node", "path")

    def __init__(self, node: FlowNode, path: tuple[Any, ...] = ()) -> None:
        self.node = node
        self.path = path

    def __getitem__(self, key: Any) -> "Pending":
        if not self.path:
            self.node.graph.check_output(self.node, key)
        return Pending(self.node, (*self.path, key))

    def __rshift__(self, later: Any) -> Any:
        for other in _listed(later):
            other.node.wait_for(self.node)
        return later

    def __lshift__(self, earlier: Any) -> Any:
        for other in _listed(earlier):
            self.node.wait_for(other.node)
        return earlier

    def __rrshift__(self, earlier: Any) -> "Pending":
        self.__lshift__(earlier)
        return self

    def __rlshift__(self, later: Any) -> "Pending":
        self.__rshift__(later)
        return self

    def __repr__(self) -> str:
        return f"<pending result of {self.node.name}>"

    def __hash__(self) -> int:
        return id(self)

    def _refuse(self, use: str, instead: str) -> NoReturn:
        raise NbflowError(f"{self.node.name} has not run yet, so its result can't be {use} here. {instead}")

    def __bool__(self, *_: object) -> NoReturn:
        self._refuse("tested or compared", "Decide inside a task: with @task.branch, or with nbflow.skip().")

    def __iter__(self, *_: object) -> NoReturn:
        self._refuse("looped over or unpacked", "Use task.map(result) for each item, or result[0] for one.")

    def __str__(self, *_: object) -> NoReturn:
        self._refuse("computed with or turned into text", "Pass it to a task, and do that there.")

    def __reduce__(self) -> NoReturn:
        self._refuse("read from inside another function", "Pass it as an argument.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse(f"asked for .{name}", f"For an output, write [{name!r}].")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __bool__
    __len__ = __iter__
    __format__ = __int__ = __float__ = __index__ = __fspath__ = __neg__ = __str__
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __str__
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __str__


def _listed(others: Any) -> list[Pending]:
    listed = list(others) if isinstance(others, list | tuple) else [others]
    for other in listed:
        if not isinstance(other, Pending):
            raise NbflowError(
                f"`>>` and `<<` order calls of tasks, like extract() >> load(), and {other!r} is not one."
            )
    return listed


def fill(value: Any, replace: Callable[[Pending], Any], depth: int = 0) -> Any:
    """A copy with each pending result replaced. Later changes to the original don't reach it."""
    kind = type(value)
    if kind is Pending:
        return replace(value)
    if depth > DEEPEST:  # the codec refuses it
        return value
    if isinstance(value, dict):
        filled = copy.copy(value)
        for key, inner in value.items():
            filled[key] = fill(inner, replace, depth + 1)
        return filled
    if kind in (list, tuple, set):
        return kind(fill(inner, replace, depth + 1) for inner in value)
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(fill(inner, replace, depth + 1) for inner in value)
    return copy.copy(value) if hasattr(kind, "shape") else value


def held_in(value: Any) -> list[Pending]:
    """The pending results in a value, at any depth."""
    found: list[Pending] = []
    fill(value, found.append)
    return found
