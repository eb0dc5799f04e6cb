"""Saving to one file, or to a data set: a folder with one file for each partition.

Readers take a data set's columns from the first of its files, so all of them have the same schema. The manifest
vouches for that. A save to one partition that fits the manifest touches that partition alone, under a shared lock.
Any other takes the lock for itself, works the schema out from the files, and brings them all up to it.
"""

import random
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import PurePosixPath
from typing import IO, NamedTuple

import msgspec
import pyarrow as pa

from nbflow.in_notebook.saving.columns import conform, values_of
from nbflow.in_notebook.saving.disk import Content, draft_of, hidden_beside
from nbflow.in_notebook.saving.formats import FORMATS, Format
from nbflow.in_notebook.saving.merge import check_key, merge
from nbflow.in_notebook.saving.partitions import Levels, parse_folders
from nbflow.in_notebook.saving.rows import Batch, Rows
from nbflow.in_notebook.saving.storage import (
    MANIFEST,
    REWRITTEN,
    UNFINISHED,
    open_storage,
    path_of,
    rewritten,
    unfinished,
)
from nbflow.in_notebook.saving.widening import TypeConflict, check_distinct, widen_schema, with_maps
from nbflow.model.data_sets.listings import FileStatus
from nbflow.model.errors import NbflowError, WriteConflict
from nbflow.model.locations import PART, SUFFIXES
from nbflow.model.receipts import Restamp, Written

MOST_KEY_WIDENINGS = 25
"""How often the new keys of one dict have a data set rewritten. The last time, it becomes a map, which takes any."""

_SMALL_BYTES = 100_000
_MOST_TRIES = 30  # while other machines are rewriting the same file in a bucket
_NO_COLUMNS = pa.schema([])


class Manifest(msgspec.Struct, frozen=True):
    """The schema that all files have. It is absent while they may differ, so the next save finishes the job."""

    format: str
    partition: tuple[str, ...]
    schema: bytes
    key_widenings: dict[str, int] = {}  # by the dotted name of the dict
    kinds: tuple[str, ...] = ()  # of the partition's values, for `load`

    @property
    def columns(self) -> pa.Schema:
        return _parsed_schema(self.schema)


class _Upserted(NamedTuple):
    keys: int | None = None
    into_empty: bool = False
    held: int = 0


def write(rows: Rows, refusal: str) -> Written:
    """If `refusal` is given, an upsert raises it when one of its keys exists."""
    for tries in range(1, _MOST_TRIES):
        try:
            return _Writer(rows, refusal).write()
        except WriteConflict:
            time.sleep(random.uniform(0, 0.1 * tries))
    return _Writer(rows, refusal).write()


