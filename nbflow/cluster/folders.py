"""Listing, reading and writing a project's files: the same on the driver and in an agent's copy."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import msgspec

from nbflow.cluster.messages import File
from nbflow.project.folder import RUNS_FOLDER, SETTINGS_FILE

MOST_BYTES, MOST_FILES = 200_000_000, 10_000

_LEFT_BY_SPARK = {"spark-warehouse", "metastore_db", "derby.log"}
_NEVER_SYNCED = {RUNS_FOLDER, SETTINGS_FILE, "__pycache__", "node_modules", *_LEFT_BY_SPARK}


class Stamp(NamedTuple):
    """The parts of a file's status that change when it is written."""

    size: int
    changed: int
    inode: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_size, status.st_ctime_ns, status.st_ino)


FOLDER = Stamp(0, 0, 0)


def is_never_synced(name: str) -> bool:
    return name.startswith(".") or name.endswith(".env") or name in _NEVER_SYNCED


def walk(root: Path, skip: Callable[[str], bool] = lambda _: False, above: str = "") -> Iterator[tuple[str, Stamp]]:
    """Files and folders by their path from `root`, except Python environments and whatever `skip` names."""
    with suppress(FileNotFoundError, PermissionError), os.scandir(root / above) as listing:
        entries = {entry.name: entry for entry in listing}
        if above and ("pyvenv.cfg" in entries or "conda-meta" in entries):
            return
        if above:
            yield above, FOLDER
        for name, entry in entries.items():
            if is_never_synced(name) or skip(path := above + name):
                continue
            with suppress(FileNotFoundError):
                if entry.is_file():
                    yield path, Stamp.of(entry.stat())
                elif entry.is_dir() and not (entry.is_symlink() and _is_cyclic(root / path)):
                    yield from walk(root, skip, f"{path}/")


def _is_cyclic(link: Path) -> bool:
    return link.parent.resolve().is_relative_to(link.resolve())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def read(path: Path) -> File:
    return File(b"" if path.is_dir() else path.read_bytes(), os.access(path, os.X_OK))


def make_executable(path: Path, file: File) -> None:
    if file.executable:
        path.chmod(path.stat().st_mode | 0o100)


def excess(stamps: Mapping[str, Stamp]) -> str:
    """Returns a phrase that names the limit which these files exceed and where most of them lie, or ""."""
    too_many = len(stamps) > MOST_FILES
    if not too_many and sum(stamp.size for stamp in stamps.values()) <= MOST_BYTES:
        return ""
    shares = Counter[str]()
    for path, stamp in stamps.items():
        shares[PurePosixPath(path).parts[0]] += 1 if too_many else stamp.size
    limit = f"{MOST_FILES:,} files" if too_many else f"{MOST_BYTES // 10**6} MB"
    return f"more than {limit}, most of it in {shares.most_common(1)[0][0]}"


def replace_path(json: bytes, old: str, new: str) -> bytes:
    """Returns the JSON text with the path `old` replaced by `new`."""
    return json.replace(msgspec.json.encode(old)[1:-1], msgspec.json.encode(new)[1:-1])
