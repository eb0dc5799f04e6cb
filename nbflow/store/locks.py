"""Run locks. A run is alive exactly while a process holds its lock, which the system frees if that process dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nbflow.model.errors import NbflowError

_LOCK = ".lock"
_CANCEL = ".cancel"


@contextmanager
def attempt_lock(folder: Path, mode: int = fcntl.LOCK_SH) -> Iterator[bool]:
    """Yields whether the lock was free. If so, no driver can take the run until the block ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
            free = True
        except BlockingIOError:
            free = False
        yield free


def is_alive(folder: Path) -> bool:
    with attempt_lock(folder) as free:
        return not free


@contextmanager
def own(folder: Path) -> Iterator[None]:
    """Takes the run's lock, as its one driver. Waits for readers, who hold it only for a moment."""
    while True:
        with attempt_lock(folder, fcntl.LOCK_EX) as free:
            if free:
                (folder / _CANCEL).unlink(missing_ok=True)
                yield
                return
        if is_alive(folder):
            raise NbflowError(
                f"Run {folder.name} is running in another process. To stop it: nbflow cancel {folder.name}"
            )
        time.sleep(0.005)


def note_alive(folder: Path) -> None:
    """Records that the run's driver lives, so that a run that is killed has an end time."""
    with suppress(OSError):
        os.utime(folder / _LOCK)


def last_alive(folder: Path) -> float:
    return (folder / _LOCK).stat().st_mtime


def ask_to_cancel(folder: Path) -> None:
    (folder / _CANCEL).touch()


def asked_to_cancel(folder: Path) -> bool:
    return (folder / _CANCEL).exists()
