"""DuckDB, which reads the rows straight from Arrow. The file is open only while a save lasts."""

import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Self

import duckdb
import platformdirs
import pyarrow as pa
from pyarrow import types

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.disk import Disk
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql import column_types as ct
from nbflow.in_notebook.saving.sql.connections import file_of
from nbflow.in_notebook.saving.sql.managed import CREATED, GUESSED, ManagedTable, input_text, standard_type
from nbflow.in_notebook.saving.sql.table import Chunk, Column, Values
from nbflow.in_notebook.saving.widening import DIGITS, JSON
from nbflow.model.errors import NbflowError

FILE_TIMEOUT = 60  # seconds to wait for another program to close the file

_PARTITIONED = " Partitioned by "
_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_NAMED_TYPES = {
    **{name: ct.Integer.of_bits(bits) for name, bits in _INTEGER_BITS.items()},
    **{f"U{name}": ct.Integer.of_bits(bits, signed=False) for name, bits in _INTEGER_BITS.items()},
    "BOOLEAN": ct.Boolean(),
    "FLOAT": ct.Float(ct.single),
    "DOUBLE": ct.Float(),
    "VARCHAR": ct.Text(),
    "BLOB": ct.Binary(),
    "DATE": ct.Date(),
    "TIMESTAMP_S": ct.Timestamp(False, 0),
    "TIMESTAMP_MS": ct.Timestamp(False, 3),
    "TIMESTAMP": ct.Timestamp(False),
    "TIMESTAMP_NS": ct.Timestamp(False),
    "TIMESTAMP WITH TIME ZONE": ct.Timestamp(True),
    "TIME": ct.Time(),
    "TIME WITH TIME ZONE": ct.Time(zoned=True),
    "INTERVAL": ct.Interval(),
    "UUID": ct.Uuid(),
    "JSON": ct.Json(),
}


class DuckdbTable(ManagedTable):
    errors = (duckdb.Error,)

    def __init__(self, connection: duckdb.DuckDBPyConnection, name: str) -> None:
        self._connection = connection
        schema, _, self.name = name.rpartition(".")
        self.schema = schema or "main"
        [(self._catalog,)] = self.execute("select current_database()")
        super().__init__()

    @classmethod
    @contextmanager
    def open(cls, destination: Destination, *, alone: bool) -> Iterator[Self]:
        path, options = file_of(destination.resolved())
        path.parent.mkdir(parents=True, exist_ok=True)
        with _file_lock(path), _connect(path, options) as connection:
            connection.begin()
            yield cls(connection, destination.table)
            connection.commit()

    @classmethod
    @contextmanager
    def open_to_read(cls, destination: Destination) -> Iterator[Self | None]:
        path, options = file_of(destination.resolved())
        if not path.exists():
            yield None
            return
        with _file_lock(path), _connect(path, options) as connection:
            yield cls(connection, destination.table)

    def execute(self, statement: str) -> Sequence[Sequence[Any]]:
        if not statement.startswith("select"):
            return self._connection.execute(statement).fetchall()
        table: pa.Table = self._connection.sql(statement).to_arrow_table()  # fetchall would need pytz for a zoned time
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def literal(self, value: Any) -> str:
        return "'" + ct.spelling(value).replace("'", "''") + "'"

    def qualified(self, name: str) -> str:
        # The file's name is the catalog's, and can be that of a schema too.
        return f"{self.quote(self._catalog)}.{super().qualified(name)}"

    def load(self, target: str, columns: list[str], chunk: Chunk) -> None:
        rows = pa.table({f"c{place}": _for_arrow(values) for place, values in enumerate(chunk.values())})
        # As a bare stream, since DuckDB reads a table through pyarrow.dataset, which imports pandas.
        self._connection.register("nbflow_rows", rows.__arrow_c_stream__())
        self._connection.execute(f"insert into {target} ({', '.join(columns)}) from nbflow_rows")

    def reflect(self) -> None:
        self.columns, self.indexes = {}, {}
        if not (found := self._find(self.name)):
            return
        [(self.name, table, self._comment, definition)] = found
        query = "select column_name, data_type, column_default, comment from duckdb_columns()"
        for name, declared, default, note in self.execute(f"{query} where table_oid = {table} order by column_index"):
            self.columns[name] = Column(
                name,
                declared,
                _column_type(declared),
                has_default=default is not None,
                guessed=note == GUESSED,
                loose=declared == "VARCHAR" and "COLLATE" in definition,
            )

    def has_table(self, name: str) -> bool:
        return bool(self._find(name))

    def _find(self, name: str) -> Sequence[Sequence[Any]]:
        return self.execute(
            "select table_name, table_oid, coalesce(comment, ''), sql from duckdb_tables()"
            f" where database_name = current_database() and lower(schema_name) = lower({self.literal(self.schema)})"
            f" and lower(table_name) = lower({self.literal(name)})"
        )

    def created_by_save(self) -> bool:
        return bool(self._comment.startswith(CREATED))

    def description(self, rows: Rows) -> str:
        names = rows.destination.partition_names
        return CREATED + _PARTITIONED + ", ".join(names) if names else CREATED

    def partition_names(self) -> list[str]:
        names = self._comment.partition(CREATED + _PARTITIONED)[2] if self.columns else ""
        return names.split(", ") if names else []

    def spell(self, kind: pa.DataType) -> str:
        if types.is_timestamp(kind):
            return "timestamptz" if kind.tz else "timestamp"
        if types.is_decimal(kind):
            return f"decimal({DIGITS}, {kind.scale})"
        if types.is_duration(kind):
            return "interval"
        if types.is_binary(kind):
            return "blob"
        return "json" if kind == JSON else standard_type(kind) or "varchar"

    def may_index(self) -> bool:
        return False  # DuckDB scans fast enough without an index, and can't alter a table that has one

    def strict(self, expression: str) -> str:
        return f"encode({expression})"


