"""Where files are kept: the local disk, or the file system of an fsspec URL."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from nbflow.in_notebook.saving.disk import Disk
from nbflow.model.listings import FileStatus

if TYPE_CHECKING:
    from nbflow.in_notebook.saving.remote import Remote

Storage: TypeAlias = "Disk | Remote"

UNFINISHED = ".nbflow-unfinished"
REWRITTEN = ".nbflow-rewritten"


def open_storage(place: str) -> tuple[Storage, PurePosixPath]:
    """The storage of an absolute path or a URL, and the path inside it."""
    if "://" not in place:
        return Disk(), PurePosixPath(place)
    from nbflow.in_notebook.saving.remote import Remote

    remote = Remote(place)
    return remote, remote.root


def unfinished(storage: Storage, root: PurePosixPath) -> dict[str, bool]:
    """The partitions of a save to several that was cut off, by folder. True if it was to replace their rows."""
    content = storage.read(root / UNFINISHED)
    return msgspec.json.decode(content, type=dict[str, bool]) if content else {}


def rewritten(storage: Storage, root: PurePosixPath) -> dict[str, FileStatus]:
    """For each folder whose file was rewritten only to widen it: its stamp after that, and its time before."""
    content = storage.read(root / REWRITTEN)
    return msgspec.json.decode(content, type=dict[str, FileStatus]) if content else {}
