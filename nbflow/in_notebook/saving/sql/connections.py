"""Reaching a database: the parts of its URL, connections that are kept between saves, and a lock for each file."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import parse_qsl, unquote

from nbflow.model.errors import NbflowError

MOST_CONNECTIONS = 8  # from one process to one database

# As in SQLAlchemy, and unlike in `urlsplit`, a password may hold "/", "?" and "#".
_URL = re.compile(
    r"[\w+]+://(?:(?P<user>[^:/?]*)(?::(?P<password>[^@]*))?@)?"
    r"(?:\[(?P<ipv6>[^]]+)]|(?P<host>[^:/?@]*))(?::(?P<port>\d+))?(?:/(?P<database>[^?]*))?(?:\?(?P<options>.*))?"
)


class Address(NamedTuple):
    user: str
    password: str
    host: str
    port: str
    database: str
    options: dict[str, str]

    @classmethod
    def parse(cls, url: str) -> "Address":
        if not (match := _URL.fullmatch(url)):
            raise NbflowError(
                "That is not a database URL. It should look like postgresql://user:password@host/name, with any of "
                "@ : / in the password percent-encoded."
            )
        parts = match.groupdict("")
        user, password, host, database = (unquote(parts[name]) for name in ("user", "password", "host", "database"))
        return cls(user, password, parts["ipv6"] or host, parts["port"], database, dict(parse_qsl(parts["options"])))


class _Closable(Protocol):
    def close(self) -> None: ...


Connection = TypeVar("Connection", bound=_Closable)


class Pool(Generic[Connection]):
    """Connections of one driver. A forked child gets its own, since it must not use its parent's."""

    def __init__(
        self, connect: Callable[[Address], Connection], ping: Callable[[Connection], object], lost: type[Exception]
    ) -> None:
        """`ping` raises `lost` if the server has closed a connection."""
        self._connect, self._ping, self._lost = connect, ping, lost
        self._pools: dict[tuple[int, str], tuple[threading.Semaphore, list[Connection]]] = {}

    @contextmanager
    def borrow(self, url: str) -> Iterator[Connection]:
        """If the block raises, the connection is closed, which also ends its transaction and frees its locks."""
        free, idle = self._pools.setdefault((os.getpid(), url), (threading.Semaphore(MOST_CONNECTIONS), []))
        with free:
            connection = self._take(idle) or self._connect(Address.parse(url))
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            idle.append(connection)

    def _take(self, idle: list[Connection]) -> Connection | None:
        while True:
            try:
                connection = idle.pop()
                self._ping(connection)
                return connection
            except IndexError:  # none is idle
                return None
            except self._lost:
                connection.close()


_writer_locks: dict[tuple[int, Path | str], threading.Lock] = {}


def file_of(url: str) -> tuple[Path, dict[str, str]]:
    """The path and the options in the URL of a database file."""
    path, _, options = url.partition(":///")[2].partition("?")
    return Path(path), dict(parse_qsl(options))


def writer_lock(database: Path | str) -> threading.Lock:
    """The lock of a database that has one writer at a time. Without it, threads would sleep and try again."""
    return _writer_locks.setdefault((os.getpid(), database), threading.Lock())
