"""Finds the variables that a function captures: its inputs, the state that it may change, and unknown objects."""

import builtins
import copyreg
import csv
import functools
import gc
import hashlib
import importlib
import importlib.util
import inspect
import io
import marshal
import os
import pickle
import queue
import random
import sys
import tempfile
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from nbflow.in_notebook.definitions import TaskDefinition
from nbflow.in_notebook.process.environment import changed_variables
from nbflow.in_notebook.tracking import libraries
from nbflow.in_notebook.tracking.bytecode import Usage, usage
from nbflow.in_notebook.tracking.libraries import Verdict
from nbflow.model.env_variables import named_by
from nbflow.model.keys import digest

_LONGEST_TEXT = 2000
_MANY = 100
_ATOMS = (str, int, float, bool, bytes, type(None))
_IN_MEMORY = (random.Random, queue.Queue, queue.SimpleQueue, io.StringIO, io.BytesIO)
_WRITERS = (io.IOBase, type(csv.writer(io.StringIO())), csv.DictWriter)
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType, types.CodeType, types.GenericAlias)
_STARTS_TASKS = {"invoke", "notebook", "shell", "then"}
_NATIVE = {"method_descriptor", "wrapper_descriptor", "ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method"}
_ARRAYS = ("ndarray", "DataFrame", "Series", "Index", "ExtensionArray", "Table", "RecordBatch", "Array", "ChunkedArray")

_CODE: Any = object()
"""The description of a function, class or module, which is no input in itself."""


