"""Reads whatever `save` was given as rows, in chunks of a few megabytes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, repeat
from operator import contains
from typing import Any, NamedTuple, TypeAlias

import msgspec
import pyarrow as pa

from nbflow.compat.pyspark import to_arrow
from nbflow.in_notebook.saving.columns import naming
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.inference import field_of, keys_of
from nbflow.in_notebook.saving.jsonpages import JsonReader, SqlJsonReader, parse
from nbflow.in_notebook.saving.plain_values import record
from nbflow.in_notebook.saving.widening import check_distinct, check_width, leaves, with_leaves
from nbflow.model.errors import NbflowError

Column: TypeAlias = list[Any] | pa.ChunkedArray

CHUNK_BYTES = 4_000_000
FIRST_RECORDS = 1_000  # before their size is known
LEAST_RECORDS, MOST_RECORDS = 10, 2_000
FRAME_ROWS = 50_000

_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Chunk(NamedTuple):
    rows: int
    columns: dict[str, Column]
    given: dict[str, list[bool]]  # in an upsert, for each column that some rows lack: true for those that have it


class ChunkReader:
    """Yields the rows in chunks, once. The caller sets `row_bytes` to a row's size, which sizes the next chunks."""

    def __init__(self, rows: Any, destination: Destination, declared: Mapping[str, pa.DataType]) -> None:
        self._rows = rows
        self._upsert = bool(destination.key)
        # Only Parquet stores what Arrow's reader makes, and that can't tell an absent field from a null one.
        self._reader = JsonReader(declared) if destination.format == "parquet" and not self._upsert else None
        if destination.format == "sql":
            self._reader = SqlJsonReader(declared, self._upsert)
        self.row_bytes = 0

    def __iter__(self) -> Iterator[Chunk]:
        rows = self._rows
        if _is_from(rows, "pandas", "DataFrame"):
            return _from_pandas(rows)
        if _is_from(rows, "polars", "LazyFrame"):
            rows = rows.collect()
        if hasattr(type(rows), "toLocalIterator") and hasattr(type(rows), "schema"):  # Spark
            rows = _from_spark(rows)
        if hasattr(type(rows), "__arrow_c_stream__"):
            return _from_arrow(rows)
        if hasattr(type(rows), "json_pages") and (pages := rows.json_pages()) is not None:
            return self._from_pages(pages)
        if isinstance(rows, Mapping | str | bytes) or not isinstance(rows, Iterable):
            raise NbflowError(
                "save takes a list or generator of dicts, or a pandas, Polars, Arrow or Spark table, not a "
                f"{type(rows).__name__}.{' For one row, pass [row].' if isinstance(rows, Mapping) else ''}"
            )
        return self._from_records(iter(rows))

    def _from_records(self, rows: Iterator[Any]) -> Iterator[Chunk]:
        while True:
            size = (
                max(min(CHUNK_BYTES // self.row_bytes, MOST_RECORDS), LEAST_RECORDS)
                if self.row_bytes
                else FIRST_RECORDS
            )
            # Copied, because a generator may fill one dict again and again.
            records = [row.copy() if type(row) is dict else _record(row) for row in islice(rows, size)]
            if not records:
                return
            yield self._chunk(self._reader.read_dicts(records) if self._reader else records)

    def _from_pages(self, pages: Iterable[list[Any]]) -> Iterator[Chunk]:
        for records in _joined(pages):
            if type(records[0]) is msgspec.Raw:
                records = self._reader.read(records) if self._reader else parse(records)
            if isinstance(records, list):
                records = [row if type(row) is dict else _record(row) for row in records]
            yield self._chunk(records)

    def _chunk(self, records: pa.Table | list[dict[Any, Any]]) -> Chunk:
        if isinstance(records, pa.Table):
            return _of_table(records)
        names = keys_of(records)
        check_width(names, ())
        for name in names:
            if not isinstance(name, str) or _SURROGATE.search(name):
                raise NbflowError(f"A row has the key {name!r}. The names of columns must be text.")
        given = {}
        if self._upsert and min(map(len, records)) < len(names):
            masks = {name: list(map(contains, records, repeat(name))) for name in names}
            given = {name: mask for name, mask in masks.items() if not all(mask)}
        return Chunk(len(records), {name: field_of(records, name) for name in names}, given)


def _joined(pages: Iterable[list[Any]]) -> Iterator[list[Any]]:
    """Joins small pages into chunks, keeping JSON text apart from parsed records."""
    waiting: list[Any] = []
    size = 0
    for page in filter(None, pages):
        raw = type(page[0]) is msgspec.Raw
        if waiting and raw != (type(waiting[0]) is msgspec.Raw):
            yield waiting
            waiting, size = [], 0
        waiting += page
        if raw:
            size += sum(map(len, page))
        if size >= CHUNK_BYTES or len(waiting) >= FIRST_RECORDS:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting


def _is_from(rows: Any, library: str, name: str) -> bool:
    return any(kind.__name__ == name and kind.__module__.startswith(library) for kind in type(rows).__mro__)


def _record(row: object) -> dict[Any, Any]:
    if (fields := record(row)) is None:
        raise NbflowError(
            f"Each row must be a dict of column names and values, but one has the type {type(row).__name__}."
        )
    return dict(fields)


def _of_table(table: pa.Table) -> Chunk:
    return Chunk(len(table), dict(zip(table.column_names, table.columns, strict=True)), {})


def _from_spark(frame: Any) -> pa.Table:
    """Returns a Spark DataFrame's rows, with timestamps in UTC. Spark 3.5 gives them the session's zone."""

    def in_utc(kind: pa.DataType) -> pa.DataType:
        return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind

    table = to_arrow(frame)
    for index, field in enumerate(table.schema):
        if any(in_utc(kind) != kind for kind in leaves(field.type)):
            table = table.set_column(index, field.name, table.column(index).cast(with_leaves(field.type, in_utc)))
    return table


def _from_arrow(rows: Any) -> Iterator[Chunk]:
    try:
        reader = rows if isinstance(rows, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(rows)
    except pa.ArrowInvalid as error:
        raise NbflowError(f"This {type(rows).__name__} can't be read as a table: {error}") from None
    check_distinct(reader.schema.names)
    yield _of_table(pa.Table.from_batches([], reader.schema))  # a table with no rows still has columns
    for batch in reader:
        for start in range(0, len(batch), FRAME_ROWS):
            yield _of_table(pa.Table.from_batches([batch[start : start + FRAME_ROWS]]))


def _from_pandas(frame: Any) -> Iterator[Chunk]:
    """Yields a DataFrame's chunks. Its index becomes a column only if it has a name."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    check_distinct([str(name) for name in frame.columns])
    for start in range(0, max(len(frame), 1), FRAME_ROWS):
        part = frame.iloc[start : start + FRAME_ROWS]
        yield Chunk(len(part), {str(name): _from_series(str(name), series) for name, series in part.items()}, {})


def _from_series(name: str, series: Any) -> Column:
    if series.dtype.name.startswith(("float", "datetime")) and series.isna().all():
        return [None] * len(series)  # pandas gives these types to a column that has no values
    labels = getattr(series.dtype, "categories", series)
    if labels.dtype.name.startswith(("period", "interval")):  # Arrow would store a month as 648
        return [None if gap else str(value) for value, gap in zip(series, series.isna(), strict=True)]
    if series.dtype == object:
        return series.tolist()
    with naming(name):
        return pa.table([pa.array(series)], [""]).column(0)
