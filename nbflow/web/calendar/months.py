"""What every calendar is drawn from: up to half a year of days, a chart of their rows, and what needs a look."""

from calendar import monthrange
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup, escape

from nbflow.web.templating import STATE_MARKS

MONTHS = 6
PROBLEMS_LISTED = 10

MARKS = STATE_MARKS | {"saved": "✓", "unusual": "!", "fine": "✓"}


class Day(NamedTuple):
    state: str
    rows: int | None = None
    link: str = ""


class Button(NamedTuple):
    """A form with one button."""

    label: str
    path: str
    fields: dict[str, str]
    method: str = "post"


class Problem(NamedTuple):
    """One entry of a list beside the calendar."""

    state: str
    title: str
    link: str
    why: str
    buttons: list[Button]
    where: str = ""  # its account
    size: int = 1


class Window(NamedTuple):
    """The months that a page shows, and the first month of the pages before and after it."""

    first: date
    last: date
    earlier: date | None
    later: date | None

    @classmethod
    def of(cls, span: tuple[date, date], start: date | None, around: date | None = None) -> "Window":
        """With no `start`, it ends with the span, unless that would leave out the day `around`."""
        if not start:
            start = max(span[0], shift(span[1], 1 - MONTHS))
            if around and around < shift(start, 0):
                start = max(span[0], shift(around, -MONTHS // 2))
        first = shift(start, 0)
        last = min(shift(first, MONTHS), shift(max(span[1], first), 1)) - timedelta(1)
        earlier = shift(first, -MONTHS) if span[0] < first else None
        return cls(first, last, earlier, shift(first, MONTHS) if span[1] > last else None)

    @property
    def months(self) -> list[date]:
        return [month for index in range(MONTHS) if (month := shift(self.first, index)) <= self.last]


class Months:
    """A window's days, as HTML. In the template, the cells made a full calendar twice as slow as a bare one."""

    def __init__(self, window: Window, days: Mapping[str, Day], chosen: str = "") -> None:
        self.window = window
        self.counts = Counter(day.state for day in days.values())
        self.most_rows = max((day.rows or 0 for day in days.values()), default=0)
        self._days = days
        self._chosen = chosen
        self._dates = [iso for month in window.months for iso in _days_of(month)]

    def cells(self, month: date) -> Markup:
        return Markup("".join([self._cell(iso, number) for number, iso in enumerate(_days_of(month), 1)]))

    def _cell(self, iso: str, number: int) -> str:
        if not (day := self._days.get(iso)):
            return f"<span>{number}</span>"
        state, rows, link = day
        heat, saved = (1, "") if rows is None else (rows * 4 // (self.most_rows + 1), f", {rows:,} rows")
        mark = _short(rows) if rows and state in ("saved", "succeeded", "unusual") else MARKS[state]
        attributes = f'class="{state} heat{heat}" title="{iso}: {state}{saved}"'
        if not link:
            return f"<span {attributes}>{number}<i>{mark}</i></span>"
        current = ' aria-current="date"' if iso == self._chosen else ""
        return f'<a href="{escape(link)}" {attributes}{current}>{number}<i>{mark}</i></a>'

    @property
    def length(self) -> int:
        return len(self._dates)

    def bars(self) -> dict[str, str]:
        """An SVG path for each state, on a canvas with one unit for each day, and 100 up to the most rows."""
        paths: dict[str, list[str]] = defaultdict(list)
        for x, iso in enumerate(self._dates):
            if day := self._days.get(iso):
                height = max(2, day.rows * 100 // self.most_rows) if day.rows else 5
                paths[day.state].append(f"M{x}.1 100v-{height}h.8v{height}z")
        return {state: "".join(parts) for state, parts in paths.items()}

    def ticks(self) -> Iterator[tuple[date, float]]:
        """Each month, and how far along the chart it begins, in percent."""
        return ((month, round(100 * (month - self.window.first).days / self.length, 2)) for month in self.window.months)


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


@lru_cache(maxsize=256)
def _days_of(month: date) -> list[str]:
    return [month.replace(day=number + 1).isoformat() for number in range(monthrange(month.year, month.month)[1])]
