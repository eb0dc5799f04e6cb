"""When the day, month or hour that a partition stands for ends.

This needs the instant, so it reads any year-first date and heeds a zone. `series.read_moment` reads only the
spellings that it can write again, to name the partitions in a gap.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from itertools import pairwise

from nbflow.model.data_sets.series import DAY, TIME_NAME
from nbflow.model.errors import NbflowError
from nbflow.model.times import parse_moment

Key = tuple[str, ...]
"""A partition's values as text, in the order of its names."""

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATED = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?([T ].+)?")
_MONTH = re.compile(r"(\d{4})[-/](\d\d)")
_PARTS = ("year", "month", "day", "hour")
_HOUR = timedelta(hours=1)


def period_ends(names: Sequence[str], keys: Sequence[Key], zone: tzinfo | None) -> dict[Key, float]:
    """The time at which each partition's period ends, for those that name one. With no `zone`, in local time."""
    lowered, ends = [name.lower() for name in names], {}
    parts = [lowered.index(part) for part in _PARTS if part in lowered] if "year" in lowered else []
    axes = [
        (place, found)
        for place, name in enumerate(names)
        if place not in parts and (found := _axis_ends(name, {key[place] for key in keys}, zone))
    ]
    for key in keys:
        candidates = [found[key[place]] for place, found in axes if key[place] in found]
        if parts and not candidates:
            with suppress(ValueError, OverflowError):
                candidates.append(_timestamp(_end_of(*(int(key[place]) for place in parts)), zone))
        if candidates:
            ends[key] = max(candidates)
    return ends


def time_axes(names: Sequence[str], keys: Sequence[Key]) -> list[bool]:
    """Whether each name is part of the period, rather than of the account or other series."""
    has_year = "year" in map(str.lower, names)
    return [
        name.lower() in (_PARTS if has_year else ("hour",))
        or bool(_axis_ends(name, {key[place] for key in keys}, None))
        for place, name in enumerate(names)
    ]


def _axis_ends(name: str, texts: set[str], zone: tzinfo | None) -> dict[str, float]:
    if all(map(_ISO_DATE.fullmatch, texts)):  # the usual case, which needs none of the rest
        with suppress(ValueError, OverflowError):
            return {text: (datetime.fromisoformat(text).replace(tzinfo=zone) + DAY).timestamp() for text in texts}
    ends, starts = {}, {}
    takes_digits = bool(TIME_NAME.fullmatch(name))  # under another name, 20240131 may be an id
    for text in texts:
        with suppress(NbflowError, ValueError, OverflowError):
            if _DATED.fullmatch(text) or (takes_digits and len(text) == 8):
                starts[text] = parse_moment(text)
            elif month := _MONTH.fullmatch(f"{text[:4]}-{text[4:]}" if takes_digits and text.isdigit() else text):
                ends[text] = _timestamp(_end_of(int(month[1]), int(month[2])), zone)
    length = DAY
    if any(len(text) > len("2024-01-31") for text in starts):  # each time lasts until the next
        ordered = sorted({start.replace(tzinfo=None) for start in starts.values()})
        length = min(min((later - earlier for earlier, later in pairwise(ordered)), default=_HOUR), DAY)
    for text, start in starts.items():
        with suppress(ValueError, OverflowError):
            ends[text] = _timestamp(start + length, zone)
    return ends


def _end_of(year: int, month: int | None = None, day: int | None = None, hour: int | None = None) -> datetime:
    if month is None:
        return datetime(year + 1, 1, 1)
    start = datetime(year, month, day or 1, hour or 0)
    if day is None:
        return (start + 31 * DAY).replace(day=1)
    return start + (DAY if hour is None else _HOUR)


def _timestamp(moment: datetime, zone: tzinfo | None) -> float:
    # An hour that occurs twice ends the second time.
    return max(moment.replace(tzinfo=moment.tzinfo or zone, fold=fold).timestamp() for fold in (0, 1))
