"""Half a year of one series, as the calendar page draws it."""

from calendar import monthrange
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from nbflow.model.errors import NbflowError
from nbflow.scheduler.schedules import read_schedules
from nbflow.scheduler.timetable import Timetable
from nbflow.store import Store
from nbflow.store.calendar import SCHEDULE, Calendar, DayResult
from nbflow.web.templating import STATE_MARKS
from nbflow.web.visitor import url

MONTHS = 6
PROBLEM_STATES = ("failed", "cancelled", "missing", "empty")


class Day(NamedTuple):
    iso: str
    number: int
    state: str  # a status, "empty" or "missing"; nothing for a day on which nothing was expected
    result: DayResult | None


class Month(NamedTuple):
    first: date
    days: list[Day]


class CalendarView:
    def __init__(self, store: Store, series: str, *, span: tuple[date, date], start: date | None) -> None:
        """With no `start`, the view ends with the latest results."""
        calendar, (first, last) = Calendar(store.database), span
        timetable = _timetable(store, series)
        name = series.removeprefix(SCHEDULE)
        if timetable and (slot := calendar.last_slot(name)):
            last = max(last, timetable.moment(slot).date())
        start = shift(start or max(first, shift(last, 1 - MONTHS)), 0)
        end = shift(start, MONTHS) - timedelta(1)
        self.earlier = shift(start, -MONTHS) if first < start else None
        self.later = shift(start, MONTHS) if last > end else None
        results = calendar.latest(series, start, end)
        gaps = max(first, start), min(last, end)
        expected = _due(timetable, *gaps) if timetable else _expected_days(results, *gaps)
        missed = set(_missed(calendar, name, timetable, start, end)) if timetable else set()

        def day(iso: str, number: int) -> Day:
            if not (result := results.get(iso)):
                return Day(iso, number, "missing" if iso in expected or iso in missed else "", None)
            if iso in missed and result.status not in PROBLEM_STATES:
                return Day(iso, number, "missing", result)
            return Day(iso, number, "empty" if result.empty else result.status, result)

        self.months = [
            Month(month, [day(iso, number) for number, iso in enumerate(_days_of(month), 1)])
            for month in (shift(start, index) for index in range(MONTHS))
        ]
        days = [day for month in self.months for day in month.days if day.state]
        self.counts = Counter(day.state for day in days)
        self.most_rows = max((result.rows or 0 for result in results.values()), default=0)
        self.problems = sorted(_problem_days(days), key=lambda stretch: PROBLEM_STATES.index(stretch[0].state))

    def cells(self, days: list[Day]) -> Markup:
        """The HTML of a month's days. In the template, this made a full calendar twice as slow as a bare one."""
        return Markup("".join([_cell(day, self.most_rows) for day in days]))


def _cell(day: Day, most_rows: int) -> str:
    """A day's HTML. It needs no escaping: it holds only a date, a state, numbers and a task's key."""
    iso, number, state, result = day
    if not state:
        return f"<span>{number}</span>"
    if not result:
        return f'<span class="missing" title="{iso}: missing">{number}<i>?</i></span>'
    rows = result.rows
    heat, saved = (1, "") if rows is None else (rows * 4 // (most_rows + 1), f", {rows:,} rows")
    mark = _short(rows) if rows and state == "succeeded" else STATE_MARKS[state]
    link = f'href="{url("/tasks/")}{result.task}" title="{iso}: {state}{saved}"'
    return f'<a class="{state} heat{heat}" {link}>{number}<i>{mark}</i></a>'


def _short(count: int) -> str:
    """A count in at most four characters, like 1.2k."""
    if count < 1000:
        return str(count)
    power = min((len(str(count)) - 1) // 3, 4)
    tenths = count * 10 // 1000**power
    return f"{tenths / 10 if tenths < 100 else tenths // 10}{' kMGT'[power]}"


def shift(day: date, months: int) -> date:
    """The first day of the month that is `months` later."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, 1)


def _problem_days(days: list[Day]) -> Iterator[list[Day]]:
    """Yields each day that has a problem. Missing days in a row come as one list."""
    for (state, blank), stretch in groupby(days, key=lambda day: (day.state, day.result is None)):
        if blank:
            yield list(stretch)
        elif state in PROBLEM_STATES:
            yield from ([day] for day in stretch)


@lru_cache(maxsize=256)
def _days_of(month: date) -> list[str]:
    return [month.replace(day=number + 1).isoformat() for number in range(monthrange(month.year, month.month)[1])]


def _expected_days(results: dict[str, DayResult], first: date, last: date) -> frozenset[str]:
    """The dates that are expected: all, unless every result falls on one day of the week, or of the month."""
    if len(results) > (last - first).days:
        return frozenset(results)
    span = list(map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1)))
    for part in (date.weekday, lambda day: day.day) if 4 <= len(results) <= 27 else ():
        if len(found := {part(date.fromisoformat(iso)) for iso in results}) == 1:
            span = [day for day in span if part(day) in found]
    return frozenset(map(date.isoformat, span))


def _timetable(store: Store, series: str) -> Timetable | None:
    with suppress(NbflowError, KeyError):  # the schedules page says what is wrong with the file
        if series.startswith(SCHEDULE):
            return read_schedules(store.project.settings())[series.removeprefix(SCHEDULE)].timetable
    return None


def _midnight(timetable: Timetable, day: date) -> int:
    return timetable.instant(datetime.combine(day, time()))


@lru_cache(maxsize=256)
def _due(timetable: Timetable, first: date, last: date) -> frozenset[str]:
    due = set()
    while (day := timetable.moment(timetable.after(_midnight(timetable, first) - 1)).date()) <= last:
        due.add(day.isoformat())
        first = day + timedelta(1)
    return frozenset(due)


def _missed(calendar: Calendar, name: str, timetable: Timetable, first: date, last: date) -> Iterator[str]:
    while slot := calendar.next_missed(name, _midnight(timetable, first)):
        if (day := timetable.moment(slot).date()) > last:
            return
        yield day.isoformat()
        first = day + timedelta(1)
