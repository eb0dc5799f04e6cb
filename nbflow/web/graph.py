"""Lays a flow's tasks out from left to right, each after all that it waited for."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from nbflow.model.tasks import StepTask, Task

WIDTH, HEIGHT = 184, 46
_COLUMN, _ROW, _MARGIN = WIDTH + 52, HEIGHT + 16, 4

_Place = tuple[int, int]
"""A task's index and a layer. In a later layer than the task's own, it is a gap for the task's long edges."""


class Box(NamedTuple):
    task: Task
    x: int
    y: int


class GraphLayout(NamedTuple):
    boxes: list[Box]
    edges: list[str]  # SVG paths
    width: int
    height: int
    box: tuple[int, int] = (WIDTH, HEIGHT)


def lay_out(tasks: Sequence[Task]) -> GraphLayout:
    """Places the boxes and edges of one or more sibling tasks, which are given in order."""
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
            tops[place] = _MARGIN + row * _ROW + (tallest - len(column)) * _ROW // 2
    return GraphLayout(
        [Box(tasks[index], _left(layer), tops[index, layer]) for index, layer in enumerate(layers)],
        [_path([(_left(place[1]), tops[place] + HEIGHT // 2) for place in route]) for route in routes],
        _left(len(columns) - 1) + WIDTH + _MARGIN,
        (tallest - 1) * _ROW + HEIGHT + 2 * _MARGIN,
    )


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


def _left(layer: int) -> int:
    return _MARGIN + layer * _COLUMN


def _path(points: list[tuple[int, int]]) -> str:
    steps = [f"M{points[0][0] + WIDTH} {points[0][1]}"]
    for (left, start), (right, end) in pairwise(points):
        middle = (left + WIDTH + right) // 2
        steps.append(f"H{left + WIDTH}C{middle} {start} {middle} {end} {right - 4} {end}")
    return "".join(steps)
