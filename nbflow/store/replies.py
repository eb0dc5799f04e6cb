"""Recorded replies on disk: a run's transcripts, and the folder that `--record` fills.

Both kinds of file are a series of entries. An entry is a length, a checksum, and a record in MessagePack.
"""

import os
import shutil
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nbflow.model.errors import NbflowError
from nbflow.model.keys import keyed_digest
from nbflow.model.replies import RecordedReply, TranscriptEnd, TranscriptIndex
from nbflow.project.folder import Project
from nbflow.store import locks

LIFETIME = 7 * 24 * 3600

_PREFIX = struct.Struct("<QI")
_REPLY_FILES = "[0-9a-f]*-*-*[0-9]"  # of `ReplyRecording`, without its drafts

_decode = msgspec.msgpack.Decoder(RecordedReply | TranscriptEnd).decode


def encode_entry(entry: RecordedReply | TranscriptEnd) -> bytes:
    packed = msgspec.msgpack.encode(entry)
    return _PREFIX.pack(len(packed), zlib.crc32(packed)) + packed


def read_entries(path: Path, offset: int = 0) -> Iterator[tuple[int, RecordedReply | TranscriptEnd | None]]:
    """Yields each entry with its offset. A damaged entry is None, and is the last."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(offset)
        while offset < size:
            length, checksum = _PREFIX.unpack(file.read(_PREFIX.size).ljust(_PREFIX.size, b"\0"))
            packed = file.read(min(length, size))
            if not packed or zlib.crc32(packed) != checksum:
                yield offset, None
                return
            yield offset, _decode(packed)
            offset = file.tell()


def read_reply(path: Path, offset: int = 0) -> RecordedReply | None:
    """Returns None if the reply is missing or damaged."""
    _, entry = next(read_entries(path, offset), (offset, None))
    return entry if isinstance(entry, RecordedReply) else None


def reply_offsets(path: Path) -> list[int]:
    """Where a transcript's replies lie, in the order that they arrived."""
    index = read_index(path)
    return sorted(offset for sent in index.offsets.values() for offset in sent) if index else []


def read_index(path: Path) -> TranscriptIndex | None:
    """Rejected replies are left out. A transcript from which a reply was withheld is not whole."""
    offsets: dict[str, list[int]] = {}
    fetched, end, withheld = 0.0, None, False
    for offset, entry in read_entries(path):
        end = entry if isinstance(entry, TranscriptEnd) else None
        if isinstance(entry, RecordedReply):
            earlier = offsets.setdefault(entry.request, [])
            if entry.retry and earlier:
                earlier.pop()
            earlier.append(offset)
            fetched = fetched or entry.fetched
            withheld = withheld or bool(entry.secret)
    if not offsets:
        return None
    return TranscriptIndex(offsets, fetched, replace(end, whole=False) if end and withheld else end)


def write_private(path: Path, content: bytes, append: bool = False) -> None:
    flags = os.O_WRONLY | (os.O_APPEND if append else os.O_CREAT | os.O_TRUNC)
    try:
        descriptor = os.open(path, flags, 0o600)
    except FileNotFoundError:
        _make_private_folder(path.parent)
        descriptor = os.open(path, flags, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)


def _make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


class Transcripts:
    """A run's transcripts: a folder for each process's task, and in it a file for each item."""

    def __init__(self, project: Project, run: str) -> None:
        self.folder = _transcripts_folder(project) / run

    @staticmethod
    def runs(project: Project) -> list[str]:
        """Returns the ids of the runs that have transcripts, newest first."""
        return sorted((folder.name for folder in _transcripts_folder(project).glob("*")), reverse=True)

    def path(self, task: str, item: str) -> Path:
        return self.folder.joinpath(task, item)

    def items(self, task: str) -> set[str]:
        return {path.name for path in (self.folder / task).glob("*")}

    def paths(self) -> dict[str, Path]:
        """Returns every transcript, by its item's id."""
        return {path.name: path for path in self.folder.glob("*/*")}

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths().values())

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


