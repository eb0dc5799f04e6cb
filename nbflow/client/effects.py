"""Observes what a loop's item does outside its process, through Python's audit events: files and requests."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from nbflow.client.transcripts import Transcript
from nbflow.model.protocol import ADDRESS_VARIABLE
from nbflow.model.receipts import OPENED, DataSet, Mode, Receipt, file_stamp
from nbflow.model.tasks import ANY_FILE

_MOST_READS = 20
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/etc/", "/usr/share/", os.path.dirname(os.__file__))  # noqa: PTH120
_LIBRARY_PARTS = ("-packages/", "/__pycache__")
_SAFE_METHODS = (b"GET ", b"HEAD ", b"OPTIONS ", b"CONNECT ")


class Effects:
    """What one attempt at an item has done by itself, as opposed to through `save` and `Api.rows`."""

    __slots__ = ("_written", "fetched", "outside", "reads", "transcript", "unknown")

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.outside = ""  # the first thing that running it again would do twice
        self.unknown = ""  # a connection or a program that it has started
        self.fetched = False  # it has asked a server for data
        self.reads: set[str] = set()  # files and folders
        self._written: dict[str, tuple[Mode, int]] = {}  # with the size that an appended file had before

    @property
    def wrote(self) -> bool:
        return bool(self._written)

    @property
    def repeats_harm(self) -> bool:
        """Whether starting over would do something twice."""
        return bool(self.outside or self.unknown or any(mode != Mode.WRITE for mode, _ in self._written.values()))

    def receipts(self) -> Iterator[tuple[Mode, Receipt]]:
        """One for each file that it wrote and left."""
        for path, (mode, start) in self._written.items():
            if stamp := file_stamp(Path(path), start if mode == Mode.APPEND else None):
                yield mode, Receipt(DataSet(path, OPENED), {}, 0, time.time(), stamp, fingerprint=stamp)

    def opened(self, file: Any, _: Any, flags: int) -> None:
        path = _users_path(file)
        if not path or path in self._written:
            return
        if not flags & (os.O_WRONLY | os.O_RDWR):
            self.note_read(path)
        elif sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] in ("logging", "loguru"):
            return
        elif flags & os.O_APPEND:
            self._written[path] = Mode.APPEND, Path(path).stat().st_size if Path(path).exists() else 0
        else:
            keeps = path in self.reads or (not flags & os.O_TRUNC and Path(path).exists())
            self._written[path] = Mode.UPDATE if keeps else Mode.WRITE, 0

    def listed(self, folder: Any) -> None:
        if not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib") and (path := _users_path(folder)):
            self.note_read(path)

    def renamed(self, source: Any, target: Any, *_: Any) -> None:
        if path := _users_path(target):
            if not self._written.pop(_users_path(source), None) and not Path(source).is_dir():
                self.outside = self.outside or "moved a file"
            self._written[path] = Mode.UPDATE if path in self.reads else Mode.WRITE, 0

    def sent(self, connection: Any, data: Any) -> None:
        """A request's head and its body are sent apart."""
        line = data[: data.find(b"\r\n", 0, 65536)] if isinstance(data, bytes) else b""
        if line.endswith((b" HTTP/1.1", b" HTTP/1.0")):
            self.transcript.other_requests = True
            if line.startswith(_SAFE_METHODS):
                self.fetched = True
            elif not self.outside:
                self.outside = f"sent a {line.partition(b' ')[0].decode('latin-1')} request to {connection.host}"

    def pass_on(self, outer: "Effects") -> None:
        """Skipping the item around this one would skip this one too."""
        outer.unknown = outer.unknown or self.unknown
        outer.fetched |= self.fetched or self.transcript.fetched_live
        for path in self.reads:
            outer.note_read(path)

    def note_read(self, path: str) -> None:
        self.reads.add(path if len(self.reads) < _MOST_READS else ANY_FILE)


current: ContextVar[Effects | None] = ContextVar("nbflow_effects", default=None)


def note_read(path: str) -> None:
    if effects := current.get():
        effects.note_read(path)


@contextmanager
def ignored() -> Iterator[None]:
    """For nbflow's own files and requests, which the ledger and the recorded replies account for."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def _connected(what: str) -> Callable[..., None]:
    def note(effects: Effects, *_: Any) -> None:
        effects.unknown = effects.unknown or what

    return note


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": Effects.opened,
    "os.listdir": Effects.listed,
    "os.scandir": Effects.listed,
    "os.rename": Effects.renamed,
    "http.client.send": Effects.sent,
    "sqlite3.connect": _connected("sqlite3"),
    "smtplib.connect": _connected("smtplib"),
    "ftplib.connect": _connected("ftplib"),
    "os.system": _connected("os.system"),
}


@cache
def start_observing() -> None:
    """An audit hook can't be removed, so a process gets one only when it has a loop."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _HANDLERS and (effects := current.get()):
            with suppress(OSError, ValueError):  # the call itself is about to fail in the same way
                _HANDLERS[event](effects, *arguments)

    sys.addaudithook(hook)


def _users_path(file: Any) -> str:
    """The absolute path, or "" for a descriptor, or a file of the system, of a library or of the driver."""
    if isinstance(file, int):
        return ""
    path = os.path.abspath(os.fsdecode(file or "."))  # noqa: PTH100
    if (address := os.environ.get(ADDRESS_VARIABLE)) and path.startswith(address):
        return ""
    return "" if path.startswith(_SYSTEM) or any(part in path for part in _LIBRARY_PARTS) else path
