"""A run's tree as `--json` prints it."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from nbflow.model.tasks import ItemTask, Run, StepTask, Task
from nbflow.model.values import plain
from nbflow.store import Store
from nbflow.views.facts import facts, not_started, remarks


def tree(store: Store, root: Task) -> dict[str, Any]:
    children: dict[str | None, list[Task]] = defaultdict(list)
    for task in store.tasks.subtree(root.id):
        children[task.parent].append(task)

    def branch(task: Task) -> dict[str, Any]:
        notebook = store.notebook(task)
        known, left = facts(store, task), not_started(store, task)
        return {
            "id": task.id,
            "kind": task.kind,
            "name": task.name,
            "status": task.status,
            "state": known.state,
            "params": plain(task.params),
            "outputs": plain(task.outputs),
            "notebook": str(notebook) if notebook and notebook.exists() else None,
            "error": task.error and task.error.message,
            "cell": task.error and task.error.cell,
            "note": task.note or None,
            "reason": task.reason or None,
            "warnings": task.warnings if isinstance(task, StepTask) else (),
            "remarks": remarks(task),
            "attempt": task.attempt,
            "origins": task.origins if isinstance(task, StepTask) else {},
            "started": task.started,
            "ended": task.ended,
            "seconds": known.seconds,
            "rows": known.rows,
            "not_started": left and {"count": left.total, "names": left.names},
            "printed": task.printed or None if isinstance(task, ItemTask) else None,
            "children": [branch(child) for child in sorted(children[task.id], key=lambda child: child.position)],
        }

    return branch(root)


def summary(store: Store, run: Run, root: Task) -> dict[str, Any]:
    """One row of a list of runs."""
    notebook, known = store.notebook(root), facts(store, root)
    return {
        "id": run.id,
        "name": root.name,
        "source": run.source,
        "status": str(root.status),
        "state": str(known.state),
        "logical_date": run.moment,
        "started": datetime.fromtimestamp(run.created).astimezone(),
        "seconds": known.seconds,
        "rows": known.rows,
        "schedule": run.schedule,
        "by_hand": run.by_hand,
        "params": plain(root.params),
        "outputs": plain(root.outputs),
        "notebook": notebook and str(notebook),
        "error": root.error and root.error.message,
    }
