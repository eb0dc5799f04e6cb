"""All that the page, or the report, shows of one task."""

from functools import cached_property
from pathlib import Path

from markupsafe import Markup

from nbflow.model.tasks import ItemTask, Kind, PlannedTask, Run, Status, StepTask, Task
from nbflow.model.times import spell
from nbflow.rendering.terminal import to_html
from nbflow.store import Store, locks
from nbflow.store.calendar import Calendar, DayResult
from nbflow.store.notifications import Notification, NotificationStore
from nbflow.views import facts, text
from nbflow.views.facts import State
from nbflow.web import timeline
from nbflow.web.graph import GraphLayout, lay_out
from nbflow.web.logs import log_tail
from nbflow.web.receipts import ShownReceipt, shown_receipts
from nbflow.web.replies import ItemReplies

MOST_BOXES, MOST_UNREACHED = 200, 20


class TaskDetails:
    def __init__(
        self, store: Store, run: Run, task: Task, *, size: int, after: int = -1, only_failed: bool = False
    ) -> None:
        """Lists `size` of the task's children, from the position `after`."""
        self._store = store
        self.run = run
        self.task = facts.with_current_counts(store, task)
        self.facts = facts.facts(store, task)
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

    @property
    def cancelling(self) -> bool:
        return self.live and locks.asked_to_cancel(self._store.runs.folder(self.run.id))

    @property
    def started(self) -> float | None:
        """When the task's first attempt started."""
        return next((attempt.started for attempt in (*self.attempts, self.task) if attempt.started), None)

    @property
    def remarks(self) -> list[tuple[Task, str]]:
        """The task's remarks. A root task has its whole run's."""
        if self.task.parent:
            return [(self.task, words) for words in facts.remarks(self.task)]
        return facts.remarks_of_run(self._store, self.task)

    @property
    def ignored(self) -> list[Task]:
        """The first failures of a run that has succeeded all the same."""
        if self.task.parent or self.facts.state != State.WITH_FAILURES:
            return []
        return text.causes(self._store.tasks.not_ok(self.run.id, limit=20))[:5]

    @cached_property
    def unreached(self) -> list[Task]:
        """What earlier attempts started, and the latest one ended without coming to."""
        if self.task.attempt == 1 or self.task.kind == Kind.LOOP or self.task.status.active or self.later is not None:
            return []
        return self._store.tasks.stale_children(self.task.id)[:MOST_UNREACHED]

    @cached_property
    def unfinished(self) -> bool:
        return self._store.runs.is_unfinished(self.run.id)

    @property
    def has_failed_children(self) -> bool:
        return bool(self._store.tasks.children_after(self.task.id, limit=1, only_failed=True))

    @cached_property
    def cause(self) -> list[Task]:
        return facts.path_to_cause(self._store, self.task)

    @property
    def graphs(self) -> list[tuple[Task, GraphLayout]]:
        """The task's own graph if it is a flow, and the graphs of the first flows that it started. A map has none."""
        steps = (task for task in (self.task, *self.children) if isinstance(task, StepTask))
        flows = [step for step in steps if step.kind == Kind.FLOW and not step.mapped][:3]
        members = [(flow, self._members(flow)) for flow in flows]
        return [(flow, lay_out(tasks, self._describe)) for flow, tasks in members if 0 < len(tasks) <= MOST_BOXES]

    def _members(self, flow: StepTask) -> list[Task]:
        recorded = self._store.tasks.children_after(flow.id, limit=MOST_BOXES + 1)
        planned = [_stand_in(flow, each) for each in facts.without_record(self._store, flow)]
        return sorted([*recorded, *planned], key=lambda task: task.position)

    def _describe(self, task: Task) -> list[str]:
        """The lines of a task's box, below its name."""
        state, seconds = facts.state(task), facts.seconds(task)
        lines = [f"{text.MARKS[state]} {state}" + (f" · {spell(seconds)}" if seconds else "")]
        task = facts.with_current_counts(self._store, task)
        if isinstance(task, StepTask) and task.mapped and task.total:
            lines.append(text.progress(task))
            found = self._store.tasks.children_after(task.id, limit=10, only_failed=True)
            if failed := [facts.place_in_map(child.name) for child in found if child.error]:
                more = ["…"] if task.counts.get(Status.FAILED, 0) > 2 else []
                lines.append(f"{text.MARKS[Status.FAILED]} {', '.join(failed[:2] + more)}")
        return lines

    @property
    def receipts(self) -> list[ShownReceipt]:
        return shown_receipts(self._store, [*self.above, self.task])

    @property
    def replies(self) -> ItemReplies:
        return ItemReplies(self._store, [*self.above, self.task])

    @cached_property
    def place(self) -> tuple[str, str] | None:
        """The task's series and date on the calendar."""
        return Calendar(self._store.database).place(self.task.id)

    @property
    def same_day(self) -> list[DayResult]:
        results = Calendar(self._store.database).history(*self.place, limit=5) if self.place else []
        return [result for result in results if self._store.tasks.get(result.task)]  # not those that were cleaned away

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
    def log(self) -> tuple[Markup, bool]:
        """The end of the task's log, and whether there is more before that."""
        if path := _existing(self._store.log(self.task)):
            return log_tail(path)
        return to_html(self.task.printed if isinstance(self.task, ItemTask) else ""), False

    def has_log(self, attempt: Task) -> bool:
        return _existing(self._store.log(attempt)) is not None


def _stand_in(flow: Task, planned: PlannedTask) -> StepTask:
    """A record, with no id, for a task that its flow has not started."""
    status = Status.PENDING if flow.status.active else Status.CANCELLED
    return StepTask(
        "",
        flow.run,
        flow.id,
        kind=planned.kind,
        name=planned.name,
        status=status,
        position=planned.position,
        upstream=planned.upstream,
    )


def _existing(path: Path | None) -> Path | None:
    return path if path and path.is_file() else None
