"""Functions as tasks: `@task` and `@sensor`, with `push` and `pull` for passing values by key."""

import ast
import inspect
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from nbflow.in_notebook.context import context
from nbflow.in_notebook.definitions import C, TaskDefinition, building
from nbflow.in_notebook.flows import packing, source_lines
from nbflow.in_notebook.flows.graph import FlowGraph, Pending, find_node
from nbflow.in_notebook.flows.results import as_outputs, as_value
from nbflow.in_notebook.outputs import output
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.subtasks import run
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.protocol import FunctionCall, PackedFunction, PullOutputs, SensorCall
from nbflow.model.tasks import Values
from nbflow.model.values import Unstorable, decode, encode_all

CONTEXT: dict[str, Callable[[], Any]] = {
    "run_id": lambda: context.run_id,
    "task_name": lambda: context.task_name,
    "logical_date": lambda: context.logical_date,
    "ds": lambda: context.ds,
    "data_interval": lambda: context.data_interval,
    "data_interval_start": lambda: context.data_interval[0],
    "data_interval_end": lambda: context.data_interval[1],
    "attempt": lambda: context.attempt,
    "params": lambda: context.params,
}
"""A parameter with one of these names gets that value, unless it was passed or has a default other than None."""

_signature = lru_cache(maxsize=256)(inspect.signature)
_packed: dict[str, PackedFunction] = {}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decorated(TaskDefinition):
    """A step that is made from a function, which stays callable as `.function`."""

    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not inspect.isfunction(self.function) or inspect.isgeneratorfunction(self.function):
            raise NbflowError(f"{self.name} must be a plain function, with no `yield`. Options go by name.")
        vars(self).update(__name__=self.name, __doc__=self.function.__doc__)

    @property
    def secret(self) -> tuple[str, ...]:
        """The parameters that are annotated as `Secret`."""
        parameters = _signature(self.function).parameters.items()
        return tuple(name for name, each in parameters if re.search(r"(?i)\bsecret\b", str(each.annotation)))

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Names each argument. Those by position go to the parameters that no keyword took; `*args` is one list."""
        parameters = _signature(self.function).parameters
        named = {
            name: each for name, each in parameters.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }
        rest = next((name for name, each in parameters.items() if each.kind == each.VAR_POSITIONAL), None)
        open_ended = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        if unknown := [name for name in kwargs if name not in named and (not open_ended or name == rest)]:
            raise NbflowError(f"{self.name} has no parameter {unknown[0]!r}.{suggestion(unknown[0], named)}")
        free = [name for name, each in named.items() if each.kind != each.KEYWORD_ONLY and name not in kwargs]
        given = dict(zip(free, args, strict=False)) | kwargs
        if len(args) > len(free):
            if not rest:
                raise NbflowError(f"{self.name} was given {len(args)} values by position, and takes {len(free)}.")
            given[rest] = list(args[len(free) :])
        for name, each in named.items():
            if name not in given and name not in CONTEXT and each.default is each.empty:
                raise NbflowError(f"{self.name} needs a value for {name!r}.")
        return given


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FunctionTask(Decorated):
    branch: bool = False  # its result names the tasks after it that are to run

    options = (*TaskDefinition.options, "branch", "inputs")

    def prepared(self) -> FunctionCall:
        return self._function_call(FunctionCall)

    def _function_call(self, kind: type[C], **more: Any) -> C:
        packed = packing.pack(self.function)
        package = blake2b(packed.payload, digest_size=10).hexdigest()
        if package not in _packed:
            if len(_packed) > 64:
                _packed.clear()
            captures = Captures(self.function, isolated=True)
            source = _source(self.function)
            _packed[package] = PackedFunction(
                packed.payload,
                source,
                captures.code,
                imports=packed.imports,
                captured=captures.values,
                opaque=captures.opaque,
            )
        more |= {"package": package, "function": _packed[package], "secret": self.secret}
        return self._call(kind, self.function.__name__, docs=inspect.getdoc(self.function) or "", **more)

    def run_now(self, arguments: dict[str, Any]) -> Any:
        call = replace(self.prepared(), params=encode_all(arguments, "argument"), where=source_lines.here())
        return as_value(run(call).outputs)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensor(FunctionTask):
    every: float = 60
    timeout: float | None = 86400
    stays: bool = False  # on the driver's machine

    options = (*TaskDefinition.options, "every")

    def prepared(self) -> SensorCall:
        return self._function_call(SensorCall, every=self.every, stays=self.stays)


class Decorator:
    """A decorator that works both as `@task` and as `@task(retries=3)`."""

    def __init__(self, kind: type[Decorated], doc: str, **preset: Any) -> None:
        self.__doc__ = doc
        self._kind = kind
        self._preset = preset

    def __call__(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        if function is None:
            return lambda function: self(function, **options)
        name = getattr(function, "__name__", repr(function)).strip("<>")
        return self._kind(name=name, function=function, **self._preset).override(**options)


class _TaskDecorator(Decorator):
    branch = Decorator(FunctionTask, "A task that returns the names of those after it to run.", branch=True)


task = _TaskDecorator(
    FunctionTask,
    """Makes a function a task, with a process of its own. In a flow a call adds it to the graph; elsewhere it runs now.

        @nbflow.task(retries=2, timeout="30m")
        def load(day):
            return {"rows": 42}

    `load.map(days)` runs it for each item, `load.override(retries=5)` changes options, and `load.function` is the
    plain function. `@nbflow.task.branch` makes a task that returns the names of the next tasks to run.

    Options:
        name: By default the function's.
        retries, retry_delay: Further attempts after a failure, and the first wait, which doubles.
        timeout: For each attempt: seconds, or text like "30m".
        env: Where it runs: a kernel's name, an interpreter's path, a list of requirements, or an `nbflow.Pod`.
        trigger: Which ends of the tasks before it let it run: "all_succeeded", "all_done", "one_failed", "none_failed".
        inputs: Data sets and files, like ["data/orders", (url, "table")]. The task is skipped while those, its code
            and its arguments are unchanged.
    """,
)
sensor = Decorator(
    Sensor,
    """Makes a function a task that is tried until it returns a true value, which is then its result.

        @nbflow.sensor(every="5m", timeout="6h")
        def export_is_ready(day):
            return api.get(f"/exports/{day}").ok

    Options: `every` (60 seconds), `timeout` for all tries together (a day), and the others of `nbflow.task`.
    """,
)


def invoke(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Calls the function with what `Decorated.arguments` made, and with the context that it asks for."""
    signature, given = inspect.signature(function), dict(arguments)
    bound = signature.bind_partial()
    for name, each in signature.parameters.items():
        if each.kind == each.VAR_KEYWORD:
            wanted = name == "context" or not given
            free = [key for key in CONTEXT if wanted and key not in signature.parameters]
            bound.arguments[name] = {key: CONTEXT[key]() for key in free} | given
        elif name in given:
            bound.arguments[name] = given.pop(name)
        elif name in CONTEXT and (each.default is None or each.default is each.empty):
            bound.arguments[name] = CONTEXT[name]()
    bound.apply_defaults()
    return function(*bound.args, **bound.kwargs)


