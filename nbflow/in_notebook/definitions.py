"""What notebooks, functions, commands and flows share: inside a flow a call adds a node, and elsewhere it runs now."""

import os
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self, TypeVar

from nbflow.in_notebook.process.environment import changed_variables
from nbflow.in_notebook.runtime import runtime
from nbflow.in_notebook.tracking.dependencies import on_driver
from nbflow.model import locations
from nbflow.model.dependencies import Dependency, DependencyKind
from nbflow.model.errors import NbflowError, closest
from nbflow.model.protocol import AnyCall, Call
from nbflow.model.retry import RetryPolicy
from nbflow.model.tasks import Values
from nbflow.model.times import seconds
from nbflow.model.triggers import parse_trigger

C = TypeVar("C", bound=Call)

_ELSEWHERE = {
    "task_id": "name",
    "dag_id": "name",
    "trigger_rule": "trigger",
    "execution_timeout": "timeout",
    "poke_interval": "every",
    "requirements": "env",
    "max_active_tasks": "workers",
}
"""Airflow's names for the same options."""


class Builder(Protocol):
    def add(self, step: "TaskDefinition", arguments: dict[str, Any], mapped: tuple[str, ...] = ()) -> Any: ...

    def expect(self, step: "TaskDefinition") -> None: ...


building: ContextVar[Builder | None] = ContextVar("nbflow_building", default=None)

EACH = "(items)"
"""Names the items of `.map(items)`, each of which is passed by position."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TaskDefinition:
    name: str
    retries: int = 0
    retry_delay: float = 1
    timeout: float | None = None
    env: Values = field(default_factory=dict)
    trigger: str = "all_succeeded"
    inputs: tuple[tuple[str, str], ...] | None = None  # each a location, and a table or ""
    fixed: dict[str, Any] = field(default_factory=dict)  # arguments from `partial`

    # Those that users may set
    options: ClassVar[tuple[str, ...]] = ("name", "retries", "retry_delay", "timeout", "env", "trigger")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self.arguments(args, self.fixed | kwargs)
        return graph.add(self, arguments) if (graph := building.get()) else self.run_now(arguments)

    def map(self, /, *items: Any, **named: Any) -> Any:
        """Run once for each item, and give the list of results. The items may be another task's result.

        `map(items, x=1)` passes each item by position, with the same `x`. `map(x=xs, y=ys)` tries every pair.
        """
        if not (graph := building.get()):
            raise NbflowError(f"{self.name}.map() works inside a flow. Here, use nbflow.loop({self.name}, items).")
        if len(items) > 1 or not (items or named):
            raise NbflowError(f"{self.name}.map() takes one list of items, or lists by the names of parameters.")
        self.arguments(({},) * len(items), self.fixed | named)
        mapped = {EACH: items[0]} if items else named
        return graph.add(self, self.fixed | named | mapped, tuple(mapped))

    expand = map

    def partial(self, /, **arguments: Any) -> Self:
        """The same task, with these arguments given already."""
        return replace(self, fixed=self.fixed | arguments)

    def override(self, **options: Any) -> Self:
        """The same task with other options, like `override(name="load_eu", retries=3)`."""
        if name := next((name for name in options if name not in self.options), None):
            hint = closest(_ELSEWHERE.get(name, name), self.options) or f" It has: {', '.join(self.options)}."
            raise NbflowError(f"{self.name} has no option {name!r}.{hint}")
        step = replace(self, **{name: _checked(name, value) for name, value in options.items()})
        if graph := building.get():
            graph.expect(step)
        return step

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments, each under a name."""
        raise NotImplementedError

    def prepared(self) -> AnyCall:
        """Returns the call to send to the driver, without its parameters."""
        raise NotImplementedError

    def held(self) -> Self:
        """Returns the copy of this definition that a flow keeps until the task starts."""
        return self

    def run_now(self, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _call(self, kind: type[C], target: str, **more: Any) -> C:
        retry = RetryPolicy(self.retries, self.retry_delay)
        options: dict[str, Any] = {"name": self.name, "retry": retry, "timeout": self.timeout, "env": self.env}
        if self.inputs is not None:
            options["inputs"] = tuple(_resolved(location, table) for location, table in self.inputs)
        return kind(target, variables=changed_variables(), **options | more)

    def __rshift__(self, _: object) -> Any:
        raise NbflowError(f"`>>` and `<<` order calls of tasks. Call {self.name} first, by adding ().")

    __lshift__ = __rrshift__ = __rlshift__ = __rshift__

    def __repr__(self) -> str:
        return f"<task {self.name}>"


def count(number: int, name: str, least: int = 0, most: int = 1000) -> int:
    if not hasattr(number, "__index__") or not least <= number <= most:
        raise NbflowError(f"{name} must be a whole number from {least} to {most:,}, not {number!r}.")
    return int(number)


def _checked(name: str, value: Any) -> Any:
    match name:
        case "retries":
            return count(value, name)
        case "workers":
            return None if value is None else count(value, name, least=1)
        case "timeout" if value is None:
            return None
        case "retry_delay" | "timeout" | "every":
            return seconds(value)
        case "env":
            return read_environment(value)
        case "inputs" if value is not None:
            return tuple(map(_input, value if isinstance(value, list | tuple | set) else [value]))
        case "trigger":
            return parse_trigger(value)
        case "name" if not (isinstance(value, str) and value.strip()):
            raise NbflowError(f"A task's name is some text, not {value!r}.")
    return value


def _input(value: Any) -> tuple[str, str]:
    if isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(part, str) and part for part in value):
        if "://" in value[0]:
            return value[0], value[1]
    elif isinstance(value, str | os.PathLike) and (location := os.fspath(value)):
        if locations.is_database(location):
            raise NbflowError(
                f"In inputs=, name a table with its database: ({locations.backend(location)}_url, 'orders')."
            )
        return location, ""
    raise NbflowError(
        "inputs= takes paths, patterns and URLs, and a table as (url, name), like"
        f" inputs=['data/orders', ('sqlite:///shop.db', 'orders')]; not {locations.without_passwords(repr(value))}."
    )


def _resolved(location: str, table: str) -> Dependency:
    """A relative path starts from the caller's working directory, as in `save`."""
    location = runtime().fill_dates(location).removeprefix("file://")
    if local := locations.on_disk(location):
        location = local.moved_to(os.path.abspath(os.path.expanduser(local.path)))  # noqa: PTH100, PTH111
    return on_driver(Dependency(DependencyKind.INPUT, location, table))


def read_environment(env: Any) -> Values:
    match env:
        case None:
            return {}
        case _ if hasattr(env, "as_env"):
            return dict(env.as_env())
        case str() | os.PathLike():
            text = os.fspath(env)
            if text.endswith(".txt"):
                return {"requirements_file": text}
            return {"kernel" if isinstance(env, str) and os.sep not in text else "python": text}
        case list() | tuple() if all(isinstance(each, str) for each in env):
            return {"requirements": list(env)}
        case Mapping() if env.keys() == {"python", "requirements"}:
            return read_environment(env["requirements"]) | {"python": os.fspath(env["python"])}
    raise NbflowError(
        "env= takes an interpreter's path, a kernel's name, a list or .txt file of requirements,"
        f' or {{"python": ..., "requirements": [...]}}; not {env!r}.'
    )
