"""This user's servers: find the one for a recipe, or start it."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.spark_server.recipe import Recipe
from nbflow.spark_server.server import Mark, Record, Server, locked

STATE_VARIABLE = "NBFLOW_SPARK_DIR"
_MOST_IDLE = 3  # each holds up to a gigabyte


def provide(recipe: Recipe) -> None:
    with running() as servers:
        _choose(servers, recipe)


def join(recipe: Recipe, clear: Callable[[Server], None]) -> tuple[Server, BinaryIO]:
    """A server as good as new, perhaps still starting, and the open file that keeps it up."""
    with running() as servers:
        server = _choose(servers, recipe)
        if server.has(Mark.CACHED):
            # Spent until proven clear, in case this fails or the process is killed.
            (server.state / Mark.CACHED).rename(server.state / Mark.SPENT)
            clear(server)
            (server.state / Mark.SPENT).unlink()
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
def running() -> Iterator[list[Server]]:
    """The live servers, which stay as they are meanwhile. Clears away the dead."""
    home = _home()
    with locked(home):
        live = []
        for server in (Server(state) for state in sorted(home.glob("server-*"))):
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


def _choose(servers: list[Server], recipe: Recipe) -> Server:
    prefix = f"server-{recipe.key()}-"
    usable = [server for server in servers if not server.has(Mark.SPENT)]
    for server in usable:
        # What a live session has cached is neither to be wiped nor to be seen.
        if server.state.name.startswith(prefix) and not (server.has(Mark.CACHED) and server.held("users")):
            return server
    idle = sorted((server for server in usable if not server.held("users")), key=Server.last_used)
    for server in idle[:-_MOST_IDLE]:
        server.mark(Mark.SPENT)
    return _start(Server(_home() / f"{prefix}{os.urandom(4).hex()}"), recipe)


def _start(server: Server, recipe: Recipe) -> Server:
    server.state.mkdir(0o700)
    record = Record(str(recipe.folder), recipe.conf["spark.master"], os.urandom(32).hex(), recipe.idle, time.time())
    server.write("record", msgspec.json.encode(record))
    # In a file, since settings can hold passwords and anyone can read a command line.
    server.write("conf", "".join(f"{_escape(name)}={_escape(value)}\n" for name, value in recipe.conf.items()).encode())
    server.hold("users").close()
    supervisor = [sys.executable, "-P", "-m", "nbflow.spark_server.supervisor", str(server.state)]
    with server.hold("alive") as alive, server.log.open("ab") as log:
        # The shell leaves at once, so the supervisor is nobody's child and outlives this process's tree.
        subprocess.run(
            ["/bin/sh", "-c", '"$@" &', "sh", *supervisor, str(alive.fileno())],
            cwd=recipe.folder,
            env=recipe.environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[alive.fileno()],
            start_new_session=True,
            check=True,
        )
    return server


def _escape(text: str) -> str:
    """For a Java properties file."""
    return re.sub(r"[\\\s=:#!]", lambda match: f"\\u{ord(match[0]):04x}", text)
