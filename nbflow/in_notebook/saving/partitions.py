"""A partition's names and values, and the Hive-style folders that spell them."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, time
from typing import Self
from urllib.parse import unquote

import msgspec

from nbflow.in_notebook.saving.plain_values import plain, text
from nbflow.model.errors import NbflowError

NULL_TEXT = "__HIVE_DEFAULT_PARTITION__"
"""What other programs write in a folder's name for a null."""

# Readers pass over folders that begin with "_" or ".", and not all of them unescape a name.
_NAME = re.compile(r"[^\W_][\w -]*")
# Spark unescapes byte by byte, so letters beyond ASCII must stay as they are.
_SPECIAL = re.compile(r"(?![A-Za-z0-9_.-])[\x00-\x7f]")
_LONGEST_FOLDER = 255


class Level(msgspec.Struct, frozen=True):
    """One name of a partition, with its value. Only the text identifies it: a date and its ISO form are the same."""

    name: str
    text: str
    kind: str  # the name of the value's type, for a new table's column and for `load`

    @classmethod
    def parse(cls, name: object, value: object) -> Self:
        name, value = check_name(name), _settled(value)
        if value is None or isinstance(value, dict | list | bytes) or value in ("", NULL_TEXT):
            raise NbflowError(f"Partition {name!r} can't be {value!r}. Give it one date, number or piece of text.")
        level = cls(name, text(value), type(value).__name__)
        if len(level.folder.encode()) > _LONGEST_FOLDER:
            raise NbflowError(f"The value of partition {name!r} is too long: a folder name holds 255 bytes.")
        return level

    @property
    def folder(self) -> str:
        return folder_name(self.name, self.text)

    def check(self, values: Iterable[object]) -> None:
        """Refuse rows whose own values say that they belong elsewhere."""
        for value in values:
            if type(value) is str and value == self.text:
                continue
            if (own := _settled(value)) is not None and text(own) != self.text:
                raise NbflowError(
                    f"A row has {self.name} = {value!r}, but is being saved to the partition {self.folder}. "
                    "Nothing was saved. Filter the rows, or give the partition a name that is not one of their columns."
                )


Levels = tuple[Level, ...]


def folder_name(name: str, text: str) -> str:
    return f"{name}={_SPECIAL.sub(lambda match: f'%{ord(match[0]):02X}', text)}"


def parse_folders(folders: Iterable[str]) -> dict[str, str]:
    """The partition that folders like `date=2024-01-31` spell. Those with no `=` are left out."""
    parts = (folder.partition("=") for folder in folders)
    return {name: unquote(text) for name, equals, text in parts if equals}


def levels(partition: Mapping[str, object]) -> Levels:
    """The partition that the caller named, with its values."""
    return tuple(Level.parse(name, value) for name, value in partition.items())


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise NbflowError(f"{name!r} can't name a partition. Use letters, digits and '_', with no '_' in front.")
    return name


def _settled(value: object) -> object:
    """Normalizes a partition's value, so that 1.0 and 1, or a day and its midnight, name one partition."""
    value = plain(value)
    if isinstance(value, datetime):
        if value.tzinfo:
            return value.astimezone(UTC)
        return value.date() if value.time() == time() else value  # pandas spells a day as its midnight
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else value
    return value
