"""A plain value as one of a declared type. Arrow's casts round floats and wrap decimals around, so they aren't used."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from nbflow.in_notebook.saving.plain_values import json_text, text
from nbflow.in_notebook.saving.widening import DIGITS, JSON
from nbflow.model.exactjson import LongFloat

_TRUTHS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
_FINER_THAN_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")


def convert(value: Any, kind: pa.DataType) -> Any:
    """Raises ValueError if the type can't hold the value unchanged."""
    try:
        return None if value is None else _converter(kind)(value)
    except ArithmeticError:
        raise ValueError from None


def truth(value: Any) -> bool:
    try:
        return _TRUTHS[text(value).lower()]
    except KeyError:
        raise ValueError from None


@lru_cache(maxsize=256)
def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    if kind == JSON:
        return json_text
    if types.is_string(kind):
        return text
    if types.is_boolean(kind):
        return truth
    if types.is_integer(kind):
        return partial(_integer, 2 ** (kind.bit_width - 1))
    if types.is_floating(kind):
        return _float if kind == pa.float64() else _single
    if types.is_decimal(kind):
        context = Context(prec=kind.precision, traps=[Inexact, InvalidOperation])
        return partial(_decimal, Decimal(1).scaleb(-kind.scale), context)
    if types.is_timestamp(kind):
        return partial(_moment, bool(kind.tz))
    if types.is_date(kind):
        return _date
    if types.is_binary(kind):
        return lambda value: value.encode() if type(value) is str else _expect(bytes, value)
    if types.is_duration(kind):
        return partial(_expect, timedelta)
    if types.is_map(kind):
        keys, items = kind.key_type, kind.item_type
        return lambda value: {convert(key, keys): convert(item, items) for key, item in _expect(dict, value).items()}
    if types.is_list(kind):
        return lambda value: [convert(element, kind.value_type) for element in _expect(list, value)]
    if types.is_struct(kind):
        return partial(_struct, {field.name: field.type for field in kind})
    return partial(_expect, type(None))


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise ValueError
    return value


def _struct(fields: dict[str, pa.DataType], value: Any) -> dict[str, Any]:
    if not _expect(dict, value).keys() <= fields.keys():
        raise ValueError
    return {name: convert(value.get(name), kind) for name, kind in fields.items()}


def _number(value: Any) -> Decimal:
    if type(value) not in (int, float, LongFloat, Decimal, str):
        raise ValueError
    return Decimal(value if type(value) in (int, Decimal) else text(value))


def _integer(limit: int, value: Any) -> int:
    number = value if type(value) is int else _number(value)
    if not -limit <= number < limit or number != int(number):
        raise ValueError
    return int(number)


def _float(value: Any) -> float:
    """The nearest float, if it has all the digits that were given."""
    if isinstance(value, float):
        return float(value)
    number = _number(value)
    nearest = float(number)
    digits = min(len(number.as_tuple().digits), 2 * DIGITS)
    if number.is_finite() and number not in (Decimal(repr(nearest)), Decimal(f"{nearest:.{digits - 1}e}")):
        raise ValueError
    if type(value) is int and nearest != value:
        raise ValueError
    return nearest


def _single(value: Any) -> float:
    double = _float(value)
    with np.errstate(over="ignore"):
        single = np.float32(double)
    if double == double and double not in (float(single), float(str(single))):
        raise ValueError
    return double


def _decimal(step: Decimal, context: Context, value: Any) -> Decimal:
    number = _number(value)
    if not number.is_finite():
        raise ValueError
    return context.quantize(number, step)


def _moment(zoned: bool, value: Any) -> datetime:
    if type(value) is str and not _FINER_THAN_MICROSECONDS.search(value):
        value = datetime.fromisoformat(value)
    if type(value) is date:
        value = datetime.combine(value, time())
    moment: datetime = _expect(datetime, value)
    if (moment.utcoffset() is not None) != zoned:
        raise ValueError
    return moment.astimezone(UTC) if zoned else moment


def _date(value: Any) -> date:
    moment = _moment(False, value)
    if moment.time() != time():
        raise ValueError
    return moment.date()
