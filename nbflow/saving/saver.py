"""`save`, in two halves: gather the rows where they are, then write them where the destination is."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import msgspec
import pyarrow as pa

from nbflow.client import effects, ledger, scope
from nbflow.client.link import Home, SaveHome, link
from nbflow.model.errors import NbflowError
from nbflow.model.receipts import Written
from nbflow.saving import files
from nbflow.saving.declarations import declared_types
from nbflow.saving.destination import DATABASE_FILE, Destination, FileFormat, passwords
from nbflow.saving.intake import gather, read
from nbflow.saving.rows import GIVEN, Rows
from nbflow.saving.upsert import last_of_each_key

MOST_SENT = 1_000_000_000
"""Bytes that one save may send to the project from another machine."""

_turn = threading.Lock()


def save(
    rows: Any,
    to: str | os.PathLike[str],
    partition: Mapping[str, object] | None = None,
    table: str | None = None,
    key: str | Sequence[str] | None = None,
    schema: Mapping[str, object] | pa.Schema | None = None,
    *,
    format: FileFormat | None = None,
    allow_empty: bool = False,
) -> int:
    """Store rows durably, all or nothing, and return how many.

    Args:
        rows: Dicts, from a list or a generator, or a pandas, Arrow or Spark table.
        to: A folder, a file, an fsspec URL, or a database URL.
        partition: The part to replace, such as `{"date": day}`. Without it, all rows are replaced.
        table: The table, for a database URL.
        key: The column or columns to upsert by. Other rows then stay.
        schema: Types for some or all columns, such as `{"price": "decimal(12,2)"}`.
        format: `"parquet"`, `"csv"` or `"jsonl"`. By default the suffix of `to`, else Parquet.
        allow_empty: Let no rows replace some.
    """
    declared = declared_types(schema)
    destination = Destination.parse(to, partition, table, key, format, allow_empty, tuple(declared))
    for password in passwords(destination.location):
        scope.conceal("password", password)
    homeward = _homeward(destination)
    destination = homeward or destination
    found = read(rows)
    with Rows(destination) as kept:
        data = gather(found, destination, declared)
        if destination.key and len(data):
            data = last_of_each_key(data, destination.row_key)
            data = data.append_column(GIVEN, pa.repeat(dict.fromkeys(data.column_names, True), len(data)))
        kept.add(data)
        kept.finish()
        with ledger.claim(
            destination.data_set(),
            [{level.name: level.text for level in destination.partition}],
            upsert=bool(destination.key),
            fingerprint=kept.summary(destination.partition).fingerprint,
        ) as refusal:
            with effects.ignored(), nullcontext() if homeward or not on_disk(destination) else _taking_turns():
                written = _send(kept, refusal) if homeward else write(kept, refusal)
            item = scope.item.get()
            if item and item.transcript and item.transcript.replayed_from:
                fetched = item.transcript.replayed_from
                receipts = tuple(msgspec.structs.replace(receipt, fetched=fetched) for receipt in written.receipts)
                written = Written(receipts, written.restamps)
            ledger.saved(written, "" if on_disk(destination) else destination.location)
    return sum(receipt.rows for receipt in written.receipts)


@contextmanager
def _taking_turns() -> Iterator[None]:
    """Small saves are processor work. Side by side they all end late; in turn, each worker is soon fetching again."""
    turn = _turn.acquire(timeout=0.05)  # behind a large save or a slow disk, waiting gains nothing
    try:
        yield
    finally:
        if turn:
            _turn.release()


def write(rows: Rows, refusal: str = "") -> Written:
    """The half of a save that runs where the destination is."""
    destination = rows.destination
    try:
        if destination.format == "sql":
            from nbflow.saving import database

            if destination.key and not rows.count:
                partition = {level.name: level.text for level in destination.partition}
                [stamp] = database.stamps(destination.data_set(), [partition], destination.location)
                return Written((rows.receipt(destination.partition, stamp, not stamp),))
            stored = database.write(_whole(rows), destination, refuse_existing=refusal)
            return Written((rows.receipt(destination.partition, stored.stamp, stored.into_empty),))
        return files.write(_whole(rows), rows, refusal)
    except (OSError, pa.ArrowException) as error:
        raise NbflowError(f"Could not save to {destination.target()}: {error}") from None


def _whole(rows: Rows) -> pa.Table:
    tables = [batch.table for batch in rows.batches(rows.destination.partition)]
    return pa.concat_tables(tables) if tables else pa.Table.from_batches([], rows.stored_schema)


def on_disk(destination: Destination) -> tuple[str, str, str] | None:
    """Its absolute path, between what a SQLite URL has before and after it. None for a server or a bucket."""
    place = destination.resolved()
    if file := DATABASE_FILE.fullmatch(place):
        return file[1], file[2], file[3]
    return None if "://" in place else ("", place, "")


def _homeward(destination: Destination) -> Destination | None:
    """On another machine, a path means the project's own: rows left on this disk would vanish with it."""
    if not (home := Home.find()) or not (parts := on_disk(destination)):
        return None
    if not (path := home.path(parts[1])):
        raise NbflowError(
            f"{destination.location} is outside the project, so these rows would stay on the worker's disk."
            " Save to a path in the project, or to a database or a bucket."
        )
    return msgspec.structs.replace(destination, location=parts[0] + path + parts[2])


def _send(rows: Rows, refusal: str) -> Written:
    if (content := rows.serialize(MOST_SENT)) is None:
        raise NbflowError(
            f"One save can send {MOST_SENT // 10**6:,} MB to the project from another machine, and this has more."
            " Save it in partitions, or to a database or a bucket."
        )
    request = SaveHome(msgspec.json.encode((rows.destination, refusal)), content, rows.destination.is_one_file)
    return msgspec.convert(link().ask(request), Written)
