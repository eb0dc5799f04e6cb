"""For a task with `inputs=`, follows the reads and writes of native code, which raise no audit event.

Python code reaches files and servers only in ways that can be observed. So a native library is either known to read
nothing, or has its readers wrapped here, or makes the task run each time. Spark and databases' drivers do so only
if the task names no inputs.
"""

import functools
import glob
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType
from typing import Any

from nbflow.compat.wrapping import wrap_on_import
from nbflow.in_notebook.tracking import effects, libraries
from nbflow.model.dependencies import Dependency, DependencyKind

_FOLLOWED = frozenset({"duckdb", "polars", "polars_runtime_32", "polars_runtime_64", "pyarrow"})
_BLIND = frozenset({"pydantic_settings", "pyarrow.flight", "dbm"})
"""Libraries that read unseen, though their native code is known or they have none."""

_STARTING_PYTHON = (
    "multiprocessing.popen_spawn_posix",
    "multiprocessing.popen_forkserver",
    "loky.backend.popen_loky_posix",
    "joblib.externals.loky.backend.popen_loky_posix",
)
"""Unlike a forked worker, one that these start reports nothing."""

_PATH_KEYWORDS = ("source", "where", "path", "path_or_paths", "input_file", "output_file", "file", "dest", "base_dir")
_IN_MEMORY = ("Buffer", "BufferReader", "BufferOutputStream", "PythonFile", "RecordBatch", "Table", "NoneType", "bytes")
_STAT_MODULES = frozenset({"os", "genericpath", "posixpath", "pathlib", "glob"})
_TESTS_PATH = re.compile(r"l?exists|is_?(file|dir|link|symlink)|access|i?r?glob|_iglob")
_READS_STATUS = re.compile(r"l?stat|get(size|[mc]time)|scandir")
_SQL_TEXT = re.compile(r"""'([^']*)'|"([^"]*)"|([\w./]+)""")
_DATA_FILE = re.compile(r"://|\.(parquet|[ct]sv|(nd)?jsonl?|gz|zst|xlsx)$", re.IGNORECASE)
_SQL_LEAVES = re.compile(r"\b(attach|copy|(ex|im)port\s+database|getenv|file_search_path|\w+_(scan|query))\b", re.I)
_SQLITE_READ, _SQLITE_ATTACH = 20, 24  # an authorizer's codes
_SQLITE_HARMLESS = (19, 21, 31, 33)  # pragma, select, function, recursive


