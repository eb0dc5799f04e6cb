"""Makes a stored run ready to go on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nbflow.driver.tree import Tree
from nbflow.model.errors import NbflowError, closest
from nbflow.model.notebooks import read_notebook
from nbflow.model.tasks import Kind, Run, Status, Task
from nbflow.model.times import day_in
from nbflow.store import Store
from nbflow.store.notifications import Notifications
from nbflow.store.runs import UNFINISHED


def reopen(store: Store, tree: Tree, run: Run, redo: Sequence[str]) -> None:
    """The caller owns the run."""
    tasks = store.tasks
    again = [task.id for name in redo for task in _named(store, run, name)]
    store.runs.abandon(run.id)
    for id in again:
        tasks.distrust(id)
        Notifications(store.database).redo(id)
    # One way up for each parent is enough.
    unfinished = {(task.parent, task.follows): task.id for task in tasks.not_ok(run.id)}
    for id in (*again, *unfinished.values()):
        tasks.reopen_above(id)
    finished = {
        (task.source, task.code) for task in tasks.outline(run.id) if task.reusable and task.kind == Kind.NOTEBOOK
    }
    for source in sorted({source for source, code in finished if _changed(store.project.folder / source, code)}):
        tree.remark_old_code("Finished runs", Path(source).name)


def _changed(path: Path, code: str) -> bool:
    with suppress(NbflowError):
        return read_notebook(path).code != code
    return True


def _named(store: Store, run: Run, name: str) -> list[Task]:
    day, names, found = day_in(name), set(), []
    for task in store.tasks.subtree(run.id):
        names.add(task.name)
        if name in (task.id, task.name, task.source, task.source and Path(task.source).stem) or (
            day and day == task.day
        ):
            found.append(task)
    if not found:
        raise NbflowError(f"Run {run.id} has no task or item {name!r}.{closest(name, list(names)[:5000])}")
    return found


def point_out_unfinished(store: Store, tree: Tree, run: Run) -> None:
    earlier = store.runs.select("source = ? AND id != ? AND NOT by_hand", run.source, run.id, limit=50)
    same = next((other for other in earlier if (other.params, other.chain) == (run.params, run.chain)), None)
    if same and not run.schedule and store.runs.select(f"id = ? AND {UNFINISHED}", same.id):
        if store.runs.root(same).status in (Status.PENDING, Status.RUNNING):
            tree.remark(f"Run {same.id} of the same notebook and parameters is still running.")
        else:
            tree.remark(
                f"Run {same.id} has the same parameters and is unfinished. To finish it: nbflow resume {same.id}"
            )
