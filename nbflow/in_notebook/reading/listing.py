"""The partitions that a data set holds now, whoever wrote them. For files it loads neither Arrow nor pandas."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.partitions import parse_folders
from nbflow.in_notebook.saving.storage import MANIFEST, Storage, open_storage, read_errors, rewritten, unfinished
from nbflow.model.data_sets.listings import FileStatus, Listing, StoredPartition, respelled
from nbflow.model.errors import NbflowError
from nbflow.model.locations import SUFFIXES, with_login
from nbflow.model.receipts import DataSet


class _Layout(msgspec.Struct, frozen=True):
    """The part of a data set's manifest that can be read without Arrow."""

    format: str
    partition: tuple[str, ...]
    kinds: tuple[str, ...] = ()


def list_partitions(data_set: DataSet, url: str = "", axes: Mapping[str, Sequence[str]] = {}) -> Listing:
    """One listing of the files, or one grouped query. Raises NbflowError if the data set can't be reached.

    Args:
        url: Reaches a database or a bucket that needs a password.
        axes: For a table, the columns to group by, each with any values whose spelling the result should keep.
            By default, those that `save` created it to be partitioned by.
    """
    location = with_login(data_set.location, url)
    with read_errors(data_set, location):
        if data_set.format == "sql":
            from nbflow.in_notebook.saving.sql import reader

            return reader.list_partitions(Destination(location, "sql", table=data_set.table), axes)
        return _list_files(data_set, *open_storage(location))


def _list_files(data_set: DataSet, storage: Storage, root: PurePosixPath) -> Listing:
    if (files := storage.listing(root)) is None:
        if "*" in str(root):
            raise NbflowError(f"{data_set} is a pattern. Name the data set's own folder.")
        return Listing(data_set, exists=False)
    if "" in files:  # the root is a file
        if root.suffix.lower() not in SUFFIXES:
            raise NbflowError(
                f"{data_set} is not a folder, nor a file whose name ends in .parquet, .csv or .jsonl."
                " A database is named by its URL, like sqlite:///shop.db."
            )
        return Listing(data_set, names=(), partitions=[StoredPartition({}, *files[""], files=("",))])
    folders = _by_folder(data_set, files)
    layout = _layout(data_set, folders, manifest := storage.read(root / MANIFEST))
    if layout is None:
        return Listing(data_set)
    cut_off, widened, partitions = unfinished(storage, root), rewritten(storage, root), []
    for folder, paths in folders.items():
        levels = folder.split("/") if folder else []
        partition = parse_folders(levels)
        if tuple(partition) != layout.partition or len(partition) != len(levels):
            raise _foreign(data_set, paths[0], layout)
        if not manifest:
            partition = {name: respelled(text) for name, text in partition.items()}
        stamp, written = files[paths[0]]
        if len(paths) > 1:
            stamp = ",".join(files[path].stamp for path in paths)
            written = min(files[path].modified or 0 for path in paths)
        if folder in widened and widened[folder].stamp == stamp:
            written = widened[folder].modified
        partitions.append(StoredPartition(partition, stamp, written, files=tuple(paths), unfinished=folder in cut_off))
    found = msgspec.structs.replace(data_set, format=layout.format)
    return Listing(found, names=layout.partition, kinds=layout.kinds, partitions=partitions)


def truncated_files(data_set: DataSet, url: str, paths: list[str]) -> list[str]:
    """Those of the data set's files that lack Parquet's closing mark, or whose last line has no end."""
    location, found = with_login(data_set.location, url), []
    with read_errors(data_set, location):
        storage, root = open_storage(location)
        for path in paths:
            with suppress(FileNotFoundError), storage.open(root / path) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - 4))
                if size > 4 and file.read().endswith((b"PAR1", b"PARE") if path.endswith(".parquet") else b"\n"):
                    continue
            found.append(path)
    return found


def _by_folder(data_set: DataSet, files: dict[str, FileStatus]) -> dict[str, list[str]]:
    """The data files in each folder that has some."""
    folders: dict[str, list[str]] = {}
    others: dict[str, str] = {}
    for path in sorted(files):
        folder = path.rpartition("/")[0]
        if not _format_of(path):
            others[folder] = path
        elif not (path.endswith(".parquet") and files[path].stamp.startswith("0:")):  # no Parquet file is empty
            folders.setdefault(folder, []).append(path)
    for folder, path in others.items():
        if "=" in folder and folder not in folders:
            raise NbflowError(f"{data_set}/{path} is not a Parquet, CSV or JSON Lines file. Convert or move it.")
    return folders


def _layout(data_set: DataSet, folders: dict[str, list[str]], manifest: bytes | None) -> _Layout | None:
    """The files decide, since a manifest outlives them. None if nothing shows a layout."""
    noted = None
    with suppress(msgspec.DecodeError):
        noted = msgspec.json.decode(manifest or b"", type=_Layout)
    if not folders:
        return noted
    deepest = max(folders, key=lambda folder: folder.count("="))
    names = tuple(level.partition("=")[0] for level in deepest.split("/") if "=" in level)
    layout = _Layout(_format_of(folders[deepest][0]), names)
    for paths in folders.values():
        if stray := next((path for path in paths if _format_of(path) != layout.format), None):
            raise _foreign(data_set, stray, layout)
    return noted if noted and (noted.format, noted.partition) == (layout.format, names) else layout


def _format_of(path: str) -> str:
    return SUFFIXES.get(path[path.rfind(".") :].lower(), "")


def _foreign(data_set: DataSet, path: str, layout: _Layout) -> NbflowError:
    return NbflowError(
        f"{data_set}/{path} does not belong in a {layout.format} data set that is partitioned by "
        f"{', '.join(layout.partition) or 'nothing'}. Move it away, or name the data set's own folder."
    )
