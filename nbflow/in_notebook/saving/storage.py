"""Where files are kept: the local disk, or the file system of an fsspec URL."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from nbflow.in_notebook.saving.disk import Disk

if TYPE_CHECKING:
    from nbflow.in_notebook.saving.remote import Remote

Storage: TypeAlias = "Disk | Remote"

UNFINISHED = ".nbflow-unfinished"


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
