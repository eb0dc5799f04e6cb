"""Owns the fork servers. Quick to import, so that a server can start before the driver's own slow imports."""

import itertools
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from nbflow.engine.preload import FORKS_KERNELS, KERNEL

# -c puts the working directory on the path, where the user's own modules are.
_SERVER = "import sys; sys.path[:] = filter(None, sys.path); from nbflow.engine.forkserver import main; main()"

MOST_VARIANTS = 4
"""How many servers may be started for tasks whose callers have changed the environment."""


class Launcher:
    """Starts each fork server when its name is first used. Several runs may share one launcher."""

    def __init__(self) -> None:
        # Private to this user, and short: a socket's path holds about 100 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="nbflow-", dir="/tmp"))
        self._servers: dict[str, subprocess.Popen[bytes]] = {}
        self._numbers = itertools.count()
        self._variants: dict[str, Mapping[str, str]] = {}  # server -> the environment that it starts in
        self._asked: set[str] = set()

    def scratch(self) -> Path:
        """An unused path for a socket or a short-lived file."""
        return self.folder / str(next(self._numbers))

    def variant(self, server: str, environment: Mapping[str, str]) -> str | None:
        """The name of a server like `server` that imports its libraries in `environment`, if one is worth starting.

        It is when a second task asks for the same environment.
        """
        name = f"{server}-{hash(frozenset(environment.items())):x}"
        if name in self._asked and len(self._variants) < MOST_VARIANTS:
            self._variants[name] = environment
        self._asked.add(name)
        return name if name in self._variants else None

    def address(self, server: str, preload: Sequence[str] = ()) -> str:
        """Returns the server's address, and starts the server if needed. Requests wait until it is up."""
        path = self.folder / server
        if server not in self._servers or self._servers[server].poll() is not None:
            path.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(path))
                listener.listen(socket.SOMAXCONN)
                self._servers[server] = subprocess.Popen(
                    [sys.executable, "-c", _SERVER, str(listener.fileno()), *preload],
                    env=self._variants.get(server),
                    pass_fds=[listener.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
        return str(path)

    def start_kernel_server(self) -> None:
        """Starts the server that most notebooks use, before any of them has been read."""
        if FORKS_KERNELS:
            self.address("warm", [KERNEL])

    def preload(self, server: str, modules: Sequence[str]) -> None:
        """Have the server import these while no task is waiting for it."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self.address(server))
            connection.sendall(request(preload=list(modules)))

    def close(self) -> None:
        for server in self._servers.values():
            assert server.stdin
            server.stdin.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def request(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"
