"""Parses JSON from outside, and loses no digit of its numbers."""

import json
from decimal import Decimal
from typing import Any, Self

import msgspec

_EXACT_DIGITS = 15  # a float holds any number of this many digits


class LongFloat(float):
    """A JSON number that no float equals. It acts as the nearest float, and `text` has every digit."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = str(text)
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text,)


def loads(text: bytes | str | msgspec.Raw) -> Any:
    """Returns what `json.loads` returns, with a `LongFloat` where a float would drop digits."""
    try:
        return _DECODER.decode(text)
    except (msgspec.DecodeError, UnicodeEncodeError):
        # Servers also send NaN and halves of surrogate pairs, which only the standard library reads.
        return json.loads(text if isinstance(text, str) else bytes(text), parse_float=_number)


def _number(text: str) -> float:
    number = float(text)
    if len(text) <= _EXACT_DIGITS + 1 and 1e-300 < abs(number) < 1e15:
        return number
    # A whole float stands for its exact value, which for 1e23 is not what it prints.
    shortest = str(int(number)) if number.is_integer() else repr(number)
    try:
        if shortest == text or Decimal(shortest) == Decimal(text):
            return number
    except ArithmeticError:  # an exponent too long for a Decimal
        pass
    return LongFloat(text)


_DECODER = msgspec.json.Decoder(float_hook=_number)
