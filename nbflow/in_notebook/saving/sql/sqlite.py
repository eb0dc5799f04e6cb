"""SQLite, through Python's own module. A column there takes any value, but converts some by its affinity."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa
from pyarrow import types

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql import column_types as ct
from nbflow.in_notebook.saving.sql.connections import file_of, writer_lock
from nbflow.in_notebook.saving.sql.managed import CREATED, KEY_INDEX, STAGE, ManagedTable, standard_type
from nbflow.in_notebook.saving.sql.table import LOCK_TIMEOUT, Chunk, Column, rows_of
from nbflow.in_notebook.saving.widening import JSON

_VALUES_IN_A_STATEMENT = 30_000
_INTEGER = ct.Integer()
_TIMES = (ct.Date, ct.Timestamp)
_KEPT_AS_TEXT = (Decimal, date, timedelta)
_DECIMAL_TEXT = "DECIMAL TEXT"
_LOOKS_NUMERIC = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*(\0.*)?", re.ASCII | re.DOTALL)
# nbflow 0.1 left no mark on a table without partitions, but SQLite keeps the statement as it was spelled.
_NAME = r'"(?:[^"]|"")+"'
_COLUMN = rf"{_NAME} ?(?:BIGINT|DOUBLE|TEXT|BOOLEAN|DATETIME|DATE|BLOB|JSON)?"
_UNMARKED = re.compile(rf"CREATE TABLE {_NAME} \({_COLUMN}(?:, {_COLUMN})*\)")


@dataclass(frozen=True)
class _Number(ct.ColumnType):
    """A column with integer or numeric affinity keeps both integers and floats."""

    declared: ct.Numeric
    is_decimal: bool = False

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        is_number = types.is_integer(values.type) or types.is_floating(values.type)
        return values if is_number and self.declared.scale is None else None

    def convert(self, value: Any) -> int | float:
        if self.declared.scale is not None:
            self.declared.convert(value)
        try:
            return _INTEGER.convert(value)
        except ValueError:
            return ct.Float().convert(value)

    def is_for_floats(self) -> bool:
        return not self.is_decimal  # an integer column takes fractions without being widened


@dataclass(frozen=True)
class _Anything(ct.ColumnType):
    def convert(self, value: Any) -> Any:
        return value

    def convert_json(self, document: str) -> str:
        return document


@dataclass(frozen=True)
class _DecimalText(ct.Text):
    def load(self, value: Any) -> Decimal:
        return ct.number(value)


@dataclass(frozen=True)
class _Stored(ct.ColumnType):
    """Keeps what SQLite has no type for as text, and refuses text that the column would turn into a number."""

    declared: ct.ColumnType
    numeric_affinity: bool

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        is_text = values.type in (pa.string(), JSON)
        if types.is_temporal(values.type) or (is_text and self.numeric_affinity):
            return None
        return self.declared.cast(values)

    def convert(self, value: Any) -> Any:
        return self._stored(self.declared.convert(value))

    def convert_json(self, document: str) -> Any:
        return self._stored(self.declared.convert_json(document))

    def read(self, value: Any) -> Any:
        try:
            return self.convert(value)
        except ValueError:
            return value

    def load(self, value: Any) -> Any:
        try:
            return self.declared.convert(value) if isinstance(self.declared, _TIMES) else self.declared.load(value)
        except (ValueError, ArithmeticError):  # a column may hold anything
            return value

    def is_for_floats(self) -> bool:
        return self.declared.is_for_floats()

    def _stored(self, value: Any) -> Any:
        if isinstance(value, _KEPT_AS_TEXT):
            value = ct.spelling(value)
        if self.numeric_affinity and isinstance(value, str) and _LOOKS_NUMERIC.fullmatch(value):
            if not isinstance(self.declared, ct.Json):
                raise ValueError
            return _Number(ct.Numeric()).convert(value)
        return value


class SqliteTable(ManagedTable):
    errors = (sqlite3.Error,)
    drop_stage = f"drop table temp.{STAGE}"

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self.name = connection, name
        connection.create_function("nbflow_moment", 1, _moment, deterministic=True)
        super().__init__()

    @classmethod
    @contextmanager
    def open(cls, destination: Destination, *, alone: bool) -> Iterator[Self]:
        path, options = file_of(destination.resolved())
        path.parent.mkdir(parents=True, exist_ok=True)
        timeout = float(options.get("timeout", LOCK_TIMEOUT))
        # A connection that was kept would go on writing to a file that has been deleted.
        with writer_lock(path), closing(sqlite3.connect(path, timeout, isolation_level=None)) as connection:
            connection.execute("pragma synchronous = extra")  # the journal's removal must be durable too
            connection.execute("begin immediate")
            yield cls(connection, destination.table)
            connection.execute("commit")

    @classmethod
    @contextmanager
    def open_to_read(cls, destination: Destination) -> Iterator[Self | None]:
        path, _ = file_of(destination.resolved())
        if not path.exists():
            yield None
            return
        with closing(sqlite3.connect(path, LOCK_TIMEOUT)) as connection:
            yield cls(connection, destination.table)

    def execute(self, statement: str) -> Sequence[Sequence[Any]]:
        return self._connection.execute(statement).fetchall()

    def literal(self, value: Any) -> str:
        return str(self._connection.execute("select quote(?)", [value]).fetchone()[0])

    def load(self, target: str, columns: list[str], chunk: Chunk) -> None:
        # Many rows a statement: each statement gives up the interpreter lock, and then waits its turn to get it back.
        most = min(_VALUES_IN_A_STATEMENT, self._connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER))
        row = f"({','.join('?' * len(columns))})"
        values = chain.from_iterable(rows_of(chunk))
        while some := list(islice(values, most - most % len(columns))):
            rows = ",".join([row] * (len(some) // len(columns)))
            self._connection.execute(f"insert into {target} ({', '.join(columns)}) values {rows}", some)

    def reflect(self) -> None:
        query = self._connection.execute
        self.columns, self.indexes = {}, {}
        if not (found := self._find(self.name)):
            return
        self.name, self._definition = found
        collates = "collate" in self._definition.lower()
        for name, declared, default in query("select name, type, dflt_value from pragma_table_info(?)", [self.name]):
            kind = _column_type(declared.upper())
            self.columns[name] = Column(name, declared, kind, has_default=default is not None, loose=collates)
        for (index,) in query("select name from pragma_index_list(?) where not partial", [self.name]).fetchall():
            self.indexes[index] = [row[0] for row in query("select name from pragma_index_info(?)", [index])]
        if primary := query("select name from pragma_table_info(?) where pk order by pk", [self.name]).fetchall():
            self.indexes["primary key"] = [row[0] for row in primary]

    def has_table(self, name: str) -> bool:
        return bool(self._find(name))

    def _find(self, name: str) -> tuple[str, str] | None:
        query = "select name, sql from sqlite_master where type in ('table', 'view') and name = ? collate nocase"
        found: tuple[str, str] | None = self._connection.execute(query, [name]).fetchone()
        return found

    def created_by_save(self) -> bool:
        return bool(CREATED in self._definition or self.partition_names() or _UNMARKED.fullmatch(self._definition))

    def spell(self, kind: pa.DataType) -> str:
        if types.is_null(kind):
            return ""  # no affinity, so that any later value is kept as it comes
        if types.is_timestamp(kind):
            return "DATETIME"
        if types.is_binary(kind):
            return "BLOB"
        if types.is_floating(kind):
            return "DOUBLE"
        # Without TEXT, DECIMAL and JSON have numeric affinity.
        if types.is_decimal(kind):
            return _DECIMAL_TEXT
        return "JSON TEXT" if kind == JSON else standard_type(kind) or "TEXT"

    def creation(self, rows: Rows) -> list[str]:
        return [f"create table {self.target} (/* {CREATED} */ {self.definitions(rows.schema)})"]

    def addition(self, field: pa.Field) -> list[str]:
        return [f"alter table {self.target} add column {self.definitions([field])}"]

    def strict(self, expression: str) -> str:
        return f"({expression} collate binary)"

    def equal(self, column: Column, stored: str, given: str) -> str:
        if not _holds_times(column):
            return super().equal(column, stored, given)
        # Other programs spell a time in other ways. An index on the column serves the range, and the key's index
        # serves julianday, which is only right to the millisecond.
        return (
            f"{stored} between coalesce(date({given}, '-1 day'), '') and coalesce(date({given}, '+2 days'), '~')"
            f" and julianday({stored}) is julianday({given})"
            f" and ({stored} = {given} or nbflow_moment({stored}) = nbflow_moment({given}))"
        )

    def is_indexed(self, key: set[str], known: set[str]) -> bool:
        if times := {name for name in key if _holds_times(self.columns[name])}:
            query = "select sql from sqlite_master where type = 'index' and tbl_name = ? and sql not null"
            definitions = [row[0] for row in self._connection.execute(query, [self.name])]
            parts = [f"julianday({self.quote(name)})" if name in times else self.quote(name) for name in key]
            return any(all(part in definition for part in parts) for definition in definitions)
        return super().is_indexed(key, known)

    def holds_text(self, column: Column) -> bool:
        return not self.holds_ordered(column)

    def holds_ordered(self, column: Column) -> bool:
        return isinstance(column.type, _Stored) and isinstance(column.type.declared, _Number | ct.Float)

    def may_index(self) -> bool:
        return self._definition.startswith("CREATE TABLE")

    def index_parts(self, prefix: str, columns: list[Column]) -> list[str]:
        names = super().index_parts(prefix, columns)
        if prefix != KEY_INDEX:
            return names
        return [f"julianday({name})" if _holds_times(c) else name for c, name in zip(columns, names, strict=True)]

    def delete_matches(self) -> None:
        names = [self.quote(column.name) for column in self._key]
        matches = f"select t.{', t.'.join(names)} from {STAGE} s cross join {self.target} t where {self.match()}"
        conditions = [f"({', '.join(key)}) in ({matches})" for key in (names, map(self.strict, names))]
        self.execute(f"delete from {self.target} where {' and '.join(conditions)}")


def _column_type(declared: str) -> _Stored:
    """By the rules for affinity at sqlite.org/datatype3.html, and by the names that say more than an affinity."""
    if "INT" in declared:
        return _Stored(_Number(ct.Numeric()), True)
    if declared == _DECIMAL_TEXT:
        return _Stored(_DecimalText(), False)
    if re.search("CHAR|CLOB|TEXT", declared):
        return _Stored(ct.Json() if "JSON" in declared else ct.Text(), False)
    if "BLOB" in declared or declared in ("", "ANY"):
        return _Stored(_Anything(), declared == "ANY")
    if re.search("REAL|FLOA|DOUB", declared):
        return _Stored(ct.Float(), True)
    if re.match("NUM|DEC", declared):
        return _Stored(_Number(ct.Numeric(*map(int, re.findall(r"\d+", declared))), is_decimal=True), True)
    named = {"JSON": ct.Json(), "BOOL": ct.Boolean(), "DATETIME|TIMESTAMP": ct.Timestamp(None), "DATE": ct.Date()}
    return _Stored(next((kind for name, kind in named.items() if re.match(name, declared)), _Anything()), True)


def _holds_times(column: Column) -> bool:
    return isinstance(column.type, _Stored) and isinstance(column.type.declared, ct.Date | ct.Timestamp)


def _moment(value: Any) -> Any:
    with suppress(ValueError, OverflowError):
        return ct.spelling(ct.moment(value))
    return value
