"""Receipts: what the ledger keeps of each save."""

import re
import time
from enum import StrEnum
from typing import Self

from msgspec import Struct

OPENED = "file"
"""The format of a file that a task wrote by itself."""

UNCOUNTED = "some"
"""The stamp after an upsert into a table, since counting a large one for each would be slow."""

UNUSUAL = "Unusual: "
"""How a run's warning about an unusual partition begins."""

_ROWS_FILE = re.compile(r"\.(csv|tsv|jsonl|ndjson)$", re.IGNORECASE)
_LOG_FILE = re.compile(r"(\b|_)(log|call|attempt|error|failure|trace)s?(\b|_)[^/]*$", re.IGNORECASE)

Partition = dict[str, str]
"""A partition's names, each with its value as text. Empty for a whole file, folder or table."""


class Mode(StrEnum):
    REPLACE = "replace"  # `save` replaced the partition
    UPSERT = "upsert"  # `save` merged rows into it, and the last one of a key wins
    NEWEST = "newest"  # likewise, but `newest=` decides, so the order of saves doesn't matter
    WRITE = "write"  # a task wrote a file by itself
    UPDATE = "update"  # it read a file, and then wrote it
    APPEND = "append"  # it added to a file
    FOLDER = "folder"  # it made a folder

    @property
    def merges(self) -> bool:
        return self in (Mode.UPSERT, Mode.NEWEST)

    @property
    def depends_on_order(self) -> bool:
        return self in (Mode.REPLACE, Mode.UPSERT, Mode.WRITE)

    @property
    def by_save(self) -> bool:
        return self in (Mode.REPLACE, Mode.UPSERT, Mode.NEWEST)


class DataSet(Struct, frozen=True, omit_defaults=True):
    """A folder, a file or a table. Every spelling of one gives an equal record."""

    location: str  # an absolute path or a URL, never with a password
    format: str  # "parquet", "csv", "jsonl" or "sql"
    table: str = ""

    def __str__(self) -> str:
        return f"{self.location} table {self.table}" if self.table else self.location


class Receipt(Struct, frozen=True, omit_defaults=True):
    """What one save wrote to one partition."""

    data_set: DataSet
    partition: Partition
    rows: int
    time: float  # taken while the write held its lock, so it orders the saves to one partition
    stamp: str  # what `saving.stamps.read` gives for the partition right after the write; "" if nothing is stored
    fingerprint: str  # equal for saves of equal rows
    nulls: dict[str, int] = {}  # each column, with how many of its values are null
    upsert: bool = False
    into_empty: bool = False  # an upsert found no rows in the partition
    held: int = 0  # after an upsert into a file, how many rows that has
    fetched: float | None = None  # for replayed rows, when they were fetched

    @classmethod
    def of_file(cls, path: str, stamp: str) -> Self:
        """The receipt of a file or folder that a task wrote by itself."""
        return cls(DataSet(path, OPENED), {}, rows=0, time=time.time(), stamp=stamp, fingerprint=stamp)

    @classmethod
    def of_opening(cls, path: str, size: int) -> Self:
        """The receipt of an append that is about to begin. It is all that a killed task leaves."""
        return cls(DataSet(path, OPENED), {}, rows=0, time=time.time(), stamp=f"{size}:{size}:0", fingerprint="")

    @property
    def is_opening(self) -> bool:
        return self.data_set.format == OPENED and not self.fingerprint

    @property
    def start(self) -> int:
        """Of an append: where it began."""
        return int(self.stamp.partition(":")[0])

    @property
    def adds_rows(self) -> bool:
        """Of an append: whether it added anything to a file of rows."""
        start, end, _ = self.stamp.split(":")
        return start != end and holds_rows(self.data_set.location)


def holds_rows(path: str) -> bool:
    """Whether a file, by its name, holds rows and is no log."""
    return bool(_ROWS_FILE.search(path)) and not _LOG_FILE.search(path)


class Restamp(Struct, frozen=True):
    """A save rewrote another partition's file with the same rows, to widen its columns."""

    data_set: DataSet
    partition: Partition
    before: str
    after: str


class Written(Struct, frozen=True, omit_defaults=True):
    """The result of one save."""

    receipts: tuple[Receipt, ...]
    restamps: tuple[Restamp, ...] = ()
