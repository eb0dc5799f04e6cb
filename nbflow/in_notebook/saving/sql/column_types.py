"""What each type of SQL column can hold unchanged. Databases round and cut in silence, so that is refused here."""

import json
import math
import re
from array import array
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from nbflow.in_notebook.saving.plain_values import json_text, text
from nbflow.in_notebook.saving.widening import JSON
from nbflow.model import exactjson
from nbflow.model.exactjson import LongFloat

# Leading zeros or a plus sign make text a code or a phone number.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][+-]?[0-9]{1,3})?|[eE][+-][0-9]{1,3})?")
_FINER_THAN_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class ColumnType:
    """A type with no rules here, such as Postgres's `inet`: the database parses the value's text, or refuses it."""

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """All the values at once, in the form to load, or None if each has to go through `convert`."""
        return None

    def convert(self, value: Any) -> Any:
        """One value in the form to load. Raises ValueError if the column would change it."""
        if isinstance(value, dict | list | bytes):
            raise ValueError
        return spelling(value)

    def convert_json(self, document: str) -> Any:
        """Like `convert`, for a value that comes as JSON."""
        value = json.loads(document, parse_float=Decimal)
        return None if value is None else self.convert(value)

    def read(self, value: Any) -> Any:
        """What `convert` gave, from what the driver returns for it."""
        return value

    def load(self, value: Any) -> Any:
        """The value that was saved, from what the driver returns for it."""
        return self.read(value)

    def is_for_floats(self) -> bool:
        """Whether a JSON number that no float equals is rightly stored as the nearest one."""
        return False


@dataclass(frozen=True)
class Boolean(ColumnType):
    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        return values if types.is_boolean(values.type) else None

    def convert(self, value: Any) -> bool:
        if (truth := _TRUTHS.get(spelling(value).lower())) is None:
            raise ValueError
        return truth

    def read(self, value: Any) -> Any:
        return bool(value)


