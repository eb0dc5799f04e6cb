"""What the text of a location says: its database or file format, whether it is on this disk, and its passwords."""

import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

FileFormat = Literal["parquet", "csv", "jsonl"]
"""Each has a writer and a reader in `in_notebook/saving/formats.py`."""

SUFFIXES: dict[str, FileFormat] = {".parquet": "parquet", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
PART = "part-0"  # the name of a partition's file, without its suffix

_DATABASE = re.compile(r"(sqlite|duckdb|postgres|postgresql|mysql|mariadb|mssql|oracle)(\+\w+)?://")
_DATABASE_FILE = re.compile(r"((?:sqlite|duckdb)(?:\+\w+)?:///)([^?]*)(.*)")
_IN_MEMORY = re.compile(r"(sqlite|duckdb)(\+\w+)?://(/(:memory:)?)?(\?.*)?")
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql"}
_LOGIN = re.compile(r"(?<=://)[^:/]*:([^@]*(?:@[^@/?]*)*)@")
_PASSWORD_OPTION = re.compile(r"(?<=[?&])\w*(?:password|pwd)=([^&]*)", re.IGNORECASE)


class LocalPath(NamedTuple):
    """A path on this disk, with what the URL of a database file has before and after it."""

    scheme: str
    path: str
    options: str

    def moved_to(self, path: object) -> str:
        """The same location, with another path."""
        return f"{self.scheme}{path}{self.options}"


def on_disk(location: str) -> LocalPath | None:
    """The path that a location names. None for a server or a bucket."""
    if file := _DATABASE_FILE.fullmatch(location):
        return LocalPath(*file.groups())
    return None if "://" in location else LocalPath("", location, "")


def is_database(location: str) -> bool:
    return bool(_DATABASE.match(location))


def is_in_memory(url: str) -> bool:
    return bool(_IN_MEMORY.fullmatch(url))


def backend(url: str) -> str:
    """The kind of database, by one name for all of its spellings and drivers."""
    name = url.partition("://")[0].partition("+")[0]
    return _ALIASES.get(name, name)


def passwords(location: str) -> set[str]:
    """The passwords in a URL, as written and as meant."""
    written = _LOGIN.findall(location) + _PASSWORD_OPTION.findall(location)
    return {*written, *map(unquote, written)} - {""}


def with_login(location: str, url: str) -> str:
    """How to reach a data set: by the URL that it was given as, which may hold a password, or else by its location."""
    return url if url and "://" in location else location


def without_passwords(location: str) -> str:
    return _PASSWORD_OPTION.sub("", _LOGIN.sub("", location)).rstrip("?&")