def _file_lock(path: Path) -> AbstractContextManager[object]:
    """DuckDB doesn't wait for another process, and trying again would seldom hit a gap between a loop's saves."""
    name = f"duckdb-{zlib.crc32(bytes(path)) % 256}"
    return Disk().lock(PurePosixPath(platformdirs.user_cache_dir("nbflow"), "locks", name))


def _connect(path: Path, options: dict[str, Any]) -> duckdb.DuckDBPyConnection:
    deadline = time.monotonic() + FILE_TIMEOUT
    while True:
        try:
            return duckdb.connect(path, config=options)
        except duckdb.IOException as error:
            if "lock" not in str(error).replace(str(path), ""):
                raise
            if time.monotonic() > deadline:
                raise NbflowError(f"Another process has had {path} open for {FILE_TIMEOUT} s: {error}") from None
            time.sleep(0.02)


def _column_type(declared: str) -> ct.ColumnType:
    if element := re.fullmatch(r"(.+)\[\d*]", declared):
        kind = _column_type(element[1])
        return kind if isinstance(kind, ct.Array) else ct.Array(kind)
    if decimal := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", declared):
        return ct.Numeric(int(decimal[1]), int(decimal[2]))
    if declared.startswith(("STRUCT", "MAP", "UNION")):
        return _Unchecked()
    return _NAMED_TYPES.get(declared, ct.ColumnType())


class _Unchecked(ct.ColumnType):
    """DuckDB drops and rounds fields on their way into a struct or map, so such a column takes only nulls."""

    def convert(self, value: Any) -> Any:
        raise ValueError


def _for_arrow(values: Values) -> pa.ChunkedArray | pa.Array:
    if not isinstance(values, list):
        return values
    return pa.array([_castable(value) for value in values])


def _castable(value: Any) -> Any:
    if isinstance(value, list):
        return [_castable(element) for element in value]
    return value if value is None or isinstance(value, bytes) else input_text(value)
