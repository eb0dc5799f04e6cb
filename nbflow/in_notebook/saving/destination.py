"""Where and how rows are to be saved."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Literal, Self, get_args

import msgspec

from nbflow.in_notebook.saving.partitions import Level, Levels, check_name, levels
from nbflow.model import locations
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.locations import SUFFIXES, FileFormat
from nbflow.model.receipts import DataSet

_LOCAL_SCHEME = re.compile(r"^(file|local)://")
_OTHER_SUFFIXES = {
    ".json",
    ".txt",
    ".tsv",
    ".xlsx",
    ".xls",
    ".gz",
    ".zip",
    ".db",
    ".sqlite",
    ".duckdb",
    ".orc",
    ".avro",
}


class Destination(msgspec.Struct, frozen=True, dict=True):
    """All that a write needs, besides the rows."""

    location: str  # as it was given: perhaps relative, perhaps with a password
    format: FileFormat | Literal["sql"]
    partition: tuple[Level, ...] = ()
    table: str = ""
    key: tuple[str, ...] = ()
    allow_empty: bool = False
    declared: tuple[str, ...] = ()  # the columns whose types the caller chose
    partition_columns: tuple[str, ...] = ()  # instead of `partition`, where each row names its own
    newest: str = ""
    delete: str = ""
    replace: bool = False

    @classmethod
    def parse(
        cls,
        to: str | os.PathLike[str],
        *,
        partition: Mapping[str, object] | Sequence[str] | None = None,
        table: str | None = None,
        key: str | Sequence[str] | None = None,
        format: FileFormat | None = None,
        allow_empty: bool = False,
        newest: str | None = None,
        delete: str | None = None,
        replace: bool = False,
    ) -> Self:
        if not isinstance(to, str | os.PathLike) or not (location := os.fspath(to)).strip():
            raise NbflowError("save needs a path or a URL to save to, as in save(rows, 'data/orders').")
        if partition is not None and not isinstance(partition, Mapping | list | tuple):
            raise NbflowError(
                'partition= takes names with their values, as in {"date": day}, or a list of the rows\' columns, as in '
                f'["date"], not {partition!r}.'
            )
        destination = cls(
            location=location,
            format=_format(location, table, format),
            partition=levels(partition) if isinstance(partition, Mapping) else (),
            partition_columns=() if isinstance(partition, Mapping) else tuple(map(check_name, partition or ())),
            table=table or "",
            key=(key,) if isinstance(key, str) else tuple(dict.fromkeys(key or ())),
            allow_empty=allow_empty,
            newest=newest or "",
            delete=delete or "",
            replace=replace,
        )
        if not all(isinstance(name, str) for name in destination.key):
            raise NbflowError(f"key= takes the names of columns, not {key!r}.")
        if key is not None and not destination.key:
            raise NbflowError("key= names no column. Name one to upsert, or leave it out to replace the rows.")
        if replace and key:
            raise NbflowError("key= upserts rows and replace=True replaces them all. Pass one of the two.")
        for argument, name in (("newest", newest), ("delete", delete)):
            if name is not None:
                destination._check_merge_column(argument, name)
        return destination

    def _check_merge_column(self, argument: str, name: object) -> None:
        if not self.key:
            raise NbflowError(f"{argument}= is for upserts, so it needs key= too, as in key='id'.")
        if not isinstance(name, str) or not name:
            raise NbflowError(f"{argument}= takes the name of one column, not {name!r}.")
        if name in (*self.key, *self.partition_names):
            raise NbflowError(f"{argument}= names {name!r}, which is part of the key or the partition. Name another.")

    @cached_property
    def partition_names(self) -> tuple[str, ...]:
        return self.partition_columns or tuple(level.name for level in self.partition)

    @property
    def row_key(self) -> tuple[str, ...]:
        """The key's columns, without those that name the partition."""
        return tuple(name for name in self.key if name not in self.partition_names)

    @property
    def is_one_file(self) -> bool:
        return not self.partition_names and _suffix(self.location) in {*SUFFIXES, *_OTHER_SUFFIXES}

    def resolved(self) -> str:
        """An absolute path or a URL. Only here does a relative path get its meaning."""
        return self._place

    @cached_property
    def _place(self) -> str:
        location = _LOCAL_SCHEME.sub("", self.location)
        if local := locations.on_disk(location):
            return local.moved_to(os.path.realpath(os.path.expanduser(local.path)))  # noqa: PTH111
        return location.rstrip("/")

    @property
    def url(self) -> str:
        """The URL of a server or bucket as it was given, or "" for this disk."""
        return "" if locations.on_disk(self.resolved()) else self.location

    def data_set(self) -> DataSet:
        """The same record for every spelling of this folder, file or table, with no password."""
        return _data_set(self.resolved(), self.format, self.table)

    def target(self, partition: Levels | None = None) -> str:
        """The data set and partition, for messages."""
        return "/".join([str(self.data_set()), *(level.folder for level in partition or self.partition)])

    def check_emptying(self) -> None:
        """Refuses to replace existing rows with none, unless `allow_empty` is set."""
        if not self.allow_empty:
            raise NbflowError(
                f"There are no rows to save, but {self.target()} has some, so they were kept. "
                "If it should now be empty, pass allow_empty=True."
            )

    def check_replacing(self, partition: Levels) -> None:
        """Refuses to let rows that name their own partition replace those that it has, unless `replace` is set."""
        if not self.replace:
            raise NbflowError(
                f"{self.target(partition)} has rows, which this save would wipe, so nothing was saved. Pass key= to "
                "upsert, or replace=True if these are all the rows of their partitions."
            )


@lru_cache(maxsize=256)
def _data_set(place: str, format: FileFormat | Literal["sql"], table: str) -> DataSet:
    place = locations.without_passwords(place)
    if format == "sql":
        without_user = re.sub(r"^[^/@]*@", "", place.partition("://")[2])
        place = f"{locations.backend(place)}://{without_user}"
    return DataSet(place, format, table.lower())


@lru_cache(maxsize=256)
def _suffix(location: str) -> str:
    return PurePosixPath(location).suffix.lower()


def _format(location: str, table: str | None, format: FileFormat | None) -> FileFormat | Literal["sql"]:
    if table is not None or locations.is_database(location):
        if "://" not in location or format:
            raise NbflowError("A table needs a database URL, such as 'sqlite:///shop.db', and takes no format=.")
        if not table:
            raise NbflowError("Saving to a database needs the name of a table: pass table='orders'.")
        if locations.is_in_memory(location):
            raise NbflowError("Rows saved to an in-memory database would be lost. Name a file: 'sqlite:///shop.db'.")
        return "sql"
    suffix, known = _suffix(location), get_args(FileFormat)
    if format is None and suffix in _OTHER_SUFFIXES:
        raise NbflowError(
            f"save can't write {suffix} files. End the name in .parquet, .csv or .jsonl, "
            "pass format=, or give a database URL such as 'sqlite:///shop.db'."
        )
    if format is not None and format not in known:
        raise NbflowError(f"save has no format {format!r}.{suggestion(str(format), known)}")
    if format and SUFFIXES.get(suffix, format) != format:
        raise NbflowError(f"The name ends in {suffix}, but format is {format!r}. Change one of them.")
    return format or SUFFIXES.get(suffix, "parquet")