class _Writer:
    def __init__(self, rows: Rows, refusal: str) -> None:
        self._rows, self._refusal, self._destination = rows, refusal, rows.destination
        self._storage, self._root = open_storage(self._destination.resolved())
        self._format = FORMATS[self._destination.format]
        self._file_name = f"{PART}.{self._destination.format}"
        self._paths = {partition: self._path(partition) for partition in rows.partitions}
        self._upserted: dict[Levels, _Upserted] = {}
        self._unfinished: dict[str, bool] = {}

    def write(self) -> Written:
        destination = self._destination
        if not self._rows.count and (destination.key or destination.partition_columns):
            stamps = {partition: self._storage.stamp(path) for partition, path in self._paths.items()}
            return Written(tuple(self._rows.receipt(name, stamp, not stamp) for name, stamp in stamps.items()))
        if destination.is_one_file:
            return self._to_file()
        if destination.partition_names and len(self._paths) == 1:
            with self._storage.lock(self._root, shared=True):
                if written := self._to_fitting_partition():
                    return written
        with self._storage.lock(self._root):
            return self._to_data_set()

    def _path(self, partition: Levels) -> PurePosixPath:
        if self._destination.is_one_file:
            return self._root
        return self._root.joinpath(*(level.folder for level in partition), self._file_name)

    def _folder(self, path: PurePosixPath) -> str:
        return str(path.parent.relative_to(self._root))

    def _to_file(self) -> Written:
        with self._storage.lock(self._root.parent):
            if self._storage.is_folder(self._root):
                raise NbflowError(
                    f"{self._destination.target()} is a folder. Pass partition= to replace one part of it, "
                    "or save to another name."
                )
            self._storage.replace(self._contents(self._common_schema(map(self._schema_of, self._surviving()))))
            return self._finish()

    def _to_fitting_partition(self) -> Written | None:
        [path] = self._paths.values()
        manifest = self._manifest()
        if not manifest or not self._fits(schema := manifest.columns):
            return None
        if (cut_off := unfinished(self._storage, self._root)) and self._folder(path) in cut_off:
            return None
        with self._storage.lock(path.parent) as is_new:
            if not is_new:
                self._data_files(path.parent)
            self._storage.replace(self._contents(schema))
            return self._finish()

    def _to_data_set(self) -> Written:
        self._unfinished = unfinished(self._storage, self._root)
        manifest = self._manifest()
        if manifest and self._fits(manifest.columns):
            for path in self._paths.values():
                self._data_files(path.parent)
            self._publish(self._contents(manifest.columns))
            return self._finish()

        own = set(map(str, self._paths.values()))
        others = [PurePosixPath(path) for path in self._data_files(self._root) if path not in own]
        schemas = {path: self._schema_of(path) for path in others}
        schema = self._common_schema([*schemas.values(), *map(self._schema_of, self._surviving())])
        key_widenings: dict[str, int] = {}
        if manifest and others:
            schema, key_widenings = self._with_maps(schema, manifest)
        outdated = [path for path in others if schemas[path] != schema]
        check_distinct([*schema.names, *self._destination.partition_names])
        before = self._statuses(outdated)

        def contents() -> Iterator[tuple[PurePosixPath, Content]]:
            yield from self._contents(schema)
            for path in outdated:
                yield path, self._content(schema, self._read(path))
            self._storage.remove(self._root / MANIFEST)  # only now, so that a refusal leaves it

        self._publish(contents())
        restamps = self._note_rewrites(before)
        if self._destination.partition_names:
            layout = (self._destination.format, self._destination.partition_names)
            kinds = (manifest and others and manifest.kinds) or tuple(level.kind for level in self._rows.partitions[0])
            content = msgspec.json.encode(Manifest(*layout, bytes(schema.serialize()), key_widenings, kinds))
            self._storage.replace([(self._root / MANIFEST, content)])
        return self._finish(restamps)

    def _statuses(self, paths: list[PurePosixPath]) -> dict[PurePosixPath, FileStatus]:
        files = (self._storage.listing(self._root) if paths else None) or {}
        return {path: files[str(path.relative_to(self._root))] for path in paths}

    def _note_rewrites(self, before: dict[PurePosixPath, FileStatus]) -> tuple[Restamp, ...]:
        """Keeps the times that the files had, from which `missing` tells when their rows were fetched."""
        if not before:
            self._storage.remove(draft_of(self._root / REWRITTEN))  # a kill may have left it
            return ()
        noted, restamps = rewritten(self._storage, self._root), []
        for path, status in before.items():
            restamps.append(restamp := self._restamp(path, status.stamp))
            earlier = noted.get(self._folder(path), status)
            first = earlier if earlier.stamp == status.stamp else status
            noted[self._folder(path)] = FileStatus(restamp.after, first.modified)
        self._storage.replace([(self._root / REWRITTEN, msgspec.json.encode(noted))])
        return tuple(restamps)

    def _with_maps(self, wider: pa.Schema, manifest: Manifest) -> tuple[pa.Schema, dict[str, int]]:
        """Returns the schema, with a map for each dict that keeps getting new keys, and the manifest's new counts."""
        counts = dict(manifest.key_widenings)

        def becomes_map(name: str) -> bool:
            counts[name] = counts.get(name, 0) + 1
            return counts[name] >= MOST_KEY_WIDENINGS

        kinds = dict(zip(wider.names, wider.types, strict=True))
        for field in manifest.columns:
            if field.name in kinds and field.name not in self._destination.declared:
                kinds[field.name] = with_maps(field.type, kinds[field.name], field.name, becomes_map)
        return pa.schema(kinds), counts

    def _publish(self, contents: Iterable[tuple[PurePosixPath, Content]]) -> None:
        """While several partitions take their places, a file lists them, and if it stays none of them counts."""
        own = dict.fromkeys(map(self._folder, self._paths.values()), not self._destination.key)

        def marked() -> Iterator[tuple[PurePosixPath, Content]]:
            yield from contents
            if len(own) > 1:  # every draft is written, and none is in place yet
                self._storage.replace([(self._root / UNFINISHED, msgspec.json.encode(self._unfinished | own))])

        self._storage.replace(marked())
        if remaining := {folder: replacing for folder, replacing in self._unfinished.items() if folder not in own}:
            self._storage.replace([(self._root / UNFINISHED, msgspec.json.encode(remaining))])
        elif len(own) > 1 or self._unfinished:
            self._storage.remove(self._root / UNFINISHED)

    def _finish(self, restamps: tuple[Restamp, ...] = ()) -> Written:
        receipts = []
        for partition, path in self._paths.items():
            if not self._destination.key:
                self._storage.remove(_tombstones_of(path))
            keys, into_empty, held = self._upserted.get(partition, _Upserted())
            receipt = self._rows.receipt(partition, self._storage.stamp(path), into_empty, keys)
            receipts.append(msgspec.structs.replace(receipt, held=held) if held else receipt)
        return Written(tuple(receipts), restamps)

    def _restamp(self, path: PurePosixPath, before: str) -> Restamp:
        partition = parse_folders(path.relative_to(self._root).parts[:-1])
        return Restamp(self._destination.data_set(), partition, before, self._storage.stamp(path))

    def _manifest(self) -> Manifest | None:
        # The only file of a data set is replaced whole, columns and all.
        if self._destination.partition_names and (content := self._storage.read(path_of(self._root, MANIFEST))):
            with suppress(msgspec.DecodeError):
                manifest = msgspec.json.decode(content, type=Manifest)
                if (manifest.format, manifest.partition) == (
                    self._destination.format,
                    self._destination.partition_names,
                ):
                    return manifest
        return None

    def _fits(self, schema: pa.Schema) -> bool:
        try:
            return bool(self._widened(schema) == schema)
        except TypeConflict:
            return False

    def _widened(self, schema: pa.Schema) -> pa.Schema:
        return widen_schema(schema, self._rows.stored_schema, self._destination.declared)

    def _common_schema(self, schemas: Iterable[pa.Schema]) -> pa.Schema:
        """Returns the schema that holds the new rows and those of files with these schemas."""
        common, new = _NO_COLUMNS, self._rows.stored_schema
        # After a kill, some files may already hold as text what others still hold as numbers.
        declared = pa.schema(
            field
            for field in new
            if any(f"{name}.".startswith(f"{field.name}.") for name in self._destination.declared)
        )
        try:
            for schema in schemas:
                if schema != common:
                    common = widen_schema(common, widen_schema(schema, declared, self._destination.declared))
            return self._widened(common)
        except TypeConflict as conflict:
            if self._rows.count and conflict.path[0] in new.names and not self._destination.partition_columns:
                first = next(self._rows.batches(self._destination.partition))
                raise conflict.pointing(values_of(first.table[conflict.path[0]]), 1) from None
            raise

    def _surviving(self) -> list[PurePosixPath]:
        """Returns the files being replaced whose schema still counts: in an upsert, or when there are no rows."""
        return list(self._paths.values()) if self._destination.key or not self._rows.count else []

    def _contents(self, schema: pa.Schema) -> Iterator[tuple[PurePosixPath, Content]]:
        if not self._destination.key:
            self._check_replacing()
        for partition, path in self._paths.items():
            if self._destination.key:
                yield from self._upsert(partition, path, schema)
            elif schema.names:  # readers refuse a file with no columns
                content = self._content(schema, (batch.table for batch in self._rows.batches(partition)))
                yield path, _in_memory(content) if self._rows.size <= _SMALL_BYTES else content

    def _check_replacing(self) -> None:
        """Refuses to wipe rows that the caller may not know of."""
        destination = self._destination
        for partition, path in self._paths.items():
            if not self._rows.count and self._has_rows(path):
                destination.check_emptying()
            is_guarded = destination.partition_columns and not destination.replace
            if is_guarded and not self._unfinished.get(self._folder(path)) and self._has_rows(path):
                destination.check_replacing(partition)

    def _upsert(
        self, partition: Levels, path: PurePosixPath, schema: pa.Schema
    ) -> Iterator[tuple[PurePosixPath, Content]]:
        old = pa.concat_tables(self._read(path))
        check_key(old, self._destination)
        tombstones_path = PurePosixPath(_tombstones_of(path))
        if not self._storage.stamp(path):  # whoever deleted the file wanted to start again
            self._storage.remove(tombstones_path)
        tombstones = None
        if self._destination.newest:
            found = pa.concat_tables(self._read(tombstones_path, FORMATS["parquet"]))
            if set(found.column_names) == {*self._destination.row_key, self._destination.newest}:
                tombstones = found
        batches = [_conformed(batch, schema) for batch in self._rows.batches(partition)]
        merged = merge(conform(old, schema), tombstones, batches, self._destination)
        if self._refusal and merged.matched:
            raise NbflowError(self._refusal)
        self._upserted[partition] = _Upserted(merged.keys, not len(old), len(merged.table))
        if merged.tombstones is not None:  # first, since a key's row overrules its tombstone
            yield tombstones_path, partial(FORMATS["parquet"].write, merged.tombstones.schema, [merged.tombstones])
        yield path, self._content(schema, [merged.table])

    def _content(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> Callable[[IO[bytes]], None]:
        def write(file: IO[bytes]) -> None:
            self._format.write(schema, (conform(table, schema) for table in tables if len(table)), file)

        return write

    def _schema_of(self, path: PurePosixPath) -> pa.Schema:
        with closing(self._read(path)) as tables:
            return next(tables).schema

    def _has_rows(self, path: PurePosixPath) -> bool:
        with closing(self._read(path)) as tables:
            return any(map(len, tables))

    def _read(self, path: PurePosixPath, format: Format | None = None) -> Generator[pa.Table, None, None]:
        """The file's tables, of which the first has no rows."""
        try:
            with self._storage.open(path) as file:
                if file.read(1):
                    file.seek(0)
                    yield from (format or self._format).read(file)
                    return
        except FileNotFoundError:
            pass
        except (ValueError, msgspec.DecodeError) as error:
            raise NbflowError(
                f"{path} can't be read as {self._destination.format}: {error}. Mend or move it."
            ) from None
        yield pa.Table.from_batches([], _NO_COLUMNS)

    def _data_files(self, folder: PurePosixPath) -> list[str]:
        """Lists the files that readers see, and refuses one that `save` did not write.

        They stay text, because making a path of each takes longer than listing it.
        """
        found, wanted, root = [], self._destination.partition_names, str(self._root)
        for path in self._storage.files(str(folder)):
            *folders, name = parts = path.removeprefix(root).lstrip("/").split("/")
            if not name.endswith(tuple(SUFFIXES)) or any(part.startswith((".", "_")) for part in parts):
                continue
            names = tuple(folder.partition("=")[0] for folder in folders if "=" in folder)
            if names != wanted:
                raise NbflowError(
                    f"{self._root} is partitioned by {', '.join(names) or 'nothing'}, but this save is by "
                    f"{', '.join(wanted) or 'nothing'}. Nothing was saved. Pass the same names, in that order, in "
                    "partition=, or save to another folder."
                )
            if name != self._file_name or len(names) != len(folders):
                raise NbflowError(
                    f"{path} is not part of a {self._destination.format} data set that save wrote, so nothing was "
                    "saved. Move it away, or save to another folder."
                )
            found.append(path)
        return sorted(found)


@lru_cache(maxsize=16)
def _parsed_schema(content: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(content))


def _in_memory(write: Callable[[IO[bytes]], None]) -> bytes:
    """Returns a small file's bytes, which then take one system call."""
    sink = pa.BufferOutputStream()
    write(sink)
    return bytes(sink.getvalue())


def _tombstones_of(path: PurePosixPath) -> str:
    """Returns the path of a partition's deleted keys: a Parquet file whose name no reader's pattern matches."""
    return hidden_beside(path, "deleted")


def _conformed(batch: Batch, schema: pa.Schema) -> Batch:
    """Returns the batch under the schema, with each column that it lacks marked as absent from every row."""
    everywhere = pa.nulls(len(batch.table)).is_null()
    lacking = dict.fromkeys(set(schema.names).difference(batch.table.column_names), everywhere)
    return batch._replace(table=conform(batch.table, schema), absent=batch.absent | lacking)
