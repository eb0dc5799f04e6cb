"""MySQL and MariaDB, through PyMySQL.

Rows go in by INSERTs of many rows each. LOAD DATA LOCAL would turn errors into warnings, is off by default in MySQL,
and lets the server ask for any file on this machine.
"""

import hashlib
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pyarrow import types
from pymysql.constants import ER

from nbflow.in_notebook.saving.columns import strings, text_scalar
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql import column_types as ct
from nbflow.in_notebook.saving.sql.connections import Address, Pool
from nbflow.in_notebook.saving.sql.managed import CREATED, GUESSED, STAGE, ManagedTable, standard_type
from nbflow.in_notebook.saving.sql.table import (
    CONNECT_TIMEOUT,
    LOCK_TIMEOUT,
    Chunk,
    Column,
    Filter,
    TableChanged,
    Values,
    same_name,
)
from nbflow.in_notebook.saving.widening import JSON
from nbflow.model.errors import NbflowError

Connection: TypeAlias = "pymysql.Connection[pymysql.cursors.Cursor]"

_UTC_NOTE, _JSON_NOTE = "UTC", "JSON"  # comments on columns whose type doesn't say this much
_STATEMENT_LENGTH = 500_000  # well within the server's max_allowed_packet
_INDEXED_CHARACTERS = 700  # an index holds 3,072 bytes, and a character takes four
_TEXT_BYTES = {"tinytext": 2**8 - 1, "text": 2**16 - 1, "mediumtext": 2**24 - 1, "longtext": None}
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_SESSION = (
    "set session sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00',"
    f" innodb_lock_wait_timeout = {LOCK_TIMEOUT}, lock_wait_timeout = {LOCK_TIMEOUT}"
)


def _connect(address: Address) -> Connection:
    options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT}
    for name, value in address.options.items():
        options[name] = int(value) if value.isdigit() else {"true": True, "false": False}.get(value.lower(), value)
    options |= {name: value for name, value in address._asdict().items() if value and name != "options"}
    options |= {"port": int(options.get("port", 3306)), "charset": "utf8mb4", "autocommit": False}
    try:
        connection: Connection = pymysql.connect(**options, defer_connect=True)
    except TypeError as error:
        raise NbflowError(f"The URL has an option that PyMySQL doesn't know: {error}") from None
    connection.connect()
    connection.query(_SESSION)
    connection.query("set session transaction isolation level read committed")
    return connection


_pool = Pool(_connect, ping=lambda connection: connection.ping(reconnect=False), lost=pymysql.Error)


@dataclass(frozen=True)
class _Finite(ct.Float):
    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        floats = super().cast(values)
        return floats if floats is not None and pc.all(pc.is_finite(floats)).as_py() else None

    def convert(self, value: Any) -> float:
        if not math.isfinite(converted := super().convert(value)):
            raise ValueError
        return converted


