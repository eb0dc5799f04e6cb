"""Arrow columns from Python values, and from columns of another type. Nothing is rounded or dropped on the way.

Values that JSON can spell go through msgspec's encoder and Arrow's readers. Those work without the interpreter lock,
and unlike `pa.array` they don't import pandas, which takes longer than a year of small saves.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from pyarrow import types

from nbflow.model import exactjson
from nbflow.model.errors import NbflowError
from nbflow.saving.cells import ENCODER, encodes_exactly, json_text, plain, text
from nbflow.saving.conversions import convert
from nbflow.saving.inference import Typed
from nbflow.saving.widening import DIGITS, JSON, leaves, with_leaves

LARGEST_BLOCK = 2**31 - 1  # that Arrow's readers take

_JSON_TYPES = (pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string())


def build(columns: Mapping[str, Typed]) -> dict[str, pa.ChunkedArray]:
    built = {}
    if spelled := {name: column for name, column in columns.items() if column.finite and is_json_type(column.kind)}:
        schema = pa.schema({name: pa.list_(column.kind) for name, column in spelled.items()})
        with suppress(UnicodeError):  # `_array` names the column
            document = read_json(ENCODER.encode({name: column.values for name, column in spelled.items()}), schema)
            built = {name: pa.chunked_array([document[name].chunk(0).values]) for name in spelled}
    return {name: built[name] if name in built else _array(name, column) for name, column in columns.items()}


def strings(name: str, values: list[str | None]) -> pa.ChunkedArray:
    return build({name: Typed(values, pa.string())})[name]


def json_column(name: str, values: list[Any]) -> pa.ChunkedArray:
    """Each value as JSON text."""
    with naming(name):
        if not encodes_exactly(values):
            values = [msgspec.Raw(json_text(plain(value))) for value in values]
        return json_lines(ENCODER.encode_lines(values))


def json_lines(content: bytes) -> pa.ChunkedArray:
    """A JSON column with a row for each line."""
    if not content:
        return pa.chunked_array([], JSON)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(b"line\n" + content),  # with a header, so that a first line is never taken for a BOM
        pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(content) + 5, LARGEST_BLOCK)),
        pyarrow.csv.ParseOptions(delimiter="\x01", quote_char=False),  # JSON has no bare control character
        pyarrow.csv.ConvertOptions(column_types={"line": pa.string()}, null_values=["null"], strings_can_be_null=True),
    )
    return JSON.wrap_array(table.column(0))


def text_column(name: str, values: list[Any]) -> pa.ChunkedArray:
    """Each value as the text of a CSV cell."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return strings(name, values)
    if kinds <= {bool, int, float, dict, list} and encodes_exactly(values):
        with naming(name):
            return storage(json_lines(ENCODER.encode_lines(values)))
    return strings(name, [_cell(plain(value)) for value in values])


def _cell(value: Any) -> str | None:
    if type(value) is float and abs(value) < float("inf"):
        return json_text(value)  # as in a column that has only floats
    return None if value is None else text(value)


def storage(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The text of a JSON column."""
    return pa.chunked_array([chunk.storage for chunk in column.chunks], pa.string())


def read_json(content: bytes, schema: pa.Schema) -> pa.Table:
    """Raises ArrowInvalid for any field or value that the schema doesn't have a place for."""
    return pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(content) + 1, LARGEST_BLOCK)),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )


@lru_cache(maxsize=1024)
def is_json_type(kind: pa.DataType) -> bool:
    if types.is_struct(kind) or types.is_list(kind):
        return all(is_json_type(kind.field(index).type) for index in range(kind.num_fields))
    return kind in _JSON_TYPES


def cast(name: str, column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """To a wider or portable type, or to text or JSON."""
    if column.type == kind:
        return column
    if _is_spelled_out(column.type, kind):
        return _array(name, Typed([convert(plain(value), kind) for value in values_of(column)], kind))
    with naming(name):
        if any(map(types.is_decimal, leaves(kind))):
            # Arrow doesn't notice when more places make a decimal overflow, but does when a wide one is narrowed.
            column = column.cast(with_leaves(kind, _widest))
        return column.cast(kind)


def values_of(column: pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict" if "map<" in str(column.type) else None)
    return [value and exactjson.loads(value) for value in values] if column.type == JSON else values


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The same rows under a wider schema."""
    if table.schema == schema:
        return table
    present = dict(zip(table.column_names, table.columns, strict=True))
    columns = [
        cast(field.name, present[field.name], field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise NbflowError(
            f"Column {name!r} can't be stored without loss: {error}. Mend the values, or choose its type with schema=."
        ) from None


def _array(name: str, column: Typed) -> pa.ChunkedArray:
    with naming(name):
        built = pa.array(column.values, with_leaves(column.kind, lambda leaf: pa.string() if leaf == JSON else leaf))
        return (built if isinstance(built, pa.ChunkedArray) else pa.chunked_array([built])).cast(column.kind)


def _widest(kind: pa.DataType) -> pa.DataType:
    return pa.decimal256(2 * DIGITS, kind.scale) if types.is_decimal(kind) else kind


def _is_spelled_out(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether some values become text or JSON, which Arrow would spell differently from `text`."""
    if old == new or types.is_null(old):
        return False
    if types.is_dictionary(old):
        return _is_spelled_out(old.value_type, new)
    if types.is_struct(old) and types.is_struct(new):
        return any(_is_spelled_out(field.type, new.field(field.name).type) for field in old)
    if types.is_map(old) and types.is_map(new):
        return _is_spelled_out(old.item_type, new.item_type)
    if types.is_list(new):
        return _is_spelled_out(old.value_type, new.value_type)
    return bool(new == JSON or (new == pa.string() and old not in (pa.large_string(), pa.string_view())))