def perform(function: Callable[..., Any], arguments: dict[str, Any], sensing: bool) -> Values | None:
    """Runs a function in its task's process. Returns its outputs, or None if a sensor has to keep waiting."""
    import logging

    if any(value is logging or isinstance(value, logging.Logger) for value in function.__globals__.values()):
        logging.basicConfig(level=logging.INFO)  # the flow file's own set-up of it stayed in the flow's process
    value = invoke(function, arguments)
    if inspect.iscoroutine(value):
        import asyncio

        value = asyncio.run(value)
    if sensing and not (len(value) if getattr(value, "ndim", 0) else value):
        return None
    try:
        return as_outputs(value, pushed=bool(runtime().outputs))
    except Unstorable as error:
        raise NbflowError(
            f"{_returning_line(function)}: {error} Return plain data, or the path of a file that holds it."
        ) from None


def _source(function: Callable[..., Any]) -> str:
    with suppress(OSError):
        return textwrap.dedent(inspect.getsource(function))
    return ""


def _returning_line(function: Callable[..., Any]) -> str:
    """Names the line of the function's `return` if it has only one, and otherwise its first line."""
    code, line = inspect.unwrap(function).__code__, 1
    with suppress(SyntaxError, ValueError):
        (line,) = (node.lineno for node in ast.walk(ast.parse(_source(function))) if isinstance(node, ast.Return))
    return source_lines.label(code.co_filename, code.co_firstlineno + line - 1)


def push(key: str, value: Any) -> None:
    """Records the `value` as this task's output `key`, which later tasks of the flow can `pull`.

    nbflow.push("rows", 42)
    """
    output(**{key: value})


def pull(task: str, key: str | None = None, default: Any = ...) -> Any:
    """Returns an output of a `task` that this one waited for, or with no `key` its result.

    A missing output is an error, unless there is a `default`.

        rows = nbflow.pull("count", "rows", default=0)
    """
    if isinstance(graph := building.get(), FlowGraph):
        node = find_node(graph.nodes, task)
        if not node:
            raise NbflowError(f"The flow has no task {task!r} so far.{suggestion(task, graph.nodes)}")
        return Pending(node) if key is None else Pending(node)[key]
    outputs = driver().ask(PullOutputs(runtime().task_id(), task))
    if key is None:
        return as_value(outputs) if outputs or default is ... else default
    if key not in outputs and default is ...:
        raise NbflowError(f"{task} has no output {key!r}.{suggestion(key, outputs)}")
    return decode(outputs[key]) if key in outputs else default
