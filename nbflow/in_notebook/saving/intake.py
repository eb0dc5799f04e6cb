"""Checks the rows of a save, and turns them into the Arrow columns that its destination stores.

For Parquet those have the values' own types. For SQL a nested column is JSON. In CSV every column is text, and in JSON
Lines every column is JSON.
"""

import gc
import reprlib
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from nbflow.in_notebook.saving import columns
from nbflow.in_notebook.saving.chunks import FIRST_RECORDS, Chunk, ChunkReader, Column
from nbflow.in_notebook.saving.conversions import truth
from nbflow.in_notebook.saving.declarations import Declarations
from nbflow.in_notebook.saving.inference import TypedValues, infer
from nbflow.in_notebook.saving.partitions import Level
from nbflow.in_notebook.saving.plain_values import SCALARS, plain
from nbflow.in_notebook.saving.rows import DELETED, GIVEN, LONG_FLOATS, PARTITION, Rows
from nbflow.in_notebook.saving.widening import JSON, TypeConflict, check_distinct, check_width, portable
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.exactjson import LongFloat

_COLLECTION_THRESHOLD = 200_000
_GAPLESS = frozenset({type(None), bool, int, str, dict, list})  # no value of these types stands for null


def collect(source: Any, rows: Rows, declared: Mapping[str, pa.DataType]) -> None:
    """Adds all of the source to `rows` before any is written, so a generator that raises changes nothing."""
    intake = _Intake(rows, declared)
    chunks = ChunkReader(source, rows.destination, declared)
    with ExitStack() as stack:
        for chunk in chunks:
            if not rows.count and chunk.rows >= FIRST_RECORDS:
                stack.enter_context(_rare_collection)
            chunks.row_bytes = intake.add(chunk) // max(chunk.rows, 1) + 1
    intake.finish()


