"""This user's servers: find the one for a config, or start it."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.spark_server.config import ServerConfig, properties
from nbflow.spark_server.server import Mark, ServerInfo, SparkServer, locked

STATE_VARIABLE = "NBFLOW_SPARK_DIR"
_MOST_IDLE = 3  # each holds up to a gigabyte


def provide(config: ServerConfig) -> None:
    with running() as servers:
        _choose(servers, config)


def reserve(config: ServerConfig, until: float) -> SparkServer | None:
    """Has a server running that won't idle out before `until`. Returns it if the caller is to prime it."""
    with running() as servers:
        server = _choose(servers, config)
        server.write("reserved", str(int(until)).encode())
        if server.has(Mark.USED):
            return None
        server.mark(Mark.USED)
        return server


def join(config: ServerConfig, clear: Callable[[SparkServer], None]) -> tuple[SparkServer, BinaryIO]:
    """Returns a clean server, perhaps still starting, and an open file that keeps it running."""
    with running() as servers:
        server = _choose(servers, config)
        if server.has(Mark.CACHED):
            # Spent until proven clear, in case this fails or the process is killed.
            (server.state / Mark.CACHED).rename(server.state / Mark.SPENT)
            clear(server)
            (server.state / Mark.SPENT).unlink()
        server.mark(Mark.USED)
        return server, server.hold("users")


def stop_all() -> int:
    """Stop every server, in use or not, and return how many there were."""
    with running() as servers:
        for server in servers:
            server.mark(Mark.SPENT)
    for server in servers:
        while server.alive():  # one that is just starting has no Java to end yet
            server.end_java()
            time.sleep(0.02)
    with running():
        return len(servers)


@contextmanager
def running() -> Iterator[list[SparkServer]]:
    """Yields the live servers, under a lock that keeps them as they are. Removes the state of dead ones."""
    home = _home()
    with locked(home):
        live = []
        for server in (SparkServer(state) for state in sorted(home.glob("server-*"))):
            if server.held("alive"):
                live.append(server)
                continue
            server.end_java()  # it outlives a supervisor that was killed
            if not server.held("users"):  # they may yet read the log
                server.discard()
        yield live


def _home() -> Path:
    # Not XDG_RUNTIME_DIR: cron has none, and it goes at logout. Not the home folder: machines may share it.
    home = Path(os.environ.get(STATE_VARIABLE) or f"/tmp/nbflow-spark-{os.getuid()}").absolute()
    home.mkdir(0o700, parents=True, exist_ok=True)
    if home.lstat().st_uid != os.getuid():
        raise NbflowError(f"{home} belongs to another user. Set {STATE_VARIABLE} to a folder of your own.")
    return home


def _choose(servers: list[SparkServer], config: ServerConfig) -> SparkServer:
    prefix = f"server-{config.key()}-"
    usable = [server for server in servers if not server.has(Mark.SPENT)]
    for server in usable:
        # What a live session has cached is neither to be wiped nor to be seen.
        if server.state.name.startswith(prefix) and not (server.has(Mark.CACHED) and server.held("users")):
            return server
    idle = sorted(
        (server for server in usable if not server.held("users") and not server.is_reserved()),
        key=SparkServer.last_used,
    )
    for server in idle[:-_MOST_IDLE]:
        server.mark(Mark.SPENT)
    return _start(SparkServer(_home() / f"{prefix}{os.urandom(4).hex()}"), config)


def _start(server: SparkServer, config: ServerConfig) -> SparkServer:
    server.state.mkdir(0o700)
    record = ServerInfo(str(config.folder), config.conf["spark.master"], os.urandom(32).hex(), config.idle, time.time())
    server.write("record", msgspec.json.encode(record))
    # In a file, since settings can hold passwords and anyone can read a command line.
    server.write("conf", properties(config.conf))
    server.hold("users").close()
    supervisor = [sys.executable, "-P", "-m", "nbflow.spark_server.supervisor", str(server.state)]
    with server.hold("alive") as alive, server.log.open("ab") as log:
        # The shell leaves at once, so the supervisor is nobody's child and outlives this process's tree.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *supervisor, str(alive.fileno())],
            cwd=config.folder,
            env=config.environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[alive.fileno()],
            start_new_session=True,
            check=True,
        )
    return server
