"""Single values: their plain Python form, and their spelling as text and as JSON."""

import base64
import enum
import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.model.exactjson import LongFloat

SCALARS = frozenset({type(None), bool, int, float, LongFloat, str, bytes, Decimal, date, datetime, timedelta})
DEEPEST = 32

# The encoder knows every plain value but a LongFloat.
ENCODER = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.text))


def plain(value: Any, depth: int = 0) -> Any:
    """Returns the same value, made of SCALARS, lists and dicts alone."""
    if type(value) in SCALARS:
        return value
    if depth >= DEEPEST:
        raise NbflowError(f"A value is nested more than {DEEPEST} levels deep. Flatten it, or save it as text.")
    if (fields := record(value)) is not None:
        return {name if type(name) is str else text(plain(name)): plain(v, depth + 1) for name, v in fields.items()}
    if isinstance(value, list | tuple):
        return [plain(element, depth + 1) for element in value]
    if isinstance(value, enum.Enum):
        return plain(value.value, depth)
    if isinstance(value, str | UUID | PurePath | time):
        return str(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    return _from_library(value, depth)


def encodes_exactly(values: list[Any]) -> bool:
    """Whether ENCODER spells these as `json_text` spells their plain forms. It visits no value in Python."""
    for _ in range(DEEPEST):
        groups = by_type(values)
        if not SCALARS.issuperset(groups.keys() - {dict, list}) or not math.isfinite(sum(groups.get(float, ()))):
            return False
        dicts, lists = groups.get(dict, ()), groups.get(list, ())
        if not {str}.issuperset(map(type, set().union(*dicts))):
            return False
        values = [*chain.from_iterable(map(dict.values, dicts)), *chain.from_iterable(lists)]
        if not values:
            return True
    return False


def by_type(values: list[Any]) -> dict[type, list[Any]]:
    """Groups the values by type, and leaves out the nulls."""
    kinds = set(map(type, values))
    if len(kinds) == 1 and type(None) not in kinds:
        return {kinds.pop(): values}
    ordered = sorted(kinds - {type(None)}, key=str)
    return {kind: [value for value in values if type(value) is kind] for kind in ordered}


def record(value: Any) -> Mapping[Any, Any] | None:
    """The named fields of a dict, a Spark row, a named tuple or a dataclass."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        names = getattr(value, "__fields__", None) or getattr(value, "_fields", None)
        return dict(zip(names, value, strict=True)) if names else None
    if names := getattr(type(value), "__dataclass_fields__", None):
        return {name: getattr(value, name) for name in names}
    return None


def text(value: Any) -> str:
    """A plain value as text, with nothing rounded."""
    match value:
        case str():
            return value
        case LongFloat():
            return value.text
        case bool() | dict() | list():
            return json_text(value)
        case Decimal():
            return format(value, "f")
        case datetime():
            return value.isoformat(" ")
        case timedelta():
            return str(msgspec.to_builtins(value))
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)


def json_text(value: Any) -> str:
    """Spells a plain value as JSON. Decimals, which readers would round, and infinities become strings."""
    return ENCODER.encode(_finite(value)).decode()


def _finite(value: Any) -> Any:
    if type(value) is dict:
        return {name: _finite(inner) for name, inner in value.items()}
    if type(value) is list:
        return [_finite(inner) for inner in value]
    return str(Decimal(value)) if type(value) is float and math.isinf(value) else value


def _from_library(value: Any, depth: int) -> Any:
    """Returns the plain form of a value of pandas, NumPy or the like, without importing its library."""
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if getattr(value, "nanosecond", 0):
        raise NbflowError(f"{value} is finer than the microseconds that are stored. Round it, as with .round('us').")
    if kind in ("datetime64", "timedelta64"):
        coarse = value.astype(f"{kind}[us]")
        if coarse.item() is not None and coarse != value:
            raise NbflowError(f"{value} is finer than the microseconds that are stored. Round it.")
        return coarse.item()
    if isinstance(value, datetime):
        return datetime.combine(date(value.year, value.month, value.day), value.timetz())
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), depth + 1)
    raise NbflowError(f"A value of type {kind} can't be saved. Turn it into text, a number, a date, a list or a dict.")
