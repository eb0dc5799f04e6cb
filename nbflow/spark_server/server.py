"""One Spark server's folder of state. File locks show who is alive, since a killed process leaves none behind."""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import BinaryIO

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.spark_server.config import master_hint

_START_LIMIT = 600  # seconds; spark.jars.packages downloads while the server starts
OTHER_MASTER = "InvalidClassException: org.apache.spark.rpc"
"""What Spark logs when its master is at another version."""
_CAUSE = re.compile(
    r"^(?:Error:(?! A fatal| Could not create the Java)|Could not reserve |Invalid |Unrecognized "
    r"|Caused by: |Exception in thread ).*",
    re.MULTILINE,
)


class Mark(StrEnum):
    """What a session has left where other sessions would see it."""

    USED = "used"  # Spark's code, loaded: a session has run, or one has been started to prime it
    CACHED = "cached"  # cached data or global views, which the next user can clear
    SPENT = "spent"  # anything else: the server takes no new user, and ends with its last one


class ServerInfo(msgspec.Struct, frozen=True):
    folder: str
    master: str
    token: str
    idle: float
    started: float


class SparkServer(msgspec.Struct, frozen=True):
    state: Path

    @property
    def log(self) -> Path:
        return self.state / "log"

    def record(self) -> ServerInfo:
        return msgspec.json.decode((self.state / "record").read_bytes(), type=ServerInfo)

    def write(self, name: str, content: bytes) -> None:
        """Writes a state file atomically. Only this user can read it."""
        draft = self.state / f"{name}.draft"
        draft.touch(0o600)
        draft.write_bytes(content)
        draft.replace(self.state / name)

    def number(self, name: str) -> int | None:
        """The `port`, Java's `pid`, or the time until which it is `reserved`, once known."""
        try:
            return int((self.state / name).read_bytes())
        except FileNotFoundError:
            return None

    def mark(self, mark: Mark) -> None:
        with suppress(FileNotFoundError):
            (self.state / mark).touch()

    def has(self, mark: Mark) -> bool:
        return (self.state / mark).exists()

    def hold(self, name: str) -> BinaryIO:
        """Count as `alive` or among the `users` until the file is closed, in every process that has it."""
        file = (self.state / name).open("ab")
        fcntl.flock(file, fcntl.LOCK_SH)
        os.utime(file.fileno())
        return file

    def held(self, name: str) -> bool:
        try:
            with (self.state / name).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except BlockingIOError:
            return True
        return False

    def is_reserved(self) -> bool:
        """Whether a slot that will use it is about to come due."""
        return (self.number("reserved") or 0) > time.time()

    def last_used(self) -> float:
        return (self.state / "users").stat().st_mtime

    def alive(self) -> bool:
        with self.exclusively():
            return self.held("alive")

    def await_port(self) -> int:
        deadline = time.monotonic() + _START_LIMIT
        while (port := self.number("port")) is None:
            if not self.alive():
                raise NbflowError(f"The Spark server did not start: {self.cause()}{master_hint(self.record().master)}")
            if time.monotonic() > deadline:
                self.mark(Mark.SPENT)
                raise NbflowError(f"The Spark server did not start in {_START_LIMIT} seconds. Its log is {self.log}.")
            time.sleep(0.02)
        return port

    def await_end(self) -> str | None:
        """Returns why the server ended, or None if it is still running after three seconds."""
        deadline = time.monotonic() + 3
        while self.held("alive"):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.02)
        return self.cause()

    def cause(self) -> str:
        """Returns one line on why the server ended."""
        log = self.log.read_text(errors="replace") if self.log.exists() else ""
        if "UnsupportedClassVersionError" in log:
            return "this Java is too old. Install Java 17 or later, and point JAVA_HOME at it."
        if OTHER_MASTER in log:
            return "its master runs another version of Spark."
        causes = _CAUSE.findall(log) if self.number("port") is None else []
        lines = causes or log.splitlines() or ["its supervisor was killed"]
        return f"{lines[-1].strip().rstrip('.')[:400]}. Its log is {self.log}."

    def end_java(self) -> None:
        import psutil

        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            # A process id can be given out again.
            if (pid := self.number("pid")) and str(self.state / "conf") in psutil.Process(pid).cmdline():
                end(pid)

    def discard(self) -> None:
        shutil.rmtree(self.state, ignore_errors=True)

    def exclusively(self) -> AbstractContextManager[None]:
        return locked(self.state.parent)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Takes the lock that is needed to list, join, start or end the servers in `folder`."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do, had another thread forked meanwhile
        os.close(descriptor)


def end(pid: int) -> None:
    """Terminates Java, so that Spark removes its scratch files, and kills it after ten seconds."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        java = psutil.Process(pid)
        java.terminate()
        deadline = time.monotonic() + 10
        while java.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.02)
        java.kill()
