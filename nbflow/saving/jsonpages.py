"""Records that are still JSON text, read by Arrow with no Python object for any value.

Left to itself, Arrow's reader turns text into timestamps and large integers into floats. So it is held to the types
that the save's own earlier records had as dicts, and whatever doesn't fit those is parsed into dicts after all.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import types

from nbflow.model import exactjson
from nbflow.model.errors import NbflowError
from nbflow.saving.columns import is_json_type, read_json
from nbflow.saving.inference import EXACT_IN_FLOAT, field_of, infer, keys_of
from nbflow.saving.widening import widen_schema

SAMPLE = 64  # records whose types are taken first

_EMPTY_DICT = re.compile(rb"\{\s*\}")  # it is stored as null, but Arrow makes a struct of nulls


class JsonReader:
    """Reads the records of one save, in their order."""

    def __init__(self, declared: Mapping[str, pa.DataType]) -> None:
        self._declared = declared
        self._schema = pa.schema([])
        self._suited = True

    def read(self, texts: list[msgspec.Raw]) -> pa.Table | list[Any]:
        """A table, or else the parsed records."""
        if self._suited and len(texts) > 2 * SAMPLE:
            if not self._schema:
                self._learn(parse(texts[:SAMPLE]))
            if self._suited and (table := self._as_table(texts)) is not None:
                return table
            records = parse(texts)
            self._learn(records)
            return records
        self._suited = False  # too few to gain from; and fields that only these have would lose their place
        return parse(texts)

    def _as_table(self, texts: list[msgspec.Raw]) -> pa.Table | None:
        content = b"\n".join(texts)
        if not content.startswith(b"{") or _EMPTY_DICT.search(content):
            return None
        try:
            table = read_json(content, self._schema)
        except pa.ArrowException:
            return None
        if len(table) == len(texts) and all(_is_exact(chunk) for column in table.columns for chunk in column.chunks):
            return table
        return None

    def _learn(self, records: list[Any]) -> None:
        self._suited = False
        if set(map(type, records)) == {dict}:
            try:
                found = {name: infer(name, field_of(records, name), {}).kind for name in keys_of(records)}
                self._schema = widen_schema(self._schema, pa.schema(found))
            except (NbflowError, UnicodeError):
                return
            self._suited = all(self._suits(field.name, field.type) for field in self._schema)

    def _suits(self, name: str, kind: pa.DataType) -> bool:
        """A declared type must be converted from the value as it was sent, which a float or a struct has lost."""
        if name in self._declared and (types.is_nested(kind) or types.is_floating(kind)):
            return bool(kind == self._declared[name] == pa.float64())
        if types.is_struct(kind):
            return all(self._suits(f"{name}.{field.name}", field.type) for field in kind)
        return self._suits(name, kind.value_type) if types.is_list(kind) else is_json_type(kind)


def parse(texts: list[msgspec.Raw]) -> list[Any]:
    records: list[Any] = exactjson.loads(b"[%b]" % b",".join(texts))
    return records


def _is_exact(array: pa.Array) -> bool:
    """Whether no float in it can have come from an integer that it differs from."""
    if types.is_struct(array.type):
        return all(_is_exact(array.field(index)) for index in range(array.type.num_fields))
    if types.is_list(array.type):
        return _is_exact(array.values)
    if not types.is_floating(array.type) or not len(array):
        return True
    numbers = np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
    return bool(np.abs(numbers).max() < EXACT_IN_FLOAT and not np.signbit(numbers[numbers == 0]).any())
