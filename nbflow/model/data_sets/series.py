"""Partitions as series in time: the moment that one stands for, and the gaps in a series' own rhythm."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime, time, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from nbflow.model.receipts import Partition

MOST_STEPS = 1_000_000
"""A series whose span has more steps than this gets no gaps."""

DAY = timedelta(days=1)
TIME_NAME = re.compile(r"(.*[_ -])?(date|day|ds|dt|month|ym|ymd)", re.IGNORECASE)

_MOMENT = (  # compiled at its first use, which a run that saves nothing never makes
    r"(?P<Y>(?:19|20)\d\d)(?:[-/.]?(?P<m>\d\d)[-/.]?(?P<d>\d\d)"
    r"(?:[T _-]?(?P<H>\d\d)(?::?(?P<M>\d\d)(?::?(?P<S>\d\d))?)?(?:Z|[+-]\d\d:?\d\d)?)?|[-/](?P<month>\d\d))"
)
_PARTS = {"year": "Y", "month": "m", "day": "d", "hour": "H"}


class Position(NamedTuple):
    """Where a partition lies in its data set."""

    series: Partition  # its names that are not about time, such as an account
    moment: datetime | None
    formats: dict[str, str]  # the others, each with the strftime format that spells it


@lru_cache(maxsize=4096)
def read_moment(text: str) -> tuple[datetime, str] | None:
    """The month, day or time that a text spells, and its strftime format. A zone is part of the spelling."""
    if not (match := re.fullmatch(_MOMENT, text, re.ASCII)):
        return None
    year, month, day, *clock, only_month = match.groups()
    hour, minute, second = (int(part or 0) for part in clock)
    try:
        moment = datetime(int(year), int(month or only_month), int(day or 1), hour, minute, second)
    except ValueError:
        return None
    for name in reversed([name for name, digits in match.groupdict().items() if digits]):
        text = f"{text[: match.start(name)]}%{name[0]}{text[match.end(name) :]}"
    return moment, text


def position(partition: Partition) -> Position:
    """Splits a partition into its series and its time, which is one value or the names year, month, day and hour."""
    fields: dict[str, int] = {}
    formats: dict[str, str] = {}
    moment = None
    for name in sorted(partition, key=lambda name: (not TIME_NAME.fullmatch(name), name)):
        text = partition[name]
        may_be_time = not text.isdigit() or TIME_NAME.fullmatch(name)  # under another name, 20240131 may be an id
        if not moment and may_be_time and (found := read_moment(text)):
            moment, formats[name] = found
        elif name in _PARTS and len(text) <= 4 and text.isdecimal():
            fields[name] = int(text)
    if moment:
        fields = {"hour": fields["hour"]} if "hour" in fields and moment.time() == time() else {}
    if fields and (moment or fields.get("year", 0) >= 1900):
        try:
            moment = (moment or datetime(1900, 1, 1)).replace(**fields)  # type: ignore[arg-type]
            formats |= {
                name: f"%{'' if partition[name][0] == '0' != partition[name] else '-'}{_PARTS[name]}" for name in fields
            }
        except ValueError:
            pass
    return Position({name: text for name, text in sorted(partition.items()) if name not in formats}, moment, formats)


def speller(partitions: Sequence[Partition]) -> Callable[[datetime], Partition]:
    """A function that names the partition of any moment, as these partitions of one series are named."""
    at_midnight: dict[str, str] = {}
    otherwise: dict[str, str] = {}
    for partition in partitions:
        _, moment, formats = position(partition)
        chosen = at_midnight if moment and moment.time() == time() else otherwise
        for name, format in formats.items():
            if name not in chosen or "%-" in chosen[name]:  # only a leading zero shows that numbers are padded
                chosen[name] = format

    def spell(moment: datetime) -> Partition:
        formats = (at_midnight or otherwise) if moment.time() == time() else (otherwise or at_midnight)
        return {
            name: moment.strftime(formats[name]) if name in formats else text for name, text in partitions[0].items()
        }

    return spell


def gaps(moments: Sequence[datetime]) -> list[datetime]:
    """The moments that a series lacks between its first and its last. `moments` are sorted and distinct.

    A series is monthly, or has a fixed step and may leave out some weekdays and hours. One with no rhythm has no gaps.
    """
    if len(moments) < 2:
        return []
    known = set(moments)
    expected = _monthly(moments) or _regular(moments)
    adjacent = sum(before in known and after in known for before, after in pairwise(expected))
    if len(moments) >= 8 and adjacent < len(moments) / 3:
        return []
    return [moment for moment in expected if moment not in known]


def _monthly(moments: Sequence[datetime]) -> list[datetime]:
    """The expected moments, if nearly all of these are alone in their month, and at the same place in it."""
    by_month = {moment.year * 12 + moment.month - 1: moment for moment in moments}
    if len(by_month) < max(2, 0.8 * len(moments)):
        return []
    [(usual_day, _)] = Counter(moment.day for moment in moments).most_common(1)

    def places(month: int) -> list[datetime]:
        first = moments[0].replace(month // 12, month % 12 + 1, 1)
        days = [day for number in range(31) if (day := first + DAY * number).month == first.month]
        working = [day for day in days if day.weekday() < 5]
        return [days[-1], days[min(usual_day, len(days)) - 1], working[-1], working[0]]

    distances = [[abs((place - moment).days) for place in places(month)] for month, moment in by_month.items()]
    best = max(range(4), key=lambda place: sum(not each[place] for each in distances))
    # A holiday moves a month's last working day a little.
    if sum(each[best] <= (3 if len(moments) > 4 else 0) for each in distances) < 0.8 * len(by_month):
        return []
    step = math.gcd(12, *(after - before for before, after in pairwise(by_month)))
    months = range(min(by_month), max(by_month) + 1, step if step > 2 or len(by_month) > 3 else 1)
    return [by_month.get(month) or places(month)[best] for month in months]


def _regular(moments: Sequence[datetime]) -> list[datetime]:
    step = timedelta(seconds=math.gcd(*{int((after - before).total_seconds()) for before, after in pairwise(moments)}))
    if step > DAY and step.days % 7 and not step.seconds and len(moments) < 5:  # too few to show a rhythm
        step = DAY
    steps = (moments[-1] - moments[0]) // step
    if steps > MOST_STEPS or step < timedelta(minutes=1):
        return []
    grid = [moments[0] + step * number for number in range(steps + 1)]
    days_off, hours_off = set(_left_out(moments, grid, datetime.weekday)), set(_left_out(moments, grid, datetime.time))
    if max(moment.weekday() for moment in moments) < 5 and (len(moments) > 2 or steps == 3):
        days_off |= {5, 6}
    return [moment for moment in grid if moment.weekday() not in days_off and moment.time() not in hours_off]


def _left_out(
    moments: Sequence[datetime], grid: Sequence[datetime], part: Callable[[datetime], Hashable]
) -> Iterator[Hashable]:
    """The weekdays or times of day that the series has hardly ever, although it often has others."""
    had = Counter(map(part, moments))
    most = max(had.values())
    return (value for value in set(map(part, grid)) if most >= 3 and had[value] * 6 <= most)
