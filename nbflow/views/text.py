"""A run as lines of plain text."""

import os
from collections.abc import Iterable, Iterator, Sequence

from nbflow.model.tasks import Failure, Kind, LoopTask, Status, StepTask, Task, notebook_of, source_of
from nbflow.model.times import spell
from nbflow.model.values import brief
from nbflow.model.wording import counted
from nbflow.store import Store
from nbflow.store.notifications import NotificationStore
from nbflow.views import facts
from nbflow.views.facts import State

MARKS: dict[str, str] = {
    Status.PENDING: "·",
    Status.RUNNING: "▸",
    Status.SUCCEEDED: "✓",
    Status.FAILED: "✗",
    Status.SKIPPED: "-",
    Status.CANCELLED: "!",
    State.RETRYING: "↻",
    State.CANCELLING: "!",
    State.WITH_FAILURES: "✓",
    State.KILLED: "✗",
    State.NOT_STARTED: "·",
}
LISTED = 400
"""Of more children than this, only the first few are listed, and the first that failed."""

_FEW = 10


def result(task: Task, others: Iterable[Task] = ()) -> str:
    """A task's result, in a few words. The cause of a failure is left out if one of the `others` gives it."""
    if isinstance(task, LoopTask):
        kept = f" ({task.reused} kept from before)" if task.reused else ""
        return ". ".join(filter(None, [progress(task) + kept, task.note]))
    if isinstance(task, StepTask) and task.mapped and task.counts:
        return progress(task)
    if task.error:
        if facts.state(task) == State.KILLED:
            return f"{State.KILLED}: {task.error.message}"
        where = f"failed in cell {task.error.cell}" if task.error.cell else "failed"
        told = any(other.error and task.error.repeats(other.error) for other in others)
        return where if told else f"{where}: {gist(task.error)}"
    if task.status != Status.SUCCEEDED:
        return f"{facts.state(task)}: {task.note}".removesuffix(": ")
    value = task.outputs.get("result")
    if task.rows is not None and value in (None, task.rows):
        return counted(task.rows, "row")
    return "succeeded" if value is None else brief(value)


def progress(task: LoopTask | StepTask) -> str:
    """How a loop's items or a flow's tasks have gone, as counts."""
    counts = {status: f"{count} {status}" for status in Status if (count := task.counts.get(status))}
    if task.status.active and task.total:
        return ", ".join(filter(None, [f"{sum(task.counts.values())} of {task.total}", counts.get(Status.FAILED)]))
    left = facts.count_not_started(task)
    return ", ".join([*counts.values(), f"{left} left"] if left else counts.values())


def not_started(left: facts.NotStarted, most: int) -> str:
    """What never started, naming the first `most` entries."""
    names = ", ".join([*left.names[:most], "…"] if len(left.names) > most else left.names)
    return f"{left.total:,} not started: {names}".removesuffix(": ")


def label(task: Task) -> str:
    """A task's name. An item's name is cut short, so here a long item loses its middle instead."""
    if task.kind != Kind.ITEM or not task.name.endswith("…") or "item" not in task.params:
        return task.name
    return _without_middle(brief(task.params["item"], 10_000))


def saved(store: Store, root: Task, most: int = 10) -> list[str]:
    """How many rows the run has saved: in all, and in each data set if there are several."""
    counts = store.ledger.rows_by_data_set(root.run)
    if not counts:
        return [] if root.rows is None else [f"Saved {counted(root.rows, 'row')}."]
    lines = [f"Saved {counted(sum(counts.values()), 'row')}."]
    if len(counts) > 1:
        lines += [f"  {name}: {counted(count, 'row')}" for name, count in sorted(counts.items())[:most]]
    if len(counts) > most:
        lines.append(f"  … and {len(counts) - most:,} more data sets")
    return lines


def gist(failure: Failure) -> str:
    """A failure's message as one line. A long one loses its middle, since its cause is often at the end."""
    return _without_middle(" ".join(failure.message.split()))


def _without_middle(words: str) -> str:
    return words if len(words) <= 160 else f"{words[:79]}…{words[-80:]}"


