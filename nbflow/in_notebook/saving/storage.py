"""Where files are kept: the local disk, or the file system of an fsspec URL."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from nbflow.in_notebook.saving.disk import Disk
from nbflow.in_notebook.tracking import effects
from nbflow.model.data_sets.listings import FileStatus
from nbflow.model.errors import NbflowError
from nbflow.model.locations import passwords
from nbflow.model.receipts import DataSet

if TYPE_CHECKING:
    from nbflow.in_notebook.saving.remote import Remote

Storage: TypeAlias = "Disk | Remote"

MANIFEST = ".nbflow"
UNFINISHED = ".nbflow-unfinished"
REWRITTEN = ".nbflow-rewritten"


@lru_cache(maxsize=256)
def path_of(*parts: PurePosixPath | str) -> PurePosixPath:
    """Joins a path that every save to a data set needs. Making one costs more than most system calls."""
    return PurePosixPath(*parts)


def open_storage(place: str) -> tuple[Storage, PurePosixPath]:
    """The storage of an absolute path or a URL, and the path inside it."""
    if "://" not in place:
        return Disk(), path_of(place)
    from nbflow.in_notebook.saving.remote import Remote

    remote = Remote(place)
    return remote, remote.root


@contextmanager
def read_errors(data_set: DataSet, location: str) -> Iterator[None]:
    """Names the data set in any error, and keeps nbflow's own reads out of the task's effects."""
    try:
        with effects.ignored():
            yield
    except NbflowError:
        raise
    except Exception as error:  # each fsspec package has errors of its own
        cause = str(error) or type(error).__name__
        for password in passwords(location):
            cause = cause.replace(password, "***")
        raise NbflowError(f"Could not read {data_set}: {cause}") from None


def unfinished(storage: Storage, root: PurePosixPath) -> dict[str, bool]:
    """The partitions of a save to several that was cut off, by folder. True if it was to replace their rows."""
    content = storage.read(path_of(root, UNFINISHED))
    return msgspec.json.decode(content, type=dict[str, bool]) if content else {}


def rewritten(storage: Storage, root: PurePosixPath) -> dict[str, FileStatus]:
    """For each folder whose file was rewritten only to widen it: its stamp after that, and its time before."""
    content = storage.read(root / REWRITTEN)
    return msgspec.json.decode(content, type=dict[str, FileStatus]) if content else {}
