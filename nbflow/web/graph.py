"""Lays a flow's tasks out from left to right, each after all that it waited for."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from nbflow.model.tasks import StepTask, Task

_GAP_X, _GAP_Y, _MARGIN = 52, 16, 4
_NARROWEST, _PADDING, _LINE = 160, 12, 17
_NAME_CHARACTER, _DETAIL_CHARACTER = 8.2, 6.6  # generous widths, since the server can't measure text
_NAME_WIDTH, _NAME_LINES = 28, 4

_Place = tuple[int, int]
"""A task's index and a layer. In a later layer than the task's own, it is a gap for the task's long edges."""


class Box(NamedTuple):
    task: Task
    x: int
    y: int
    name: list[str]  # its lines
    details: Sequence[str]  # the lines below those


class GraphLayout(NamedTuple):
    boxes: list[Box]
    edges: list[str]  # SVG paths
    width: int
    height: int
    box: tuple[int, int]  # the width and height of each box
    line: int = _LINE


def lay_out(tasks: Sequence[Task], describe: Callable[[Task], Sequence[str]] = lambda _: ()) -> GraphLayout:
    """Places the boxes and edges of one or more sibling tasks, which are given in order."""
    texts = [(_wrap(task.name), describe(task)) for task in tasks]
    widths = [len(line) * _NAME_CHARACTER for name, _ in texts for line in name]
    widths += [len(line) * _DETAIL_CHARACTER for _, details in texts for line in details]
    width = max(_NARROWEST, round(max(widths, default=0)) + 2 * _PADDING)
    height = max(len(name) + len(details) for name, details in texts) * _LINE + _PADDING
    pitch = height + _GAP_Y

    def left_of(layer: int) -> int:
        return _MARGIN + layer * (width + _GAP_X)

    sources = _sources(tasks)
    layers = _layers(sources)
    routes = [
        [*((source, layer) for layer in range(layers[source], layers[target])), (target, layers[target])]
        for target in range(len(tasks))
        for source in sources[target]
        if layers[source] < layers[target]
    ]
    before: dict[_Place, set[_Place]] = {place: set() for place in enumerate(layers)}
    for left, right in (step for route in routes for step in pairwise(route)):
        before.setdefault(right, set()).add(left)
    columns = [[place for place in before if place[1] == layer] for layer in range(max(layers) + 1)]
    tallest, tops = max(map(len, columns)), dict[_Place, int]()
    for column in columns:
        # Each goes level with what feeds it, which undoes most crossings.
        column.sort(key=lambda place: fmean([tops[left] for left in before[place]] or [0]))
        for row, place in enumerate(column):
            tops[place] = _MARGIN + row * pitch + (tallest - len(column)) * pitch // 2
    return GraphLayout(
        [Box(tasks[index], left_of(layer), tops[index, layer], *texts[index]) for index, layer in enumerate(layers)],
        [_path([(left_of(place[1]), tops[place] + height // 2) for place in route], width) for route in routes],
        width=left_of(len(columns) - 1) + width + _MARGIN,
        height=(tallest - 1) * pitch + height + 2 * _MARGIN,
        box=(width, height),
    )


def _wrap(name: str) -> list[str]:
    """A name's lines, broken after punctuation where it has any. A very long one keeps its start and its end."""
    lines = re.findall(
        rf".{{1,{_NAME_WIDTH}}}$|.{{8,{_NAME_WIDTH - 1}}}[_ /.-]|.{{{_NAME_WIDTH}}}", " ".join(name.split())
    )
    return lines if len(lines) <= _NAME_LINES else [*lines[: _NAME_LINES - 1], f"…{name[1 - _NAME_WIDTH :]}"]


def _sources(tasks: Sequence[Task]) -> list[list[int]]:
    """The indexes of each task's upstream tasks. A shared name means the earlier tasks that have it."""
    named = defaultdict(list)
    for index, task in enumerate(tasks):
        named[task.name].append(index)
    return [
        [
            source
            for name in dict.fromkeys(task.upstream if isinstance(task, StepTask) else ())
            for source in [other for other in named[name] if other < index] or named[name]
            if source != index
        ]
        for index, task in enumerate(tasks)
    ]


def _layers(sources: list[list[int]]) -> list[int]:
    known: dict[int, int] = {}

    def layer(index: int) -> int:
        if index not in known:
            known[index] = 0  # shared names can look like a cycle, which ends here
            known[index] = max((layer(source) + 1 for source in sources[index]), default=0)
        return known[index]

    return [layer(index) for index in range(len(sources))]


def _path(points: list[tuple[int, int]], width: int) -> str:
    steps = [f"M{points[0][0] + width} {points[0][1]}"]
    for (left, start), (right, end) in pairwise(points):
        middle = (left + width + right) // 2
        steps.append(f"H{left + width}C{middle} {start} {middle} {end} {right - 4} {end}")
    return "".join(steps)
