"""Finds the unusual days of a series, by comparing each with the days around it. The order of saving doesn't matter."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import NamedTuple, TypeVar

from nbflow.model.wording import counted

T = TypeVar("T")

PEERS = 8
"""How many of the nearest days of the same weekday say what is usual."""

NEIGHBOURS = 56
"""How many of the nearest days say how much the series varies."""

_FEWER, _MORE = math.log(0.65), math.log(1.7)  # however steady a series is, a smaller change is not unusual
_BELOW, _ABOVE = 3.5, 6.5  # in medians of the absolute deviation, each of which is 0.67 standard deviations
_EARLIER_DAYS = 28
_MOST = 0.7
_NULL_RISE = 0.5


class Profile(NamedTuple):
    """What was saved for one moment of a series."""

    moment: datetime
    rows: int
    nulls: dict[str, float]  # each column, with the share of its values that are null; empty if that is not known
    partial: bool = False  # its rows may not be all of the day's, so they compare only with other such days


def unusual(series: Sequence[Profile]) -> list[list[str]]:
    """For each profile, the ways in which it is unusual, in words. `series` is sorted by moment."""
    spacing = min((after.moment - before.moment for before, after in pairwise(series)), default=timedelta.max)
    by_weekday = spacing < timedelta(days=7)
    seasons: dict[Hashable, list[int]] = defaultdict(list)
    for index, day in enumerate(series):
        seasons[day.partial, by_weekday and (day.moment.weekday(), day.moment.hour)].append(index)
    peers = {
        index: [series[other] for other in _around(season, place, PEERS)]
        for season in seasons.values()
        for place, index in enumerate(season)
    }
    usual = [median(peer.rows for peer in peers[index]) if peers[index] else None for index in range(len(series))]
    deviations = [abs(_change(day.rows, rows)) if rows else None for day, rows in zip(series, usual, strict=True)]
    found: list[list[str]] = [[] for _ in series]
    for index, (day, rows) in enumerate(zip(series, usual, strict=True)):
        if rows is None or not _is_far(day.rows, rows):
            continue
        if len(peers[index]) < 2:
            stands_out = _is_beyond_all(day, _around(series, index, NEIGHBOURS))
        else:
            others = [each for each in _around(deviations, index, NEIGHBOURS) if each is not None]
            stands_out = _is_beyond_noise(day, rows, peers=peers[index], deviations=others)
        if stands_out:
            kind = f"a {day.moment:%A} usually has" if by_weekday else "it usually has"
            hour = " at that hour" if spacing < timedelta(days=1) else ""
            found[index].append(f"{counted(day.rows, 'row')}, where {kind} {rows:,.0f}{hour}")
    profiled = [index for index, day in enumerate(series) if day.rows and day.nulls]
    shapes = [_shape(series[index]) for index in profiled]
    for place, index in enumerate(profiled):
        # A change is news on the day that it comes, so only the first days are compared with later ones.
        start = max(0, place - _EARLIER_DAYS)
        span = slice(start, place) if place >= 3 else slice(place + 1, place + 1 + _EARLIER_DAYS)
        if len(shapes[span]) >= 3 and shapes[span].count(shapes[place]) < len(shapes[span]) / 2:
            found[index] += _column_changes(series[index], [series[other] for other in profiled[span]], peers[index])
    return found


def _around(values: Sequence[T], index: int, count: int) -> list[T]:
    """The `count` values that are nearest to the one at `index`, without that one."""
    start = max(0, min(index - count // 2, len(values) - count - 1))
    return [*values[start:index], *values[index + 1 : start + count + 1]]


def _change(rows: float, usual: float) -> float:
    return math.log((rows + 0.5) / (usual + 0.5))


def _is_far(rows: float, usual: float) -> bool:
    """Whether a row count differs from the usual one by a large factor, and by more than chance."""
    # Small counts change by large factors by chance. The square root of a Poisson count varies by a half.
    return not _FEWER < _change(rows, usual) < _MORE and abs(math.sqrt(rows) - math.sqrt(usual)) >= 0.85


def _is_beyond_all(day: Profile, others: Sequence[Profile]) -> bool:
    """Whether a day's rows lie far outside all the others', for a series too short to compare weekdays."""
    counts = [other.rows for other in others if other.partial == day.partial]
    if len(counts) < 6 or min(counts) <= day.rows <= max(counts):
        return False
    return _is_far(day.rows, min(counts) if day.rows < min(counts) else max(counts))


def _is_beyond_noise(day: Profile, usual: float, *, peers: Sequence[Profile], deviations: Sequence[float]) -> bool:
    if sum(not _is_far(day.rows, peer.rows) for peer in peers) >= len(peers) / 2:
        return False
    return abs(_change(day.rows, usual)) > (_BELOW if day.rows < usual else _ABOVE) * median(deviations or [0])


def _shape(day: Profile) -> frozenset[tuple[str, bool]]:
    return frozenset((name, share >= _NULL_RISE) for name, share in day.nulls.items())


def _column_changes(day: Profile, others: Sequence[Profile], peers: Sequence[Profile]) -> Iterator[str]:
    peers = [peer for peer in peers if peer.rows and peer.nulls]
    for name in dict.fromkeys(name for each in (day, *others) for name in each.nulls):
        having = [other for other in others if name in other.nulls]
        share = _null_share(day, name)
        if not having:
            yield f"column {name} is new"
        elif _is_null_rise(day, name, others) and (len(peers) < 2 or _is_null_rise(day, name, peers, most=0.5)):
            if name not in day.nulls:
                yield f"column {name} is gone"
            else:
                before = median(_null_share(other, name) for other in others)
                yield f"column {name} is {share:.0%} null, where it usually is {before:.0%}"


def _is_null_rise(day: Profile, name: str, others: Sequence[Profile], *, most: float = _MOST) -> bool:
    share, shares = _null_share(day, name), [_null_share(other, name) for other in others]
    if sum(share - before >= _NULL_RISE for before in shares) < most * len(shares):
        return False
    # A few rows may all lack a value by chance.
    usual, rise = median(shares), share - median(shares)
    return day.rows * rise**2 >= 12 * usual * (1 - usual)


def _null_share(day: Profile, name: str) -> float:
    return day.nulls.get(name, 1.0)
