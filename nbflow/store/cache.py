"""The last success of each task that has `inputs=`, and the checksums of the files that such tasks depend on."""

from typing import NamedTuple

import msgspec

from nbflow.model.dependencies import CacheEntry
from nbflow.store.database import Database


class CacheKey(NamedTuple):
    task: str
    call: str


class CacheStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: CacheKey) -> tuple[CacheEntry, float] | None:
        """The entry, and when it was last used."""
        query = "SELECT record, used FROM cache_entries WHERE task = ? AND call = ? AND record IS NOT NULL"
        row = self._database.query(query, *key).fetchone()
        return (msgspec.json.decode(row[0], type=CacheEntry), row[1]) if row else None

    def is_superseded(self, key: CacheKey, *, used: float, current: float) -> bool:
        """Whether a run after `used`, other than the current one, has called the task."""
        query = """SELECT 1 FROM cache_entries WHERE task = ?1 AND used > ?2 AND used < ?3
                   UNION ALL SELECT 1 FROM cache_entries WHERE task = ?1 AND used > max(?2, ?3) LIMIT 1"""
        return bool(self._database.query(query, key.task, used, current).fetchone())

    def put(self, key: CacheKey, entry: CacheEntry | None, *, used: float, run: str) -> None:
        record = entry and msgspec.json.encode(entry)
        self._database.later("INSERT OR REPLACE INTO cache_entries VALUES (?, ?, ?, ?, ?)", *key, used, run, record)

    def mark_used(self, key: CacheKey, used: float) -> None:
        self._database.later("UPDATE cache_entries SET used = ? WHERE task = ? AND call = ?", used, *key)

    def checksum(self, file: str, stamp: str) -> str | None:
        query = "SELECT checksum FROM file_checksums WHERE file = ? AND stamp = ?"
        row = self._database.query(query, file, stamp).fetchone()
        return str(row[0]) if row else None

    def put_checksum(self, file: str, stamp: str, checksum: str, *, run: str) -> None:
        self._database.later("INSERT OR REPLACE INTO file_checksums VALUES (?, ?, ?, ?)", file, stamp, checksum, run)

    def drop_run(self, run: str) -> None:
        self._database.later("DELETE FROM cache_entries WHERE run = ?", run)
        self._database.later("DELETE FROM file_checksums WHERE run = ?", run)
