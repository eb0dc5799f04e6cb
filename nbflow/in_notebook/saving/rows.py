"""The rows of one save, kept until they are written: in memory, or in a temporary file when there are many."""

import io
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from nbflow.in_notebook.saving.columns import conform, joined, strings
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.disk import failure
from nbflow.in_notebook.saving.fingerprints import fingerprint
from nbflow.in_notebook.saving.partitions import Levels
from nbflow.in_notebook.saving.widening import JSON, widen_schema
from nbflow.in_notebook.tracking import effects
from nbflow.model.errors import NbflowError
from nbflow.model.receipts import Receipt

GIVEN = "\0given"
"""In an upsert's tables, a struct with a field for each column: true where the row has it, and otherwise null."""
DELETED = "\0deleted"
"""A field of GIVEN that is true where the row removes its key."""
PARTITION = "\0partition"
"""In a table whose rows name their own partitions, each row's place in `Rows.partitions`."""
LONG_FLOATS = "\0long floats"
"""For SQL, a struct with a field for each column that had a `LongFloat`: its text, and null in the other rows."""

MOST_PARTITIONS = 50_000
MOST_IN_MEMORY = 16_000_000
BATCH_BYTES = 8_000_000

_ROUGH_BYTES = 50_000  # below this, a table's exact size is not worth working out
_LEVEL_TYPES = {"date": pa.date32(), "int": pa.int64()}


class Batch(NamedTuple):
    table: pa.Table
    absent: dict[str, pa.BooleanArray]  # in an upsert, for each column that some rows lack: true for those rows
    deleted: pa.BooleanArray | None  # with delete=: true for the rows that remove their key
    long_floats: dict[str, pa.StringArray]


class Summary(NamedTuple):
    """What a receipt says about the rows of one partition."""

    rows: int
    fingerprint: str
    nulls: dict[str, int]


class _Spilled(NamedTuple):
    offset: int
    size: int


