"""A digest of rows that depends on their values and types, and not on how they were batched or laid out in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import types

from nbflow.in_notebook.saving.columns import is_json_type, joined
from nbflow.in_notebook.saving.widening import JSON

Path = tuple[str, ...]

FEW_ROWS, FEW_CELLS = 100, 2_000


def fingerprint(tables: Iterable[pa.Table], schema: pa.Schema, rows: int) -> str:
    """Returns the digest of tables that all have `schema`, and have `rows` rows in all."""
    if (
        rows <= FEW_ROWS
        and rows * len(schema) <= FEW_CELLS
        and all(is_json_type(kind) or kind == JSON for kind in schema.types)
    ):
        # With so few, reading the values out takes less time than looking at each buffer.
        cells = joined(list(tables)).to_pydict() if rows else {}
        return hashlib.sha256(msgspec.msgpack.encode(cells, order="sorted")).hexdigest()[:32]
    digests = _FieldDigests()
    for table in tables:
        digests.update(table)
    return digests.hexdigest()


class _FieldDigests:
    """Hashes each field's values, lengths and null positions apart, so that batch borders leave no trace."""

    def __init__(self) -> None:
        self._digests: dict[Path, Any] = {}
        self._seen: Counter[Path] = Counter()

    def update(self, table: pa.Table) -> None:
        for name, column in zip(table.column_names, table.columns, strict=True):
            for array in column.chunks:
                self._add((name,), array)

    def hexdigest(self) -> str:
        parts = sorted((path, digest.digest()) for path, digest in self._digests.items())
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]

    def _add(self, path: Path, array: pa.Array) -> None:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        kind, seen = array.type, self._seen[path]
        self._seen[path] += len(array)
        if array.null_count:
            valid = np.zeros(len(array), bool) if types.is_null(kind) else _bits(array, 0)
            self._hash((*path, "nulls"), np.flatnonzero(valid == 0) + seen)
            if array.null_count == len(array):
                return
            array = array.drop_null()
        if not len(array):
            return
        start, stop = array.offset, array.offset + len(array)
        if types.is_struct(kind):
            for index, field in enumerate(kind):
                self._add((*path, "field", field.name), array.field(index))
        elif types.is_boolean(kind):
            self._hash((*path, "bool"), _bits(array, 1))
        elif types.is_nested(kind) or types.is_string(kind) or types.is_binary(kind):
            offsets = np.frombuffer(array.buffers()[1], np.int32, stop + 1)[start:]
            self._hash((*path, "lengths"), offsets[1:] - offsets[:-1])
            if types.is_nested(kind):
                self._add((*path, "item"), array.values[offsets[0] : offsets[-1]])
            else:
                self._hash((*path, str(kind)), memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        else:
            self._hash((*path, str(kind)), array.buffers()[1][start * kind.byte_width : stop * kind.byte_width])

    def _hash(self, path: Path, content: Any) -> None:
        if path not in self._digests:
            self._digests[path] = hashlib.sha256()
        self._digests[path].update(content)


def _bits(array: pa.Array, buffer: int) -> Any:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[array.offset // 8 :]
    skipped = array.offset % 8
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:]
