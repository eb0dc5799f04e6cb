"""The tasks below one task, as the rows of a timeline. How many there are never depends on the run's size."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from nbflow.model.tasks import Kind, Task
from nbflow.store import Store

_NESTED_ITEMS = 5
"""Of a nested loop, this many items are shown: those that did not succeed, if there are any."""

_NESTED_ROWS = 60


class TimelineRow(NamedTuple):
    task: Task
    depth: int
    bar: tuple[float, float] | None  # start and length, in percent; none if it did not run in this attempt
    more: bool = False  # not the task itself, but a link to the rest of its children


def path_to_cause(store: Store, task: Task) -> list[Task]:
    """The failed tasks from a task's child down to the first one that has no failed child."""
    path = [task]
    while path[-1].error:
        failed = [child for child in store.tasks.children_after(path[-1].id, limit=10, only_failed=True) if child.error]
        if not failed:
            break
        path.append(failed[0])
    return path[1:]


class Timeline:
    def __init__(self, store: Store, task: Task) -> None:
        self._store = store
        self._now = time.time()
        self._start = task.started or self._now
        self.length = max((task.ended or self._now) - self._start, 0.001)
        self._room = _NESTED_ROWS

    def rows(self, tasks: list[Task], depth: int = 0) -> Iterator[TimelineRow]:
        for task in tasks:
            yield TimelineRow(task, depth, self._bar(task))
            if task.kind != Kind.ITEM:
                yield from self._below(task, depth + 1)

    def _below(self, task: Task, depth: int) -> Iterator[TimelineRow]:
        most = max(0, min(self._room, _NESTED_ITEMS if task.kind == Kind.LOOP else 15))
        shown = found = self._store.tasks.children_after(task.id, limit=most + 1)
        if len(found) > most:
            shown = self._store.tasks.children_after(task.id, limit=most, only_failed=True) or found[:most]
        self._room -= len(shown)
        yield from self.rows(shown, depth)
        if len(found) > most:
            yield TimelineRow(task, depth, None, more=True)

    def _bar(self, task: Task) -> tuple[float, float] | None:
        end = task.ended or self._now
        if task.started is None or end < self._start:
            return None
        left = min(max(task.started - self._start, 0) / self.length * 100, 99.4)
        return round(left, 2), round(min(max((end - task.started) / self.length * 100, 0.6), 100 - left), 2)
