"""Reads the rows in a data set's files."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet

from nbflow.in_notebook.reading.listing import list_partitions
from nbflow.in_notebook.saving.columns import conform
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.formats import FORMATS
from nbflow.in_notebook.saving.partitions import NULL_TEXT, Level
from nbflow.in_notebook.saving.storage import open_storage, read_errors
from nbflow.in_notebook.saving.widening import TypeConflict, portable, widen_schema
from nbflow.model.data_sets.listings import Listing, Selection, StoredPartition, check_axes, may_hold
from nbflow.model.errors import NbflowError
from nbflow.model.locations import with_login
from nbflow.model.receipts import DataSet, Partition

_THREADS = 8
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int": int,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
    "bool": "true".__eq__,
    "float": float,
    "Decimal": Decimal,
}
# The last that fits every value is taken. Midnight is noted as a date, and 2.0 as an integer. Where nothing is noted,
# integers and dates are told by their spelling.
_KINDS = {"date": ("datetime", "date"), "int": ("float", "int"), "": ("int", "date")}


class FileRows(msgspec.Struct, frozen=True):
    format: str
    table: pa.Table  # without the partition's columns
    partition_columns: dict[str, list[Any]]


def read(
    source: Destination, selection: Selection, *, column: str | None = None, without: list[Partition] | None = None
) -> FileRows | None:
    """The selected partitions' rows, in the order of their values. None if the source doesn't exist.

    Args:
        column: If it is given and exists, the others may be left out.
        without: Partitions to pass over.
    """
    listing = list_partitions(source.data_set(), source.resolved())
    if not listing.exists:
        return None
    if listing.names is not None:
        check_axes(listing.data_set, selection, listing.names)
    names, typed = listing.names or (), _typed_values(listing)
    wanted = {name: set(texts) for name, texts in selection.items()}
    passed_over = {frozenset(partition.items()) for partition in without or ()}
    chosen = [
        stored
        for stored in listing.partitions
        if may_hold(stored.partition, wanted) and frozenset(stored.partition.items()) not in passed_over
    ]
    ranks = {name: {text: rank for rank, text in enumerate(typed[name])} for name in names}
    chosen.sort(key=lambda stored: [ranks[name][text] for name, text in stored.partition.items()])
    # With nothing selected, another partition still shows the columns.
    tables = _read_all(listing.data_set, source.resolved(), chosen or listing.partitions[:1], column=column)
    counts = [sum(count for _, count in own) for own in tables] if chosen else []
    table = _joined(listing.data_set, [table for own in tables for table, _ in own])
    columns: dict[str, list[Any]] = {name: [] for name in names if name not in table.column_names}
    for stored, count in zip(chosen, counts, strict=True):
        for name, values in columns.items():
            if column in (None, name):
                values += [typed[name][stored.partition[name]]] * (min(count, 1) if column else count)
    return FileRows(listing.data_set.format, table if chosen else table[:0], columns)


def count_rows(data_set: DataSet, partitions: list[StoredPartition], url: str = "") -> list[int]:
    """The number of rows in each of these partitions, from `list_partitions`. Of Parquet it reads only the footers."""
    if data_set.format == "sql":
        return [int(stored.stamp) for stored in partitions]
    location = with_login(data_set.location, url)
    return [sum(count for _, count in own) for own in _read_all(data_set, location, partitions, column="")]


def _read_all(
    data_set: DataSet, location: str, partitions: list[StoredPartition], *, column: str | None
) -> list[list[tuple[pa.Table, int]]]:
    """For each partition, the table and the number of rows of each of its files."""

    def read_file(path: str) -> tuple[pa.Table, int]:
        try:
            with storage.open(root / path) as file:
                if column is None or data_set.format != "parquet":
                    table = pa.concat_tables(FORMATS[data_set.format].read(file))
                    return table.select([column]) if column in table.column_names else table, len(table)
                parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
                has_column = column in parquet.schema_arrow.names
                table = (
                    parquet.read([column], use_threads=False)
                    if has_column
                    else pa.Table.from_batches([], parquet.schema_arrow)
                )
                schema = pa.schema({field.name: portable(field.type) for field in table.schema})
                return conform(table, schema), parquet.metadata.num_rows
        except (ValueError, msgspec.DecodeError) as error:
            name = f"{data_set}/{path}".rstrip("/")
            raise NbflowError(f"{name} can't be read as {data_set.format}: {error}. Mend or move it.") from None

    def read_partition(stored: StoredPartition) -> list[tuple[pa.Table, int]]:
        return context.copy().run(list, map(read_file, stored.files))

    with read_errors(data_set, location):
        (storage, root), context = open_storage(location), contextvars.copy_context()
        if "://" not in location:
            return list(map(read_partition, partitions))
        with ThreadPoolExecutor(_THREADS) as pool:  # each file in a bucket is a wait
            return list(pool.map(read_partition, partitions))


def _joined(data_set: DataSet, tables: list[pa.Table]) -> pa.Table:
    """Files that other programs wrote may differ in their columns."""
    try:
        schema = reduce(widen_schema, (table.schema for table in tables), pa.schema([]))
    except TypeConflict as conflict:
        name = ".".join(conflict.path)
        raise NbflowError(
            f"In the files of {data_set}, column {name!r} holds both {conflict.one} and {conflict.other}."
        ) from None
    return pa.concat_tables(
        [pa.Table.from_batches([], schema), *(conform(table, schema) for table in tables if len(table))]
    )


def _typed_values(listing: Listing) -> dict[str, dict[str, Any]]:
    """For each partition name, the value that each text stands for, from the least to the greatest."""
    typed = {}
    for depth, name in enumerate(listing.names or ()):
        texts = {stored.partition[name] for stored in listing.partitions} - {NULL_TEXT}
        values: dict[str, Any] = {text: text for text in sorted(texts)}
        noted = listing.kinds[depth] if listing.kinds else ""
        for kind in _KINDS.get(noted, (noted,)):
            with suppress(KeyError, ValueError, TypeError, ArithmeticError, NbflowError):
                parsed = {text: _PARSERS[kind](text) for text in texts}
                if all(Level.parse(name, value).text == text for text, value in parsed.items()):
                    values = dict(sorted(parsed.items(), key=lambda pair: pair[1]))
        typed[name] = values | {NULL_TEXT: None}
    return typed
