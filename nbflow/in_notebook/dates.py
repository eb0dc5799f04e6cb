"""`dates`: a range of dates to loop over."""

import calendar
import re
from datetime import date, datetime, timedelta

from nbflow.in_notebook.runtime import runtime
from nbflow.model.errors import NbflowError
from nbflow.model.times import parse_date

LIMIT = 100_000
_STEP = re.compile(r"([+-]?\d{1,7}) *(d|w|mo|y|(?:day|week|month|year)s?)")
_DAYS, _MONTHS = {"d": 1, "w": 7}, {"m": 1, "y": 12}


def dates(start: date | str, end: date | str, step: str | int | timedelta = "1d") -> list[date]:
    """The dates from `start` to `end`, both included, as Spark's `sequence` gives them.

    A step is a number of days, weeks, months or years: `"1d"`, `"2w"`, `"1mo"`, `"1y"`. A negative one counts down.

        days = nbflow.dates("2024-01-01", "${yyyy-mm-dd-1}")
    """
    first, last = _day(start), _day(end)
    days, months = _stride(step)
    if (last - first).days * (days + months) < 0:
        raise wrong_way(first, last)
    if days:
        count = (last - first).days // days + 1
    else:
        count = ((last.year - first.year) * 12 + last.month - first.month) // months + 1
    if count > LIMIT:
        raise NbflowError(f"{first} to {last} makes {count:,} dates, and the limit is {LIMIT:,}. Check the years.")
    if days:
        return [first + timedelta(days * index) for index in range(count)]
    # Each is counted from the start, so the 31st comes back after a short month.
    monthly = (_add_months(first, months * index) for index in range(count))
    return [day for day in monthly if min(first, last) <= day <= max(first, last)]


def wrong_way(start: date, end: date) -> NbflowError:
    if end < start:
        return NbflowError(f"The end date {end} lies before the start date {start}. Swap them, or mend one.")
    return NbflowError(f"The end date {end} lies after the start date {start}, but the step does not count up.")


def _day(value: date | str) -> date:
    text = value.replace(tzinfo=None).isoformat() if isinstance(value, datetime) else str(value)
    return parse_date(runtime().fill_dates(text) if "${" in text else text)


def _stride(step: str | int | timedelta) -> tuple[int, int]:
    """Days and months, of which one is zero."""
    if isinstance(step, timedelta) and step == timedelta(step.days):
        step = step.days
    match = _STEP.fullmatch(f"{step}d" if isinstance(step, int) else str(step).strip().lower())
    if not match or not int(match[1]):
        raise NbflowError(f"{step!r} is not a step. Give whole days, weeks, months or years, like 1d, 2w, 1mo or 1y.")
    count, unit = int(match[1]), match[2][0]
    return count * _DAYS.get(unit, 0), count * _MONTHS.get(unit, 0)


def _add_months(day: date, months: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))