def line(task: Task, others: Iterable[Task] = ()) -> str:
    took = facts.seconds(task)
    notes = [spell(took)] if took and task.kind != Kind.ITEM else []
    if isinstance(task, StepTask) and task.cached_from:
        notes = ["unchanged"]
    if task.attempt > 1:
        notes.append(f"attempt {task.attempt}")
    if task.retrying:
        notes.append(State.RETRYING)
    text = f"{MARKS[task.status]} {label(task)}  {result(task, others)}"
    return f"{text}  ({', '.join(notes)})" if notes else text


def outline(store: Store, task: Task, details: bool = False, indent: str = "") -> Iterator[tuple[Status | None, str]]:
    """Each line of the task's tree, with the status that it shows."""
    children = [] if task.kind == Kind.LOOP and task.status.active else store.tasks.children(task.id, LISTED + 1)
    yield task.status, indent + line(facts.with_current_counts(store, task), children)
    indent += "  "
    for remark in facts.remarks(task):
        yield None, f"{indent}{remark}" if remark == task.reason else f"{indent}! {remark}"
    if details and isinstance(task, StepTask):
        for name, value in task.params.items():
            yield None, f"{indent}  {name} = {brief(value)}  ({task.origins.get(name, 'caller')})"
        for name, value in task.outputs.items():
            yield None, f"{indent}  output {name} = {brief(value)}"
    if shortened := len(children) > LISTED:
        last = children[_FEW - 1].position
        children[_FEW:] = store.tasks.children_after(task.id, last, limit=4 * _FEW, only_failed=True)
    for child in children:
        yield from outline(store, child, details=details, indent=indent)
    if shortened:
        yield None, f"{indent}… and more: `nbflow show {task.run} --json` has them all"
    if left := facts.not_started(store, task):
        yield None, f"{indent}{MARKS[State.NOT_STARTED]} {not_started(left, _FEW)}"


def causes(not_ok: Sequence[Task]) -> list[Task]:
    """The failed tasks that have no failed child. If some failures stopped the work, only those count."""
    failed = [task for task in not_ok if task.error]
    if decisive := [task for task in failed if task.error and task.error.decisive]:
        failed = decisive
    parents = {task.parent for task in failed}
    deepest = [task for task in failed if task.id not in parents]
    return sorted(deepest, key=lambda task: (task.kind != Kind.ITEM, task.parent or "", task.position))


def failures(store: Store, run: str, most: int = 3) -> Iterator[str]:
    """The deepest failures: where each happened, and the user's own traceback."""
    seen: set[str] = set()
    for task in causes(store.tasks.not_ok(run, limit=1000)):
        assert task.error
        cause = task.error.traceback.splitlines()[:-1] or task.error.message
        if len(seen) < most and repr(cause) not in seen:
            seen.add(repr(cause))
            lineage = store.tasks.lineage(task.id)
            home = next((above for above in lineage if notebook_of(above)), task)
            where = [source_of(home) or home.name]
            where += [f"cell {home.error.cell}"] if home.error and home.error.cell else []
            where += [f"{above.kind} {above.name}" for above in reversed(lineage[: lineage.index(home)])]
            message = [] if task.error.message in task.error.traceback else [task.error.message]
            yield "\n".join([f"Failed in {', '.join(where)}:", *filter(None, [task.error.traceback]), *message])


def notebooks(store: Store, root: Task, most: int = 20) -> Iterator[str]:
    """The output notebooks' paths, the failed ones first if there are too many."""
    tasks = [task for task in store.tasks.steps(root.run) if task.notebook]
    shown = tasks if len(tasks) <= most else sorted(tasks, key=lambda task: task.status.ok)[:most]
    for task in shown:
        if (path := store.notebook(task)) and path.exists():
            yield min(os.path.relpath(path), str(path), key=len)
    if len(tasks) > most:
        yield f"… and {len(tasks) - most} more beside them"


def notifications(store: Store, run: str, most: int = 50) -> Iterator[str]:
    kept = NotificationStore(store.database)
    for notification in kept.of_run(run, most):
        yield brief(notification.line, 160) + ("  (unsent)" if notification.unsent else "")
    if (count := kept.count(run)) > most:
        yield f"… and {count - most} more on the review page"
