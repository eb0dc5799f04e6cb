"""What is known now of each data set and partition, as stored. What follows from it is in `series.py`."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from nbflow.model.data_sets.series import position
from nbflow.model.receipts import DataSet, Partition, Receipt
from nbflow.store.database import Database

UNCOUNTED, ADDED_TO = "?", "+"
"""The stamps of a partition after an upsert, whose rows are a lower bound: it brought the most so far, or fewer."""

Usage = Literal["writes", "reads", "completes", "starts", "schedules"]
"""How a file uses a data set, or leads to a write: as the file of a run, or as the name of its schedule.
One that calls `missing` on it completes it."""


class DataSetRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A data set as it may be stored: its location is relative to the project, and its secrets are sealed."""

    key: str
    data_set: DataSet
    url: str = ""  # reaches a database or a bucket

    @property
    def name(self) -> str:
        return str(self.data_set)


class PartitionKey(NamedTuple):
    data_set: str
    series: str
    moment: str
    label: str


class KnownPartition(NamedTuple):
    """A row of `partitions`, which the migration explains."""

    series: str
    moment: str
    label: str
    state: str
    present: bool
    rows: int | None
    stamp: str
    saved: float | None
    saved_by: str
    failed_by: str
    owed_by: str
    wanted: bool
    passed: bool
    fine: bool
    unusual: str

    @property
    def partition(self) -> Partition:
        return _decode_partition(self.label)

    def key(self, data_set: str) -> PartitionKey:
        return PartitionKey(data_set, self.series, self.moment, self.label)


_decode_partition = msgspec.json.Decoder(Partition).decode
_decode_record = msgspec.json.Decoder(DataSetRecord).decode
_COLUMNS = ", ".join(KnownPartition._fields)
_KEY = "data_set = ?1 AND series = ?2 AND moment = ?3 AND label = ?4"
_OF_SERIES = "data_set = ?1 AND series = ?2"
_SETTLED = "failed_by = '', owed_by = '', wanted = 0, passed = 0"
_ADDS = "present AND rows AND excluded.stamp = '?'"
_SAVE = f"""INSERT INTO partitions (
                data_set, series, moment, label, rows, stamp, saved, saved_by, fingerprint, nulls, present, judged
            ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1, 0) ON CONFLICT DO UPDATE SET
            rows = iif({_ADDS}, max(rows, excluded.rows), excluded.rows),
            stamp = iif({_ADDS} AND excluded.rows < rows, '{ADDED_TO}', excluded.stamp),
            nulls = iif({_ADDS} AND excluded.rows * 2 < rows, nulls, excluded.nulls),
            fine = fine AND present AND (fingerprint = excluded.fingerprint OR ({_ADDS} AND excluded.rows <= rows)),
            saved = excluded.saved, saved_by = excluded.saved_by, fingerprint = excluded.fingerprint,
            present = 1, judged = 0, {_SETTLED}"""


def key_of(data_set: str, partition: Partition) -> PartitionKey:
    series, moment, _ = position(partition)
    label = _json(dict(sorted(partition.items())))
    if not moment:
        return PartitionKey(data_set, "", "", label)
    return PartitionKey(data_set, _json(series), moment.isoformat(), label)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


