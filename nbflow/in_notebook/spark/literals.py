"""Python values, written so that Spark SQL reads them as data and nothing else."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

# Spark expands ${...} before it parses, wherever it stands, so escaping quotes is not enough.
_UNSAFE = re.compile(r"""['"\\$\x00-\x1f]""")


class Unwritable(Exception):
    """Its text completes a sentence that starts with the value's name."""


def plain(value: Any) -> object:
    """NumPy and pandas values as Python's own, and every kind of sequence as a list."""
    if str(getattr(value, "dtype", "")) == "datetime64[ns]":
        value = value.astype("datetime64[us]")  # or it would turn into an integer
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple | range | set | frozenset):
        members = sorted(value, key=str) if isinstance(value, set | frozenset) else value
        return [plain(member) for member in members]
    return None if type(value).__name__ in ("NaTType", "NAType") else value


def escape(text: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def as_text(value: object) -> str:
    """What a value reads as between quotes."""
    match value:
        case str():
            return str.__str__(value)  # an enum member's own text
        case bool():
            return str(value).lower()
        case int() | float() | Decimal() | date() | PurePath() | UUID():
            return str(value)
        case list():
            members = [as_text(member) for member in value]
            if any("," in member for member in members):
                raise Unwritable("has a comma in a member, so it can't be joined with commas. Write it without quotes")
            return ",".join(members)
        case None:
            raise Unwritable("is None, which has no text. Write it without quotes to get NULL")
    raise Unwritable(f"is of type {type(value).__name__}, which SQL can't hold. Give text, a number, a date or a list")


def as_literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return as_text(value)
        case int() | float() | Decimal():
            if not Decimal(value).is_finite():
                return f"double('{value}')"
            digits = f"{value:d}" if isinstance(value, int) else f"{value}{'D' if isinstance(value, float) else 'BD'}"
            return digits.replace("-", " -", 1) if digits[0] == "-" else digits  # after a minus it would open a comment
        case datetime():
            return f"TIMESTAMP '{value}'"
        case date():
            return f"DATE '{value}'"
        case timedelta():
            return f"INTERVAL '{Decimal(value // timedelta.resolution).scaleb(-6):f}' SECOND"
        case bytes():
            return f"X'{value.hex()}'"
        case list():
            return f"array({', '.join(map(as_literal, value))})"
    return f"'{escape(as_text(value))}'"
