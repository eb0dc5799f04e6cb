"""The steps of a save: gather the rows where they are, then write them where the destination is."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec
import pyarrow as pa

from nbflow.in_notebook import ledger
from nbflow.in_notebook.connection import ProjectCopy, RemoteSave
from nbflow.in_notebook.runtime import driver
from nbflow.in_notebook.saving import files
from nbflow.in_notebook.saving.declarations import declared_types
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.disk import failure, turn
from nbflow.in_notebook.saving.intake import collect
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.tracking import effects
from nbflow.model.errors import NbflowError
from nbflow.model.locations import on_disk
from nbflow.model.receipts import Written

MOST_SENT = 1_000_000_000
"""Bytes that one save may send to the project from another machine."""
FEW_ROWS = 500


def save_rows(rows: Any, destination: Destination, *, schema: Any, expected: list[Any]) -> int:
    """Gathers, checks and writes the rows, and returns how many there were."""
    if declared := declared_types(schema):
        destination = msgspec.structs.replace(destination, declared=tuple(declared))
    in_project = _in_project(destination)
    with Rows(in_project or destination) as kept:
        collect(rows, kept, declared)
        with _claim(kept) as refusal:
            if expected:
                from nbflow.in_notebook.saving import checks

                checks.check(kept, expected)
            with effects.ignored():
                written = _send(kept, refusal) if in_project else write(kept, refusal)
            ledger.saved(written, destination.url)
    return sum(receipt.rows for receipt in written.receipts)


def _claim(rows: Rows) -> AbstractContextManager[str]:
    destination = rows.destination
    return ledger.claim(
        destination.data_set(),
        [{level.name: level.text for level in partition} for partition in rows.partitions],
        upsert=bool(destination.key),
        newest=bool(destination.newest),
        replace=destination.replace and not destination.partition_columns,
        fingerprint=rows.summary(rows.partitions[0]).fingerprint if len(rows.partitions) == 1 else "",
    )


def write(rows: Rows, refusal: str = "") -> Written:
    """Writes the gathered rows. For a task on another machine, the driver calls this."""
    destination = rows.destination
    try:
        if destination.format == "sql":
            from nbflow.in_notebook.saving import sql

            return sql.write(rows, refusal)
        is_small = rows.count <= FEW_ROWS and on_disk(destination.resolved())
        with turn if is_small else nullcontext():
            return files.write(rows, refusal)
    except (OSError, pa.ArrowException) as error:
        raise failure(f"Could not save to {destination.target()}: {error}", error) from None


def _in_project(destination: Destination) -> Destination | None:
    """On another machine, returns a local destination as the project's own, since this disk will vanish."""
    if not (home := ProjectCopy.find()) or not (local := on_disk(destination.resolved())):
        return None
    if not (path := home.path(local.path)):
        raise NbflowError(
            f"{destination.location} is outside the project, so these rows would stay on the worker's disk."
            " Save to a path in the project, or to a database or a bucket."
        )
    return msgspec.structs.replace(destination, location=local.moved_to(path))


def _send(rows: Rows, refusal: str) -> Written:
    if (content := rows.serialize(MOST_SENT)) is None:
        raise NbflowError(
            f"One save can send {MOST_SENT // 10**6:,} MB to the project from another machine, and this has more."
            " Save it in partitions, or to a database or a bucket."
        )
    request = RemoteSave(msgspec.json.encode((rows.destination, refusal)), content, rows.destination.is_one_file)
    return msgspec.convert(driver().ask(request), Written)
