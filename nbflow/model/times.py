"""Dates, moments and durations, as people type them."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from nbflow.model.errors import NbflowError

Duration = float | str | timedelta

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d{1,12}(?:\.\d+)?)\s*(ms|[smhdw])\s*"
_YEAR_FIRST = re.compile(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[T ]\s*(.+))?")


def seconds(duration: Duration) -> float:
    """The length of `90`, `"1h30m"` or a timedelta."""
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    text = f"{duration:f}" if isinstance(duration, int | float) else str(duration).strip().lower()
    if text[-1:].isdigit() and not re.search("[a-z]", text):
        text += "s"
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise NbflowError(f"{duration!r} is not a duration. Write it like 90s, 30m, 1h30m or 2d.")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))


def spell(length: float) -> str:
    """A number of seconds, rounded for reading."""
    if length < 1:
        return f"{length * 1000:.0f}ms"
    if length < 60:
        return f"{round(length, 1):g}s"
    minutes, rest = divmod(round(length), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


@lru_cache(maxsize=1024)
def parse_moment(text: str) -> datetime:
    """A year-first date with an optional time. Day-first and month-first forms can't be told apart."""
    if match := _YEAR_FIRST.fullmatch(text.strip()):
        try:
            day = date(*(int(part) for part in match.groups()[:5] if part))
            return datetime.combine(day, time.fromisoformat(re.sub(r"^(\d:)", r"0\1", match[6] or "00:00")))
        except ValueError as error:
            raise NbflowError(f"{text!r} is not a date: {error}.") from None
    ambiguous = re.match(r"\s*\d\d?[-/.]\d\d?[-/.]\d\d", text)
    problem = "is ambiguous: day or month could come first" if ambiguous else "is not a date"
    raise NbflowError(f"{text!r} {problem}. Write the year first, like 2024-01-31.")


def day_in(value: object) -> str:
    """Returns the ISO date that an item's plain value is or holds, or "" unless there is exactly one."""
    if isinstance(value, dict | list):
        days = {day_in(member) for member in (value.values() if isinstance(value, dict) else value)} - {""}
        return days.pop() if len(days) == 1 else ""
    if isinstance(value, str) and value[:2] in ("19", "20"):
        with suppress(NbflowError):
            return parse_moment(value).date().isoformat()
    return ""


def parse_date(text: str) -> date:
    moment = parse_moment(text)
    if moment.time() != time():
        raise NbflowError(f"{text!r} has a time of day, but a date is needed.")
    return moment.date()
