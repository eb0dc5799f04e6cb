"""The SQLite file: opening, migrating, and committing writes in groups."""

import fcntl
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from nbflow.model.errors import DiskError, NbflowError

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*"))
"""A folder of scripts for each version. A released folder never changes."""

BatchWrite = Callable[[sqlite3.Connection, list[Any]], None]
"""A write that needs Python. It gets the open transaction, and all that was queued for it."""


class Database:
    def __init__(self, path: Path | None) -> None:
        """With no path, the database is empty and in memory."""
        self._waiting: list[tuple[str | BatchWrite, Sequence[Any]]] = []
        self._at_commit: dict[BatchWrite, list[Any]] = {}
        self._path = path
        self.failure: DiskError | None = None  # why the queued writes could not be committed, until they are
        try:
            self._connection = sqlite3.connect(path or ":memory:", timeout=60, isolation_level=None)
            if self._version() != len(MIGRATIONS):
                self._migrate(path)
            # A power cut may lose the last commits, whose tasks then run again. It can't corrupt the file.
            self._connection.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.DatabaseError as error:
            raise self._disk_error(error) or NbflowError(f"Can't open {path}: {error}.") from None

    def later(self, statement: str | BatchWrite, *arguments: Any) -> None:
        """Queue a write. Queued writes commit together, in order, at the next flush or query."""
        self._waiting.append((statement, arguments))

    def at_commit(self, write: BatchWrite, argument: Any) -> None:
        """Queue an argument for a write that runs once for each commit, after those from `later`."""
        self._at_commit.setdefault(write, []).append(argument)

    def flush(self) -> None:
        if self._waiting or self._at_commit:
            with self.transaction():
                pass

    def query(self, statement: str, *arguments: Any) -> sqlite3.Cursor:
        self.flush()
        return self._connection.execute(statement, arguments)

    def distinct(self, table: str, column: str) -> list[str]:
        """The values of a column that leads an index. It skips between them, where SELECT DISTINCT reads every row."""
        query = f"""WITH RECURSIVE found(value) AS (
                        SELECT '' UNION ALL
                        SELECT (SELECT {column} FROM {table} WHERE {column} > value ORDER BY {column}) FROM found
                        WHERE value IS NOT NULL
                    ) SELECT value FROM found WHERE value != ''"""
        return [value for (value,) in self.query(query)]

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock, and starts with the queued writes."""
        with self._explaining_disk_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._write_queued()
            written, self._waiting = self._waiting, []
            written_at_commit, self._at_commit = self._at_commit, {}
            try:
                yield self._connection
                self._connection.commit()
            except BaseException:
                self._waiting[:0] = written
                for write, batch in written_at_commit.items():
                    self._at_commit.setdefault(write, [])[:0] = batch
                raise

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """For queries, and then queued writes that follow from them. Nobody else writes in between."""
        with self.transaction():
            try:
                yield
                self._write_queued()
            finally:
                self._waiting, self._at_commit = [], {}

    def _write_queued(self) -> None:
        for statement, writes in groupby(self._waiting, key=lambda write: write[0]):
            batch = [arguments for _, arguments in writes]
            if isinstance(statement, str):
                self._connection.executemany(statement, batch)
            else:
                statement(self._connection, batch)
        for write, batch in self._at_commit.items():
            write(self._connection, batch)

    def close(self) -> None:
        with closing(self._connection):
            self.flush()

    @contextmanager
    def _explaining_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            self.failure = self._disk_error(error)
            raise self.failure or error from None
        self.failure = None

    def _disk_error(self, error: sqlite3.Error) -> DiskError | None:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if not self._path or primary_code not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return None
        if primary_code == sqlite3.SQLITE_FULL or shutil.disk_usage(self._path.parent).free < 1 << 20:
            return DiskError(f"Can't write {self._path}: the disk is full. Free some space.")
        return DiskError(f"Can't write {self._path}: {error}. Is the disk full, or a quota or file size limit reached?")

    def _version(self) -> int:
        return int(self._connection.execute("PRAGMA user_version").fetchone()[0])

    def _migrate(self, path: Path | None) -> None:
        # SQLite doesn't wait its turn to change the journal mode, so openers queue on a file of their own.
        with (path.with_suffix(".lock") if path else Path("/dev/null")).open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            found = self._version()
            if found > len(MIGRATIONS):
                raise NbflowError(f"{path} has format {found}, from a newer nbflow than this one. Upgrade nbflow.")
            self._connection.execute("PRAGMA journal_mode = WAL")
            for version, folder in enumerate(MIGRATIONS[found:], found + 1):
                script = "\n".join(file.read_text(encoding="utf-8") for file in sorted(folder.glob("*.sql")))
                self._connection.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT;")