class _RareCollection:
    """While any large save reads rows, Python looks for cycles less often: among rows it takes a sixth of the time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._saves = 0
        self._usual = gc.get_threshold()

    def __enter__(self) -> None:
        with self._lock:
            if not self._saves:
                self._usual = gc.get_threshold()
                gc.set_threshold(max(self._usual[0], _COLLECTION_THRESHOLD))
            self._saves += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._saves -= 1
            if not self._saves:
                gc.set_threshold(*self._usual)


_rare_collection = _RareCollection()


class _Intake:
    def __init__(self, rows: Rows, declared: Mapping[str, pa.DataType]) -> None:
        self._rows, self._destination = rows, rows.destination
        self._format = rows.destination.format
        self._declarations = Declarations(declared, json_as_text=self._format == "parquet")
        self._places: dict[tuple[str, ...], int] = {}  # of the partitions that rows have named, by their text

    def add(self, chunk: Chunk) -> int:
        """Checks a chunk and adds it to the rows. Returns its size in bytes."""
        try:
            table = self._table(chunk)
            return self._rows.add(table)
        except TypeConflict as conflict:
            raise conflict.pointing(_values(chunk.columns[conflict.path[0]]), self._rows.count + 1) from None

    def finish(self) -> None:
        for name in self._declarations.kinds:
            self._declarations.check_spelling("schema=", name)
        if self._destination.delete:
            self._declarations.check_spelling("delete=", self._destination.delete)
        if absent := self._declarations.absent():
            self.add(Chunk(0, {name: [] for name in absent}, {}))
        names = self._rows.stored_schema.names
        if self._rows.count and not names:
            raise NbflowError("The rows have no columns to save, apart from any that name the partition.")
        check_width(names, ())
        check_distinct([*names, *self._destination.partition_names])
        self._rows.finish()

    def _table(self, chunk: Chunk) -> pa.Table:
        self._declarations.notice(chunk.columns)
        found = {name: self._cleaned(name, column) for name, column in chunk.columns.items()}
        marks = {}
        if self._destination.key:
            marks[GIVEN] = self._given(found, chunk)
        if self._destination.partition_columns:
            marks[PARTITION] = self._partitions(found, chunk.rows)
        for level in self._destination.partition:
            level.check(_values(found.pop(level.name, [])))
        if self._format == "sql" and (texts := _long_floats(found)):
            # Null in the rows that have none, as in a chunk that has none, so that the fingerprint is the same.
            without = pa.array(
                [not any(row) for row in zip(*(each.to_pylist() for each in texts.values()), strict=True)]
            )
            marks[LONG_FLOATS] = pa.StructArray.from_arrays(list(texts.values()), list(texts), mask=without)
        stored = columns.build({name: self._stored(name, column) for name, column in found.items()})
        if not stored and not marks:  # a table with no columns would forget how many rows it has
            return pa.table([pa.nulls(chunk.rows)], [""]).drop_columns("")
        return pa.Table.from_arrays([*stored.values(), *marks.values()], names=[*stored, *marks])

    def _cleaned(self, name: str, column: Column) -> Column:
        """The column with nulls for its gaps, and its declared parts converted."""
        kind = self._declarations.kinds.get(name)
        if kind is None and not self._declarations.reaches_into(name):
            return _without_gaps(column) if isinstance(column, list) else column
        if not isinstance(column, list) and column.type == kind:
            return column
        values = _without_gaps(_values(column))
        if kind == JSON:
            return values
        wanted = str(kind or self._declarations.inside(name))
        return self._each(name, values, partial(self._declared, name), wanted)

    def _declared(self, name: str, value: Any) -> Any:
        return self._declarations.apply(name, plain(value))

    def _each(self, name: str, values: list[Any], convert: Callable[[Any], Any], wanted: str) -> list[Any]:
        converted: list[Any] = []
        try:
            converted.extend(None if value is None else convert(value) for value in values)
        except ValueError:
            raise NbflowError(
                f"Column {name!r} must be {wanted}, which can't hold {reprlib.repr(values[len(converted)])} (row "
                f"{self._rows.count + len(converted) + 1:,}) unchanged, so nothing was saved. Mend the values, or "
                "choose another type in schema=."
            ) from None
        return converted

    def _stored(self, name: str, column: Column) -> pa.ChunkedArray | TypedValues | columns.JsonLines:
        if not isinstance(column, list):
            if self._takes(stored := portable(column.type)):
                return columns.cast(name, column, stored)
            column = _without_gaps(_values(column))
        kind = self._declarations.kinds.get(name)
        if self._format == "csv":
            return columns.as_json(name, column, pa.string()) if kind == JSON else columns.as_text(name, column)
        if self._format == "jsonl" or kind == JSON:
            return columns.as_json(name, column)
        if self._format == "sql" and _is_nested(column, kind):
            return columns.as_json(name, column)
        return infer(name, column, self._declarations.kinds)

    def _takes(self, kind: pa.DataType) -> bool:
        """Whether the destination stores an Arrow column of this type as it is."""
        match self._format:
            case "csv":
                return bool(kind == pa.string())
            case "jsonl":
                return bool(kind == JSON)
            case "sql":
                return not pa.types.is_nested(kind)
        return True

    def _given(self, found: dict[str, Column], chunk: Chunk) -> pa.StructArray:
        """Checks the columns that an upsert goes by, and marks the fields that each row has."""
        destination = self._destination
        for name in destination.row_key:
            self._require(found, name, chunk.rows, "the key")
        if destination.newest:
            self._require(found, destination.newest, chunk.rows, "newest=")
        flags = dict(chunk.given)
        if destination.delete in found:
            values = _values(found[destination.delete])
            flags[DELETED] = self._each(destination.delete, values, lambda value: truth(value or 0), "true or false")
        sparse = columns.build(
            {name: TypedValues([flag or None for flag in flags[name]], pa.bool_()) for name in flags}
        )
        everywhere = pa.nulls(chunk.rows).is_null()
        masks = dict.fromkeys(found, everywhere) | {DELETED: pa.nulls(chunk.rows, pa.bool_())}
        masks |= {name: mask.chunk(0) for name, mask in sparse.items()}
        for name in destination.partition_names:
            masks.pop(name, None)
        return pa.StructArray.from_arrays(list(masks.values()), list(masks))

    def _require(self, found: dict[str, Column], name: str, count: int, purpose: str) -> list[Any]:
        """The values of a column in which every row must have a single one."""
        if name not in found and count and not self._rows.count:
            raise NbflowError(f"The data has no column {name!r} for {purpose}.{suggestion(name, found)}")
        values = _without_gaps(_values(found[name])) if name in found else [None] * count
        kinds = set(map(type, values))
        if type(None) in kinds:
            row = self._rows.count + values.index(None) + 1
            raise NbflowError(f"Row {row:,} has no value for {purpose} {name!r}, so nothing was saved.")
        if dict in kinds or list in kinds:
            raise NbflowError(f"Column {name!r} holds lists or dicts, but {purpose} needs single values.")
        return values

    def _partitions(self, found: dict[str, Column], count: int) -> pa.ChunkedArray:
        """Takes the partition's columns out, and gives each row's place among the save's partitions."""
        names = self._destination.partition_columns
        values = [self._require(found, name, count, "the partition") for name in names]
        for name in names:
            found.pop(name, None)
        # With their types, since True equals 1.
        spellings = list(zip(*values, *(map(type, column) for column in values), strict=True))
        places = {}
        for spelling in dict.fromkeys(spellings):
            levels = tuple(map(Level.parse, names, spelling))
            places[spelling] = self._places.setdefault(tuple(level.text for level in levels), len(self._places))
            if len(self._places) > len(self._rows.partitions):
                self._rows.add_partition(levels)
        return columns.build({PARTITION: TypedValues(list(map(places.get, spellings)), pa.int64())})[PARTITION]


def _values(column: Column) -> list[Any]:
    return column if isinstance(column, list) else columns.values_of(column)


def _long_floats(found: dict[str, Column]) -> dict[str, pa.StringArray]:
    """Keeps the text of each `LongFloat`, since only the SQL column's type tells whether its digits are needed."""
    return {
        name: pa.array([value.text if type(value) is LongFloat else None for value in column], pa.string())
        for name, column in found.items()
        if isinstance(column, list) and LongFloat in set(map(type, column))
    }


def _is_nested(values: list[Any], declared: pa.DataType | None) -> bool:
    if declared is not None:
        return bool(pa.types.is_nested(declared))
    return not {dict, list}.isdisjoint(map(type, values))


def _without_gaps(values: list[Any]) -> list[Any]:
    """Replaces NaN, NaT and NA, with which pandas marks a missing value, by None."""
    kinds = set(map(type, values))
    if kinds <= _GAPLESS or (kinds == {float} and (total := sum(values)) == total):
        return values
    if not SCALARS.issuperset(kinds - {dict, list}):
        values = list(map(plain, values))
    return [None if value != value else value for value in values]
