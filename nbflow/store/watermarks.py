"""The watermarks that `latest` has returned, and the saves by which it and `missing` judge a data set."""

from typing import Any, NamedTuple

import msgspec

from nbflow.model.receipts import Partition
from nbflow.store.database import Database


class Save(NamedTuple):
    """The parts of a receipt that say where, when and by whom."""

    partition: Partition  # its secrets are sealed
    path: str
    time: float
    stamp: str
    fetched: float  # no later than its rows were fetched
    earlier: bool


class Watermark(NamedTuple):
    selection: str
    column: str
    run: str
    task: str
    time: float
    value: Any


class _ReceiptExcerpt(msgspec.Struct, gc=False):
    partition: Partition
    fetched: float | None = None


class _Record(msgspec.Struct, gc=False):
    receipt: _ReceiptExcerpt


_decode = msgspec.json.Decoder(_Record).decode
# A run's rows may have been fetched at any time since it began. By hand, `run_created` is the save's own time.
_FETCHED_SINCE = "max(run_created, coalesce((SELECT created FROM runs WHERE id = run), 0))"


class WatermarkStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def last_saves(self, data_set: str) -> list[Save]:
        """The latest save to each partition."""
        return self._saves("data_set = ? GROUP BY target", data_set, time="max(time)")

    def saves_below(self, data_set: str, path: str) -> list[Save]:
        """What the tasks inside this one have saved to the data set."""
        return self._saves("+data_set = ?1 AND path >= ?2 AND path < ?2 || '0'", data_set, path)

    def saves_since_trouble(self, data_set: str, run: str) -> list[Save]:
        """The saves since the first by `run`, or by a run that is unfinished or was removed while it was."""
        condition = """data_set = ?1 AND time >= (
            SELECT min(first)
            FROM (SELECT run, min(time) AS first FROM receipts WHERE data_set = ?1 GROUP BY run) AS own
            WHERE own.run = ?2
               OR EXISTS (SELECT 1 FROM tasks WHERE run = own.run AND status NOT IN ('succeeded', 'skipped'))
               OR own.run NOT IN (SELECT id FROM runs) AND own.run IN (SELECT run FROM watermarks)
        ) ORDER BY time"""
        return self._saves(condition, data_set, run)

    def _saves(self, condition: str, *arguments: str, time: str = "time") -> list[Save]:
        query = f"SELECT record, path, {time}, stamp, {_FETCHED_SINCE}, earlier FROM receipts WHERE {condition}"
        saves = []
        for record, path, saved, stamp, began, earlier in self._database.query(query, *arguments):
            receipt = _decode(record).receipt
            fetched = min(receipt.fetched or began, began)
            saves.append(Save(receipt.partition, path, saved, stamp=stamp, fetched=fetched, earlier=earlier))
        return saves

    def add_watermark(self, data_set: str, watermark: Watermark) -> None:
        self._database.later(
            "INSERT INTO watermarks VALUES (?, ?, ?, ?, ?, ?, ?)",
            data_set, *watermark[:-1], msgspec.json.encode(watermark.value),
        )  # fmt: skip

    def watermarks(self, data_set: str) -> list[Watermark]:
        """The data set's watermarks, oldest first."""
        query = "SELECT selection, column_name, run, task, time, value FROM watermarks WHERE data_set = ? ORDER BY time"
        rows = self._database.query(query, data_set)
        return [Watermark._make((*row[:-1], msgspec.json.decode(row[-1]))) for row in rows]

    def drop_watermarks(self, run: str) -> None:
        self._database.later("DELETE FROM watermarks WHERE run = ?", run)
