"""Records that are still JSON text, read by Arrow with no Python object for any value.

Left to itself, Arrow's reader turns text into timestamps and large integers into floats. So it is held to the types
that the save's own earlier records had as dicts, and whatever doesn't fit those is parsed into dicts after all.
Dicts go the same way, by way of JSON, since Arrow's reader leaves the interpreter to the other workers.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from operator import attrgetter
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import types

from nbflow.in_notebook.saving.columns import JsonLines, build, is_json_type, read_json
from nbflow.in_notebook.saving.inference import EXACT_IN_FLOAT, field_of, infer, keys_of
from nbflow.in_notebook.saving.plain_values import ENCODER
from nbflow.in_notebook.saving.widening import JSON, widen_schema
from nbflow.model import exactjson
from nbflow.model.errors import NbflowError

SAMPLE = 64  # records whose types are taken first
MOST_MISSES = 3  # chunks in a row that didn't fit, after which trying only costs time

_NUMBER_SHAPE = bytes.maketrans(b"123456789E", b"000000000e")
_EMPTY_DICT = re.compile(rb"\{\s*\}")  # it is stored as null, but Arrow makes a struct of nulls
_PLAIN_ENCODER = msgspec.json.Encoder()
_PYTHON_TYPES: dict[pa.DataType, Any] = {
    pa.null(): None,
    pa.bool_(): bool | None,
    pa.int64(): int | None,
    pa.float64(): Annotated[float, msgspec.Meta(gt=-EXACT_IN_FLOAT, lt=EXACT_IN_FLOAT)] | None,
    pa.string(): str | None,
}


class JsonReader:
    """Reads the records of one save, in their order."""

    def __init__(self, declared: Mapping[str, pa.DataType]) -> None:
        self._declared = declared
        self._schema = pa.schema([])
        self._suited = True
        self._misses = 0

    def read(self, texts: list[msgspec.Raw]) -> pa.Table | list[Any]:
        """Returns the records as a table, or parsed if they don't fit one."""
        return self._read(texts, parse, self._as_table)

    def read_dicts(self, records: list[Any]) -> pa.Table | list[Any]:
        """Returns the records as a table, or unchanged if they don't fit one."""
        return self._read(records, list, self._dicts_as_table)

    def _read(
        self,
        given: list[Any],
        as_records: Callable[[list[Any]], list[Any]],
        as_table: Callable[[list[Any]], pa.Table | None],
    ) -> pa.Table | list[Any]:
        if not self._suited or len(given) <= 2 * SAMPLE:
            return as_records(given)
        if not self._schema:
            self._learn(as_records(given[:SAMPLE]))
        if self._suited and (table := as_table(given)) is not None:
            self._misses = 0
            return table
        records = as_records(given)
        self._misses += 1
        if self._misses < MOST_MISSES:
            self._learn(records)
        else:
            self._suited = False
        return records

    def _as_table(self, texts: list[msgspec.Raw]) -> pa.Table | None:
        return self._read_lines(b"\n".join(texts), len(texts))

    def _dicts_as_table(self, records: list[dict[Any, Any]]) -> pa.Table | None:
        try:
            # Only a check: JSON would turn a date into text, and an infinity into null.
            msgspec.convert(records, GenericAlias(list, _python_type(pa.struct(self._schema))))
            return self._read_lines(_PLAIN_ENCODER.encode_lines(records), len(records))
        except (ValueError, TypeError, OverflowError):
            return None

    def _read_lines(self, content: bytes, count: int) -> pa.Table | None:
        if not content.startswith(b"{") or _EMPTY_DICT.search(content):
            return None
        try:
            table = read_json(content, self._schema)
        except pa.ArrowException:
            return None
        if len(table) == count and all(_is_exact(chunk) for column in table.columns for chunk in column.chunks):
            return table
        return None

    def _learn(self, records: list[Any]) -> None:
        self._suited = False
        if set(map(type, records)) == {dict}:
            try:
                found = {name: self._type_of(name, field_of(records, name)) for name in keys_of(records)}
                self._schema = widen_schema(self._schema, pa.schema(found))
            except (NbflowError, UnicodeError, TypeError):
                return
            self._suited = all(self._suits(field.name, field.type) for field in self._schema)

    def _type_of(self, name: str, values: list[Any]) -> pa.DataType:
        typed = infer(name, values, {})
        if not typed.finite:
            raise TypeError("a NaN may be a gap in a column of another type")
        return typed.kind

    def _suits(self, name: str, kind: pa.DataType) -> bool:
        """Whether Arrow may read this field. A declared type needs the value as sent, which a float or struct loses."""
        if name in self._declared and (types.is_nested(kind) or types.is_floating(kind)):
            return bool(kind == self._declared[name] == pa.float64())
        if types.is_struct(kind):
            return all(self._suits(f"{name}.{field.name}", field.type) for field in kind)
        return self._suits(name, kind.value_type) if types.is_list(kind) else is_json_type(kind)