@dataclass(frozen=True)
class Integer(ColumnType):
    least: int = -(2**63)
    most: int = 2**63 - 1

    @classmethod
    def of_bits(cls, bits: int, *, signed: bool = True) -> "Integer":
        return cls(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else cls(0, 2**bits - 1)

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        if (integers := _cast_number(values, pa.int64())) is None:
            return None
        bounds = pc.min_max(integers).as_py()
        return integers if self.least <= bounds["min"] and bounds["max"] <= self.most else None

    def convert(self, value: Any) -> int:
        if type(value) is int and self.least <= value <= self.most:
            return value
        exact = number(value)
        if not exact.is_finite() or exact != exact.to_integral_value() or not self.least <= exact <= self.most:
            raise ValueError
        return int(exact)


@dataclass(frozen=True)
class Float(ColumnType):
    read_back: Callable[[float], float] | None = None  # for single precision: what a reader gets for a value

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        return None if self.read_back else _cast_number(values, pa.float64())

    def convert(self, value: Any) -> float:
        exact = number(value)
        near = float(exact)
        if exact.is_finite() and number(near) != exact:
            raise ValueError
        if self.read_back and exact.is_finite() and self.read_back(near) != near:
            raise ValueError
        return near

    def is_for_floats(self) -> bool:
        return True


@dataclass(frozen=True)
class Numeric(ColumnType):
    precision: int | None = None
    scale: int | None = None

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        if not types.is_decimal(values.type) and not types.is_integer(values.type):
            return None
        if self.precision is None or self.scale is None:
            return values
        if self.scale < getattr(values.type, "scale", 0):
            return None
        try:
            for bound in pc.min_max(values).as_py().values():
                self.convert(bound)
        except ValueError:
            return None
        return values

    def convert(self, value: Any) -> Decimal:
        exact = number(value)
        if self.precision is not None and self.scale is not None:
            if not exact.is_finite() or exact.copy_abs() >= 10 ** (self.precision - self.scale):
                raise ValueError
            if exact and places(exact) > self.scale:
                raise ValueError
        return exact


@dataclass(frozen=True)
class Text(ColumnType):
    length: int | None = None
    padded: bool = False  # as `char(n)` is, which drops trailing spaces
    choices: frozenset[str] | None = None
    size: int | None = None  # in bytes

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        if self.padded or self.choices or values.type not in (pa.string(), JSON):
            return None
        texts = values.cast(pa.string())
        if self.size and pc.max(pc.binary_length(texts)).as_py() > self.size:
            return None
        return None if self.length and pc.max(pc.utf8_length(texts)).as_py() > self.length else texts

    def convert(self, value: Any) -> str:
        spelled = text(value) if isinstance(value, float) else spelling(value)
        if isinstance(value, bytes) or (self.length and len(spelled) > self.length):
            raise ValueError
        if self.size and len(spelled.encode()) > self.size:
            raise ValueError
        if (self.padded and spelled.endswith(" ")) or (self.choices and spelled not in self.choices):
            raise ValueError
        return spelled

    def convert_json(self, document: str) -> str:
        return self.convert(document)

    def read(self, value: Any) -> Any:
        return value.rstrip(" ") if self.padded else value


@dataclass(frozen=True)
class Binary(ColumnType):
    size: int | None = None  # of a column that pads shorter values

    def convert(self, value: Any) -> bytes:
        if not isinstance(value, bytes) or self.size not in (None, len(value)):
            raise ValueError
        return value


@dataclass(frozen=True)
class Date(ColumnType):
    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        return values if types.is_date(values.type) else None

    def convert(self, value: Any) -> date:
        given = moment(value)
        if given.tzinfo or given.time() != time():
            raise ValueError
        return given.date()


@dataclass(frozen=True)
class Timestamp(ColumnType):
    zoned: bool | None  # None if the column keeps values of both kinds
    digits: int = 6  # of a second

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        if types.is_timestamp(values.type) and self.zoned == bool(values.type.tz) and self.digits >= 6:
            return values
        return None

    def convert(self, value: Any) -> datetime:
        given = moment(value)
        if self.zoned not in (None, bool(given.tzinfo)):
            raise ValueError
        _check_digits(given.microsecond, self.digits)
        return given

    def read(self, value: Any) -> Any:
        return value.replace(tzinfo=UTC) if self.zoned and not value.tzinfo else value


@dataclass(frozen=True)
class Time(ColumnType):
    digits: int = 6
    zoned: bool = False

    def convert(self, value: Any) -> str:
        if not isinstance(value, str) or _FINER_THAN_MICROSECONDS.search(value):
            raise ValueError
        given = time.fromisoformat(value)
        if self.zoned != bool(given.tzinfo):
            raise ValueError
        _check_digits(given.microsecond, self.digits)
        return str(given)


@dataclass(frozen=True)
class Interval(ColumnType):
    step: timedelta = timedelta(microseconds=1)

    def convert(self, value: Any) -> timedelta | str:
        if isinstance(value, str) and self.step == timedelta.resolution and not _FINER_THAN_MICROSECONDS.search(value):
            return value  # such as "1 month", which no timedelta holds
        if not isinstance(value, timedelta) or value % self.step:
            raise ValueError
        return value

    def load(self, value: Any) -> Any:
        if isinstance(value, pa.MonthDayNano) and not value.months:
            return timedelta(value.days, microseconds=value.nanoseconds // 1000)
        return value


@dataclass(frozen=True)
class Uuid(ColumnType):
    def convert(self, value: Any) -> str:
        if not isinstance(value, str):
            raise ValueError
        return str(UUID(value))


@dataclass(frozen=True)
class Json(ColumnType):
    doubles: bool = False  # the column keeps each number as a 64-bit integer or a float

    def cast(self, values: pa.ChunkedArray) -> pa.ChunkedArray | None:
        return values.cast(pa.string()) if values.type == JSON and not self.doubles else None

    def convert(self, value: Any) -> str:
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            with suppress(msgspec.DecodeError):  # text that `json.dumps` made stands for its object or list
                msgspec.json.decode(value, type=msgspec.Raw)
                return self.convert_json(value)
        if isinstance(value, Decimal) and value.as_tuple().exponent == 0:
            value = int(value)  # an integer past 64 bits comes as a decimal, which JSON would spell as a string
        return self.convert_json(json_text(value))

    def convert_json(self, document: str) -> str:
        if self.doubles:
            json.loads(document, parse_int=Integer(most=2**64 - 1).convert, parse_float=Float().convert)
        return document

    def load(self, value: Any) -> Any:
        return exactjson.loads(value) if isinstance(value, str | bytes) else value


@dataclass(frozen=True)
class Array(ColumnType):
    element: ColumnType

    def convert(self, value: Any) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError
        return [self._element(inner) for inner in value]

    def convert_json(self, document: str) -> Any:
        if isinstance(self.element, Json):
            elements = msgspec.json.decode(document, type=list[msgspec.Raw])
            return [self.element.convert_json(bytes(element).decode()) for element in elements]
        return super().convert_json(document)

    def _element(self, value: Any) -> Any:
        if isinstance(value, dict):
            raise ValueError
        if isinstance(value, list):
            return self.convert(value)
        return None if value is None else self.element.convert(value)


def spelling(value: Any) -> str:
    """The value as text that is the same for equal values, such as 1.50 and 1.5, or one instant in two zones."""
    if isinstance(value, float | Decimal):
        spelled = text(number(value) or 0)
        return spelled.rstrip("0").rstrip(".") if "." in spelled else spelled
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return text(value)


def number(value: Any) -> Decimal:
    """The number that a value stands for. A float with a fraction stands for the digits that it prints."""
    if isinstance(value, LongFloat):
        return Decimal(value.text)
    if isinstance(value, float):
        return Decimal(value) if value.is_integer() or not math.isfinite(value) else Decimal(repr(value))
    if isinstance(value, int | Decimal) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        return Decimal(value)
    raise ValueError


def single(value: float) -> float:
    """The nearest float of 32 bits."""
    return array("f", [value])[0]


def places(exact: Decimal) -> int:
    """How many digits the number needs after the point. Negative for a multiple of ten."""
    _, digits, exponent = exact.as_tuple()
    trailing_zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return -int(exponent) - trailing_zeros


def moment(value: Any) -> datetime:
    """A date, a datetime or its ISO text as a datetime, in UTC if it has a zone."""
    if not isinstance(value, date | str) or (isinstance(value, str) and _FINER_THAN_MICROSECONDS.search(value)):
        raise ValueError
    given = value if isinstance(value, datetime) else datetime.fromisoformat(str(value))
    return given.astimezone(UTC) if given.tzinfo else given


def _check_digits(microseconds: int, digits: int) -> None:
    if microseconds % 10 ** max(6 - digits, 0):
        raise ValueError


def _cast_number(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """Arrow refuses a cast between integers and floats that would change a value."""
    if types.is_integer(values.type) or types.is_floating(values.type):
        with suppress(pa.ArrowInvalid):
            return values.cast(kind)
    return None
