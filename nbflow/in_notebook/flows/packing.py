"""Sends a function, with what it uses from around it, to another process, which may run another version of Python."""

import inspect
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from nbflow.model.errors import NbflowError, describe

MODULE = "__flow__"
"""The name that a flow file runs under."""


@dataclass
class Baseline:
    """sys.path and os.environ before a flow file ran. What its code has changed since goes along with each task."""

    path: list[str] = field(default_factory=list)
    variables: dict[str, str] | None = None


_CACHED = type(lru_cache(print))

baseline = Baseline()
_unpacked: list[dict[str, Any]] = []


class Packed(NamedTuple):
    payload: bytes
    imports: str  # the source around the function, and an import of each module that it uses


def pack(function: Callable[..., Any]) -> Packed:
    module = sys.modules.get(MODULE) or sys.modules["__main__"]
    try:
        pickler = _FunctionPickler({})
        try:
            pickler.dump(function)
        except (TypeError, pickle.PicklingError, AttributeError):
            if not hasattr(module, "__file__"):
                raise
            # A connection, a lock or the like at the top of a file: the task runs the file to get its own.
            unpicklable = {id(value): name for name, value in vars(module).items() if _is_unpicklable(value)}
            pickler = _FunctionPickler(unpicklable)
            pickler.dump(function)
    except (TypeError, pickle.PicklingError, AttributeError, RecursionError) as error:
        raise NbflowError(
            f"{function.__name__} uses something from outside itself that can't be sent to its process"
            f" ({describe(error)}). Create that inside the function."
        ) from None
    file = getattr(module, "__file__", None)
    added = [entry for entry in sys.path if entry not in baseline.path] if baseline.path else []
    paths = [os.path.relpath(entry or ".") for entry in added or [str(Path(file).parent) if file else "."]]
    before = baseline.variables
    variables = {} if before is None else {name: text for name, text in os.environ.items() if before.get(name) != text}
    header = (sys.implementation.cache_tag, pickler.sources, paths, variables, file and os.path.relpath(file))
    imports = [*pickler.sources.values(), *(f"import {name}" for name in sorted(pickler.modules))]
    if variables or len(paths) > 1:
        imports.append("sys.path")  # so that nothing is imported ahead of the change
    return Packed(pickle.dumps((header, pickler.file.getvalue())), "\n".join(imports))


def unpack(payload: bytes, load_file: Callable[[Path], ModuleType]) -> Any:
    """Rebuilds a packed function. `load_file` runs its flow file, if it uses a variable that could not be pickled."""
    (tag, sources, paths, variables, file), content = pickle.loads(payload)
    baseline.path, baseline.variables = list(sys.path), dict(os.environ) if variables else None
    sys.path[:0] = [os.path.abspath(path) for path in paths]  # noqa: PTH100
    os.environ.update(variables)
    for filename, text in sources.items():
        cache_source(filename, text)
    function = _FunctionUnpickler(content, tag=tag, file=file, load_file=load_file).load()
    if (name := function.__globals__.get("__name__")) in (MODULE, "__main__"):
        _unpacked.append(function.__globals__)
        vars(own_module(name)).update(function.__globals__)  # so that multiprocessing finds its neighbours by name
    return function


def cache_source(filename: str, text: str) -> None:
    """Has tracebacks and `inspect` show this text for the file, whatever is on disk."""
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)


def release() -> None:
    """Let go of the user's variables, so that writers left open get to finish their files."""
    for namespace in (*_unpacked, vars(own_module(MODULE)), vars(own_module("__main__"))):
        namespace.clear()


def own_module(name: str) -> ModuleType:
    """Returns the module, made if need be. No other process can import it, so its functions are pickled by value."""
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        cloudpickle.register_pickle_by_value(sys.modules[name])
    return sys.modules[name]


def _is_unpicklable(value: Any) -> bool:
    if inspect.isfunction(value) or inspect.isclass(value) or type(value).__module__.startswith(__package__):
        return False
    try:
        cloudpickle.dumps(value)
    except Exception:  # each object refuses in its own way
        return True
    return False


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, unpicklable: dict[int, str]) -> None:
        self.file = io.BytesIO()
        self.sources: dict[str, str] = {}
        self.modules: set[str] = set()
        self._unpicklable = unpicklable
        super().__init__(self.file)

    def persistent_id(self, value: Any) -> Any:
        if type(value) is CodeType:
            if value.co_filename not in self.sources and (text := "".join(linecache.getlines(value.co_filename))):
                self.sources[value.co_filename] = text
            return marshal.dumps(value), value.co_filename, value.co_qualname, value.co_firstlineno
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        return self._unpicklable.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends a cached function by its name, which the task's process can't look up.
        if type(value) is _CACHED and value.__module__ in (MODULE, "__main__"):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


class _FunctionUnpickler(pickle.Unpickler):
    def __init__(self, content: bytes, *, tag: str, file: str | None, load_file: Callable[[Path], ModuleType]) -> None:
        super().__init__(io.BytesIO(content))
        self._same_python = tag == sys.implementation.cache_tag
        self._file = file
        self._load_file = load_file
        self._module: ModuleType | None = None

    def persistent_load(self, id: Any) -> Any:
        if isinstance(id, str):
            assert self._file
            self._module = self._module or self._load_file(Path(self._file).absolute())
            return getattr(self._module, id)
        compiled, filename, name, line = id
        if self._same_python:
            return marshal.loads(compiled)
        # Bytecode is for one version only, so another compiles the source.
        with suppress(ValueError):
            whole = compile("".join(linecache.getlines(filename)), filename, "exec", dont_inherit=True)
            (found,) = (code for code in _within(whole) if (code.co_qualname, code.co_firstlineno) == (name, line))
            return found
        raise NbflowError(
            f"{name} has no source of its own, so it can't be sent to another version of Python."
            " Define it inside the task, or in a module that the task imports."
        )


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _within(constant)
