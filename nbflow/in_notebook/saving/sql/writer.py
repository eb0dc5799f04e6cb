"""The steps of a save to a table."""

import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyarrow import types

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.partitions import Levels
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql.managed import Tombstones
from nbflow.in_notebook.saving.sql.table import Filter, Table, TableChanged
from nbflow.in_notebook.saving.sql.upsert import Upsert
from nbflow.model import locations
from nbflow.model.errors import NbflowError
from nbflow.model.receipts import UNCOUNTED, Receipt, Written

_TABLES = {
    "postgresql": "postgres:PostgresTable",
    "sqlite": "sqlite:SqliteTable",
    "mysql": "mysql:MysqlTable",
    "duckdb": "duckdb:DuckdbTable",
}
_PREAMBLE = re.compile(r"^connection failed: connection to server .*? failed: (FATAL: +)?")
"""Postgres names the server again before it gives the cause."""


def write(rows: Rows, refusal: str = "") -> Written:
    """Stores the rows. If `refusal` is given, an upsert raises it when one of its keys is in the table."""
    destination = rows.destination
    with database(destination, f"Could not save to {destination.target()}") as kind:
        if not rows.count and (destination.key or not rows.partitions):
            return Written(tuple(_unchanged(kind, rows, partition) for partition in rows.partitions))
        # Saves run side by side, unless one has to alter the table.
        alone = False
        while True:
            with suppress(TableChanged), kind.open(destination, alone=alone) as table:
                _check_partitioning(table, destination)
                if not rows.stored_schema and not rows.count and not _has_columns(table, destination.partition_names):
                    return Written((rows.receipt(destination.partition, ""),))
                if table.needs_altering(rows) != alone:
                    alone = not alone  # the save that this one waited for may have made the same change
                    continue
                if alone:
                    table.alter(rows)
                return Written(tuple(_upsert(table, rows, refusal) if destination.key else _replace(table, rows)))


@contextmanager
def database(destination: Destination, failure: str) -> Iterator[type[Table]]:
    """Gives the class for the database's tables, and explains its driver's errors."""
    backend = locations.backend(destination.location)
    if backend == "sqlite" and not locations.on_disk(destination.location):
        backend = ""  # such as an encrypted file, which only its own driver can write
    try:
        kind: type[Table] = pkgutil.resolve_name(f"{__package__}.{_TABLES.get(backend, 'other:OtherTable')}")
        try:
            yield kind
        except kind.errors as error:
            cause = _PREAMBLE.sub("", str(getattr(error, "orig", error)).strip())
            for password in locations.passwords(destination.location):
                for piece in filter(None, password.split("@")):  # what follows a bare @ is taken for the host
                    cause = cause.replace(piece, "***")
            raise NbflowError(f"{failure}: {cause}") from None
    except ImportError as error:
        extra = f" Install nbflow's {_TABLES[backend].partition(':')[0]!r} extra." if backend in _TABLES else ""
        raise NbflowError(f"The driver for this database is not installed ({error}).{extra}") from None


def _check_partitioning(table: Table, destination: Destination) -> None:
    given = {name.lower() for name in destination.partition_names}
    if not destination.key and (missing := [name for name in table.partition_names() if name.lower() not in given]):
        raise NbflowError(
            f"Table {table.name!r} is partitioned by {', '.join(missing)}, so this save would wipe other partitions. "
            "Nothing was saved. Name that in partition=, or pass key= to upsert."
        )


def _replace(table: Table, rows: Rows) -> Iterator[Receipt]:
    destination = rows.destination
    filters = _filters(table, rows)
    insert = table.prepare_insert(chunk for _, chunk in table.fit(rows))
    table.lock(list(filters.values()))
    tombstones = Tombstones.of(table)
    for partition, within in filters.items():
        if tombstones:
            tombstones.clear(within)
        if not table.has_rows(within):
            continue
        if destination.partition_columns:
            destination.check_replacing(partition)
        elif not partition and not destination.replace and not table.created_by_save():
            raise NbflowError(
                f"Table {table.name!r} has rows, and nothing shows that save created it, so they were kept. "
                "Pass replace=True to replace them all, key= to upsert, or partition= to replace some."
            )
        if not rows.count:
            destination.check_emptying()
        table.delete(within)
    insert()
    for partition in filters:
        yield rows.receipt(partition, str(rows.summary(partition).rows or ""))


def _upsert(table: Table, rows: Rows, refusal: str) -> Iterator[Receipt]:
    filters = _filters(table, rows)
    upsert = Upsert(table, rows, filters, refusal=refusal)
    counts = upsert.run()
    for partition, within in filters.items():
        stamp = UNCOUNTED if table.has_rows(within) else ""
        yield rows.receipt(partition, stamp, partition in upsert.found_empty, counts[partition])


def _unchanged(kind: type[Table], rows: Rows, partition: Levels) -> Receipt:
    with kind.open_to_read(rows.destination) as table:
        exists = table is not None and _has_columns(table, rows.destination.partition_names)
        occupied = table is not None and exists and table.has_rows(_filters(table, rows)[partition])
    return rows.receipt(partition, UNCOUNTED if occupied else "", into_empty=not occupied)


def _has_columns(table: Table, names: tuple[str, ...]) -> bool:
    return bool(table.columns) and all(map(table.column, names))


def _filters(table: Table, rows: Rows) -> dict[Levels, Filter]:
    columns = table.named(rows.destination.partition_names)
    schema = rows.schema
    kinds = [schema.field(name).type for name in rows.destination.partition_names]
    return {
        partition: {
            column: column.fit_one(int(level.text) if types.is_integer(kind) else level.text)
            for column, kind, level in zip(columns, kinds, partition, strict=True)
        }
        for partition in rows.partitions
    }
