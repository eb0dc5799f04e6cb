"""What a save asks of a table, in any database."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypeAlias

import pyarrow as pa

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.rows import Batch, Rows
from nbflow.in_notebook.saving.sql.column_types import ColumnType
from nbflow.in_notebook.saving.widening import JSON
from nbflow.model.errors import NbflowError
from nbflow.model.exactjson import LongFloat

LOCK_TIMEOUT = 600  # seconds
CONNECT_TIMEOUT = 5

Values: TypeAlias = pa.ChunkedArray | list[Any]
"""A column's values in the form to load: in Arrow if they fit as they are, and otherwise converted one by one."""


class TableChanged(Exception):
    """Another save altered the table after this one had read its columns. Nothing has been written yet."""


@dataclass(frozen=True)
class Column:
    name: str
    declared: str = field(compare=False)  # its type, as the database spells it
    type: ColumnType
    has_default: bool = False
    guessed: bool = False  # `save` chose the type before the column had any values
    loose: bool = False  # `=` takes some different texts for equal, such as "US" and "us"

    def __hash__(self) -> int:
        return hash(self.name)

    def fit(self, values: pa.ChunkedArray, first_row: int | None = None, long_floats: pa.Array | None = None) -> Values:
        """The values in the form to load. Refuses any that the column would change."""
        if values.null_count == len(values):
            return [None] * len(values)
        if pa.types.is_timestamp(values.type) and values.type.tz:
            values = values.cast(pa.timestamp("us", "UTC"))
        if self.type.is_for_floats():
            long_floats = None
        if long_floats is None and (whole := self.type.cast(values)) is not None:
            return whole
        convert = self.type.convert_json if values.type == JSON else self.type.convert
        if pa.types.is_date(values.type):  # dates repeat, and a partition's rows all have the same
            convert = functools.cache(convert)
        given, converted = values.to_pylist(), []
        if long_floats is not None:
            restore = str if values.type == JSON else LongFloat
            given = [
                restore(text) if text else value for value, text in zip(given, long_floats.to_pylist(), strict=True)
            ]
        try:
            for value in given:
                converted.append(None if value is None else convert(value))
        except (ValueError, OverflowError):
            row = "" if first_row is None else f", in row {first_row + len(converted):,},"
            raise self._refusal(given[len(converted)], row) from None
        return converted

    def fit_one(self, value: object) -> Any:
        try:
            return self.type.convert(value)
        except (ValueError, OverflowError):
            raise self._refusal(value, "") from None

    def _refusal(self, value: object, row: str) -> NbflowError:
        shown = value.text if isinstance(value, LongFloat) else repr(value)
        return NbflowError(
            f"Column {self.name!r} is {self.declared}, which can't hold {shown:.200}{row} unchanged. Nothing was "
            "saved. Convert the values, or alter the column in the database. schema= converts only the values."
        )


Chunk: TypeAlias = dict[Column, Values]
"""Some rows, column by column."""

Filter: TypeAlias = dict[Column, Any]
"""The value that each column has in one partition. Empty for the whole table."""


def as_list(values: Values) -> list[Any]:
    return values if isinstance(values, list) else values.to_pylist()


def rows_of(chunk: Chunk) -> Iterator[tuple[Any, ...]]:
    return zip(*map(as_list, chunk.values()), strict=True)


def same_name(name: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is meant. People write SQL names in either case."""
    alike = [known for known in names if known.lower() == name.lower()]
    return name if name in alike else min(alike, default=None)


class Table(ABC):
    """A table, which may not exist yet, within one transaction."""

    errors: ClassVar[tuple[type[Exception], ...]]  # what the driver raises

    name: str
    columns: dict[str, Column]  # empty if there is no such table

    @classmethod
    @abstractmethod
    def open(cls, destination: Destination, *, alone: bool) -> AbstractContextManager[Self]:
        """Begins a transaction, which commits when the block ends. With `alone`, other saves to the table wait."""

    @classmethod
    @abstractmethod
    def open_to_read(cls, destination: Destination) -> AbstractContextManager[Self | None]:
        """Creates nothing, and gives None if the database's file is missing."""

    def column(self, name: str) -> Column | None:
        if name in self.columns:
            return self.columns[name]
        return self.columns.get(same_name(name, self.columns) or "")

    def named(self, names: Iterable[str]) -> list[Column]:
        return [column for name in names if (column := self.column(name))]

    def fit(self, rows: Rows) -> Iterator[tuple[Batch, Chunk]]:
        """Each batch, with its values in the form to load."""
        first_row = 1
        for batch in rows:
            # Rows that name their own partitions have been sorted, so their numbers would mislead.
            number = None if rows.destination.partition_columns else first_row
            names, chunk = batch.table.column_names, {}
            for name, column in zip(names, self.named(names), strict=True):
                chunk[column] = column.fit(batch.table[name], number, batch.long_floats.get(name))
            yield batch, chunk
            first_row += len(batch.table)

    @abstractmethod
    def needs_altering(self, rows: Rows) -> bool:
        """Whether the table has to be created, extended or indexed for the rows."""

    def alter(self, rows: Rows) -> None:
        """Does what `needs_altering` found. The table must have been opened `alone`."""
        raise NotImplementedError

    def created_by_save(self) -> bool:
        return False

    def partition_names(self) -> list[str]:
        """What `save` created the table to be partitioned by."""
        return []

    def lock(self, partitions: list[Filter]) -> None:  # noqa: B027
        """Keeps other saves out of these partitions until the transaction ends, unless `open` already does."""

    @abstractmethod
    def has_rows(self, partition: Filter) -> bool: ...

    @abstractmethod
    def count_by(self, columns: Sequence[Column]) -> Iterable[Sequence[Any]]:
        """Each combination of the columns' values, followed by its number of rows."""

    @abstractmethod
    def select(self, columns: Sequence[Column], partitions: Sequence[Filter]) -> Iterable[Sequence[Any]]:
        """The rows of these partitions, with values that `ColumnType.load` takes."""

    def greatest_by(
        self, groups: Sequence[Column], column: Column, partitions: Sequence[Filter]
    ) -> Iterable[Sequence[Any]]:
        """Rows of the groups' values and then the column's, among which is each group's greatest."""
        return self.select([*groups, column], partitions)

    @abstractmethod
    def delete(self, partition: Filter) -> None: ...

    @abstractmethod
    def prepare_insert(self, chunks: Iterator[Chunk]) -> Callable[[], None]:
        """Does the part of inserting that needs no lock, and returns a function that does the rest."""

    @abstractmethod
    def stage(self, chunk: Chunk, key: Sequence[Column], absent: dict[Column, list[bool]]) -> None:
        """Sets rows aside for the methods below, in place of any before. It needs no lock."""

    @abstractmethod
    def count_matches(self) -> int:
        """How many of the staged rows have a key that is in the table."""

    @abstractmethod
    def matched_values(self, column: Column) -> Iterable[Sequence[Any]]:
        """For each stored row with a staged key: the staged row's place, and the stored value of the column."""

    @abstractmethod
    def delete_matches(self) -> None: ...

    @abstractmethod
    def merge(self) -> None:
        """Updates or inserts each staged row, without its absent values. The staged keys must be distinct."""
