"""Observes, through Python's audit events, the files that a task writes and the requests that an item sends."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from enum import Enum, auto
from pathlib import Path
from types import FrameType
from typing import Any

from nbflow.compat.pandas import report_parquet_writes
from nbflow.in_notebook.connection import DriverConnection, ProjectCopy
from nbflow.in_notebook.tracking import libraries
from nbflow.in_notebook.tracking.transcripts import Transcript
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import FileOpened, Saved, Sent
from nbflow.model.receipts import Mode, Receipt, holds_rows
from nbflow.model.tasks import ANY_FILE
from nbflow.project.files import file_stamp

CONSUMED = "moved or removed a file"

_MOST_READS = 20
_SYSTEM = ("/dev/", "/proc/", "/sys/", "/etc/", "/usr/share/", os.path.dirname(os.__file__))  # noqa: PTH120
_LIBRARY_PARTS = ("-packages/", "/__pycache__", "/.cache/", "/.config/", "/.ipython/")
_WRAPPERS = ("nbflow.compat.wrapping", "nbflow.in_notebook.tracking.native_code")
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")  # the user may hand them a library's function
_SAFE_METHODS = (b"GET ", b"HEAD ", b"OPTIONS ", b"CONNECT ")


AuditHandlers = Mapping[str, Callable[..., None]]
"""By the name of an audit event, a function of its arguments."""


class OpenedFor(Enum):
    """What a file is opened for."""

    READ = auto()
    APPEND = auto()
    REPLACE = auto()  # its content is dropped
    CREATE = auto()  # it must not exist
    UPDATE = auto()  # any content stays, and may be written over

    @classmethod
    def of(cls, flags: int) -> "OpenedFor":
        if not flags & (os.O_WRONLY | os.O_RDWR):
            return cls.READ
        if flags & os.O_APPEND:
            return cls.APPEND
        if flags & os.O_TRUNC:
            return cls.REPLACE
        return cls.CREATE if flags & os.O_EXCL else cls.UPDATE


class Effects:
    """What one attempt at an item has done by itself, as opposed to through `save` and `Api.rows`."""

    __slots__ = ("_read", "_task", "_written", "fetched", "outside", "transcript", "unknown")

    def __init__(self, transcript: Transcript, task: Callable[[], tuple[DriverConnection, str]]) -> None:
        """`task` gives the connection to the driver, and the id to name in a request."""
        self._task = task
        self.transcript = transcript
        self.outside = ""  # the first thing that running it again would do twice
        self.unknown = ""  # a connection or a program that it has started
        self.fetched = False  # it has asked a server for data
        self._read: set[str] = set()  # files and folders
        self._written: dict[str, tuple[Mode, int]] = {}  # with the size that an appended file had before

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(self._read) if len(self._read) <= _MOST_READS else (ANY_FILE,)

    @property
    def wrote(self) -> bool:
        return bool(self._written)

    @property
    def added_rows(self) -> str:
        """A file of rows that it has made longer, or ""."""
        appended = (receipt for mode, receipt in self.receipts() if mode == Mode.APPEND)
        return next((receipt.data_set.location for receipt in appended if receipt.adds_rows), "")

    @property
    def repeats_harm(self) -> bool:
        """Whether starting over would do something twice."""
        added = any(mode in (Mode.APPEND, Mode.UPDATE) for mode, _ in self._written.values())
        return bool(self.outside or self.unknown or added)

    def receipts(self) -> Iterator[tuple[Mode, Receipt]]:
        """One for each file or folder that it wrote and left."""
        for path, (mode, start) in self._written.items():
            if stamp := file_stamp(Path(path), start):
                yield mode, Receipt.of_file(_in_project(path), stamp)

    def pass_on(self, outer: "Effects") -> None:
        """Skipping the item around this one would skip this one too."""
        outer.unknown = outer.unknown or self.unknown
        outer.fetched |= self.fetched or self.transcript.fetched_live
        outer._read |= self._read

    def note_read(self, path: str) -> None:
        self._read.add(path)

    def note_write(self, path: str, mode: Mode) -> None:
        if mode == Mode.WRITE and path in self._read:
            mode = Mode.UPDATE
        if path and path not in self._written:
            size = Path(path).stat().st_size if mode == Mode.APPEND and Path(path).exists() else 0
            if mode == Mode.APPEND and holds_rows(path):
                with ignored():
                    driver, task = self._task()
                    driver.ask(Saved(task, mode, (Receipt.of_opening(_in_project(path), size),)))
            self._written[path] = mode, size

    def note_sent(self, effect: str) -> None:
        self.outside = self.outside or effect

    # The handlers of audit events.

    def opened(self, file: Any, _: Any, flags: int) -> None:
        path = users_path(file)
        if not path or path in self._written or not called_by_user():
            return
        match OpenedFor.of(flags):
            case OpenedFor.READ:
                self.note_read(path)
            case OpenedFor.APPEND:
                self.note_write(path, Mode.APPEND)
            case OpenedFor.UPDATE | OpenedFor.CREATE if Path(path).exists():
                self.note_write(path, Mode.UPDATE)
            case _:
                self.note_write(path, Mode.WRITE)

    def listed(self, folder: Any) -> None:
        if (path := users_path(folder)) and called_by_user():
            self.note_read(path)

    def made_folder(self, folder: Any, *_: Any) -> None:
        if (path := users_path(folder)) and not Path(path).exists() and called_by_user():
            self.note_write(path, Mode.FOLDER)

    def renamed(self, source: Any, target: Any, *_: Any) -> None:
        if (path := users_path(target)) and called_by_user():
            if not self._written.pop(users_path(source), None):
                self.outside = self.outside or CONSUMED
            self.note_write(path, Mode.FOLDER if Path(source).is_dir() else Mode.WRITE)

    def removed(self, file: Any, *_: Any) -> None:
        path = users_path(file)
        if path in self._read and path not in self._written:
            self.outside = self.outside or CONSUMED

    def sent(self, connection: Any, data: Any) -> None:
        """A request's head and its body are sent apart."""
        line = data[: data.find(b"\r\n", 0, 65536)] if isinstance(data, bytes) else b""
        if line.endswith((b" HTTP/1.1", b" HTTP/1.0")):
            self.transcript.other_requests = True
            if line.startswith(_SAFE_METHODS):
                self.fetched = True
            else:
                self.note_sent(f"sent a {line.partition(b' ')[0].decode('latin-1')} request to {connection.host}")

    def mailed(self, *_: Any) -> None:
        self.unknown = self.unknown or "smtplib"
        self.note_sent("sent mail")


