"""All that the page, or the report, shows of one task."""

import re
from functools import cached_property
from pathlib import Path

from nbflow.model.tasks import ItemTask, Kind, Run, Task
from nbflow.store import Store
from nbflow.store.calendar import Calendar, DayResult
from nbflow.store.notifications import Notification, NotificationStore
from nbflow.web import timeline
from nbflow.web.graph import GraphLayout, lay_out

LOG_TAIL = 64_000
MOST_BOXES = 200

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class TaskDetails:
    def __init__(
        self, store: Store, run: Run, task: Task, *, size: int, after: int = -1, only_failed: bool = False
    ) -> None:
        """Lists `size` of the task's children, from the position `after`."""
        self._store = store
        self.run = run
        self.task = task
        self.only_failed = only_failed
        self.above = store.tasks.lineage(task.parent)[::-1] if task.parent else []
        found = store.tasks.children_after(task.id, after, limit=size + 1, only_failed=only_failed)
        # Items that a resume kept may share a position with new ones, so a page ends only between positions.
        whole = [child for child in found if len(found) <= size or child.position < found[-1].position]
        self.children = whole or found
        self.later = self.children[-1].position if len(found) > size else None
        self.earlier = (
            store.tasks.previous_page(task.id, after, limit=size, only_failed=only_failed) if after >= 0 else None
        )
        self.timeline = timeline.Timeline(store, task)
        self.attempts = store.tasks.attempts(task.id) if task.attempt > 1 else []

    @property
    def root(self) -> Task:
        return self.above[0] if self.above else self.task

    @property
    def live(self) -> bool:
        return self.root.status.active or self.root.retrying

    @cached_property
    def unfinished(self) -> bool:
        return self._store.runs.is_unfinished(self.run.id)

    @property
    def has_failed_children(self) -> bool:
        return bool(self._store.tasks.children_after(self.task.id, limit=1, only_failed=True))

    @cached_property
    def cause(self) -> list[Task]:
        return timeline.path_to_cause(self._store, self.task)

    @property
    def graphs(self) -> list[tuple[Task, GraphLayout]]:
        """The task's own graph if it is a flow, and the graphs of the first flows that it started."""
        flows = [task for task in (self.task, *self.children) if task.kind == Kind.FLOW][:3]
        members = [(flow, self._store.tasks.children_after(flow.id, limit=MOST_BOXES + 1)) for flow in flows]
        return [(flow, lay_out(tasks)) for flow, tasks in members if 0 < len(tasks) <= MOST_BOXES]

    @cached_property
    def place(self) -> tuple[str, str] | None:
        """The task's series and date on the calendar."""
        return Calendar(self._store.database).place(self.task.id)

    @property
    def same_day(self) -> list[DayResult]:
        return Calendar(self._store.database).history(*self.place, limit=5) if self.place else []

    def messages(self, limit: int) -> list[Notification]:
        """The task's notifications. A root task has its whole run's, and a loop also has its listed items'."""
        messages = NotificationStore(self._store.database)
        if not self.task.parent:
            return messages.since(self.run.id, 0, limit)
        items = self.children[:limit] if self.task.kind == Kind.LOOP else []
        return messages.of_tasks([task.id for task in (self.task, *items)], limit)

    @property
    def notebook(self) -> Path | None:
        return _existing(self._store.notebook(self.task))

    @property
    def log(self) -> tuple[str, bool]:
        """The end of the task's log, and whether there is more before that."""
        if not (path := _existing(self._store.log(self.task))):
            return self.task.printed if isinstance(self.task, ItemTask) else "", False
        with path.open("rb") as file:
            start = file.seek(max(0, path.stat().st_size - LOG_TAIL))
            text = file.read(LOG_TAIL).decode(errors="replace")
        # A progress bar draws over its line, and only the last drawing counts.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in _ESCAPES.sub("", text).split("\n")]
        return "\n".join(lines), start > 0


def _existing(path: Path | None) -> Path | None:
    return path if path and path.is_file() else None