class NativeCodeObserver:
    def __init__(self, report: Callable[[Dependency], None], wrote: Callable[[str], None]) -> None:
        self._report = report
        self._wrote = wrote
        self._judged: set[str] = set()
        self._unknown = {each.__name__.partition(".")[0] for each in list(sys.modules.values()) if _is_native(each)}
        function_reads, method_reads = (functools.partial(self._reads, place) for place in (0, 1))
        writes, sql = self._writes, self._runs_sql
        queries = "sql|query|execute(many)?|table(_function)?|(from|read)_.*"
        duckdb = {
            "connect": self._opens_duckdb,
            queries: sql,
            f"DuckDBPyConnection:{queries}": sql,
            "DuckDBPyRelation:query|filter|project|select": sql,
            "DuckDBPyRelation:(to|write)_(csv|parquet)": writes,
        }
        observers: dict[str, dict[str, Callable[..., Any]]] = {
            "os": {"l?stat|access|scandir": self._stats},
            "sqlite3": {"connect": self._opens_sqlite},
            "sqlite3.dbapi2": {"connect": self._opens_sqlite},
            **{module: {"Popen:__init__": self._starts_python} for module in _STARTING_PYTHON},
            "duckdb": duckdb,
            "polars": {
                "(read|scan)_(?!database).*": function_reads,
                "sql": sql,
                "SQLContext:execute": sql,
                "DataFrame:write_(?!database).*": writes,
                "LazyFrame:sink_.*": writes,
            },
            "pyarrow": {"memory_map|input_stream": function_reads},
            "pyarrow.csv": {"(read|open)_csv": function_reads, "write_csv": writes},
            "pyarrow.dataset": {"(parquet_)?dataset": function_reads, "write_dataset": writes},
            "pyarrow.feather": {"read_.*": function_reads, "write_feather": writes},
            "pyarrow.ipc": {"open_.*": function_reads},
            "pyarrow.json": {"(read|open)_json": function_reads},
            "pyarrow.orc": {"ORCFile:__init__": method_reads, "ORCWriter:__init__": writes},
            "pyarrow.parquet.core": {
                "ParquetDataset:__init__": method_reads,
                "ParquetFile:__init__": method_reads,
                "ParquetWriter:__init__": writes,
            },
        }
        wrap_on_import(observers, self._imported)

    def loaded(self, name: str, file: str | None, *_: Any) -> None:
        """Handles the audit event of an import, which has a file only for native code."""
        if file:
            self._unknown.add(package := name.partition(".")[0])
            self._judged.discard(package)
            self._imported(package)

    def _imported(self, name: str) -> None:
        if name in self._judged or effects.is_ignored():
            return
        package = name.partition(".")[0]
        known = package in sys.stdlib_module_names or libraries.listed(package, libraries.NATIVE | _FOLLOWED)
        known = known or package.endswith("__mypyc")  # compiled Python
        if libraries.listed(name, libraries.DATA_CLIENTS):
            self._report(Dependency(DependencyKind.UNSEEN_READS, f"it uses {package}"))
        elif libraries.listed(name, libraries.SPARK_TRANSPORT) and libraries.called_from(libraries.DATA_CLIENTS):
            return
        elif libraries.listed(name, _BLIND) or (package in self._unknown and not known):
            self._unseen(f"it uses {package.lstrip('_')}")
        self._judged.add(name)

    def _unseen(self, what: str) -> None:
        if not effects.is_ignored():
            self._report(Dependency(DependencyKind.UNCHECKABLE, f"{what}, which nbflow can't follow"))

    def _paths(self, place: int, arguments: tuple[Any, ...], options: dict[str, Any]) -> Iterator[str]:
        named = (options[name] for name in _PATH_KEYWORDS if name in options)
        given = arguments[place] if len(arguments) > place else next(named, None)
        if not _is_users_call():
            return
        for each in given if isinstance(given, list | tuple) else [given]:
            if isinstance(each, str | os.PathLike):
                yield _absolute(os.fspath(each))
            elif not isinstance(each, io.IOBase) and type(each).__name__ not in _IN_MEMORY:
                self._unseen(f"it uses an object of type {type(each).__name__}")

    # These stand between the user's code and a library's function.

    def _reads(self, place: int, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        for path in self._paths(place, arguments, options):
            effects.note_read(path)
            self._report(Dependency(DependencyKind.INPUT, path))
        return function(*arguments, **options)

    def _writes(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        for path in self._paths(1, arguments, options):
            if "://" in path:
                self._unseen("it writes to a bucket")
            else:
                self._wrote(path)
        return function(*arguments, **options)

    def _runs_sql(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Any text of the query or its parameters that names files counts as read."""
        for text in _texts([*arguments, *options.values()]) if _is_users_call() else ():
            if found := _SQL_LEAVES.search(text):
                self._unseen(f"its SQL has {found[0]}")
            for name in {text, *map("".join, _SQL_TEXT.findall(text))}:
                if _names_files(name):
                    self._report(Dependency(DependencyKind.INPUT, _absolute(name)))
        return function(*arguments, **options)

    def _starts_python(self, start: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        self._unseen("it starts worker processes")
        return start(*arguments, **options)

    def _opens_duckdb(self, connect: Callable[..., Any], /, database: Any = ":memory:", *rest: Any, **more: Any) -> Any:
        if database and not str(database).startswith(":"):
            self._unseen("it opens a DuckDB file")  # its views may read any file
        return connect(database, *rest, **more)

    def _opens_sqlite(self, connect: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """SQLite names each table that a statement reads."""
        connection, has_written = connect(*arguments, **options), False
        if not _is_users_call():
            return connection
        file = connection.execute("pragma database_list").fetchone()[2]

        def authorize(action: int, table: str, *_: Any) -> int:
            nonlocal has_written  # the driver would then wait for this connection's lock
            if action == _SQLITE_READ and file and not has_written:
                whole = table.startswith("sqlite_")
                self._report(Dependency(DependencyKind.INPUT, *((file, "") if whole else (f"sqlite:///{file}", table))))
            elif action not in (_SQLITE_READ, *_SQLITE_HARMLESS) and (file or action == _SQLITE_ATTACH):
                has_written = True
                self._unseen("it changes a SQLite database by its own connection")
            return 0

        connection.set_authorizer(authorize)
        return connection

    def _stats(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Only the user's own questions count. A library asks about each folder on its way to a file."""
        frame: FrameType | None = sys._getframe(2)
        asked = function.__name__
        while frame and libraries.listed(frame.f_globals.get("__name__", ""), _STAT_MODULES):
            asked, frame = frame.f_code.co_name, frame.f_back
        if frame and libraries.is_users_file(frame.f_code.co_filename) and not effects.is_ignored():
            path = effects.users_path(arguments[0] if arguments else options.get("path"))
            if path and _READS_STATUS.fullmatch(asked):
                self._report(Dependency(DependencyKind.STATUS, path))
            elif path and _TESTS_PATH.fullmatch(asked):
                self._report(Dependency(DependencyKind.EXISTENCE, path))
        return function(*arguments, **options)


def _is_users_call() -> bool:
    return not effects.is_ignored() and effects.called_by_user()


def _is_native(module: Any) -> bool:
    return str(getattr(module, "__dict__", {}).get("__file__")).endswith(tuple(EXTENSION_SUFFIXES))


def _absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


def _texts(values: Any) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | os.PathLike):
            yield os.fspath(value)
        elif isinstance(value, list | tuple | dict):
            yield from _texts(value.values() if isinstance(value, dict) else value)


def _names_files(text: str) -> bool:
    if not re.fullmatch(r"(?=.*[./])(?=.*\w)[^'\"\n\0]{1,1000}", text):
        return False
    return bool(_DATA_FILE.search(text) or next(glob.iglob(text, recursive=True), None))  # noqa: PTH207
