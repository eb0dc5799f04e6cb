"""The ledger, as stored: a receipt for each save."""

from typing import NamedTuple

import msgspec

from nbflow.model.receipts import UNCOUNTED, Mode, Receipt
from nbflow.store.database import Database
from nbflow.store.partitions import PartitionStore


class SealedReceipt(msgspec.Struct, frozen=True, omit_defaults=True):
    """A receipt as it may be stored: its location is relative to the project, and its secrets are sealed."""

    receipt: Receipt
    url: str = ""  # reaches a database or a bucket
    site: str = ""  # a digest of the lines that called `save`


class StoredReceipt(NamedTuple):
    id: int
    data_set: str
    target: str
    path: str
    mode: Mode
    time: float
    stamp: str
    fingerprint: str
    replaced: bool
    lost: bool
    entry: SealedReceipt


class LatestReceipt(NamedTuple):
    """The last receipt of a target."""

    run: str
    run_created: float
    mode: Mode
    stamp: str
    fingerprint: str
    held: int  # see `Receipt`


# Ids have a fixed length, and '0' is the character after '/'.
_BELOW = "path >= ?1 AND path < ?1 || '0'"
_COUNTED = "NOT replaced AND NOT lost AND NOT (earlier AND mode != 'replace')"
_HELD = "iif(mode IN ('upsert', 'newest'), json_extract(CAST(record AS TEXT), '$.receipt.held'), 0)"
_decode = msgspec.json.Decoder(SealedReceipt).decode


