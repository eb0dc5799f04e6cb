"""An upsert into a table, a batch at a time: as if each row were applied in turn."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import date
from operator import itemgetter
from typing import Any

from nbflow.in_notebook.saving.merge import recency
from nbflow.in_notebook.saving.partitions import Levels
from nbflow.in_notebook.saving.rows import Batch, Rows
from nbflow.in_notebook.saving.sql.column_types import spelling
from nbflow.in_notebook.saving.sql.managed import Tombstones
from nbflow.in_notebook.saving.sql.table import Chunk, Column, Filter, Table, Values, as_list, rows_of
from nbflow.in_notebook.saving.widening import JSON
from nbflow.model.errors import NbflowError

Key = tuple[Any, ...]

_MOST_KEYS_IN_MEMORY = 100_000
_ONE_SPELLING = frozenset({int, str, date})


@dataclass(slots=True)
class _KeyOutcome:
    """What a batch does to one key."""

    removal: int | None = None  # the last row that deletes it
    updates: list[int] = field(default_factory=list)  # the rows after that


class Upsert:
    def __init__(self, table: Table, rows: Rows, filters: dict[Levels, Filter], *, refusal: str) -> None:
        self._table, self._rows, self._filters, self._refusal = table, rows, filters, refusal
        destination = rows.destination
        self._partitioned_by = table.named(destination.partition_names)
        self._key = [*table.named(destination.row_key), *self._partitioned_by]
        self._newest = table.column(destination.newest) if destination.newest else None
        self._locked = False
        self.found_empty: set[Levels] = set()
        for name in destination.row_key:
            if rows.schema.field(name).type == JSON:
                raise NbflowError(f"The key {name!r} holds lists or dicts. Upsert by columns of single values.")

    def run(self) -> dict[Levels, int]:
        """Returns each partition's number of distinct keys."""
        if self._refusal:
            # Before any batch is merged, or a key that this save brings twice would be taken for an older one.
            for _, chunk in self._table.fit(self._rows):
                self._stage(self._of_key(chunk), {})
                if self._table.count_matches():
                    raise NbflowError(self._refusal)
        with closing(_KeyCounter(len(self._partitioned_by))) as counter:
            for batch, chunk in self._table.fit(self._rows):
                keys = list(rows_of(self._of_key(chunk)))
                self._apply(batch, chunk, keys)
                counter.add(keys)
            counts = counter.counts()
        return {partition: counts[_text(within.values())] for partition, within in self._filters.items()}

    def _apply(self, batch: Batch, chunk: Chunk, keys: list[Key]) -> None:
        absent = {
            column: as_list(flags) for name, flags in batch.absent.items() if (column := self._table.column(name))
        }
        if self._newest or batch.deleted is not None or len(set(keys)) < len(keys):
            outcomes = self._outcomes(batch, chunk, keys)
            if removals := [outcome.removal for outcome in outcomes if outcome.removal is not None]:
                self._remove({column: _take(values, removals) for column, values in chunk.items()})
            if not (updates := [outcome.updates for outcome in outcomes if outcome.updates]):
                return
            chunk, absent = _combined(chunk, absent, updates)
        self._stage(chunk, absent)
        self._table.merge()

    def _stage(self, chunk: Chunk, absent: dict[Column, list[bool]]) -> None:
        """The lock is taken after the first rows are staged, so that saves do that much side by side."""
        self._table.stage(chunk, self._key, absent)
        if not self._locked:
            self._table.lock(list(self._filters.values()))
            self._locked = True
            self.found_empty = {name for name, within in self._filters.items() if not self._table.has_rows(within)}

    def _of_key(self, chunk: Chunk) -> Chunk:
        return {column: chunk[column] for column in self._key}

    def _outcomes(self, batch: Batch, chunk: Chunk, keys: list[Key]) -> list[_KeyOutcome]:
        applied = self._not_older(self._newest, chunk, keys) if self._newest else range(len(keys))
        deleted = [False] * len(keys) if batch.deleted is None else as_list(batch.deleted)
        outcomes: dict[Key, _KeyOutcome] = {}
        for row in applied:
            if deleted[row]:
                outcomes[keys[row]] = _KeyOutcome(removal=row)
            else:
                outcomes.setdefault(keys[row], _KeyOutcome()).updates.append(row)
        return list(outcomes.values())

    def _not_older(self, newest: Column, chunk: Chunk, keys: list[Key]) -> list[int]:
        """The rows that are no older than what is stored for their key, nor than the rows before them."""
        self._stage(self._of_key(chunk), {})
        latest: dict[Key, Any] = {}
        if tombstones := Tombstones.of(self._table):
            latest = {keys[place]: value for place, value in tombstones.find(self._as_filters(keys))}
        for place, value in self._table.matched_values(newest):
            latest[keys[place]] = None if value is None else newest.type.read(value)
        applied = []
        for row, (key, value) in enumerate(zip(keys, as_list(chunk[newest]), strict=True)):
            own, other = recency(value), latest.get(key)
            try:
                if other is None or own >= recency(other):
                    applied.append(row)
                    latest[key] = value
            except TypeError:
                raise NbflowError(
                    f"newest= can't tell whether {value!r} in {newest.name!r} is newer than {spelling(other)}, so "
                    "nothing was saved. Give all rows numbers, or times with a zone, or times without."
                ) from None
        return applied

    def _remove(self, chunk: Chunk) -> None:
        self._stage(self._of_key(chunk), {})
        self._table.delete_matches()
        if self._newest and (tombstones := Tombstones.of(self._table)):
            keys = self._as_filters(list(rows_of(self._of_key(chunk))))
            tombstones.add(keys, list(map(spelling, as_list(chunk[self._newest]))), self._partitioned_by)

    def _as_filters(self, keys: list[Key]) -> list[Filter]:
        return [dict(zip(self._key, key, strict=True)) for key in keys]


