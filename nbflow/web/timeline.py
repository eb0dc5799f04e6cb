"""The tasks below one task, as the rows of a timeline. How many there are never depends on the run's size."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from nbflow.model.tasks import Kind, StepTask, Task
from nbflow.store import Store
from nbflow.views.facts import NotStarted, not_started, with_current_counts

_NESTED_ITEMS = 5
"""Of a nested loop or map, this many items are shown: those that did not succeed, if there are any."""

_NESTED_ROWS = 60


class TimelineRow(NamedTuple):
    task: Task
    depth: int
    bar: tuple[float, float] | None  # start and length, in percent; none if it did not run in this attempt
    more: bool = False  # not the task itself, but a link to the rest of its children
    left: NotStarted | None = None  # not the task itself, but what it never started


class Timeline:
    def __init__(self, store: Store, task: Task) -> None:
        self._store = store
        self._now = time.time()
        self._start = task.started or self._now
        self.length = max((task.ended or self._now) - self._start, 0.001)
        self._room = _NESTED_ROWS

    def rows(self, tasks: list[Task], depth: int = 0) -> Iterator[TimelineRow]:
        for task in tasks:
            yield TimelineRow(with_current_counts(self._store, task), depth, self._bar(task))
            if task.kind != Kind.ITEM:
                yield from self._below(task, depth + 1)

    def _below(self, task: Task, depth: int) -> Iterator[TimelineRow]:
        alike = task.kind == Kind.LOOP or (isinstance(task, StepTask) and task.mapped)
        most = max(0, min(self._room, _NESTED_ITEMS if alike else 15))
        shown = found = self._store.tasks.children_after(task.id, limit=most + 1)
        if len(found) > most:
            shown = self._store.tasks.children_after(task.id, limit=most, only_failed=True) or found[:most]
        self._room -= len(shown)
        yield from self.rows(shown, depth)
        yield from self.left(task, depth)
        if len(found) > most:
            yield TimelineRow(task, depth, None, more=True)

    def left(self, task: Task, depth: int = 0) -> Iterator[TimelineRow]:
        if left := not_started(self._store, task):
            yield TimelineRow(task, depth, None, left=left)

    def _bar(self, task: Task) -> tuple[float, float] | None:
        end = task.ended or self._now
        if task.started is None or end < self._start:
            return None
        left = min(max(task.started - self._start, 0) / self.length * 100, 99.4)
        return round(left, 2), round(min(max((end - task.started) / self.length * 100, 0.6), 100 - left), 2)