class SqlJsonReader(JsonReader):
    """For a table, which stores a nested field as JSON: Arrow reads the flat fields, and the others stay text."""

    def __init__(self, declared: Mapping[str, pa.DataType], upsert: bool) -> None:
        super().__init__(declared)
        self._upsert = upsert

    def _type_of(self, name: str, values: list[Any]) -> pa.DataType:
        return super()._type_of(name, values) if {dict, list}.isdisjoint(map(type, values)) else JSON

    def _suits(self, name: str, kind: pa.DataType) -> bool:
        if kind == JSON:
            return all(path.partition(".")[0] != name or wanted == JSON for path, wanted in self._declared.items())
        return super()._suits(name, kind)

    def read_dicts(self, records: list[Any]) -> list[Any]:
        return records

    def _as_table(self, texts: list[msgspec.Raw]) -> pa.Table | None:
        flat = pa.schema([field for field in self._schema if field.type != JSON])
        content = b"\n".join(texts)
        is_plain = len(flat) == len(self._schema) and not self._upsert and not _may_have_long_float(content)
        if is_plain and (table := self._read_lines(content, len(texts))) is not None:
            return table
        try:
            # An upsert tells an absent field from a null one, which Arrow doesn't, so there all must be present.
            decoder = _field_splitter(tuple(self._schema.names), required=self._upsert)
            records = decoder.decode(msgspec.json.format(b"[%b]" % b",".join(texts), indent=-1))
            table = read_json(content, flat, others="ignore")
            found = dict(zip(flat.names, table.columns, strict=True))
            for place, field in enumerate(self._schema):
                if field.type not in (JSON, pa.float64()):
                    continue
                lines = ENCODER.encode_lines(list(map(attrgetter(f"field{place}"), records)))
                if field.type != JSON and _has_long_float(lines):
                    return None
                if field.type == JSON:
                    found |= build({field.name: JsonLines(_respelled(lines), len(records), JSON)})
        except (ValueError, RecursionError, pa.ArrowException):
            return None
        if not all(_is_exact(chunk) for column in table.columns for chunk in column.chunks):
            return None
        return pa.table([found[name] for name in self._schema.names], self._schema.names)


def _respelled(lines: bytes) -> bytes:
    """Returns compact lines of JSON as dicts would spell them. Only some escapes and numbers have several spellings."""
    shape = lines.translate(_NUMBER_SHAPE)
    # A single byte is found much faster than a pair.
    has_escape = b"\\" in lines and (b"\\u" in lines or b"\\/" in lines)
    if has_escape or (b"." in lines and b"0.0" in shape) or b"0e" in shape or (b"-" in lines and b"-0" in lines):
        return ENCODER.encode_lines(_parse_lines(lines))
    return lines


def _may_have_long_float(content: bytes) -> bool:
    """Whether the JSON has what looks like a number of many digits, or one with an exponent."""
    shape = content.translate(_NUMBER_SHAPE, delete=b".")
    return b"0" * 16 in shape or b"0e" in shape


def _has_long_float(lines: bytes) -> bool:
    """Whether Arrow would drop digits of these numbers."""
    return _may_have_long_float(lines) and exactjson.LongFloat in map(type, _parse_lines(lines))


def _parse_lines(lines: bytes) -> Any:
    return exactjson.loads(b"[%b]" % lines[:-1].replace(b"\n", b","))


@lru_cache(maxsize=64)
def _field_splitter(names: tuple[str, ...], *, required: bool) -> msgspec.json.Decoder[Any]:
    """Decodes a list of records into the text of each field, and refuses a record with any other field."""
    renamed = {f"field{place}": name for place, name in enumerate(names)}
    default = msgspec.NODEFAULT if required else msgspec.Raw(b"null")
    fields = [(field, msgspec.Raw, default) for field in renamed]
    record = msgspec.defstruct("Record", fields, rename=renamed, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(GenericAlias(list, record))


@lru_cache(maxsize=256)
def _python_type(kind: pa.DataType) -> Any:
    """The type, for msgspec, of the values that become this Arrow type."""
    if types.is_list(kind):
        return GenericAlias(list, _python_type(kind.value_type)) | None
    if types.is_struct(kind):
        fields = [(f"field{place}", _python_type(field.type), None) for place, field in enumerate(kind)]
        renamed = {f"field{place}": name for place, name in enumerate(kind.names)}
        return msgspec.defstruct("Record", fields, rename=renamed, forbid_unknown_fields=True, gc=False) | None
    return _PYTHON_TYPES[kind]


def parse(texts: list[msgspec.Raw]) -> list[Any]:
    records: list[Any] = exactjson.loads(b"[%b]" % b",".join(texts))
    return records


def _is_exact(array: pa.Array) -> bool:
    """Whether the array is free of floats that Arrow may have rounded from large integers."""
    if types.is_struct(array.type):
        return all(_is_exact(array.field(index)) for index in range(array.type.num_fields))
    if types.is_list(array.type):
        return _is_exact(array.values)
    if not types.is_floating(array.type) or not len(array):
        return True
    numbers = np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
    return bool(np.abs(numbers).max() < EXACT_IN_FLOAT and not np.signbit(numbers[numbers == 0]).any())
