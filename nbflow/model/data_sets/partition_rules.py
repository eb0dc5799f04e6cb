"""Learns from a task's saves how its partitions follow from its values, to name those of tasks that saved nothing."""

import math
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import product
from typing import Any

from msgspec import Struct

from nbflow.model.data_sets.series import position, read_moment
from nbflow.model.keys import digest
from nbflow.model.receipts import Partition

NamedTexts = dict[str, str]
"""The plain values that a task was given, by name. Those nearest to the task come first."""

ITEM, OUTER_ITEM, LOGICAL_DATE = "<item>", "<outer item>", "<logical date>"
_MOMENT_TAGS = ("$date", "$datetime", "$timestamp")
_MOST_MEMBERS, _DEEPEST, _LONGEST = 20, 2, 255
_MOST_DAYS_BACK = 7
_MOST_PARTITIONS = 10_000  # of one task


class ValueSource(Struct, frozen=True, omit_defaults=True):
    """One of a task's values. With a format it is a moment, which is moved by `days` and spelled anew."""

    name: str
    format: str = ""
    days: int = 0

    def read(self, values: NamedTexts) -> str | None:
        text = values.get(self.name)
        if text is None or not self.format:
            return text
        found = read_moment(text)
        return found and (found[0] + timedelta(self.days)).strftime(self.format)


class AxisRule(Struct, frozen=True, omit_defaults=True):
    """Where the value for one of a partition's names came from, in all the tasks seen so far."""

    sources: tuple[ValueSource, ...] = ()  # the likeliest first
    constants: tuple[str, ...] = ()  # the values that every task saved


Axes = dict[str, AxisRule]


class PartitionRule(Struct, frozen=True, omit_defaults=True):
    """How a writer's partitions of one data set followed from its values, under certain settings."""

    data_set: str
    axes: Axes
    settings: dict[str, str]  # a keyed digest of each of its other values that is no date
    in_location: tuple[str, ...] = ()  # the settings that the data set's name holds
    code: str = ""

    @property
    def key(self) -> str:
        return digest(self.data_set, self.settings)

    def distance(self, settings: dict[str, str], code: str) -> int | None:
        """In how many ways another task differs from those that showed this rule. None if the rule can't hold."""
        differing = {name for name, _ in self.settings.items() ^ settings.items()} - used_names(self.axes)
        if differing and (has_constants(self.axes) or not differing.isdisjoint(self.in_location)):
            return None
        return len(differing) + (code != self.code)


def named_texts(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
    """The text, whole numbers and dates that an encoded value is or holds, each under a name like `item.day`."""
    if isinstance(value, str | int) and not isinstance(value, bool):
        if len(text := str(value)) <= _LONGEST:
            yield name, text
    elif isinstance(value, dict | list) and len(value) <= _MOST_MEMBERS:
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            if key in _MOMENT_TAGS:
                yield name, str(member).partition("[")[0].removesuffix("T00:00:00")
            elif depth < _DEEPEST:
                yield from named_texts(f"{name}.{key}", member, depth + 1)


def learn(values: NamedTexts, partitions: Sequence[Partition]) -> Axes:
    """All the ways in which the partitions that one task saved to a data set can follow from its values."""
    formats, axes = position(partitions[0]).formats, {}
    for name in partitions[0]:
        texts = tuple(dict.fromkeys(partition[name] for partition in partitions if name in partition))
        sources = _sources(values, texts[0], formats.get(name, "")) if len(texts) == 1 else ()
        axes[name] = AxisRule(tuple(sorted(sources, key=lambda source: _rank(source, name, name in formats))), texts)
    return axes


def narrow(known: Axes, new: Axes) -> Axes:
    """Returns the sources and constants that two rules share, or the new rule if it has other names."""
    if known.keys() != new.keys():
        return new
    narrowed = {}
    for name, axis in known.items():
        constants = set(new[name].constants)
        narrowed[name] = AxisRule(
            tuple(source for source in axis.sources if source in new[name].sources),
            tuple(text for text in axis.constants if text in constants),
        )
    return narrowed


def apply(axes: Axes, values: NamedTexts) -> list[Partition]:
    """The partitions of a task with these values. There are none if the rule can't say."""
    choices = []
    for axis in axes.values():
        text = axis.sources[0].read(values) if axis.sources else None
        choices.append([text] if text else () if axis.sources else axis.constants)
    if math.prod(map(len, choices)) > _MOST_PARTITIONS:
        return []
    return [dict(zip(axes, texts, strict=True)) for texts in product(*choices)]


def used_names(axes: Axes) -> set[str]:
    """The names of the values that `apply` reads."""
    return {axis.sources[0].name for axis in axes.values() if axis.sources}


def has_constants(axes: Axes) -> bool:
    return not all(axis.sources for axis in axes.values())


def follows_from_item(axes: Axes, values: NamedTexts) -> bool:
    """Whether a rule that one item showed can be applied to the loop's other items.

    It must use the item. If it has constants, it must use all of the item but its dates, since a seeming constant may
    come from an unused part.
    """
    used = {source.name for axis in axes.values() for source in axis.sources}
    own = {name: text for name, text in values.items() if name.startswith(ITEM)}
    explained = not has_constants(axes) or all(name in used or read_moment(text) for name, text in own.items())
    return explained and not used.isdisjoint(own)


def _sources(values: NamedTexts, text: str, format: str) -> Iterator[ValueSource]:
    for name, value in values.items():
        if value == text:
            yield ValueSource(name)
        if format and read_moment(value):
            # A job loads the days before its logical date. An item or a parameter names the day itself.
            offsets = range(0, -_MOST_DAYS_BACK - 1, -1) if name == LOGICAL_DATE else (0,)
            formats = dict.fromkeys([format, format.replace("%-", "%")])
            moved = (ValueSource(name, each, days) for days in offsets for each in formats)
            yield from (source for source in moved if source.read(values) == text)


def _rank(source: ValueSource, axis: str, is_time: bool) -> tuple[bool, ...]:
    """A value of the axis's own name is the likeliest, but an item's date comes before that."""
    other_name = source.name.rpartition(".")[2] != axis
    return is_time and not source.name.startswith((ITEM, OUTER_ITEM)), other_name