class Captures:
    """`values` describes each captured variable as JSON that is equal for equal values, in any process."""

    def __init__(self, body: Any, isolated: bool = False) -> None:
        """An `isolated` function has a process and a record of its own, so only its inputs matter."""
        self.values: dict[str, Any] = {}
        self.unknown = ""  # the first thing that is not known to be safe
        self.changes = ""  # the first state that it is known to change
        self.opaque = False  # it reaches an object whose contents `values` can't describe
        self.names: set[str] = set()  # of the variables, attributes and keywords in its code
        self.texts: set[str] = set()  # the text in its code and values
        self._code: list[Any] = []
        self._walked: dict[tuple[int, bool], Any] = {}  # functions, classes and modules
        self._described: dict[int, tuple[Any, Any]] = {}  # each other object, kept alive, and its description
        self._watched: dict[str, Callable[[], Any]] = {}  # reads each variable that the body might change
        self._isolated = isolated
        self._to_walk: deque[tuple[Callable[[Any, str], None], Any, str, bool]] = deque()
        self._capture("body", lambda: body)
        while self._to_walk:
            walk, code, name, self._isolated = self._to_walk.popleft()
            walk(code, name)
        self._isolated = isolated
        self._capture_environment()
        if method := min(self.names & libraries.UNKNOWN_METHODS, default=None):
            self._note(Verdict.UNKNOWN, method)
        self.code = digest(self._code)

    @property
    def watched(self) -> str:
        """One of the variables that `check` has to compare, or "" if there are none."""
        return "" if self.changes else next(iter(self._watched), "")

    def check(self) -> None:
        """Note in `changes` the first captured variable that is no longer as it was. Not for two threads at once."""
        self._described = {}
        for name, read in list(self._watched.items()):
            if not self.changes and self._try_describe(read(), name) != self.values.get(name):
                self.changes = name.rstrip("'")

    def _capture(self, name: str, read: Callable[[], Any], rebound: bool = False) -> None:
        """Describes a variable, and watches it if it is mutable or, with `rebound`, may be assigned to."""
        value = read()
        description = self._try_describe(value, name)
        if description is _CODE:
            return
        while name in self.values and (name in self._watched or self.values[name] != description):
            if name in self._watched and self._watched[name]() is value and not rebound:
                return
            name += "'"  # two functions use this name for different things
        self.values[name] = description
        if (rebound or not isinstance(value, _ATOMS)) and not self._isolated:
            self._watched[name] = read

    def _capture_environment(self) -> None:
        """Captures the environment variables that the code names, and those that the notebook has set."""
        reads = bool(self.names & {"environ", "getenv", "expandvars"})
        if not (reads or self.names & _STARTS_TASKS):
            return
        named = named_by(self.texts, os.environ) if reads else []
        self._capture("os.environ", lambda: {name: os.environ.get(name) for name in named} | changed_variables())

    def _note(self, verdict: Verdict, name: str) -> None:
        if self._isolated:
            return
        if verdict == Verdict.UNKNOWN:
            self.unknown = self.unknown or name
        elif verdict == Verdict.STATE:
            self.changes = self.changes or name

    # Code: it is walked once, for the variables that it uses.

    def _walk_later(self, walk: Callable[[Any, str], None], code: Any, name: str) -> None:
        if (key := (id(code), self._isolated)) not in self._walked:
            self._walked[key] = code
            self._to_walk.append((walk, code, name, self._isolated))

    def _walk_function(self, function: types.FunctionType, name: str) -> None:
        if not libraries.is_users_file(function.__code__.co_filename):
            if function.__name__ != "open":  # IPython has its own
                self._note(libraries.verdict(f"{function.__globals__.get('__name__')}.{function.__name__}"), name)
                self._capture(name, lambda: getattr(function, "__wrapped__", _CODE))
            return
        used = usage(function.__code__)
        self._code.append(used.content)
        self.names |= used.names
        self.texts |= used.texts
        for chain in sorted(used.globals):
            namespace = function.__globals__
            if chain[0] not in namespace and chain[0] not in used.assigned:
                namespace = vars(builtins)
            self._capture_chain(chain, functools.partial(namespace.get, chain[0]), used)
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for chain in sorted(chain for chain in used.free if chain[0] in cells):
            self._capture_chain(chain, functools.partial(_cell_value, cells[chain[0]]), used)
        if not self._isolated:
            for imported in sorted(used.imports):
                self._walk_import(imported, function.__globals__.get("__package__"), used)
        for parameter in inspect.signature(function, follow_wrapped=False).parameters.values():
            if parameter.default is not parameter.empty:
                self._capture(parameter.name, functools.partial(getattr, parameter, "default"))

    def _capture_chain(self, chain: tuple[str, ...], read: Callable[[], Any], used: Usage) -> None:
        """Captures a name like `config.limit`. Of a module, only the attribute that the code names is captured."""
        depth, rebound = 1, chain[0] in used.assigned
        while isinstance(module := read(), types.ModuleType) and depth < len(chain):
            member = chain[depth]
            depth += 1
            if not libraries.is_users_module(module):
                verdict = libraries.verdict(f"{module.__name__}.{member}")
                if verdict != Verdict.UNKNOWN or module.__name__ not in ("urllib", "http", "pyarrow", "IPython"):
                    self._note(verdict, ".".join(chain[:depth]))
                    if not isinstance(vars(module).get(member), types.ModuleType):
                        return
            read, rebound = functools.partial(getattr, module, member, None), True
        name = ".".join(chain[:depth])
        self._capture(name, read, rebound)
        function = read()
        is_users = isinstance(function, types.FunctionType) and libraries.is_users_file(function.__code__.co_filename)
        if is_users and (depth < len(chain) or vars(function).keys() - {"__wrapped__"}):
            self._capture(name, lambda: vars(function))

    def _walk_import(self, name: str, package: str | None, used: Usage) -> None:
        """A module that the function imports itself is a local variable, so any name in its code may be a member."""
        try:
            name = importlib.util.resolve_name(name, package)
            top = name.partition(".")[0]
            spec = None if top in sys.modules else importlib.util.find_spec(top)
            if spec and libraries.is_users_file(spec.origin or "") and spec.origin not in ("built-in", "frozen"):
                importlib.import_module(name)
            elif name not in sys.modules and not libraries.is_users_module(sys.modules.get(top)):
                return self._note(libraries.verdict(name), name)
            module = importlib.import_module(name)
        except Exception:  # the body's own import will report it
            return self._note(Verdict.UNKNOWN, name)
        if libraries.is_users_module(module):
            return self._walk_later(self._walk_module, module, name)
        if not (members := sorted(used.names.intersection(dir(module)))):
            self._note(libraries.verdict(name), name)
        for member in members:
            self._capture_chain((name, member), lambda: module, used)
        return None

    def _walk_module(self, module: types.ModuleType, name: str) -> None:
        if not libraries.is_users_module(module):
            self._note(libraries.verdict(module.__name__), name)
            return
        # The libraries that it imports count only where its functions use them.
        members = [member for member, value in vars(module).items() if not _is_library_code(value)]
        for member in members:
            if not member.startswith("__"):
                self._capture(f"{name}.{member}", functools.partial(getattr, module, member, None), rebound=True)
        self._capture(f"{name} names", lambda: len(vars(module)), rebound=True)

    def _walk_class(self, kind: type, name: str) -> None:
        if not libraries.is_users_class(kind):
            self._note(libraries.verdict(f"{kind.__module__}.{kind.__name__}"), name)
            return
        for base in kind.__bases__:
            self._walk_later(self._walk_class, base, name)
        self._capture(kind.__name__, lambda: _class_attributes(kind))

    def _walk_task(self, step: TaskDefinition, name: str) -> None:
        self._isolated = True
        self.names.add("invoke")
        self._capture(name, lambda: getattr(step, "function", _CODE))

    # Values: they are described anew at each check.

    def _try_describe(self, value: Any, name: str) -> Any:
        try:
            return self._describe(value, name)
        except RuntimeError:  # another worker is changing it right now, or it is nested too deep
            self._note(Verdict.STATE, name)
        except Exception:  # an object's own code may raise anything
            self._note(Verdict.UNKNOWN, name)
        self.opaque = True
        return None

    def _describe(self, value: Any, name: str) -> Any:
        kind = type(value)
        if kind is str:
            if len(value) > _LONGEST_TEXT or not value.isprintable():
                return _hash(value.encode(errors="surrogatepass"))
            self.texts.add(value)
            return value
        if value is None or kind is bool or value is _CODE:
            return value
        if kind in _ATOMS:
            return [kind.__name__, _hash(marshal.dumps(value, 2))]
        if id(value) not in self._described:
            self._described[id(value)] = value, "itself"  # for an object that contains itself
            self._described[id(value)] = value, self._describe_object(value, name)
        return self._described[id(value)][1]

    def _describe_object(self, value: Any, name: str) -> Any:
        kind = type(value)
        if kind in (list, tuple, dict) and len(value) > _MANY:
            with suppress(ValueError):  # it holds more than built-in values
                return _hash(marshal.dumps(value, 2))
        if kind is dict or kind is types.MappingProxyType:
            if all(type(key) is str and key.isprintable() for key in value):
                return {key: self._describe_part(inner, name) for key, inner in value.items()}
            return [self._describe_part(pair, name) for pair in value.items()]
        if kind in (list, tuple):
            return [self._describe_part(inner, name) for inner in value]
        if isinstance(value, set | frozenset):
            return sorted((self._describe_part(inner, name) for inner in value), key=repr)
        if walk := self._walker(value):
            self._walk_later(walk, value, name)
            return _CODE
        if (parts := self._parts(value, name)) is not None:
            return [kind.__name__, self._describe_part(parts, name)]
        return kind.__name__

    def _describe_part(self, value: Any, name: str) -> Any:
        description = self._describe(value, name)
        return getattr(value, "__name__", "") if description is _CODE else description

    def _walker(self, value: Any) -> Callable[[Any, str], None] | None:
        if isinstance(value, types.FunctionType):
            return self._walk_function
        if isinstance(value, types.ModuleType):
            return self._walk_module
        if isinstance(value, type):
            return self._walk_class
        return self._walk_builtin if _is_builtin_function(value) else None

    def _walk_builtin(self, function: Any, name: str) -> None:
        module = getattr(function, "__module__", None) or getattr(function, "__objclass__", type(function)).__module__
        self._note(libraries.verdict(f"{module}.{function.__name__}"), name)

    def _parts(self, value: Any, name: str) -> Any:
        """Returns the values that an object is made of, or None if it has none that can be described."""
        kind = type(value)
        qualified = f"{kind.__module__}.{kind.__name__}"
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            return [getattr(value, "__func__", value.__name__), value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return value.func
        if isinstance(value, staticmethod | classmethod) or qualified == "functools._lru_cache_wrapper":
            return value.__wrapped__
        if isinstance(value, Enum):
            return [kind, value.name]
        if isinstance(value, TaskDefinition):
            self._walk_later(self._walk_task, value, name)
            return [value.name, getattr(value, "path", ""), getattr(value, "command", ""), value.fixed]
        if libraries.is_users_class(kind):
            return [kind, *self._users_object(value, name)]
        if _is_session(value):
            return _session_settings(value)
        if value is os.environ or _is_stream(value) or isinstance(value, _DESCRIPTORS) or "tuplegetter" in qualified:
            return None
        if libraries.listed(qualified, libraries.INERT):
            return vars(value).get("name") if qualified.startswith("logging.") else None
        if isinstance(value, tempfile.TemporaryDirectory):
            return value.name
        if isinstance(value, _IN_MEMORY) or libraries.verdict(qualified) == Verdict.STATE:
            self._note(Verdict.STATE, name)
        elif isinstance(value, _WRITERS):
            self._note(Verdict.UNKNOWN, name)
        elif isinstance(value, Iterator) and libraries.listed(qualified, frozenset(["builtins", "itertools"])):
            self._note(Verdict.STATE, name)
            self._describe(gc.get_referents(value), name)  # what it draws from may be unknown
        elif (content := _array_digest(value)) is not None:
            return content
        elif qualified.startswith("requests.") and isinstance(value, Mapping):
            return dict(value)
        elif libraries.listed(qualified, libraries.VALUES) or qualified.startswith("requests.auth."):
            return _reduced(value)
        else:
            self._note(Verdict.UNKNOWN, name)
            self.opaque = True
        return None

    def _users_object(self, value: Any, name: str) -> list[Any]:
        """The parts of an instance of the user's class: its attributes, and what its base classes hold."""
        attributes = dict(getattr(value, "__dict__", {}))
        for slot in copyreg._slotnames(type(value)):  # type: ignore[attr-defined]
            attributes[slot] = getattr(value, slot, None)
        if _is_session(value):
            inherited = {*type(value).__attrs__, *value.__getstate__()}
            return [_session_settings(value), {key: attributes[key] for key in attributes.keys() - inherited}]
        if isinstance(value, _IN_MEMORY):
            self._note(Verdict.STATE, name)
            return []
        if isinstance(value, Mapping | list | tuple | str | int | float):
            return [attributes, _reduced(value)[1:]]
        return [attributes, _array_digest(value)]


def describe_variables(variables: dict[str, Any]) -> dict[str, Any]:
    return Captures(variables, isolated=True).values if variables else {}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _cell_value(cell: types.CellType) -> Any:
    with suppress(ValueError):  # not bound yet
        return cell.cell_contents
    return None


def _is_builtin_function(value: Any) -> bool:
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | type | None)
    return type(value).__name__ in _NATIVE


