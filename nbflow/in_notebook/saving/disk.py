"""Durable, all-or-nothing changes to local files.

These are bare `os` calls, and few: each one hands the interpreter to another worker thread, which is most of the
cost of a small save.
"""

# ruff: noqa: PTH102, PTH105, PTH108, PTH112, PTH116, PTH120, PTH123

import errno
import fcntl
import io
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePosixPath
from typing import IO, ClassVar

from nbflow.model.data_sets.listings import FileStatus
from nbflow.model.errors import NbflowError, Outage

Content = bytes | Callable[[IO[bytes]], None]
"""A file's bytes, or a function that writes them."""

HIDDEN = (".", "_")
"""Readers pass over files and folders whose names begin so."""

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_DRAFT = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_READ_BYTES = 1 << 16
_SLOW_SYNC = 0.002  # seconds


class _Turn(threading.local):
    """Has small writes take turns: side by side, each of their system calls is a switch of threads.

    A write gives up its turn while it waits for a lock or a slow disk, which then syncs many at once. On a quick disk
    it keeps it: writes that end one by one let their workers go back to waiting for an API sooner.
    """

    _lock = threading.Lock()  # unlike `_held`, one for all threads
    _file_syncs: ClassVar[deque[float]] = deque(maxlen=16)  # the seconds that the last ones took
    _held = False

    def __enter__(self) -> None:
        self._held = self._lock.acquire(timeout=0.25)  # behind a long write, waiting gains nothing

    def __exit__(self, *_: object) -> None:
        if self._held:
            self._held = False
            self._lock.release()

    def wait_for(self, call: Callable[..., None], *arguments: int) -> None:
        was_held = self._held
        self.__exit__()
        call(*arguments)
        if was_held:
            self.__enter__()

    def sync(self, descriptor: int) -> None:
        if min(self._file_syncs.copy(), default=0) < _SLOW_SYNC:
            os.fsync(descriptor)
        else:
            self.wait_for(os.fsync, descriptor)

    def sync_file(self, descriptor: int) -> None:
        """Only a file's sync shows the disk's speed, since a folder's may have nothing to write."""
        began = time.monotonic()
        self.sync(descriptor)
        self._file_syncs.append(time.monotonic() - began)


turn = _Turn()


