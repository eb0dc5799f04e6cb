"""Saving to a SQL table, in one transaction."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from nbflow.model.errors import NbflowError
from nbflow.model.receipts import DataSet, Partition
from nbflow.saving.cells import text
from nbflow.saving.connections import reading, transaction
from nbflow.saving.destination import Destination, passwords
from nbflow.saving.sqltable import SqlTable
from nbflow.saving.sqltypes import fit

_LEVEL_TYPES = {"text": pa.string(), "date": pa.date32(), "integer": pa.int64()}
_PREAMBLE = re.compile(r"^connection failed: connection to server .*? failed: (FATAL: +)?")
"""Postgres names the server again before it gives the cause."""


class Stored(NamedTuple):
    """What a partition's receipt needs from the database."""

    stamp: str
    time: float
    into_empty: bool = False


def write(data: pa.Table, destination: Destination, *, refuse_existing: str = "") -> Stored:
    """Stores the rows. If `refuse_existing` is given, an upsert raises it when one of its keys is in the table."""
    shapeless = not data.num_columns
    for level in destination.partition:
        values = pa.array([level.text] * len(data), pa.string()).cast(_LEVEL_TYPES[level.kind])
        data = pa.table({**dict(zip(data.column_names, data.columns, strict=True)), level.name: values})
    with _explaining(f"Could not save to {destination.target()}", destination.location):
        # Saves to different partitions run side by side, unless one has to change the table.
        for alone in (False, True):
            with transaction(destination, alone=alone) as connection:
                table = SqlTable(connection, destination)
                _check_partitioning(table)
                if changes := table.changes(data):
                    if shapeless:  # no rows to replace, and no columns to create a table from
                        return Stored("", time.time())
                    if not alone:
                        continue
                    table.alter(changes)
                return _store(table, data, refuse_existing)
    raise AssertionError


def stamps(data_set: DataSet, partitions: list[Partition], url: str = "") -> list[str]:
    """Each partition's count of rows, or "" where it has none."""
    destination = Destination(url or data_set.location, "sql", table=data_set.table)
    place = destination.resolved()
    if place.startswith("sqlite") and not Path(place.partition(":///")[2].partition("?")[0]).exists():
        return [""] * len(partitions)
    with _explaining(f"Could not read {data_set}", destination.location), reading(destination) as connection:
        table = SqlTable(connection, destination)
        counts = {names: _counts(table, names) for names in {tuple(partition) for partition in partitions}}
    return [str(counts[tuple(partition)].get(tuple(partition.values())) or "") for partition in partitions]


def _counts(table: SqlTable, names: tuple[str, ...]) -> dict[tuple[str, ...], int]:
    columns = [sa.column(column["name"]) for name in names if (column := table.column(name))]
    if not table.exists or len(columns) < len(names):
        return {}
    query = sa.select(*columns, sa.func.count()).select_from(sa.table(table.name, schema=table.schema))
    return {tuple(map(text, row[:-1])): row[-1] for row in table.connection.execute(query.group_by(*columns))}


@contextmanager
def _explaining(failure: str, location: str) -> Iterator[None]:
    try:
        yield
    except sa.exc.SQLAlchemyError as error:
        cause = _PREAMBLE.sub("", str(getattr(error, "orig", error)).strip())
        for password in passwords(location):
            for piece in filter(None, password.split("@")):  # what follows a bare @ is taken for the host
                cause = cause.replace(piece, "***")
        raise NbflowError(f"{failure}: {cause}") from None


def _check_partitioning(table: SqlTable) -> None:
    given = {name.lower() for name in table.destination.partition_names}
    if not table.destination.key and (missing := [n for n in table.partition_names() if n.lower() not in given]):
        raise NbflowError(
            f"Table {table.name!r} is partitioned by {', '.join(missing)}, so this save would wipe other partitions. "
            "Nothing was saved. Name that in partition=, or pass key= to upsert."
        )


def _store(table: SqlTable, data: pa.Table, refuse_existing: str) -> Stored:
    destination, connection = table.destination, table.connection
    found = {name: column for name in data.column_names if (column := table.column(name))}
    # The columns go untyped: the values are already as the driver takes them.
    columns: dict[str, sa.ColumnClause[Any]] = {name: sa.column(column["name"]) for name, column in found.items()}
    target = sa.table(table.name, *columns.values(), schema=table.schema)
    slots = {name: sa.bindparam(f"nbflow_{place}", type_=sa.types.NullType()) for place, name in enumerate(found)}
    values = [fit(name, data[name].to_pylist(), column["type"], table.dialect) for name, column in found.items()]
    keys = [slot.key for slot in slots.values()]
    rows = [dict(zip(keys, row, strict=True)) for row in zip(*values, strict=True)]

    inside = []
    for level in destination.partition:
        [value] = fit(level.name, [level.text], found[level.name]["type"], table.dialect)
        inside.append(columns[level.name] == sa.type_coerce(value, sa.types.NullType()))

    if destination.key:
        empty = connection.scalar(sa.select(1).select_from(target).where(*inside).limit(1)) is None
        # Not ON CONFLICT, which needs a unique index that an existing table may not have.
        key = (*destination.row_key, *destination.partition_names)
        same = [columns[name] == slots[name] for name in key]
        if refuse_existing and any(connection.scalar(sa.select(1).where(*same).limit(1), row) for row in rows):
            raise NbflowError(refuse_existing)
        if updates := {columns[name]: slot for name, slot in slots.items() if name not in key}:
            connection.execute(target.update().where(*same).values(updates), rows)
        unmatched = sa.select(*slots.values()).where(~sa.exists().where(*same))
        connection.execute(target.insert().from_select(list(columns.values()), unmatched), rows)
        return Stored("some", time.time(), empty)

    deleted = connection.execute(target.delete().where(*inside)).rowcount
    if rows:
        connection.execute(target.insert().values({columns[name]: slot for name, slot in slots.items()}), rows)
    elif deleted:
        destination.check_emptying()  # raising rolls the deletion back
    return Stored(str(len(rows) or ""), time.time())
