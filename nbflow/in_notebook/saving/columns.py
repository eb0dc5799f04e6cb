"""Arrow columns from Python values, and from columns of another type. Nothing is rounded or dropped on the way."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
from pyarrow import types

from nbflow.in_notebook.saving.conversions import convert
from nbflow.in_notebook.saving.inference import TypedValues
from nbflow.in_notebook.saving.plain_values import ENCODER, encodes_exactly, json_text, plain, text
from nbflow.in_notebook.saving.widening import DIGITS, JSON, leaves, portable, with_leaves
from nbflow.model import exactjson
from nbflow.model.errors import NbflowError

LARGEST_BLOCK = 2**31 - 1  # that Arrow's readers take

_DOCUMENT_BYTES = 200_000  # to aim for, since its JSON reader takes no line of over a megabyte
_JSON_TYPES = (pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string())


class JsonLines(NamedTuple):
    """Values as lines of JSON, for a column of text or of JSON."""

    content: bytes
    rows: int
    kind: pa.DataType


def build(columns: Mapping[str, TypedValues | JsonLines | pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """Builds a table's Arrow columns, all at once because each call of an Arrow reader has a fixed cost."""
    typed = {name: column for name, column in columns.items() if isinstance(column, TypedValues)}
    lines = {name: column for name, column in columns.items() if isinstance(column, JsonLines)}
    built = _from_json({name: column for name, column in typed.items() if column.finite and is_json_type(column.kind)})
    built |= {name: _array(name, column) for name, column in typed.items() if name not in built}
    return dict(columns) | built | _from_lines(lines)


def _from_json(columns: dict[str, TypedValues]) -> dict[str, pa.ChunkedArray]:
    """Builds columns with Arrow's JSON reader, since `pa.array` imports pandas, which takes longer than most loads."""
    if "pandas" in sys.modules or not columns:
        return {}
    rows = max(len(column.values) for column in columns.values())

    def document(start: int, stop: int) -> bytes:
        return ENCODER.encode({name: column.values[start:stop] for name, column in columns.items()})

    try:
        step = max(_DOCUMENT_BYTES // len(document(0, 1)), 1)
        content = b"\n".join([document(start, start + step) for start in range(0, max(rows, 1), step)])
        table = read_json(content, pa.schema({name: pa.list_(column.kind) for name, column in columns.items()}))
    except (UnicodeError, pa.ArrowInvalid):  # the later rows are much longer than the first
        return {}
    if len(table) > 1:
        table = table.combine_chunks()
    # By way of a table, since `pa.chunked_array` would hand the interpreter to another thread for each column.
    flat = pa.Table.from_arrays([lists.chunk(0).values for lists in table.columns], names=list(columns))
    return dict(zip(columns, flat.columns, strict=True))


def _from_lines(columns: dict[str, JsonLines]) -> dict[str, pa.ChunkedArray]:
    if not columns:
        return {}
    content = b"".join([b"line\n", *(column.content for column in columns.values())])
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(content) + 1, LARGEST_BLOCK)),
        pyarrow.csv.ParseOptions(delimiter="\x01", quote_char=False),  # JSON has no bare control character
        pyarrow.csv.ConvertOptions(column_types={"line": pa.string()}, null_values=["null"], strings_can_be_null=True),
    ).column(0)
    if len(cells) != sum(column.rows for column in columns.values()):
        raise ValueError("a value is spread over several lines")
    built, start = {}, 0
    for name, column in columns.items():
        own = cells.slice(start, column.rows)
        built[name] = JSON.wrap_array(own) if column.kind == JSON else own
        start += column.rows
    return built


def strings(name: str, values: list[str | None]) -> pa.ChunkedArray:
    return build({name: TypedValues(values, pa.string())})[name]


@lru_cache(maxsize=10_000)
def text_scalar(value: str) -> pa.Scalar:
    """Returns the text as an Arrow scalar. `pa.scalar` would import pandas."""
    return strings("", [value])[0]


def delimited(cells: list[pa.Array], delimiter: str, *, null: str, line_end: str) -> pa.Buffer:
    """Joins columns of text into lines."""
    import pyarrow.compute as pc  # slow to import, and a small Parquet save needs none of it

    options = pc.JoinOptions(null_handling="replace", null_replacement=null)
    last = pc.binary_join_element_wise(cells[-1], text_scalar(""), text_scalar(line_end), options=options)
    return bytes_of(pc.binary_join_element_wise(*cells[:-1], last, text_scalar(delimiter), options=options))


def bytes_of(texts: pa.Array) -> pa.Buffer:
    """Returns the values of a new, unsliced array of text, end to end."""
    import pyarrow.compute as pc

    return texts.buffers()[-1][: pc.sum(pc.binary_length(texts), min_count=0).as_py()]


def as_json(name: str, values: list[Any], kind: pa.DataType = JSON) -> JsonLines:
    with naming(name):
        if not encodes_exactly(values):
            values = [msgspec.Raw(json_text(plain(value))) for value in values]
        return JsonLines(ENCODER.encode_lines(values), len(values), kind)


