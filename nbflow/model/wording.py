"""Counts, spans and long lists, in words."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """A count with its noun: `1 row`, or `1,200 rows`."""
    return f"{count:,} {plural(noun, count)}"


def from_to(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def as_ranges(names: Iterable[str], most: int) -> tuple[str, ...]:
    """The first `most` entries, where dates or numbers that follow each other are one entry: `3 to 7`."""
    ranges: list[list[str]] = []
    previous = None
    for name in names:
        place = _place(name)
        if place and previous and place == (previous[0], previous[1] + 1):
            ranges[-1][1:] = [name]
        elif len(ranges) == most:
            break
        else:
            ranges.append([name])
        previous = place
    return tuple(" to ".join(ends) for ends in ranges)


def _place(name: str) -> tuple[type, int] | None:
    if re.fullmatch(r"0|[1-9][0-9]{0,17}", name):
        return int, int(name)
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", name):
        with suppress(ValueError):
            return date, date.fromisoformat(name).toordinal()
    return None
