"""Stored columns as exact values, and as a pandas DataFrame."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nbflow.in_notebook.saving.columns import in_utc, values_of
from nbflow.in_notebook.saving.merge import recency
from nbflow.in_notebook.saving.plain_values import text
from nbflow.in_notebook.saving.widening import JSON
from nbflow.model.errors import NbflowError
from nbflow.model.exactjson import LongFloat

if TYPE_CHECKING:
    import pandas

Column: TypeAlias = pa.ChunkedArray | list[Any]
"""A list holds what Arrow has no type for, or pandas would change on its way from Arrow."""

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?(e[+-][0-9]{2,3})?")
_ARROW_SCALARS = ({int}, {float}, {int, float}, {bool}, {str}, {datetime}, {timedelta})


def stored_columns(table: pa.Table, format: str) -> dict[str, Column]:
    return {name: _from_csv(table[name]) if format == "csv" else _parsed(table[name]) for name in table.column_names}


def _parsed(column: pa.ChunkedArray) -> Column:
    if column.type != JSON and not types.is_nested(column.type):
        return column
    return [Decimal(value.text) if type(value) is LongFloat else value for value in values_of(column)]


def _from_csv(column: pa.ChunkedArray) -> Column:
    """CSV has no types. A column becomes numbers or truth values only if that would write the same text again."""
    texts = set(column.unique().to_pylist()) - {None}
    values: dict[str, Any]
    if texts <= {"true", "false"}:
        values = {"true": True, "false": False}
    elif all(map(_INTEGER.fullmatch, texts)):
        values = {each: int(each) for each in texts}
    elif not all(map(_NUMBER.fullmatch, texts)):
        return column
    elif all(repr(float(each)) in (each, f"{each}.0") for each in texts):
        values = {each: float(each) for each in texts}
    elif all(text(Decimal(each)) == each for each in texts):
        values = {each: Decimal(each) for each in texts}
    else:
        return column
    return list(map(values.get, column.to_pylist()))


def frame(columns: dict[str, Column]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame({name: _series(column) for name, column in columns.items()}, copy=False)


def _series(column: Column) -> "pandas.Series":
    import pandas

    if isinstance(column, list) and isinstance(column := _in_arrow(column), list):
        return pandas.Series(column, dtype=object)
    # Beside a null, pandas would turn integers into floats.
    nullable = {pa.int8(): "Int8", pa.int16(): "Int16", pa.int32(): "Int32", pa.int64(): "Int64", pa.bool_(): "boolean"}
    dtypes = {kind: pandas.api.types.pandas_dtype(name) for kind, name in nullable.items() if column.null_count}
    return column.to_pandas(types_mapper=dtypes.get).copy()  # Arrow's own memory can't be written to


def _in_arrow(values: list[Any]) -> Column:
    """The values in Arrow, if one of its types that pandas shares holds them all unchanged."""
    kinds = set(map(type, values)) - {type(None)}
    zones = {bool(value.tzinfo) for value in values if value} if kinds == {datetime} else ()
    if kinds in _ARROW_SCALARS and len(zones) < 2:
        with suppress(pa.ArrowInvalid, OverflowError):
            return pa.chunked_array([pa.array(in_utc(values) if True in zones else values)])
    return values


def greatest(name: str, column: Column) -> Any:
    """None if there are only nulls. Text counts as the number or ISO time that it spells, if all of it spells one."""
    if not isinstance(column, list):
        is_text = types.is_string(column.type)
        column = column.unique().to_pylist() if is_text else [pc.max(column).as_py()]
    values = [value for value in column if value is not None and value != "" and value == value]
    if any(isinstance(value, dict | list) for value in values):
        raise NbflowError(f"Column {name!r} holds lists or dicts, which have no greatest. Name one of single values.")
    try:
        return _greatest(values)
    except TypeError:
        raise NbflowError(
            f"Column {name!r} has no greatest value: it mixes numbers, text, and times with and without a zone."
        ) from None


def _greatest(values: Iterable[Any]) -> Any:
    keys, others = {}, []
    for value in values:
        try:
            keys[value] = recency(value)
        except NbflowError:
            others.append(value)
    if not others:
        return max(keys, key=keys.__getitem__, default=None)
    # Ids may be digits by chance. Among times, or beside real numbers, "N/A" must not win.
    if any(
        not isinstance(value, str) or (isinstance(key[0], datetime) and "-" in value) for value, key in keys.items()
    ):
        raise TypeError
    if len(keys) > len(others):
        raise TypeError
    return max([*keys, *others])
