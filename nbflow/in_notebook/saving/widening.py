"""The column types that every reader understands, and the type that holds two of them without loss."""

import re
import reprlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial, reduce
from typing import Any

import pyarrow as pa
from pyarrow import types

from nbflow.model.errors import NbflowError

JSON = pa.json_()
DIGITS = 38  # the most that Spark and DuckDB take in a decimal
MOST_FIELDS = 5_000


FieldPath = tuple[str, ...]
"""A column's name, then the keys that lead to a field inside it. Lists add nothing to it."""


class TypeConflict(NbflowError):
    """No one type holds both kinds of value."""

    def __init__(self, path: FieldPath, one: object, other: object, example: str = "") -> None:
        self.path, self.one, self.other = path, one, other
        name = ".".join(path)
        fitting = "json" if re.search("struct|list|map", f"{one} {other}") else "string"
        super().__init__(
            f"Column {name!r} would hold both {one} and {other} values{example}, so nothing was saved. Convert them, "
            f'or choose its type, as in schema={{"{name}": "{fitting}"}}.'
        )

    def pointing(self, values: list[Any], first_row: int) -> "TypeConflict":
        """The same error, showing a value of the rarest type. `values` are the column's, from that row on."""
        # Where the conflict is between a list and a single value, the list is what to show.
        whole = str(self.one).startswith("list") != str(self.other).startswith("list")
        rows = enumerate(values, first_row)
        found = [(row, leaf) for row, value in rows for leaf in _values_at(value, self.path[1:], whole)]
        if not found:
            return self
        counts = Counter(type(leaf) for _, leaf in found)
        row, leaf = min(found, key=lambda pair: (counts[type(pair[1])], type(pair[1]) is not str, pair[0]))
        return TypeConflict(self.path, self.one, self.other, f" (row {row:,} has {reprlib.repr(leaf)})")


def _values_at(value: Any, keys: FieldPath, whole_lists: bool) -> Iterator[Any]:
    if isinstance(value, list) and (keys or not whole_lists):
        for element in value:
            yield from _values_at(element, keys, whole_lists)
    elif keys and isinstance(value, dict):
        yield from _values_at(value.get(keys[0]), keys[1:], whole_lists)
    elif not keys and value is not None:
        yield value


@lru_cache(maxsize=1024)
def portable(kind: pa.DataType) -> pa.DataType:
    """The type to store in place of one that Spark, pandas or DuckDB can't read, or that only differs in layout."""
    if types.is_dictionary(kind):
        return portable(kind.value_type)
    if types.is_large_string(kind) or types.is_string_view(kind) or types.is_time(kind) or kind == pa.uuid():
        return pa.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return pa.binary()
    if types.is_unsigned_integer(kind):
        return pa.decimal128(DIGITS, 0) if kind.bit_width == 64 else pa.int64()
    if types.is_float16(kind):
        return pa.float32()
    if types.is_decimal(kind):
        return pa.decimal128(min(kind.precision, DIGITS), kind.scale)
    if types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if types.is_duration(kind):
        return pa.duration("us")
    if types.is_date(kind):
        return pa.date32()
    if types.is_union(kind) or types.is_interval(kind):
        raise NbflowError(f"A column of type {kind} can't be saved. Cast it to text or a number.")
    return with_leaves(kind, portable) if types.is_nested(kind) else kind