class Ledger:
    def __init__(self, database: Database, partitions: PartitionStore) -> None:
        self._database = database
        self._partitions = partitions

    def add(
        self,
        entry: SealedReceipt,
        mode: Mode,
        *,
        data_set: str,
        target: str,
        run_created: float,
        path: str,
        revised: float,
    ) -> None:
        receipt = entry.receipt
        self._database.later(
            """INSERT INTO receipts (
                   data_set, target, run, run_created, path, mode, rows, time, stamp, fingerprint, revised, record
               ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            data_set, target, path.partition("/")[0], run_created, path, mode.value,
            receipt.rows if mode.by_save else None, receipt.time, receipt.stamp, receipt.fingerprint, revised,
            msgspec.json.encode(entry),
        )  # fmt: skip
        if mode.by_save:
            self._partitions.save(data_set, receipt, f"{path.partition('/')[0]}/{path.rpartition('/')[2]}")

    def mark_replaced(self, run: str, target: str) -> None:
        self._database.later("UPDATE receipts SET replaced = 1 WHERE target = ? AND run = ?", target, run)

    def mark_lost(self, id: int) -> None:
        self._database.later("UPDATE receipts SET lost = 1 WHERE id = ?", id)

    def mark_upserts_lost(self, target: str, before: float) -> None:
        """Marks as lost all that was merged into a target before it was found empty."""
        self._database.later(
            """UPDATE receipts SET lost = 1
               WHERE target = ? AND time < ? AND mode IN ('upsert', 'newest') AND rows AND NOT replaced""",
            target, before,
        )  # fmt: skip

    def mark_earlier(self, path: str, below: bool = False) -> None:
        """Marks a task's receipts as those of an earlier attempt. With `below`, also those of the tasks inside it."""
        self._database.later(f"UPDATE receipts SET earlier = 1 WHERE {_BELOW if below else 'path = ?1'}", path)

    def restamp(self, target: str, before: str, after: str) -> None:
        self._database.later("UPDATE receipts SET stamp = ? WHERE target = ? AND stamp = ?", after, target, before)

    def below(self, path: str, earlier: bool = False) -> list[StoredReceipt]:
        """The receipts of a task and of all inside it, oldest first: of their latest attempts, or of `earlier` ones."""
        return self._select(f"{_BELOW} AND earlier = ?2 ORDER BY time", path, earlier)

    def uncounted(self, path: str) -> list[StoredReceipt]:
        """The receipts of upserts into tables, by a task and all inside it, that have no count of rows yet."""
        return self._select(f"{_BELOW} AND stamp = ?2", path, UNCOUNTED)

    def earlier_appends(self, path: str, target: str) -> list[StoredReceipt]:
        return self._select("path = ? AND +target = ? AND earlier AND mode = 'append' ORDER BY +id", path, target)

    def own(self, path: str, *, limit: int) -> list[StoredReceipt]:
        """The first receipts of what a task's latest attempt saved itself."""
        return self._select("path = ? AND NOT earlier AND rows IS NOT NULL LIMIT ?", path, limit)

    def _select(self, condition: str, *arguments: object) -> list[StoredReceipt]:
        columns = "id, data_set, target, path, mode, time, stamp, fingerprint, replaced, lost, record"
        rows = self._database.query(f"SELECT {columns} FROM receipts WHERE {condition}", *arguments)
        return [StoredReceipt._make((*row[:4], Mode(row[4]), *row[5:10], _decode(row[10]))) for row in rows]

    def totals(self, path: str) -> tuple[int | None, float]:
        """How many rows a task and all inside it have saved, and when any of them last came to save other rows."""
        query = f"SELECT sum(rows) FILTER (WHERE {_COUNTED}), max(revised) FROM receipts WHERE {_BELOW}"
        rows, revised = self._database.query(query, path).fetchone()
        return rows, revised or 0

    def has_receipts(self, run: str) -> bool:
        return bool(self._database.query(f"SELECT 1 FROM receipts WHERE {_BELOW} LIMIT 1", run).fetchone())

    def has_saves_after(self, time: float) -> bool:
        return bool(self._database.query("SELECT 1 FROM receipts WHERE time > ? LIMIT 1", time).fetchone())

    def rows_by_data_set(self, run: str) -> dict[str, int]:
        query = f"""SELECT record, sum(rows) FROM receipts WHERE {_BELOW} AND rows IS NOT NULL AND {_COUNTED}
                    GROUP BY data_set"""
        return {str(_decode(record).receipt.data_set): rows for record, rows in self._database.query(query, run)}

    def revised(self, path: str, target: str, fingerprint: str) -> float | None:
        """The `revised` time of these rows, if they are what the task last saved to the target."""
        row = self._database.query(
            """SELECT revised FROM receipts WHERE path = ?1 AND +target = ?2 AND fingerprint = ?3 AND time >= (
                   SELECT coalesce(max(time), 0) FROM receipts
                   WHERE path = ?1 AND +target = ?2 AND mode IN ('replace', 'write')
               )""",
            path, target, fingerprint,
        ).fetchone()  # fmt: skip
        return float(row[0]) if row else None

    def latest(self, path: str) -> dict[str, LatestReceipt]:
        """The last receipt of each target that a task, or any inside it, has saved to."""
        rows = self._database.query(
            f"""SELECT target, run, run_created, mode, stamp, fingerprint, {_HELD}, max(time) FROM receipts
                WHERE target IN (SELECT target FROM receipts WHERE {_BELOW}) GROUP BY target""",
            path,
        )
        return {row[0]: LatestReceipt(row[1], row[2], Mode(row[3]), row[4], row[5], row[6] or 0) for row in rows}

    def later_run(self, run: str, created: float, data_set: str, targets: tuple[str, str] | None) -> str | None:
        """A run that began after `created` and has saved to one of the targets, or to any part of the data set."""
        where, names = ("target IN (?, ?)", targets) if targets else ("data_set = ?", (data_set,))
        row = self._database.query(
            f"SELECT run FROM receipts WHERE {where} AND run_created > ? AND run != ? AND NOT lost LIMIT 1",
            *names, created, run,
        ).fetchone()  # fmt: skip
        return str(row[0]) if row else None

    def drop_run(self, run: str) -> None:
        """Deletes a run's receipts, except the last one of each partition."""
        self._database.later(
            f"""DELETE FROM receipts AS old WHERE {_BELOW}
                AND (rows IS NULL OR EXISTS (SELECT 1 FROM receipts WHERE target = old.target AND time > old.time))""",
            run,
        )

    def drop_outdated(self) -> None:
        """Deletes the receipts of removed runs whose partition now has a later receipt, and what only they needed."""
        self._database.later(
            """DELETE FROM receipts AS old WHERE run NOT IN (SELECT id FROM runs)
               AND EXISTS (SELECT 1 FROM receipts WHERE target = old.target AND time > old.time)"""
        )
        self._database.later("DELETE FROM cleaned_runs WHERE id NOT IN (SELECT run FROM receipts)")