class MysqlTable(ManagedTable):
    """A save loads a temporary table while others do, and holds the table's lock only to move the rows over."""

    errors = (pymysql.Error,)
    longest_name = 64
    drop_stage = f"drop temporary table if exists {STAGE}"
    loads_directly = False

    def __init__(self, connection: Connection, name: str, *, alone: bool = False) -> None:
        self._connection, self._cursor, self._locked = connection, connection.cursor(), False
        self._is_mariadb = "MariaDB" in connection.get_server_info()
        schema, _, self.name = name.rpartition(".")
        self.schema = schema or self.execute("select database()")[0][0]
        if not self.schema:
            raise NbflowError("The URL names no database. It should look like mysql://user:password@host/name.")
        if alone:
            self._take_lock()
        super().__init__()

    @classmethod
    @contextmanager
    def open(cls, destination: Destination, *, alone: bool) -> Iterator[Self]:
        with _pool.borrow(destination.resolved()) as connection:
            table = cls(connection, destination.table, alone=alone)
            if table.columns and table._transactions == "NO":
                raise NbflowError(
                    f"Table {table.name!r} has no transactions, so a save to it can't be all or nothing. "
                    "Alter it to engine=InnoDB."
                )
            yield table
            connection.commit()
            table.execute(f"do release_lock({table._lock_name})")
            table.execute(cls.drop_stage)

    @classmethod
    @contextmanager
    def open_to_read(cls, destination: Destination) -> Iterator[Self]:
        with _pool.borrow(destination.resolved()) as connection:
            yield cls(connection, destination.table)
            connection.rollback()

    def execute(self, statement: str) -> Sequence[Sequence[Any]]:
        self._cursor.execute(statement)
        return self._cursor.fetchall()

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def literal(self, value: Any) -> str:
        if isinstance(value, bytes):
            return f"x'{value.hex()}'"
        return self._cursor.mogrify("%s", [value])

    def load(self, target: str, columns: list[str], chunk: Chunk) -> None:
        # PyMySQL's executemany takes ten times as long, since it visits each value in Python.
        rows = pc.binary_join_element_wise(*map(self._literals, chunk.values()), text_scalar(",")).to_pylist()
        start, size = 0, 0
        for stop, row in enumerate(rows, 1):
            size += len(row)
            if size > _STATEMENT_LENGTH or stop == len(rows):
                self.execute(f"insert into {target} ({', '.join(columns)}) values ({'),('.join(rows[start:stop])})")
                start, size = stop, 0

    def _literals(self, values: Values) -> pa.ChunkedArray:
        if isinstance(values, list):
            return strings("", [self.literal(value) for value in values])
        if types.is_timestamp(values.type):
            values = values.cast(pa.timestamp("us"))
        texts = values.cast(pa.string())
        if not types.is_integer(values.type) and not types.is_boolean(values.type):
            # The session's sql_mode and character set leave only these two characters a meaning inside quotes.
            escaped = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), "'", "''")
            texts = pc.binary_join_element_wise(text_scalar("'"), escaped, text_scalar("'"), text_scalar(""))
        return pc.coalesce(texts, text_scalar("null"))

    def reflect(self) -> None:
        self.columns, self.indexes = {}, {}
        tables = self._tables(self.name)
        if (name := same_name(self.name, tables)) is None:
            return
        self.name = name
        self._comment, self._transactions = tables[name]
        described = self.execute(f"show full columns from {self.target}")
        for name, declared, collation, _, _, default, extra, _, note in described:
            kind = self._column_type(declared, note)
            self.columns[name] = Column(
                name,
                f"{declared} collate {collation}" if collation else declared,
                kind,
                has_default=default is not None or "auto_increment" in extra,
                guessed=note == GUESSED,
                loose=bool(collation) and not collation.endswith(("nopad_bin", "0900_bin")),
            )
        for row in self.execute(f"show index from {self.target}"):
            self.indexes.setdefault(row[2], []).append(row[4])

    def has_table(self, name: str) -> bool:
        return name in self._tables(name)

    def _tables(self, name: str) -> dict[str, Sequence[Any]]:
        query = (
            "select table_name, table_comment, transactions from information_schema.tables"
            " left join information_schema.engines using (engine)"
            f" where table_schema = {self.literal(self.schema)} and lower(table_name) = lower({self.literal(name)})"
        )
        return {row[0]: row[1:] for row in self.execute(query)}

    def created_by_save(self) -> bool:
        return bool(self._comment.startswith(CREATED) or self.partition_names())

    def spell(self, kind: pa.DataType) -> str:
        if types.is_timestamp(kind):  # TIMESTAMP would end in 2038
            return f"datetime(6) comment '{_UTC_NOTE}'" if kind.tz else "datetime(6)"
        if types.is_decimal(kind):
            return f"decimal(65, {min(kind.scale, 38 if self._is_mariadb else 30)})"
        if types.is_binary(kind):
            return "longblob"
        # The usual collations take "US", "us" and "us " for equal.
        text = f"longtext collate {'utf8mb4_nopad_bin' if self._is_mariadb else 'utf8mb4_0900_bin'}"
        if kind == JSON:  # MySQL's own JSON rounds long numbers
            return f"{text} comment '{_JSON_NOTE}'"
        return f"{text} comment '{GUESSED}'" if types.is_null(kind) else standard_type(kind) or text

    def creation(self, rows: Rows) -> list[str]:
        return [f"create table {self.target} ({self.definitions(rows.schema)}) engine = InnoDB comment '{CREATED}'"]

    def addition(self, field: pa.Field) -> list[str]:
        return [f"alter table {self.target} add column {self.definitions([field])}"]

    def retyping(self, column: Column, kind: pa.DataType) -> list[str]:
        # MODIFY drops whatever it doesn't repeat, such as NOT NULL, so a column that has more than a type stays.
        described = self.execute(f"show full columns from {self.target} where field = {self.literal(column.name)}")
        _, _, _, nullable, _, default, extra, _, note = described[0]
        if nullable == "NO" or default is not None or extra or note not in ("", GUESSED):
            return []
        return [f"alter table {self.target} modify {self.quote(column.name)} {self.spell(kind)}"]

    def create_index(self, prefix: str, columns: list[Column]) -> None:
        try:
            super().create_index(prefix, columns)
        except pymysql.OperationalError as error:
            if error.args[0] != ER.TABLEACCESS_DENIED_ERROR:  # an upsert works without an index too
                raise

    def may_index(self) -> bool:
        return self._transactions is not None  # a view has no engine

    def index_parts(self, prefix: str, columns: list[Column]) -> list[str]:
        parts = super().index_parts(prefix, columns)
        length = min(191, _INDEXED_CHARACTERS // len(columns))
        for place, column in enumerate(columns):
            size = re.match(r"var\w+\((\d+)", column.declared)
            if re.match(r"\w*(text|blob)", column.declared) or (size and int(size[1]) > length):
                parts[place] += f"({length})"
        return parts

    def strict(self, expression: str) -> str:
        return f"cast(convert({expression} using utf8mb4) as binary)"

    def lock(self, partitions: list[Filter]) -> None:
        if self._locked:
            return
        self._take_lock()
        before = self.columns
        self.reflect()
        if any(self.columns.get(name) != column for name, column in before.items()):
            raise TableChanged

    @property
    def _lock_name(self) -> str:
        return f"'nbflow {hashlib.sha256(self.target.lower().encode()).hexdigest()[:32]}'"

    def _take_lock(self) -> None:
        # Only the stage has been written. Ending the transaction frees the table for a lock holder's ALTER.
        self._connection.commit()
        if not self.execute(f"select get_lock({self._lock_name}, {LOCK_TIMEOUT})")[0][0]:
            raise NbflowError(f"Another save has held table {self.name!r} for {LOCK_TIMEOUT} s. Nothing was saved.")
        self._locked = True

    def update_matches(self, values: dict[str, str]) -> None:
        assignments = ", ".join(f"t.{name} = {value}" for name, value in values.items())
        self.execute(f"update {STAGE} s join {self.target} t on {self.match()} set {assignments}")

    def delete_matches(self) -> None:
        self.execute(f"delete t from {STAGE} s join {self.target} t on {self.match()}")

    def _column_type(self, declared: str, note: str) -> ct.ColumnType:
        name = re.split(r"\W", declared)[0]
        if name in ("enum", "set"):
            choices = [choice.replace("''", "'") for choice in re.findall(r"'((?:[^']|'')*)'", declared)]
            return ct.Text(choices=frozenset(choices))
        sizes = [int(size) for size in re.findall(r"\d+", declared.partition("/*")[0])]
        size = sizes[0] if sizes else 0
        match name:
            case "tinyint" if size == 1:
                return _Flag()
            case _ if name in _INTEGER_BITS:
                return ct.Integer.of_bits(_INTEGER_BITS[name], signed="unsigned" not in declared)
            case "bit":
                return ct.Integer.of_bits(size, signed=False)
            case "year":
                return ct.Integer(1901, 2155)
            case "decimal":
                return ct.Numeric(*sizes)
            case "float" | "double" if sizes:
                return _Finite(lambda value: round(_single(value) if name == "float" else value, sizes[1]))
            case "float":
                return _Finite(_single)
            case "double":
                return _Finite()
            case "char" | "varchar":
                return ct.Text(size, padded=name == "char")
            case _ if name in _TEXT_BYTES:
                return ct.Json() if note == _JSON_NOTE else ct.Text(size=_TEXT_BYTES[name])
            case "json":
                return ct.Json(doubles=True)
            case "binary":
                return ct.Binary(size)
            case "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob":
                return ct.Binary()
            case "date":
                return ct.Date()
            case "datetime" | "timestamp":
                return ct.Timestamp(name == "timestamp" or note == _UTC_NOTE, size)
            case "time":
                return ct.Time(size)
            case "uuid":
                return ct.Uuid()
        return ct.ColumnType()


@dataclass(frozen=True)
class _Flag(ct.Boolean):
    """BOOLEAN is another name for TINYINT(1), which holds small integers too."""

    def convert(self, value: Any) -> Any:
        with suppress(ValueError):
            return int(super().convert(value))
        return ct.Integer.of_bits(8).convert(value)

    def load(self, value: Any) -> Any:
        return bool(value) if value in (0, 1) else value

    def read(self, value: Any) -> Any:
        return value


def _single(value: float) -> float:
    """The server prints a FLOAT with six digits."""
    return float(f"{value:.6g}") if 1e-37 < abs(value) < 1e38 else 0.0
