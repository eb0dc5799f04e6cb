"""Saving to one file, or to a data set: a folder with one file for each partition.

Readers take a data set's columns from whichever file they meet first, so all its files have the same schema. The
manifest vouches for that. A save that fits the manifest touches its own partition alone, under a shared lock. Any
other takes the lock for itself, works the schema out from the files, and brings them all up to it.
"""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING
from urllib.parse import unquote

import msgspec
import pyarrow as pa

from nbflow.model.errors import NbflowError
from nbflow.model.receipts import Restamp, Written
from nbflow.saving.columns import conform
from nbflow.saving.destination import SUFFIXES, Destination
from nbflow.saving.disk import Disk
from nbflow.saving.formats import FORMATS
from nbflow.saving.rows import Rows
from nbflow.saving.storage import open_storage
from nbflow.saving.upsert import upsert
from nbflow.saving.widening import Clash, check_distinct, widen_schema

if TYPE_CHECKING:
    from nbflow.saving.remote import Remote

_NOTHING = pa.Table.from_arrays([], names=[])


class Manifest(msgspec.Struct, frozen=True):
    """It is absent while the files may differ, so the save that follows a kill finishes the job."""

    format: str
    partition: tuple[str, ...]
    schema: bytes


def write(data: pa.Table, rows: Rows, refusal: str) -> Written:
    destination = rows.destination
    storage, root = open_storage(destination.resolved())
    saving = _Saving(data, destination, storage, root)
    saving.rows, saving.refusal = rows, refusal
    if destination.key and not len(data):
        saving.into_empty = not storage.stamp(saving.path)
        saving.sign()
    elif destination.is_one_file:
        saving.to_file()
    else:
        saving.to_data_set()
    return Written((saving.receipt,), tuple(saving.restamps))


