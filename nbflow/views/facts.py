"""What is true of a task. The page, the terminal, `--json` and notifications all read it here."""

import time
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from nbflow.model.tasks import LoopTask, PlannedTask, Status, StepTask, Task
from nbflow.model.wording import as_ranges
from nbflow.store import Store, locks
from nbflow.store.runs import KILLED

MOST_REMARKS = 20


class State(StrEnum):
    """A task's status, or a more exact word where the status alone would mislead."""

    PENDING = "pending"
    RUNNING = "running"
    RETRYING = "waiting to retry"  # its status is failed
    CANCELLING = "cancelling"  # it was asked to stop, and has not yet
    SUCCEEDED = "succeeded"
    WITH_FAILURES = "succeeded with failures"  # which it ignored
    FAILED = "failed"
    KILLED = "killed"  # it failed because its driver died
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    NOT_STARTED = "not started"  # its loop or flow ended before its turn


class TaskFacts(NamedTuple):
    state: State
    seconds: float | None
    rows: int | None


class NotStarted(NamedTuple):
    """The items or tasks that an ended loop or flow never began."""

    total: int
    names: Sequence[str]  # perhaps only the first ones; a name may stand for a range of dates or numbers


def facts(store: Store, task: Task) -> TaskFacts:
    """A task's facts as of now, with those that its record can't know."""
    if task.status.active or task.retrying:
        cancelling = locks.asked_to_cancel(store.runs.folder(task.run))
        rows, _ = store.ledger.totals("/".join(above.id for above in reversed(store.tasks.lineage(task.id))))
        return TaskFacts(State.CANCELLING if cancelling else state(task), seconds(task), rows)
    ignored = not task.parent and task.status == Status.SUCCEEDED and store.runs.is_unfinished(task.run)
    return TaskFacts(State.WITH_FAILURES if ignored else state(task), seconds(task), task.rows)


def state(task: Task) -> State:
    """A task's state, as far as its own record tells."""
    if task.retrying:
        return State.RETRYING
    if task.error == KILLED:
        return State.KILLED
    if task.status == Status.CANCELLED and task.started is None and task.attempt == 1:
        return State.NOT_STARTED
    if task.status == Status.SUCCEEDED and counts(task).get(Status.FAILED):
        return State.WITH_FAILURES
    return State(task.status)


def seconds(task: Task) -> float | None:
    """How long a task has been at work, in all its attempts. The time between them does not count."""
    if task.status.active and task.started is not None and task.ended is None:
        return task.earlier_seconds + max(0.0, time.time() - task.started)
    return task.duration


def counts(task: Task) -> Mapping[Status, int]:
    """How the ended items of a loop, or the tasks of an ended flow, went."""
    return task.counts if isinstance(task, LoopTask | StepTask) else {}


def with_current_counts(store: Store, task: Task) -> Task:
    """The task, with counts also if it is a running flow, whose record gets them only at its end."""
    if not (isinstance(task, StepTask) and task.total and task.status.active):
        return task
    found = store.tasks.count_by_status(task.id)
    return replace(task, counts={status: count for status, count in found.items() if not status.active})


def path_to_cause(store: Store, task: Task) -> list[Task]:
    """The failed tasks from a task's child down to the first failure, or to one that stopped the work."""
    path = [task]
    while (error := path[-1].error) and not error.decisive:
        failed = store.tasks.children_after(path[-1].id, limit=10, only_failed=True)
        if not (cause := next((child for child in failed if child.error and child.error != KILLED), None)):
            break
        path.append(cause)
    return path[1:]


def without_record(store: Store, flow: Task) -> list[PlannedTask]:
    """The planned tasks of a flow that its latest attempt has not come to."""
    if not isinstance(flow, StepTask) or not flow.plan:
        return []
    recorded = store.tasks.child_positions(flow.id, below=flow.plan[-1].position + 1)
    return [planned for planned in flow.plan if planned.position not in recorded]


def count_not_started(task: Task) -> int:
    total = task.total if isinstance(task, LoopTask | StepTask) else None
    return 0 if task.status.active or not total else max(0, total - sum(counts(task).values()))


def not_started(store: Store, task: Task) -> NotStarted | None:
    if not (total := count_not_started(task)):
        return None
    if isinstance(task, LoopTask):
        return NotStarted(total, task.not_started)
    names = [planned.name for planned in without_record(store, task)]
    if isinstance(task, StepTask) and task.mapped:
        return NotStarted(total, as_ranges((place_in_map(name) for name in names), len(names)))
    return NotStarted(total, names)


def place_in_map(name: str) -> str:
    """The date or number in the name of a map's task."""
    return name.rpartition("[")[2].removesuffix("]")


def remarks(task: Task) -> list[str]:
    """What there is to say of a task besides its result: why it ran again, and what went wrong without failing it."""
    own = (*task.remarks, *task.warnings) if isinstance(task, StepTask) else ()
    return [words for words in (task.reason, *own) if words]


def remarks_of_run(store: Store, root: Task) -> list[tuple[Task, str]]:
    """The first remarks of a run's tasks other than items, starting with the root's."""
    tasks = [root, *store.tasks.with_remarks(root.run, limit=MOST_REMARKS)]
    return [(task, words) for task in tasks for words in remarks(task)][:MOST_REMARKS]
