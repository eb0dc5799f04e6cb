"""What a data set holds, as read from its folder or table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from nbflow.model.errors import NbflowError, closest
from nbflow.model.receipts import DataSet, Partition

Selection = dict[str, list[str]]
"""For some of a data set's partition names, the wanted values as text."""

_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[ T]00:00:00(\.0+)?")


class FileStatus(NamedTuple):
    stamp: str
    modified: float | None  # None where the file system doesn't say


class StoredPartition(Struct, frozen=True, omit_defaults=True, gc=False):
    partition: Partition
    stamp: str  # as in a receipt; in SQL, the count of rows
    written: float | None = None  # a file's time, from before any rewrite that only widened it
    files: tuple[str, ...] = ()  # their paths from the data set's folder; "" if the data set is one file
    unfinished: bool = False  # a save to several partitions was cut off, so it counts as missing


class Listing(Struct, frozen=True):
    data_set: DataSet  # with the format that its files have
    exists: bool = True
    names: tuple[str, ...] | None = None  # what it is partitioned by; None while nothing shows that
    kinds: tuple[str, ...] = ()  # for files, the type that each name's values were saved with, if that is noted
    partitions: list[StoredPartition] = []


def check_axes(data_set: DataSet, given: Iterable[str], names: Sequence[str]) -> None:
    """Refuses a name that the data set is not partitioned by."""
    for name in given:
        if name not in names:
            actual = f"but by {', '.join(names)}" if names else "nor by anything else"
            raise NbflowError(f"{data_set} is not partitioned by {name!r}, {actual}.{closest(name, names)}")


def respelled(text: str) -> str:
    """Another program's partition value as `save` spells it. pandas and Spark write a day as its midnight."""
    return match[1] if (match := _MIDNIGHT.fullmatch(text)) else text


def may_hold(partition: Partition, selection: Mapping[str, Iterable[str]]) -> bool:
    """Whether none of the partition's values rules it out of the selection."""
    return all(partition[name] in texts for name, texts in selection.items() if name in partition)