def transcript_key(project: Project) -> bytes:
    """Tasks get this in place of the project's own key, since they may run on other machines."""
    return keyed_digest(project.digest_key(), "replies").encode()


def remove_expired(project: Project) -> None:
    """Removes the transcripts of each task that has begun none for seven days, unless its run is under way."""
    cutoff = time.time() - LIFETIME
    for run in _transcripts_folder(project).glob("*"):
        with suppress(OSError):  # another process is removing them, or the folder is not empty yet
            expired = [task for task in run.iterdir() if task.stat().st_mtime < cutoff]
            if expired and not ((project.runs / run.name).is_dir() and locks.is_alive(project.runs / run.name)):
                for task in expired:
                    shutil.rmtree(task)
                run.rmdir()


def _transcripts_folder(project: Project) -> Path:
    # Apart from the runs' own folders, which people open and share.
    return project.runs / ".replies"


class Caller(msgspec.Struct, frozen=True):
    """Who sent a request, in terms that hold from one run to the next."""

    names: str  # a digest of the names of the task and those above it
    positions: str  # and of their positions among their siblings
    ordinal: int  # how many equal requests it had sent before


class ReplyRecording:
    """The folder of `--record`: a folder for each distinct request, and in it a file for each time it was sent."""

    def __init__(self, folder: Path, create: bool, began: float) -> None:
        """Files from before `began`, the time of the run's first attempt, are other runs'."""
        self._folder = folder
        self._began = began
        self._older: dict[str, dict[str, list[Path]]] = {}  # other runs' files, by request and by the caller's names
        salt = folder / "salt"
        try:
            if create and not salt.exists():
                draft = folder / f".salt.{os.getpid()}"
                write_private(draft, os.urandom(16).hex().encode())
                with suppress(FileExistsError):  # of two runs, the first one wins
                    os.link(draft, salt)
                draft.unlink()
            self._salt = salt.read_bytes().strip()[:64] if salt.exists() else b""
        except OSError as error:
            raise NbflowError(f"Can't use {folder} for recorded replies: {error.strerror}.") from None

    def add(self, caller: Caller, reply: RecordedReply) -> None:
        # An earlier run may have had this caller in another position, as in a list of dates that moves every day.
        for older in self._older_files(reply.request, caller).pop(caller.names, ()):
            older.unlink(missing_ok=True)
        self.write(caller, reply)
        # An earlier attempt may have sent this request more often.
        while (later := self._path(reply.request, caller := replace(caller, ordinal=caller.ordinal + 1))).exists():
            later.unlink()

    def _older_files(self, request: str, caller: Caller) -> dict[str, list[Path]]:
        if request not in self._older:
            self._older[request] = {}
            for path in self._path(request, caller).parent.glob(_REPLY_FILES):
                with suppress(FileNotFoundError):  # another run is replacing it too
                    if path.stat().st_mtime < self._began:
                        self._older[request].setdefault(path.name.partition("-")[0], []).append(path)
        return self._older[request]

    def write(self, caller: Caller, reply: RecordedReply) -> None:
        path = self._path(reply.request, caller)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        write_private(draft, encode_entry(replace(reply, request=path.parent.name)))
        draft.replace(path)

    def find(self, caller: Caller, request: str) -> RecordedReply | None:
        """Prefers the caller's own reply, but another's will do: any worker may be the one to fill a shared cache."""
        if (exact := self._path(request, caller)).exists():
            return read_reply(exact)

        def likeness(path: Path) -> tuple[bool, bool, int, float]:
            names, positions, ordinal = path.name.split("-")
            distance = abs(int(ordinal) - caller.ordinal)
            return names == caller.names, positions == caller.positions, -distance, path.stat().st_mtime

        nearest = max(exact.parent.glob(_REPLY_FILES), key=likeness, default=None)
        return read_reply(nearest) if nearest else None

    def _path(self, request: str, caller: Caller) -> Path:
        return self._folder / keyed_digest(self._salt, request) / f"{caller.names}-{caller.positions}-{caller.ordinal}"