class Rows:
    """Takes tables of differing types, and gives them back, any number of times, with types that hold them all."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.partitions: list[Levels] = [] if destination.partition_columns else [destination.partition]
        self.count = 0
        self.size = 0  # in bytes
        self._schema = pa.schema([])  # of the added tables, so with GIVEN, PARTITION and LONG_FLOATS
        self._unsorted: list[pa.Table] = []
        self._unsorted_bytes = 0
        self._pieces: dict[int, list[pa.Table | _Spilled]] = {}
        self._counts: Counter[int] = Counter()
        self._places: dict[Levels, int] = {}
        self._summaries: dict[Levels, Summary] = {}
        self._file: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            with suppress(OSError):  # on a full disk, closing fails as the write did
                self._file.close()

    def add_partition(self, partition: Levels) -> None:
        if len(self.partitions) == MOST_PARTITIONS:
            raise NbflowError(
                f"One save writes at most {MOST_PARTITIONS:,} partitions, and these rows have more values of "
                f"{', '.join(self.destination.partition_names)}. Partition by something coarser, such as the date."
            )
        self.partitions.append(partition)

    def add(self, table: pa.Table) -> int:
        """Keeps a table, and returns its size in bytes."""
        if self._unsorted_bytes > MOST_IN_MEMORY:
            self._sort(spill=True)
        known, new = self._schema, table.schema
        if self.destination.format == "sql":  # a column with a nested value in any batch is JSON in all
            nested = [field.name for field in (*known, *new) if field.type == JSON]
            new = pa.schema([field.with_type(JSON) if field.name in nested else field for field in new])
            self._schema = widen_schema(known, new, nested)
        else:
            self._schema = widen_schema(known, new)
        self._unsorted.append(table)
        size: int = table.get_total_buffer_size()
        if size > _ROUGH_BYTES:  # a slice has the buffers of the whole
            size = table.nbytes
        self.size += size
        self._unsorted_bytes += size
        self.count += len(table)
        return size

    def finish(self) -> None:
        """Checks that every value fits its column, and summarizes each partition. Call it after the last `add`."""
        self._sort(spill=False)
        self._places = {partition: place for place, partition in enumerate(self.partitions)}
        self._summaries = {partition: self._summarize(partition) for partition in self.partitions}

    @property
    def stored_schema(self) -> pa.Schema:
        """The columns, apart from those that name the partition."""
        if not self.destination.key and not self.destination.partition_columns and self.destination.format != "sql":
            return self._schema
        return pa.schema([field for field in self._schema if field.name not in (GIVEN, PARTITION, LONG_FLOATS)])

    @property
    def schema(self) -> pa.Schema:
        """The columns of the batches that iteration gives: the partition's too."""
        fields = list(self.stored_schema)
        for depth, name in enumerate(self.destination.partition_names):
            kinds = {partition[depth].kind for partition in self.partitions}
            fields.append(pa.field(name, _LEVEL_TYPES.get(kinds.pop() if len(kinds) == 1 else "", pa.string())))
        return pa.schema(fields)

    def __iter__(self) -> Iterator[Batch]:
        """The rows of all partitions, each partition's in their order."""
        schema = self.schema

        def labelled() -> Iterator[pa.Table]:
            for partition in self.partitions:
                for table in self._tables(partition):
                    for level in partition:
                        value = strings(level.name, [level.text]).cast(schema.field(level.name).type)[0]
                        table = table.append_column(level.name, pa.repeat(value, len(table)))
                    yield table

        return map(self._batch, coalesced(labelled(), BATCH_BYTES))

    def batches(self, partition: Levels) -> Iterator[Batch]:
        """The rows of one partition, without the columns that name it."""
        return map(self._batch, self._tables(partition))

    def summary(self, partition: Levels) -> Summary:
        return self._summaries[partition]

    def receipt(self, partition: Levels, stamp: str, into_empty: bool = False, rows: int | None = None) -> Receipt:
        """Returns a partition's receipt, under the write's lock. An upsert passes its count of keys as `rows`."""
        summary = self._summaries[partition]
        return Receipt(
            data_set=self.destination.data_set(),
            partition={level.name: level.text for level in partition},
            rows=summary.rows if rows is None else rows,
            time=time.time(),
            stamp=stamp,
            fingerprint=summary.fingerprint,
            nulls=summary.nulls,
            upsert=bool(self.destination.key),
            into_empty=into_empty and bool(self.destination.key),
        )

    def serialize(self, limit: int) -> bytes | None:
        """The rows for another machine, or None if they take more than `limit` bytes."""
        pieces = [(0, _serialized(pa.Table.from_batches([], self._schema)))]
        for place, partition in enumerate(self.partitions):
            for table in self._tables(partition):
                pieces.append((place, _serialized(table)))
                limit -= len(pieces[-1][1])
                if limit < 0:
                    return None
        return msgspec.msgpack.encode((self.partitions, pieces))

    @classmethod
    def deserialize(cls, content: bytes, destination: Destination) -> Self:
        rows = cls(destination)
        rows.partitions, pieces = msgspec.msgpack.decode(content, type=tuple[list[Levels], list[tuple[int, bytes]]])
        for place, piece in pieces:
            table = pa.ipc.open_stream(piece).read_all()
            rows._schema = table.schema
            rows._pieces.setdefault(place, []).append(table)
            rows._counts[place] += len(table)
            rows.count += len(table)
            rows.size += len(piece)
        rows.finish()
        return rows

    def _sort(self, spill: bool) -> None:
        """Moves the tables that are in memory to their partitions."""
        tables = [conform(table, self._schema) for table in self._unsorted if len(table)]
        self._unsorted, self._unsorted_bytes = [], 0
        if not tables:
            return
        table = joined(tables)
        pieces = _split(table) if self.destination.partition_columns else [(0, table)]
        for place, piece in pieces:
            self._pieces.setdefault(place, []).append(self._spill(piece) if spill else piece)
            self._counts[place] += len(piece)

    def _spill(self, table: pa.Table) -> _Spilled:
        try:
            if self._file is None:
                with effects.ignored():
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by __exit__)
            offset = self._file.tell()
            with pa.ipc.new_stream(self._file, table.schema) as stream:
                stream.write_table(table)
            self._file.flush()
        except OSError as error:
            raise failure(
                f"Could not keep the rows for {self.destination.target()} in {tempfile.gettempdir()}: {error}. "
                "Make room there, or set TMPDIR to another folder.",
                error,
            ) from None
        return _Spilled(offset, self._file.tell() - offset)

    def _tables(self, partition: Levels) -> Iterator[pa.Table]:
        for piece in self._pieces.get(self._places[partition], ()):
            if isinstance(piece, _Spilled):
                assert self._file
                piece = pa.ipc.open_stream(os.pread(self._file.fileno(), piece.size, piece.offset)).read_all()
            if len(piece):
                yield conform(piece, self._schema)

    def _batch(self, table: pa.Table) -> Batch:
        absent, deleted, long_floats = {}, None, {}
        if self.destination.key:
            given = table[GIVEN].combine_chunks()
            masks = zip(given.type.names, given.flatten(), strict=True)
            absent = {name: mask.is_null() for name, mask in masks if mask.null_count}
            absent.pop(DELETED, None)
            if self.destination.delete:
                deleted = given.field(DELETED).is_valid()
            table = table.drop_columns(GIVEN)
        if self.destination.partition_columns:
            table = table.drop_columns(PARTITION)
        if LONG_FLOATS in table.column_names:
            texts = table[LONG_FLOATS].combine_chunks()
            long_floats = dict(zip(texts.type.names, texts.flatten(), strict=True))
            table = table.drop_columns(LONG_FLOATS)
        return Batch(table, absent, deleted, long_floats)

    def _summarize(self, partition: Levels) -> Summary:
        nulls: dict[str, int] = {}
        schema = self._schema
        if self.destination.partition_columns and PARTITION in schema.names:
            schema = schema.remove(schema.get_field_index(PARTITION))

        def counted() -> Iterator[pa.Table]:
            for table in self._tables(partition):
                if self.destination.partition_columns:
                    table = table.drop_columns(PARTITION)
                for name, column in zip(schema.names, table.columns, strict=True):
                    nulls[name] = nulls.get(name, 0) + column.null_count
                yield table

        count = self._counts[self._places[partition]]
        digest = fingerprint(counted(), schema, count)
        nulls.pop(GIVEN, None)
        nulls.pop(LONG_FLOATS, None)
        return Summary(count, digest, nulls)


def coalesced(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Joins tables of one schema until each has `size` bytes."""
    waiting: list[pa.Table] = []
    waiting_bytes = 0
    for table in tables:
        if waiting:  # a single table is never measured, which matters to small saves
            waiting_bytes += waiting[-1].nbytes
        if waiting_bytes >= size:
            yield joined(waiting)
            waiting, waiting_bytes = [], 0
        waiting.append(table)
    if waiting:
        yield joined(waiting)


def _split(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    table = table.sort_by(PARTITION)  # stable, so each partition's rows keep their order
    places, starts = np.unique(table[PARTITION].to_numpy(), return_index=True)
    for place, start, stop in zip(places.tolist(), starts, [*starts[1:], len(table)], strict=True):
        yield place, table[start:stop]


def _serialized(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return sink.getvalue()