class _Saving:
    rows: Rows
    refusal: str

    def __init__(self, data: pa.Table, destination: Destination, storage: "Disk | Remote", root: PurePosixPath) -> None:
        self.data, self.destination, self.storage, self.root = data, destination, storage, root
        self.format = FORMATS[destination.format]
        self.manifest = root / ".nbflow"
        folders = (level.folder for level in destination.partition)
        self.path = root if destination.is_one_file else root.joinpath(*folders, f"part-0.{destination.format}")
        self.restamps: list[Restamp] = []
        self.into_empty = False

    def sign(self) -> None:
        stamp = self.storage.stamp(self.path)
        self.receipt = self.rows.receipt(self.destination.partition, stamp, self.into_empty, len(self.data))

    def to_file(self) -> None:
        with self.storage.lock(self.path.parent):
            if self.storage.is_folder(self.path):
                raise NbflowError(
                    f"{self.destination.target()} is a folder. Pass partition= to replace one part of it, "
                    "or save to another name."
                )
            old = self._old_rows()
            self.storage.replace([(self.path, self._content(old, self._widened(old.schema)))])
            self.sign()

    def to_data_set(self) -> None:
        if self.destination.partition:
            with self.storage.lock(self.root, shared=True):
                if self._save_if_fitting():
                    return
        with self.storage.lock(self.root):
            if not self._save_if_fitting():  # another worker may have widened it while this one waited
                self._widen_and_save()

    def _save_if_fitting(self) -> bool:
        schema = self._fitting_schema()
        if schema is None:
            return False
        with self.storage.lock(self.path.parent) if self.destination.partition else nullcontext():
            self._data_files(self.path.parent)
            content = self._content(self._old_rows(), schema)
            if schema.names:
                self.storage.replace([(self.path, content)])
            self.sign()
        return True

    def _fitting_schema(self) -> pa.Schema | None:
        # The only file of a data set is replaced whole, columns and all.
        if self.destination.partition and (content := self.storage.read(self.manifest)):
            with suppress(msgspec.DecodeError, Clash):
                manifest = msgspec.json.decode(content, type=Manifest)
                schema = pa.ipc.read_schema(pa.py_buffer(manifest.schema))
                layout = (self.destination.format, self.destination.partition_names)
                if (manifest.format, manifest.partition) == layout and self._widened(schema) == schema:
                    return schema
        return None

    def _widen_and_save(self) -> None:
        schemas = {path: self._read(path).schema for path in self._data_files(self.root) if path != self.path}
        old = self._old_rows()
        schema = _NOTHING.schema
        for found in [*schemas.values(), old.schema]:
            schema = widen_schema(schema, self._as_declared(found))
        schema = self._widened(schema)
        check_distinct([*schema.names, *self.destination.partition_names])
        content = self._content(old, schema)

        def contents() -> Iterator[tuple[PurePosixPath, bytes]]:
            for path, found in schemas.items():
                if found != schema:
                    yield path, self.format.encode(conform(self._read(path), schema))
            if schema.names:  # readers refuse a file with no columns
                yield self.path, content

        self.storage.remove(self.manifest)
        before = {path: self.storage.stamp(path) for path, found in schemas.items() if found != schema}
        self.storage.replace(contents())
        self.sign()
        for path, stamp in before.items():
            levels = (folder.partition("=") for folder in path.relative_to(self.root).parts[:-1])
            partition = {name: unquote(text) for name, _, text in levels}
            self.restamps.append(Restamp(self.receipt.data_set, partition, stamp, self.storage.stamp(path)))
        if self.destination.partition:
            manifest = Manifest(self.destination.format, self.destination.partition_names, bytes(schema.serialize()))
            self.storage.replace([(self.manifest, msgspec.json.encode(manifest))])

    def _widened(self, schema: pa.Schema) -> pa.Schema:
        return widen_schema(schema, self.data.schema, self.destination.declared)

    def _as_declared(self, schema: pa.Schema) -> pa.Schema:
        """After a kill, some files may already hold as text what others still hold as numbers."""
        declared = pa.schema(field for field in self.data.schema if field.name in self.destination.declared)
        return widen_schema(schema, declared, self.destination.declared)

    def _old_rows(self) -> pa.Table:
        """What lives on from the file that is being replaced: its rows in an upsert, its columns if it is emptied."""
        if self.data.num_rows and not self.destination.key:
            return _NOTHING
        old = self._read(self.path)
        if old.num_rows and not self.data.num_rows:
            self.destination.check_emptying()
        return old

    def _content(self, old: pa.Table, schema: pa.Schema) -> bytes:
        if self.destination.key:
            merged = upsert(old, self.data, self.destination.row_key, schema)
            if self.refusal and len(merged) < len(old) + len(self.data):
                raise NbflowError(self.refusal)
            self.into_empty = not len(old)
            return self.format.encode(merged)
        return self.format.encode(conform(self.data, schema))

    def _read(self, path: PurePosixPath) -> pa.Table:
        content = self.storage.read(path)
        try:
            return self.format.decode(content) if content else _NOTHING
        except (ValueError, msgspec.DecodeError) as error:
            raise NbflowError(f"{path} can't be read as {self.destination.format}: {error}. Mend or move it.") from None

    def _data_files(self, folder: PurePosixPath) -> list[PurePosixPath]:
        """Those that readers see. One that doesn't belong would be wiped, or counted twice, so it stops the save."""
        found = []
        for path in sorted(self.storage.files(folder)):
            *folders, name = parts = path.relative_to(self.root).parts
            if path.suffix not in SUFFIXES or any(part.startswith((".", "_")) for part in parts):
                continue
            names = tuple(folder.partition("=")[0] for folder in folders if "=" in folder)
            if names != self.destination.partition_names:
                wanted = ", ".join(self.destination.partition_names) or "nothing"
                raise NbflowError(
                    f"{self.root} is partitioned by {', '.join(names) or 'nothing'}, but this save is by {wanted}. "
                    "Nothing was saved. Pass the same names, in that order, in partition=, or save to another folder."
                )
            if name != self.path.name or len(names) != len(folders):
                raise NbflowError(
                    f"{path} is not part of a {self.destination.format} data set that save wrote, so nothing was "
                    "saved. Move it away, or save to another folder."
                )
            found.append(path)
        return found
