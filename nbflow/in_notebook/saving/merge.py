"""An upsert into the rows of one file: as if each new row were applied in turn."""

import re
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nbflow.in_notebook.saving.columns import conform, values_of
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.plain_values import text
from nbflow.in_notebook.saving.rows import Batch
from nbflow.model.errors import NbflowError, suggestion

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,4})?")
_FRACTION = re.compile(r"[.,](\d{7,})")


class Merged(NamedTuple):
    table: pa.Table
    tombstones: pa.Table | None  # the key and newest= columns of deleted rows, if there are new ones
    keys: int  # how many different ones the new rows have
    matched: bool  # one of them was there before


def recency(value: Any) -> tuple[Any, Decimal | int]:
    """A sort key for newest=. Text counts as the number or ISO time that it spells."""
    if isinstance(value, str):
        if _NUMBER.fullmatch(value):
            return Decimal(value), 0
        try:
            fraction = _FRACTION.search(value)  # Python drops the digits past a microsecond
            return datetime.fromisoformat(value), Decimal(f"0.{fraction[1][6:]}") if fraction else 0
        except ValueError:
            raise NbflowError(
                f"newest= needs numbers, dates or ISO times, but a row has {value!r}. Convert the column first."
            ) from None
    if type(value) is date:
        return datetime.combine(value, time()), 0
    return Decimal(text(value)) if isinstance(value, float) else value, 0


def merge(old: pa.Table, tombstones: pa.Table | None, batches: list[Batch], destination: Destination) -> Merged:
    """Applies the new rows to the old ones. All tables but the tombstones must have one schema."""
    new = pa.concat_tables([batch.table for batch in batches])
    # Each key gets a number. An older file may have one in several rows, and then they all change alike.
    numbers: dict[Any, int] = {}
    old_keys = [numbers.setdefault(key, len(numbers)) for key in _keys(old, destination)]
    old_count = len(numbers)
    new_keys = [numbers.setdefault(key, len(numbers)) for key in _keys(new, destination)]
    deleted = np.concatenate([_flags(batch.deleted, len(batch.table)) for batch in batches])

    applied, buried = np.ones(len(new), bool), None
    if destination.newest:
        marks = pa.schema([old.schema.field(name) for name in (*destination.row_key, destination.newest)])
        buried = conform(marks.empty_table() if tombstones is None else tombstones, marks)
        floors = _floors([numbers.get(key) for key in _keys(buried, destination)], buried[destination.newest])
        for number in old_keys:
            floors.pop(number, None)
        floors |= _floors(old_keys, old[destination.newest], set(new_keys))
        applied = _not_older(new_keys, new[destination.newest], floors, destination.newest)
        buried = _buried(buried, new.select(marks.names).filter(applied & deleted), destination)

    keys = np.array(new_keys, int)

    def last(chosen: Any) -> Any:
        """For each key, the last of its new rows that is chosen, or -1."""
        found = np.full(len(numbers), -1)
        np.maximum.at(found, keys[chosen], np.flatnonzero(chosen))
        return found

    last_removal = last(applied & deleted)
    applied &= np.arange(len(new)) > last_removal[keys]
    last_update = last(applied)

    # The result has the old rows and then the new keys, less those that end deleted.
    result_keys = np.concatenate([np.array(old_keys, int), np.arange(old_count, len(numbers))])
    old_rows = np.concatenate([np.arange(len(old)), np.full(len(numbers) - old_count, -1)])
    old_rows[last_removal[result_keys] >= 0] = -1
    kept = (old_rows >= 0) | (last_update[result_keys] >= 0)
    result_keys, old_rows = result_keys[kept], old_rows[kept]

    both, columns = pa.concat_tables([old, new]), []
    for name in both.column_names:
        updates = last_update
        if any(name in batch.absent for batch in batches):
            absent = np.concatenate([_flags(batch.absent.get(name), len(batch.table)) for batch in batches])
            updates = last(applied & ~absent)
        chosen = np.where(updates[result_keys] >= 0, len(old) + updates[result_keys], old_rows)
        columns.append(both[name].take(pa.array(chosen, mask=chosen < 0)))
    return Merged(pa.table(columns, schema=both.schema), buried, len(set(new_keys)), min(new_keys) < old_count)


def check_key(old: pa.Table, destination: Destination) -> None:
    for name in destination.row_key:
        if len(old) and name not in old.column_names:
            raise NbflowError(
                f"What is already saved has no column {name!r} to upsert by.{suggestion(name, old.column_names)}"
            )


def _keys(table: pa.Table, destination: Destination) -> list[Any]:
    columns = [values_of(table[name]) for name in destination.row_key]
    for name, values in zip(destination.row_key, columns, strict=True):
        if not {dict, list}.isdisjoint(map(type, values)):
            raise NbflowError(f"The key {name!r} holds lists or dicts. Upsert by columns of single values.")
    if len(columns) == 1:
        return columns[0]
    return list(zip(*columns, strict=True)) if columns else [()] * len(table)


def _flags(mask: pa.BooleanArray | None, count: int) -> Any:
    return np.zeros(count, bool) if mask is None else mask.to_numpy(zero_copy_only=False)


def _floors(keys: list[Any], column: pa.ChunkedArray, wanted: set[int] | None = None) -> dict[int, Any]:
    """For each key, how recent a row must be to change it."""
    pairs = zip(keys, values_of(column), strict=True)
    return {key: recency(value) for key, value in pairs if value is not None and (wanted is None or key in wanted)}


def _not_older(keys: list[int], column: pa.ChunkedArray, floors: dict[int, Any], name: str) -> Any:
    applied = np.zeros(len(keys), bool)
    for row, (key, value) in enumerate(zip(keys, values_of(column), strict=True)):
        own = recency(value)
        try:
            if key not in floors or own >= floors[key]:
                applied[row], floors[key] = True, own
        except TypeError:
            raise NbflowError(
                f"newest= can't tell whether {value!r} in {name!r} is newer than {text(floors[key][0])}, so nothing "
                "was saved. Give all rows numbers, or times with a zone, or times without."
            ) from None
    return applied


def _buried(old: pa.Table, new: pa.Table, destination: Destination) -> pa.Table | None:
    """The tombstones with the new ones, each key's last. None if there is no new one."""
    if not len(new):
        return None
    both = pa.concat_tables([old, new])
    return both.take(list({key: row for row, key in enumerate(_keys(both, destination))}.values()))