def _combined(
    chunk: Chunk, absent: dict[Column, list[bool]], updates: list[list[int]]
) -> tuple[Chunk, dict[Column, list[bool]]]:
    """One row for each list of rows, with each column's value from the last of them that has the column."""
    last = [rows[-1] for rows in updates]
    combined, still_absent = {}, {}
    for column, values in chunk.items():
        chosen = last
        if flags := absent.get(column):
            chosen = [next((row for row in reversed(rows) if not flags[row]), rows[-1]) for rows in updates]
            still_absent[column] = [flags[row] for row in chosen]
        combined[column] = _take(values, chosen)
    return combined, still_absent


def _take(values: Values, rows: list[int]) -> Values:
    return [values[row] for row in rows] if isinstance(values, list) else values.take(rows)


def _text(values: Iterable[Any]) -> str:
    return repr([spelling(value) for value in values])


class _KeyCounter:
    """Counts the distinct keys of each partition. Many keys are kept in a temporary file, not in memory."""

    def __init__(self, depth: int) -> None:
        """The last `depth` values of a key name its partition."""
        self._partition_of = itemgetter(slice(-depth, None) if depth else slice(0))
        self._keys: set[Key] = set()
        self._file: sqlite3.Connection | None = None

    def add(self, keys: list[Key]) -> None:
        if len(self._keys) > _MOST_KEYS_IN_MEMORY:
            self._spill()
        self._keys.update(keys)

    def counts(self) -> Counter[str]:
        """By the `_text` of each partition's values."""
        if self._file:
            query = "select part, count(distinct key) from keys group by part"
            return Counter(dict(self._spill().execute(query)))
        counts = Counter(map(self._partition_of, self._keys))
        return Counter({_text(partition): count for partition, count in counts.items()})

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _spill(self) -> sqlite3.Connection:
        if not self._file:
            self._file = sqlite3.connect("")
            self._file.execute("create table keys (part, key)")
        parts: dict[Key, list[str]] = {}
        for key in self._keys:
            # Integers, text and dates have one spelling each, and `repr` is much quicker.
            spelled = repr(key) if _ONE_SPELLING.issuperset(map(type, key)) else _text(key)
            parts.setdefault(self._partition_of(key), []).append(spelled)
        for part, keys in parts.items():
            self._file.execute("insert into keys select ?, value from json_each(?)", [_text(part), json.dumps(keys)])
        self._keys = set()
        return self._file