class TaskEffects(Effects):
    """What a task's process does outside any item. The driver stamps the files that it wrote once it has ended."""

    def __init__(self, driver: Callable[[], DriverConnection]) -> None:
        transcript = Transcript(driver, "", replay=False, replay_failed=False)
        super().__init__(transcript, lambda: (driver(), driver().task_context.task))
        self._driver = driver
        self._has_sent = False

    def note_read(self, path: str) -> None:
        if path not in self._read and len(self._read) <= _MOST_READS and path.isprintable():
            named = _in_project(path) if len(self._read) < _MOST_READS else ANY_FILE
            with ignored(), suppress(NbflowError):
                self._driver().tell(FileOpened(self._driver().task_context.task, named, reads=True))
        super().note_read(path)

    def note_write(self, path: str, mode: Mode) -> None:
        if path and path not in self._written:
            super().note_write(path, mode)
            if self._written[path][0] == Mode.WRITE:  # a log that it appends to is no result
                with ignored(), suppress(NbflowError):
                    self._driver().tell(FileOpened(self._driver().task_context.task, _in_project(path)))

    def note_sent(self, effect: str) -> None:
        super().note_sent(effect)
        if not self._has_sent and not effect.startswith(("sent a PUT", "sent a DELETE")):  # those may be repeated
            self._has_sent = True
            with ignored(), suppress(NbflowError):
                self._driver().tell(Sent(self._driver().task_context.task, effect))


current: ContextVar[Effects | None] = ContextVar("nbflow_effects")


def note_read(path: str) -> None:
    if effects := current.get(None):
        effects.note_read(path)


def is_ignored() -> bool:
    return current.get(...) is None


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


_HANDLERS: AuditHandlers = {
    "open": Effects.opened,
    "os.listdir": Effects.listed,
    "os.scandir": Effects.listed,
    "os.mkdir": Effects.made_folder,
    "os.remove": Effects.removed,
    "os.rename": Effects.renamed,
    "http.client.send": Effects.sent,
    "sqlite3.connect": _connected("sqlite3"),
    "smtplib.connect": Effects.mailed,
    "ftplib.connect": _connected("ftplib"),
    "os.system": _connected("os.system"),
}


def add_audit_hook(outside_items: Callable[[], Effects | None], also: AuditHandlers) -> None:
    """Sends each event to `also`, and to the running item's effects or else those that `outside_items` returns."""
    events = {*_HANDLERS, *also}

    def wrote(file: Any) -> None:
        if effects := current.get(outside_items()):
            effects.note_write(users_path(file), Mode.WRITE)

    sees_pandas = report_parquet_writes(wrote)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal sees_pandas
        if event in events and (effects := current.get(outside_items())):
            with suppress(OSError, ValueError):  # the call itself is about to fail in the same way
                if event in also:
                    also[event](*arguments)
                if event in _HANDLERS:
                    _HANDLERS[event](effects, *arguments)
        if not sees_pandas and event == "import":
            sees_pandas = report_parquet_writes(wrote)

    sys.addaudithook(hook)


def users_path(file: Any) -> str:
    """The absolute path, or "" for a descriptor, or a file of the system or of a library."""
    if isinstance(file, int):
        return ""
    path = os.path.abspath(os.fsdecode(file or "."))  # noqa: PTH100
    return "" if path.startswith(_SYSTEM) or any(part in path for part in _LIBRARY_PARTS) else path


def called_by_user() -> bool:
    """Whether the event comes from the user's code, rather than from nbflow, an import or a logger."""
    frame: FrameType | None = sys._getframe(3)
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] in ("nbflow", "importlib", "logging", "loguru") and module not in _WRAPPERS:
            return False
        if module in _POOLS or libraries.is_users_file(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False


def _in_project(path: str) -> str:
    copy = ProjectCopy.find()
    return (copy and copy.path(path)) or path
