"""Reading a table back: its partitions, its rows, and the stamps that tell whether saved rows are still there."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.sql.column_types import spelling
from nbflow.in_notebook.saving.sql.table import Column, Filter, Table
from nbflow.in_notebook.saving.sql.writer import database
from nbflow.model.data_sets.listings import Listing, Selection, StoredPartition, check_axes
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.receipts import DataSet, Partition

_MIDNIGHT = " 00:00:00"
_FILTERS_IN_A_QUERY = 100  # SQLite limits the depth of an expression
_MOST_FILTERS = 100_000
_MOST_CHECKED_ROWS = 1_000_000


def stamps(data_set: DataSet, partitions: list[Partition], url: str = "") -> list[str]:
    """Each partition's count of rows, or "" where it has none."""
    with _opened(Destination(url or data_set.location, "sql", table=data_set.table)) as table:
        if table is None:
            return [""] * len(partitions)
        counts = {names: _counts(table, names) for names in {tuple(partition) for partition in partitions}}
        return [str(counts[tuple(partition)][_spelled(table, partition)] or "") for partition in partitions]


def list_partitions(source: Destination, axes: Mapping[str, Sequence[str]]) -> Listing:
    with _opened(source) as table:
        if table is None:
            return Listing(source.data_set(), exists=False)
        _check_axes(source, table, axes)
        given = {name.lower() for name in axes}
        names = (*axes, *(name for name in table.partition_names() if name.lower() not in given))
        # A column spells a value in its own way, such as a date as its midnight.
        texts = [{_spelled(table, {name: text}): text for text in axes.get(name, ())} for name in names]
        for column, known in zip(table.named(names), texts, strict=True):
            if list(known) == [()]:
                raise NbflowError(
                    f"In {source.data_set()}, column {column.name!r} is {column.declared}, which can't hold any of"
                    f" the given values, such as {known[()]!r}."
                )
        partitions = []
        for values, count in _counts(table, names).items():
            own = (
                known.get((value,), value.removesuffix(_MIDNIGHT)) for known, value in zip(texts, values, strict=True)
            )
            if count:
                partitions.append(StoredPartition(dict(zip(names, own, strict=True)), str(count)))
        return Listing(source.data_set(), names=names, partitions=partitions)


def read(
    source: Destination, selection: Selection, *, column: str | None = None, without: list[Partition] | None = None
) -> dict[str, list[Any]] | None:
    """The selected rows, column by column. None if the table doesn't exist.

    Args:
        column: Read only this column, and of it only the values that may be the greatest.
        without: With `column`, partitions to pass over.
    """
    with _opened(source) as table:
        if table is None:
            return None
        _check_axes(source, table, selection)
        if column is not None:
            return {column: _candidates(source, table, column, selection=selection, without=without or [])}
        columns = list(table.columns.values())
        rows = [row for some in _filters(table, selection) for row in table.select(columns, some)]
        return {each.name: _values(each, map(itemgetter(place), rows)) for place, each in enumerate(columns)}


def checksum(source: Destination, selection: Selection) -> str | None:
    """A digest of the selected rows, in any order, or "" for none. None if there is no such table, or too many rows."""
    with _opened(source) as table:
        if table is None:
            return None
        _check_axes(source, table, selection)
        if not selection and _counts(table, ()).total() > _MOST_CHECKED_ROWS:
            return None
        columns = list(table.columns.values())
        rows = (row for some in _filters(table, selection) for row in table.select(columns, some))
        total = sum(int.from_bytes(hashlib.sha256(repr(tuple(row)).encode()).digest()) for row in rows)
        return f"{[(column.name, column.declared) for column in columns]} {total:x}" if total else ""


@contextmanager
def _opened(source: Destination) -> Iterator[Table | None]:
    with database(source, f"Could not read {source.data_set()}") as kind, kind.open_to_read(source) as table:
        yield table if table and table.columns else None


def _check_axes(source: Destination, table: Table, given: Iterable[str]) -> None:
    """Any column of a table will do, unless `save` created it with partitions."""
    known = {name.lower(): name for name in table.partition_names()}
    for name in given:
        if known:
            check_axes(source.data_set(), [known.get(name.lower(), name)], list(known.values()))
        _column(source, table, name)


def _column(source: Destination, table: Table, name: str) -> Column:
    if not (column := table.column(name)):
        raise NbflowError(f"{source.data_set()} has no column {name!r}.{suggestion(name, table.columns)}")
    return column


def _candidates(
    source: Destination, table: Table, name: str, *, selection: Selection, without: list[Partition]
) -> list[Any]:
    column = _column(source, table, name)
    names = sorted({name for partition in without for name in partition if table.column(name)})
    passed_over = {_spelled(table, {name: partition.get(name, "") for name in names}) for partition in without}
    groups, values = table.named(names), []
    for some in _filters(table, selection):
        for *own, value in table.greatest_by(groups, column, some):
            if None in own or _spelled_row(groups, own) not in passed_over:
                values.append(value)
    return _values(column, values)


def _filters(table: Table, selection: Selection) -> Iterator[list[Filter]]:
    """The selected partitions, as many at a time as one query takes."""
    choices: dict[Column, list[Any]] = {}
    for column, texts in zip(table.named(selection), selection.values(), strict=True):
        fitted = {}
        for text in texts:
            with suppress(NbflowError):  # the column can't hold the value, so no row has it
                value = column.fit_one(text)
                fitted[spelling(value)] = value
        choices[column] = list(fitted.values())
    combinations = list(itertools.islice(itertools.product(*choices.values()), _MOST_FILTERS + 1))
    if len(combinations) > _MOST_FILTERS:
        raise NbflowError(f"At most {_MOST_FILTERS:,} partitions of a table can be selected. Leave a name out for all.")
    for start in range(0, len(combinations), _FILTERS_IN_A_QUERY):
        yield [dict(zip(choices, each, strict=True)) for each in combinations[start : start + _FILTERS_IN_A_QUERY]]


def _values(column: Column, stored: Iterable[Any]) -> list[Any]:
    load = column.type.load
    return [None if value is None else load(value) for value in stored]


def _counts(table: Table, names: tuple[str, ...]) -> Counter[tuple[str, ...]]:
    counts = Counter[tuple[str, ...]]()
    if all(map(table.column, names)):
        columns = table.named(names)
        for *values, count in table.count_by(columns):
            if None not in values:
                counts[_spelled_row(columns, values)] += count
    return counts


def _spelled_row(columns: list[Column], values: list[Any]) -> tuple[str, ...]:
    return tuple(spelling(column.type.read(value)) for column, value in zip(columns, values, strict=True))


def _spelled(table: Table, partition: Partition) -> tuple[str, ...]:
    """The partition's values as `_counts` spells them."""
    with suppress(NbflowError):  # the column can't hold the value, so no row has it
        return tuple(spelling(c.fit_one(text)) for name, text in partition.items() if (c := table.column(name)))
    return ()
