"""Transactions that keep concurrent saves to a table out of each other's way."""

import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from nbflow.model.errors import NbflowError
from nbflow.saving.destination import Destination

_PATIENCE = 600  # seconds to wait for a connection or a lock


@contextmanager
def transaction(destination: Destination, *, alone: bool) -> Iterator[sa.Connection]:
    """Holds the partition, or with `alone` the whole table."""
    engine, turn = _engine(destination.resolved(), os.getpid())
    if engine.name == "postgresql":
        with engine.begin() as connection:
            connection.exec_driver_sql(f"set local lock_timeout = '{_PATIENCE}s'")
            table = destination.table.rpartition(".")[2]
            _advisory_lock(connection, table, shared=not alone and bool(destination.partition))
            _advisory_lock(connection, "/".join([table, *sorted(level.folder for level in destination.partition)]))
            yield connection
        return
    if engine.name == "sqlite":
        Path(engine.url.database or "").parent.mkdir(parents=True, exist_ok=True)
    # SQLite's own wait is a sleep and another try, so threads queue here instead.
    with turn, engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("pragma synchronous = extra")  # the journal's removal must be durable too
            connection.exec_driver_sql("begin immediate")
        yield connection


def reading(destination: Destination) -> sa.Connection:
    return _engine(destination.resolved(), os.getpid())[0].connect()


def _advisory_lock(connection: sa.Connection, name: str, shared: bool = False) -> None:
    """Unlike LOCK TABLE, it works before the table exists."""
    lock = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
    connection.execute(sa.select(lock(sa.literal(zlib.crc32(f"nbflow {name}".encode()), sa.BigInteger))))


_creating = threading.Lock()


def _engine(address: str, process: int) -> "tuple[sa.Engine, threading.Lock]":
    with _creating:
        return _cached_engine(address, process)


@cache
def _cached_engine(address: str, process: int) -> "tuple[sa.Engine, threading.Lock]":
    """One for each process, because a forked child must not use its parent's connections."""
    try:
        url = sa.make_url(address)
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite":
            # A pooled connection would go on writing to a file that has been deleted.
            engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": _PATIENCE})
        else:
            if url.get_backend_name() == "postgresql":
                url = url.set(query={"connect_timeout": "5", **url.query})
            engine = sa.create_engine(url, pool_size=8, max_overflow=0, pool_timeout=_PATIENCE, pool_pre_ping=True)
    except ImportError as error:
        raise NbflowError(
            f"The driver for this database is not installed ({error}). For Postgres, install nbflow's 'postgres' extra."
        ) from None
    except (ValueError, sa.exc.ArgumentError):
        raise NbflowError(
            "That is not a database URL that SQLAlchemy knows. It should look like "
            "postgresql://user:password@host/name, with any of @ : / in the password percent-encoded."
        ) from None
    return engine, threading.Lock()