def as_text(name: str, values: list[Any]) -> TypedValues | JsonLines:
    """Each value as the text of a CSV cell."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str}:
        return TypedValues(values, pa.string())
    if kinds <= {bool, int, dict, list} or (kinds <= {int, float} and encodes_exactly(values)):
        return as_json(name, values, pa.string())
    return TypedValues([_cell(plain(value)) for value in values], pa.string())


def _cell(value: Any) -> str | None:
    if type(value) is float and abs(value) < float("inf"):
        return json_text(value)  # as in a column that has only floats
    return None if value is None else text(value)


def read_json(content: bytes, schema: pa.Schema, others: str = "error") -> pa.Table:
    """Parses JSON Lines. Raises ArrowInvalid for a misfit value, or an unknown field unless `others` is "ignore"."""
    reader = pyarrow.json.open_json(  # `read_json` passes the work between threads three times as often
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(content) + 1, LARGEST_BLOCK)),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
    )
    table = reader.read_all()
    table.validate()  # older versions of pyarrow lose the members of a list that holds only nulls
    return table


@lru_cache(maxsize=1024)
def is_json_type(kind: pa.DataType) -> bool:
    if types.is_struct(kind) or types.is_list(kind):
        return all(is_json_type(kind.field(index).type) for index in range(kind.num_fields))
    return kind in _JSON_TYPES


def cast(name: str, column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Converts a column to a wider or portable type, or to text or JSON."""
    if column.type == kind:
        return column
    if _is_spelled_out(column.type, kind):
        values = map(plain, values_of(column))
        if "map<" in str(kind) and "struct<" in str(column.type):
            values = map(_without_null_fields, values)  # a struct has a null for each key that only other rows have
        with naming(name):
            return _array(name, TypedValues([convert(value, kind) for value in values], kind))
    with naming(name):
        if _has(column.type, types.is_dictionary):  # Arrow can't decode those of Polars as they are
            column = column.cast(with_leaves(column.type, _with_portable_labels))
        if _has(kind, types.is_decimal):
            # Arrow doesn't notice when more places make a decimal overflow, but does when a wide one is narrowed.
            column = column.cast(with_leaves(kind, _widest))
        return column.cast(kind)


@lru_cache(maxsize=1024)
def _has(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    return any(map(test, leaves(kind)))


def values_of(column: pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist(maps_as_pydicts="strict" if "map<" in str(column.type) else None)
    return [_with_json_parsed(value, column.type) for value in values] if JSON in leaves(column.type) else values


def _with_json_parsed(value: Any, kind: pa.DataType) -> Any:
    if not value or not types.is_nested(kind):
        return exactjson.loads(value) if value and kind == JSON else value
    if isinstance(value, list):
        return [_with_json_parsed(element, kind.value_type) for element in value]
    if types.is_map(kind):
        return {key: _with_json_parsed(item, kind.item_type) for key, item in value.items()}
    return {field.name: _with_json_parsed(value[field.name], field.type) for field in kind}


def _without_null_fields(value: Any) -> Any:
    if type(value) is dict:
        return {name: _without_null_fields(inner) for name, inner in value.items() if inner is not None}
    return list(map(_without_null_fields, value)) if type(value) is list else value


def joined(tables: list[pa.Table]) -> pa.Table:
    """Concatenates tables of one schema. Even for a single one, Arrow would hand the interpreter to another thread."""
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Returns the same rows under a wider schema."""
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


def _array(name: str, column: TypedValues) -> pa.ChunkedArray:
    with naming(name):
        built = pa.array(_safe_from_zones(column), _with_json_as_text(column.kind))
        built = built if isinstance(built, pa.ChunkedArray) else pa.chunked_array([built])
        return built if built.type == column.kind else built.cast(column.kind)


def _safe_from_zones(column: TypedValues) -> list[Any]:
    """Importing pandera sets a variable with which Arrow takes every time for one in UTC, whatever its zone."""
    if "PYARROW_IGNORE_TIMEZONE" in os.environ and any(map(types.is_timestamp, leaves(column.kind))):
        return list(map(in_utc, column.values))
    return column.values


def in_utc(value: Any) -> Any:
    if type(value) is dict:
        return {name: in_utc(inner) for name, inner in value.items()}
    if type(value) is list:
        return list(map(in_utc, value))
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


@lru_cache(maxsize=1024)
def _with_json_as_text(kind: pa.DataType) -> pa.DataType:
    return with_leaves(kind, lambda leaf: pa.string() if leaf == JSON else leaf)


def _with_portable_labels(kind: pa.DataType) -> pa.DataType:
    return pa.dictionary(kind.index_type, portable(kind.value_type)) if types.is_dictionary(kind) else kind


def _widest(kind: pa.DataType) -> pa.DataType:
    return pa.decimal256(2 * DIGITS, kind.scale) if types.is_decimal(kind) else kind


def _is_spelled_out(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether a struct becomes a map, which Arrow can't cast, or a value becomes text, which it spells differently."""
    if old == new or types.is_null(old):
        return False
    if types.is_dictionary(old):
        return _is_spelled_out(old.value_type, new)
    if types.is_struct(old) and types.is_struct(new):
        return any(_is_spelled_out(field.type, new.field(field.name).type) for field in old)
    if types.is_map(new):
        return types.is_struct(old) or _is_spelled_out(old.item_type, new.item_type)
    if types.is_list(new):
        return _is_spelled_out(old.value_type, new.value_type)
    return bool(new == JSON or (new == pa.string() and old not in (pa.large_string(), pa.string_view())))
