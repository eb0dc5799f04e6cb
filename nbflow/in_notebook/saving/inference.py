"""The type of a column of Python values.

Arrow's own guess goes by the first value: it drops the time from a datetime that follows a date, and the zone from
one that follows a naive one, and it turns True into 1.0.
"""

import math
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import chain, repeat
from typing import Any, NamedTuple

import pyarrow as pa

from nbflow.in_notebook.saving.plain_values import DEEPEST, by_type, plain
from nbflow.in_notebook.saving.widening import DIGITS, FieldPath, TypeConflict, check_distinct, check_width, widen
from nbflow.model.errors import NbflowError
from nbflow.model.exactjson import LongFloat

EXACT_IN_FLOAT = 2**53

_FIXED = {
    bool: pa.bool_(),
    str: pa.string(),
    bytes: pa.binary(),
    date: pa.date32(),
    timedelta: pa.duration("us"),
}


class TypedValues(NamedTuple):
    """Plain values, and a type that holds each of them."""

    values: list[Any]
    kind: pa.DataType
    finite: bool = True  # no float in them is infinite or NaN


class _NotPlain(Exception):
    """The column has a value that must first be made plain."""


def infer(name: str, values: list[Any], declared: Mapping[str, pa.DataType]) -> TypedValues:
    """Finds the type of a column's values. `declared` has the types of the fields that are already converted."""
    inference = _Inference(declared)
    try:
        kind = inference.type_of(values, (name,), 0)
    except _NotPlain:
        values = [_without_empty_dicts(plain(value)) for value in values]
        kind = inference.type_of(values, (name,), 0)
    return TypedValues(values, kind, inference.finite)


class _Inference:
    def __init__(self, declared: Mapping[str, pa.DataType]) -> None:
        self._declared = declared
        self.finite = True

    def type_of(self, values: list[Any], path: FieldPath, depth: int) -> pa.DataType:
        if self._declared and (declared := self._declared.get(".".join(path))) is not None:
            self.finite = False  # not looked at
            return declared
        groups = by_type(values)
        if int in groups and Decimal in groups:
            groups[Decimal] += map(Decimal, groups.pop(int))
        found = pa.null()
        for kind, group in groups.items():
            found = widen(found, self._type_of_group(kind, group, path, depth), path)
        if found == pa.float64() and int in groups and max(map(abs, groups[int])) > EXACT_IN_FLOAT:
            raise TypeConflict(path, "float", "very large integer")
        return found

    def _type_of_group(self, kind: type, values: list[Any], path: FieldPath, depth: int) -> pa.DataType:
        if kind in _FIXED:
            return _FIXED[kind]
        if kind in (float, LongFloat):
            self.finite &= math.isfinite(sum(values))
            return pa.float64()
        if kind is int and min(values) >= -(2**63) and max(values) < 2**63:
            return pa.int64()
        if kind in (int, Decimal):
            return _decimal(list(map(Decimal, values)), path)
        if kind is datetime:
            naive = {value.utcoffset() is None for value in values}
            if len(naive) > 1:
                raise TypeConflict(path, "zoned", "zoneless datetime")
            return pa.timestamp("us", None if naive.pop() else "UTC")
        if kind is list and depth < DEEPEST:
            return pa.list_(self.type_of(list(chain.from_iterable(values)), path, depth + 1))
        if kind is dict and depth < DEEPEST and all(values):
            return self._struct(values, path, depth)
        raise _NotPlain

    def _struct(self, values: list[dict[str, Any]], path: FieldPath, depth: int) -> pa.DataType:
        names = keys_of(values)
        if not {str}.issuperset(map(type, names)):
            raise _NotPlain
        check_width(names, path)
        check_distinct(names)
        return pa.struct({name: self.type_of(field_of(values, name), (*path, name), depth + 1) for name in names})


def keys_of(dicts: list[dict[Any, Any]]) -> list[Any]:
    """Every key, in the order of first appearance."""
    if dicts and len(set().union(*dicts)) == len(dicts[0]):  # a set is much quicker, and the first usually has all
        return list(dicts[0])
    return list(dict.fromkeys(chain.from_iterable(dicts)))


def field_of(dicts: list[dict[str, Any]], key: str) -> list[Any]:
    return list(map(dict.get, dicts, repeat(key)))


def _without_empty_dicts(value: Any) -> Any:
    """Replaces each empty dict by None, since Parquet has no struct without fields."""
    if type(value) is dict:
        return {name: _without_empty_dicts(inner) for name, inner in value.items()} or None
    return [_without_empty_dicts(inner) for inner in value] if type(value) is list else value


def _decimal(values: list[Decimal], path: FieldPath) -> pa.DataType:
    if all(value.is_finite() for value in values):
        scale = max(0, *(-int(value.as_tuple().exponent) for value in values))
        if scale + max(0, *(value.adjusted() + 1 for value in values)) <= DIGITS:
            return pa.decimal128(DIGITS, scale)
    raise NbflowError(
        f"Column {'.'.join(path)!r} has numbers that don't fit a decimal of {DIGITS} digits. "
        "Round them, or declare the column as 'string' in schema=."
    )