def with_leaves(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """The same nesting, with each type at the bottom changed."""
    if types.is_struct(kind):
        return pa.struct({field.name: with_leaves(field.type, change) for field in kind})
    if types.is_map(kind):
        return pa.map_(with_leaves(kind.key_type, change), with_leaves(kind.item_type, change))
    if types.is_nested(kind) and not types.is_union(kind):
        return pa.list_(with_leaves(kind.value_type, change))
    return change(kind)


def leaves(kind: pa.DataType) -> Iterator[pa.DataType]:
    if types.is_nested(kind):
        for index in range(kind.num_fields):
            yield from leaves(kind.field(index).type)
    else:
        yield kind


def widen(old: pa.DataType, new: pa.DataType, path: FieldPath, declared: Collection[str] = ()) -> pa.DataType:
    """Returns the type that holds both. A field that is declared as text or JSON can take in any earlier type."""
    if old == new or types.is_null(new):
        return old
    if types.is_null(old) or (new in (pa.string(), JSON) and ".".join(path) in declared):
        return new
    pair = (old, new)
    if all(map(types.is_integer, pair)):
        return pa.int64()
    if all(types.is_integer(kind) or types.is_floating(kind) for kind in pair):
        return pa.float64()
    if all(types.is_integer(kind) or types.is_decimal(kind) for kind in pair):
        return pa.decimal128(DIGITS, max(getattr(kind, "scale", 0) for kind in pair))
    if all(types.is_timestamp(kind) and kind.tz for kind in pair):
        return pa.timestamp("us", "UTC")
    if all(map(types.is_list, pair)):
        return pa.list_(widen(old.value_type, new.value_type, path, declared))
    if all(map(types.is_map, pair)):
        return pa.map_(widen(old.key_type, new.key_type, path), widen(old.item_type, new.item_type, path))
    if all(map(types.is_struct, pair)):
        return pa.struct(_merge(old, new, path, declared))
    for mapping, struct in (pair, pair[::-1]):
        if types.is_map(mapping) and mapping.key_type == pa.string() and types.is_struct(struct):
            return mapping if mapping.item_type == JSON else widen(mapping, _map_of(struct, path), path)
    raise TypeConflict(path, old, new)


def widen_schema(old: pa.Schema, new: pa.Schema, declared: Collection[str] = ()) -> pa.Schema:
    """Returns the schema that holds the rows of both. The old columns keep their places."""
    if not old.names:
        return new
    return old if old == new else pa.schema(_merge(old, new, (), declared))


def with_maps(old: pa.DataType, new: pa.DataType, name: str, becomes_map: Callable[[str], bool]) -> pa.DataType:
    """Returns `new`, with a map for each struct that has more keys than in `old` and whose name `becomes_map`."""
    if types.is_list(old) and types.is_list(new):
        return pa.list_(with_maps(old.value_type, new.value_type, name, becomes_map))
    if types.is_map(old) and types.is_map(new):
        return pa.map_(new.key_type, with_maps(old.item_type, new.item_type, f"{name}.*", becomes_map))
    if not (types.is_struct(old) and types.is_struct(new)):
        return new
    if len(new) > len(old) and becomes_map(name):
        try:
            return _map_of(new, (name,))
        except NbflowError:
            return pa.map_(pa.string(), JSON)
    fields = {field.name: field.type for field in new}
    for field in old:
        if field.name in fields:
            fields[field.name] = with_maps(field.type, fields[field.name], f"{name}.{field.name}", becomes_map)
    return pa.struct(fields)


def _map_of(struct: pa.StructType, path: FieldPath) -> pa.MapType:
    return pa.map_(pa.string(), reduce(partial(widen, path=path), [field.type for field in struct]))


def check_width(names: Collection[str], path: FieldPath) -> None:
    if len(names) > MOST_FIELDS:
        raise NbflowError(
            f"There are more than {MOST_FIELDS:,} different keys in {repr('.'.join(path)) if path else 'the rows'}. If "
            'keys are data, such as ids, keep them in one column and pass schema={"that column": "json"}.'
        )


def check_distinct(names: Collection[str]) -> None:
    """Refuses names that differ only in case, which Spark, DuckDB and SQL can't tell apart."""
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            raise NbflowError(f"Readers can't tell the columns {seen[name.lower()]!r} and {name!r} apart. Rename one.")
        seen[name.lower()] = name


def _merge(
    old: pa.Schema | pa.StructType, new: pa.Schema | pa.StructType, path: FieldPath, declared: Collection[str]
) -> dict[str, pa.DataType]:
    merged = {field.name: field.type for field in old}
    for field in new:
        name, kind = field.name, field.type
        merged[name] = widen(merged[name], kind, (*path, name), declared) if name in merged else kind
    check_width(merged, path)
    check_distinct(merged)
    return merged