def _is_library_code(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return not libraries.is_users_module(value)
    if isinstance(value, types.FunctionType):
        return not libraries.is_users_file(value.__code__.co_filename) and not hasattr(value, "__wrapped__")
    return not libraries.is_users_class(value) if isinstance(value, type) else _is_builtin_function(value)


def _class_attributes(kind: type) -> dict[str, Any]:
    """A class's methods and data, without the bookkeeping of Python and of enums."""
    return {
        name: value
        for name, value in vars(kind).items()
        if isinstance(value, types.FunctionType) or not (name[0] == name[-1] == "_" or name == "_abc_impl")
    }


def _is_stream(value: Any) -> bool:
    streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    return any(value is stream or value is getattr(stream, "stream", ...) for stream in streams)


def _is_session(value: Any) -> bool:
    # Another thread may be halfway through importing requests.
    return isinstance(value, getattr(sys.modules.get("requests"), "Session", ()))


def _session_settings(session: Any) -> dict[str, Any]:
    """What a session adds to each request. Cookies that servers have set are left out, since they may change."""
    cookies = {cookie.name: cookie.value for cookie in session.cookies if not cookie.domain}
    if hasattr(session, "settings"):  # an Api
        settings = session.settings()
    else:
        settings = {"headers": dict(session.headers), "params": session.params, "auth": session.auth}
    return {**settings, "cookies": cookies, "hooks": session.hooks}


def _reduced(value: Any) -> list[Any]:
    """The class and the state that pickle would store."""
    reduce = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):  # a singleton's name
        return [parts]
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in parts[1:])]


def _array_digest(value: Any) -> str | None:
    """A digest of a NumPy, pandas, Arrow or Polars container. None for anything else."""
    library = next((kind.__module__ for kind in type(value).__mro__ if kind.__name__ in _ARRAYS), "").partition(".")[0]
    if library not in ("numpy", "pandas", "pyarrow", "polars"):
        return None
    if library == "pandas" and hasattr(value, "columns"):  # not whole, since reading it may rearrange its blocks
        value = [value.index, value.columns, *(column.array for _, column in value.items())]
    hashed = hashlib.sha256()
    pickler = pickle.Pickler(types.SimpleNamespace(write=hashed.update), protocol=5)
    pickler.fast = True  # so that the bytes don't depend on which equal objects are the same one
    pickler.dump(value)
    return hashed.hexdigest()[:20]