class Disk:
    """Only one thread may lock and write through an instance."""

    def __init__(self) -> None:
        self._locked: dict[str, int] = {}  # the descriptor of each folder, which also serves to sync it

    @contextmanager
    def lock(self, folder: PurePosixPath, *, shared: bool = False) -> Iterator[bool]:
        """Locks a folder against other threads and processes, and yields whether it had to be made.

        A lock ends with its holder, so a kill leaves none.
        """
        name, is_new = str(folder), False
        try:
            descriptor = os.open(name, _FOLDER)
        except FileNotFoundError:
            self._make(name)
            descriptor, is_new = os.open(name, _FOLDER), True
        self._locked[name] = descriptor
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                turn.wait_for(fcntl.flock, descriptor, mode)
            yield is_new
        finally:
            del self._locked[name]
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a thread has forked meanwhile
            os.close(descriptor)

    def read(self, path: PurePosixPath) -> bytes | None:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            return b"".join(iter(partial(os.read, descriptor, _READ_BYTES), b""))
        finally:
            os.close(descriptor)

    def is_folder(self, path: PurePosixPath) -> bool:
        return os.path.isdir(path)

    def files(self, folder: str) -> Iterator[str]:
        return (f"{parent}/{name}" for parent, _, names in os.walk(folder, followlinks=True) for name in names)

    def stamp(self, path: PurePosixPath | str) -> str:
        """A file's size and time, or "" if there is none."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return ""
        return _status(status).stamp

    def stamps(self, root: PurePosixPath, name: str, folders: frozenset[str]) -> Iterator[tuple[list[str], str]]:
        """The folders and stamp of each file called `name` that is reached from `root` through these folders."""
        waiting: list[list[str]] = [[]]
        while waiting:
            parts = waiting.pop()
            folder = "/".join([str(root), *parts])
            if stamp := self.stamp(f"{folder}/{name}"):
                yield parts, stamp
                continue
            with suppress(FileNotFoundError, NotADirectoryError):
                waiting += [[*parts, inner] for inner in os.listdir(folder) if inner in folders]  # noqa: PTH208

    def listing(self, root: PurePosixPath) -> dict[str, FileStatus] | None:
        """The files that readers see, by their paths from `root`, or "" if that is a file. None if it is absent."""
        try:
            if not stat.S_ISDIR((status := os.stat(root)).st_mode):
                return {"": _status(status)}
        except FileNotFoundError:
            return None
        files, waiting = {}, [""]
        while waiting:
            folder = waiting.pop()
            with suppress(FileNotFoundError), os.scandir(f"{root}/{folder}") as entries:
                for entry in entries:
                    if entry.name.startswith(HIDDEN):
                        continue
                    if entry.is_dir():
                        waiting.append(f"{folder}{entry.name}/")
                    else:
                        files[folder + entry.name] = _status(entry.stat())
        return files

    def open(self, path: PurePosixPath) -> IO[bytes]:
        return open(path, "rb")

    def replace(self, contents: Iterable[tuple[PurePosixPath, Content]]) -> None:
        """Writes drafts of all the files, then moves them into place in order. The caller holds a lock on them."""
        drafts: dict[str, str] = {}
        try:
            for path, content in contents:
                draft = draft_of(path)
                drafts[draft] = str(path)
                self._write(draft, content, like=drafts[draft])
            for draft, final in drafts.items():
                os.replace(draft, final)
                self._sync(_parent(final))
        except BaseException:
            for draft in drafts:
                with suppress(OSError):
                    os.unlink(draft)
            raise

    def remove(self, path: PurePosixPath | str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)
            self._sync(_parent(str(path)))

    def _write(self, path: str, content: Content, like: str) -> None:
        try:
            descriptor = os.open(path, _DRAFT, 0o666)
        except FileNotFoundError:
            self._make(_parent(path))
            descriptor = os.open(path, _DRAFT, 0o666)
        try:
            with suppress(FileNotFoundError):
                os.fchmod(descriptor, os.stat(like).st_mode & 0o777)
            if isinstance(content, bytes):
                while content:
                    content = content[os.write(descriptor, content) :]
            else:
                with open(descriptor, "wb", buffering=io.DEFAULT_BUFFER_SIZE, closefd=False) as file:
                    content(file)
            turn.sync_file(descriptor)
        finally:
            os.close(descriptor)

    def _make(self, folder: str) -> None:
        with suppress(FileExistsError):
            try:
                os.mkdir(folder)
            except FileNotFoundError:
                self._make(_parent(folder))
                os.mkdir(folder)
        self._sync(_parent(folder))

    def _sync(self, folder: str) -> None:
        if folder in self._locked:
            turn.sync(self._locked[folder])
            return
        descriptor = os.open(folder, _FOLDER)
        try:
            turn.sync(descriptor)
        finally:
            os.close(descriptor)


def _parent(path: str) -> str:
    return os.path.dirname(path) or "."


def _status(status: os.stat_result) -> FileStatus:
    return FileStatus(f"{status.st_size}:{status.st_mtime_ns}", status.st_mtime)


def failure(message: str, error: Exception) -> NbflowError:
    """Returns the error to raise. A full disk is an `Outage`, which stops a loop."""
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return Outage(message) if is_full else NbflowError(message)


def hidden_beside(path: PurePosixPath, suffix: str) -> str:
    """Returns the path of a hidden file that belongs to this one. It is text, which is much quicker to make."""
    folder, slash, name = str(path).rpartition("/")
    return f"{folder}{slash}.{name}.{suffix}"


def draft_of(path: PurePosixPath) -> str:
    """Returns a file's hidden temporary name. It never varies, so the next attempt clears what a kill has left."""
    return hidden_beside(path, "tmp")