class PartitionStore:
    """Writes are queued. A `task` is a run's id and a task's, joined by '/'."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # What runs report.

    def register(self, record: DataSetRecord) -> None:
        # A folder that didn't exist yet may have been registered under another format.
        self._forget(
            """SELECT key FROM data_sets WHERE name = ?1 AND key != ?2
               AND NOT EXISTS (SELECT 1 FROM partitions WHERE data_set = key AND present)""",
            record.name, record.key,
        )  # fmt: skip
        self._database.later(
            """INSERT INTO data_sets (key, name, record) VALUES (?1, ?2, ?3)
               ON CONFLICT DO UPDATE SET record = ?3 WHERE ?4""",
            record.key, record.name, msgspec.json.encode(record), bool(record.url),
        )  # fmt: skip

    def add_user(self, data_set: str, role: Usage, source: str) -> None:
        self._database.later("INSERT OR IGNORE INTO data_set_users VALUES (?, ?, ?)", data_set, role, source)

    def save(self, data_set: str, receipt: Receipt, task: str) -> None:
        shares = {name: round(nulls / receipt.rows, 3) for name, nulls in receipt.nulls.items() if receipt.rows}
        stamp = UNCOUNTED if receipt.upsert and (receipt.rows or not receipt.into_empty) else receipt.stamp
        self._change(
            _SAVE, key_of(data_set, receipt.partition),
            receipt.rows, stamp, receipt.fetched or receipt.time, task, receipt.fingerprint, _json(shares),
        )  # fmt: skip

    def want(self, key: PartitionKey) -> None:
        self._set(key, "wanted", 1, otherwise="wanted = NOT present")

    def owe(self, key: PartitionKey, task: str) -> None:
        self._set(key, "owed_by", task, otherwise="owed_by = ?5")

    def fail(self, key: PartitionKey, task: str) -> None:
        """Has no effect on a partition that another task of the same run has saved."""
        others = "present AND saved_by != ?5 AND instr(saved_by, substr(?5, 1, instr(?5, '/'))) = 1"
        self._set(key, "failed_by", task, otherwise=f"failed_by = ?5, owed_by = '', fine = 0 WHERE NOT ({others})")

    def mark_empty(self, key: PartitionKey, task: str) -> None:
        """Notes that the task succeeded without saving anything."""
        self._change(
            f"""UPDATE partitions SET failed_by = '', owed_by = '', passed = NOT present AND saved IS NULL
                WHERE {_KEY} AND ?5 IN (owed_by, failed_by)""",
            key, task,
        )  # fmt: skip

    def release(self, key: PartitionKey, task: str) -> None:
        """Takes back that the task owes the partition, or has failed to save it."""
        self._change(
            f"""UPDATE partitions SET owed_by = iif(owed_by = ?5, '', owed_by),
                failed_by = iif(failed_by = ?5, '', failed_by) WHERE {_KEY}""",
            key, task,
        )  # fmt: skip

    def left_by_run(self, run: str) -> list[tuple[PartitionKey, str]]:
        """The partitions that a run's tasks owe or have failed to save, each with its task."""
        queries = (
            f"""SELECT data_set, series, moment, label, {what}_by FROM partitions INDEXED BY partitions_{what}
                WHERE {what}_by != '' AND {what}_by > ?1 || '/' AND {what}_by < ?1 || '0'"""
            for what in ("owed", "failed")
        )
        return [(PartitionKey._make(row[:4]), row[4]) for row in self._database.query(" UNION ".join(queries), run)]

    # What a look at the destination finds, and what people say.

    def found(self, key: PartitionKey, stamp: str, rows: int) -> None:
        """The destination has other content than the ledger knew of."""
        rewritten = f"rows IS NOT ?6 AND stamp NOT IN ('{UNCOUNTED}', '{ADDED_TO}')"
        self._change(
            f"""INSERT INTO partitions (data_set, series, moment, label, stamp, rows, present, judged)
                VALUES (?1, ?2, ?3, ?4, ?5, ?6, 1, 0) ON CONFLICT DO UPDATE SET
                nulls = iif({rewritten}, '{{}}', nulls), fine = fine AND present AND NOT ({rewritten}),
                failed_by = iif(present, failed_by, ''), wanted = 0, passed = 0,
                stamp = ?5, rows = ?6, present = 1, judged = 0""",
            key, stamp, rows,
        )  # fmt: skip

    def lose(self, key: PartitionKey, before: float) -> None:
        """The destination lacked the partition at that time."""
        self._change(
            f"""UPDATE partitions SET present = 0, wanted = 1, fine = 0, unusual = '', judged = 0
                WHERE {_KEY} AND coalesce(saved, 0) < ?5""",
            key, before,
        )  # fmt: skip

    def drop(self, key: PartitionKey) -> None:
        self._change(f"DELETE FROM partitions WHERE {_KEY}", key)

    def set_checked(self, data_set: str, time: float) -> None:
        self._database.later("UPDATE data_sets SET checked = ? WHERE key = ?", time, data_set)

    def set_fine(self, key: PartitionKey, fine: bool) -> None:
        self._change(f"UPDATE partitions SET fine = ?5 WHERE {_KEY}", key, fine)

    def forget(self, data_set: str) -> None:
        self._forget("?1", data_set)

    def _forget(self, keys: str, *arguments: str) -> None:
        for table in ("series", "findings", "run_backlogs", "data_set_users", "partition_rules", "partitions"):
            self._database.later(f"DELETE FROM {table} WHERE data_set IN ({keys})", *arguments)
        self._database.later(f"DELETE FROM data_sets WHERE key IN ({keys})", *arguments)

    # Judging which are unusual.

    def unjudged(self) -> list[tuple[str, str, str, str]]:
        """Each series with new rows: its data set, its name, and the first and last such moment."""
        query = """SELECT data_set, series, min(moment), max(moment) FROM partitions INDEXED BY partitions_to_judge
                   WHERE NOT judged GROUP BY data_set, series"""
        return self._database.query(query).fetchall()

    def step(self, data_set: str, series: str, moment: str, *, steps: int) -> str:
        """The moment that is so many partitions after this one, or before it. Past the series' end, one beyond all."""
        later, order = (">", "ASC") if steps > 0 else ("<", "DESC")
        row = self._database.query(
            f"""SELECT moment FROM partitions WHERE {_OF_SERIES} AND moment {later} ?3 AND present
                ORDER BY moment {order} LIMIT 1 OFFSET ?4""",
            data_set, series, moment, abs(steps) - 1,
        ).fetchone()  # fmt: skip
        return str(row[0]) if row else "9" if steps > 0 else ""

    def profiles(self, data_set: str, series: str, span: tuple[str, str]) -> Iterator[tuple[KnownPartition, str]]:
        """The partitions that are there, each with the JSON of its nulls."""
        rows = self._database.query(
            f"""SELECT {_COLUMNS}, nulls FROM partitions WHERE {_OF_SERIES} AND moment BETWEEN ?3 AND ?4 AND present
                ORDER BY moment""",
            data_set, series, *span,
        )  # fmt: skip
        return ((KnownPartition._make(row[:-1]), row[-1]) for row in rows)

    def set_unusual(self, key: PartitionKey, unusual: str) -> None:
        self._change(f"UPDATE partitions SET unusual = ?5 WHERE {_KEY}", key, unusual)

    def set_judged(self, data_set: str, series: str) -> None:
        query = f"UPDATE partitions INDEXED BY partitions_to_judge SET judged = 1 WHERE {_OF_SERIES} AND NOT judged"
        self._database.later(query, data_set, series)

    # Questions.

    def data_sets(self) -> list[DataSetRecord]:
        return [_decode_record(row[0]) for row in self._database.query("SELECT record FROM data_sets ORDER BY name")]

    def checked(self, data_set: str) -> float | None:
        (time,) = self._database.query("SELECT max(checked) FROM data_sets WHERE key = ?", data_set).fetchone()
        return None if time is None else float(time)

    def users(self, data_set: str, role: Usage) -> list[str]:
        query = "SELECT source FROM data_set_users WHERE data_set = ? AND role = ?"
        return [source for (source,) in self._database.query(query, data_set, role)]

    def completed_with(self, source: str, series: str, *, first: str, last: str) -> list[str]:
        """The names of the data sets that a file asks `missing` about, and that have some of these dates."""
        query = """SELECT name FROM data_set_users AS users JOIN data_sets ON key = users.data_set
                   WHERE role = 'completes' AND source = ? AND EXISTS (
                       SELECT 1 FROM partitions
                       WHERE data_set = key AND series IN (?, '{}') AND moment BETWEEN ? AND ? AND present
                   )"""
        return [name for (name,) in self._database.query(query, source, series, first, last)]

    def get(self, key: PartitionKey) -> KnownPartition | None:
        return next(iter(self._select(_KEY, *key)), None)

    def of_data_set(self, data_set: str) -> list[KnownPartition]:
        return self._select("data_set = ? ORDER BY series, moment, label", data_set)

    def of_series(
        self, data_set: str, series: str, first: str = "", last: str = "9", *, limit: int = -1
    ) -> list[KnownPartition]:
        condition = f"{_OF_SERIES} AND moment BETWEEN ?3 AND ?4 ORDER BY moment LIMIT ?5"
        return self._select(condition, data_set, series, first, last, limit)

    def nearest_saved(self, data_set: str, series: str, moment: str) -> KnownPartition | None:
        """The last partition up to that moment that a task has saved, or else the first one after it."""
        for side in ("<= ?3 ORDER BY moment DESC", "> ?3 ORDER BY moment"):
            if found := self._select(
                f"{_OF_SERIES} AND saved_by != '' AND moment {side} LIMIT 1", data_set, series, moment
            ):
                return found[0]
        return None

    def count_failed(self, task: str) -> int:
        """Of how many moments the task has failed to save a partition."""
        query = """SELECT count(DISTINCT moment) FROM partitions INDEXED BY partitions_failed
                   WHERE failed_by != '' AND failed_by = ?"""
        return int(self._database.query(query, task).fetchone()[0])

    def count_wanted(self, data_set: str) -> int:
        """How many of the partitions that `missing` returned are still not there."""
        query = "SELECT count(*) FROM partitions INDEXED BY partitions_wanted WHERE data_set = ? AND wanted"
        return int(self._database.query(query, data_set).fetchone()[0])

    def unusual_of_run(self, run: str) -> list[PartitionKey]:
        rows = self._database.query(
            """SELECT data_set, series, moment, label FROM partitions INDEXED BY partitions_unusual
               WHERE unusual != '' AND saved_by > ?1 || '/' AND saved_by < ?1 || '0'""",
            run,
        )
        return list(map(PartitionKey._make, rows))

    def _select(self, condition: str, *arguments: object) -> list[KnownPartition]:
        query = f"SELECT {_COLUMNS} FROM partitions WHERE {condition}"
        return list(map(KnownPartition._make, self._database.query(query, *arguments)))

    def _set(self, key: PartitionKey, column: str, value: object, *, otherwise: str) -> None:
        """Adds a partition with one value. `otherwise` is what to set if it is known already."""
        self._change(
            f"""INSERT INTO partitions (data_set, series, moment, label, {column}) VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT DO UPDATE SET {otherwise}""",
            key, value,
        )  # fmt: skip

    def _change(self, statement: str, key: PartitionKey, *values: object) -> None:
        self._database.later(statement, *key, *values)
        self._database.at_commit(_mark_outdated, key[:2])


def _mark_outdated(connection: sqlite3.Connection, series: Sequence[tuple[str, str]]) -> None:
    query = "INSERT INTO series (data_set, series) VALUES (?, ?) ON CONFLICT DO UPDATE SET outdated = 1"
    connection.executemany(query, set(series))
