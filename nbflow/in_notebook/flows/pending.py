"""A task's result before it has run, and the containers that such results are passed in."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from nbflow.model.errors import NbflowError
from nbflow.model.values import DEEPEST

if TYPE_CHECKING:
    from nbflow.in_notebook.flows.graph import Node


class Pending:
    """Pass it to another task, pick a part of it with `[...]`, or order it with `>>`."""

    __slots__ = ("node", "path")

    def __init__(self, node: "Node", path: tuple[Any, ...] = ()) -> None:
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
    found: list[Pending] = []
    fill(value, found.append)
    return found
