"""Makes a stored run ready to go on."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from nbflow.driver.resuming.facts import edited_input, from_evidence
from nbflow.driver.tree import TaskTree
from nbflow.model.errors import NbflowError, closest, suggestion
from nbflow.model.receipts import Mode
from nbflow.model.reuse import Action, Resume, decide
from nbflow.model.tasks import Kind, LoopTask, Run, Status, StepTask, Task, day_of, source_of
from nbflow.model.times import day_in
from nbflow.sources.notebooks import read_notebook
from nbflow.store import Store
from nbflow.store.notifications import NotificationStore


def reopen(store: Store, tree: TaskTree, run: Run, *, resume: Resume) -> None:
    """Marks what is to run again, and drops what the user gave up. The caller must hold the run's lock."""
    tasks = store.tasks
    again = [task for name in resume.redo for task in named(store, run, name)]
    given_up = [item for name in resume.drop for item in _owed_items(store, run, name)]
    store.runs.abandon(run.id)
    if resume.alone:
        _check_alone(store, again)
    tree.resume, tree.resumed, tree.had_finished = resume, True, store.runs.root(run).status.ok
    tree.stopped = store.runs.root(run).ended or tree.began
    for task in again:
        tasks.mark_for_redo(task.id)
        NotificationStore(store.database).redo(task.id)
    # Siblings have the same ancestors, so one of them is enough.
    unfinished = {(task.parent, isinstance(task, StepTask) and task.follows): task for task in tasks.not_ok(run.id)}
    for task in again if resume.alone else [*again, *unfinished.values()]:
        tasks.reopen_above(task.id)
    for item in given_up:
        tasks.drop(item.id)
    steps = list(tasks.steps(run.id))
    tree.files_left = {path: (store.project.folder / path).exists() for task in steps for path in task.evidence.left}
    for task in steps:
        if task.status.ok and edited_input(tree, task.evidence.reads, ended=task.ended):
            tasks.reopen_above(task.id)
    notebooks = [task for task in steps if task.kind == Kind.NOTEBOOK]
    finished = {(task.source, task.code) for task in notebooks if task.status.ok and not task.evidence.reopened}
    for source in sorted({source for source, code in finished if _changed(store.project.folder / source, code)}):
        tree.note_old_code("Finished runs", Path(source).name)


def _owed_items(store: Store, run: Run, name: str) -> list[Task]:
    failed = store.tasks.failed_items(run.id)
    found = [item for item in failed if _is_named(item, name)]
    if not found:
        raise NbflowError(
            f"Run {run.id} has no failed item {name!r}.{suggestion(name, (item.name for item in failed))}"
        )
    return found


def _check_alone(store: Store, again: list[Task]) -> None:
    """Refuse a redo that is known to take other items with it, before any cell has run."""
    lineages = [store.tasks.lineage(task.id) for task in again]
    on_the_way = {task.id for lineage in lineages for task in lineage}
    redone = {task.id for task in again}
    for lineage in {lineage[1].id: lineage for lineage in lineages if len(lineage) > 1}.values():
        if not redone.isdisjoint(task.id for task in lineage[1:]):
            continue
        for index, loop in enumerate(lineage):
            notebook = next((task for task in lineage[index:] if isinstance(task, StepTask) and task.source), None)
            edited = notebook is None or _changed(store.project.folder / notebook.source, notebook.code)
            if index and isinstance(loop, LoopTask) and not edited:
                path = "/".join(task.id for task in reversed(lineage[index:]))
                _check_other_items(store, loop, path, on_the_way=on_the_way)


def _check_other_items(store: Store, loop: LoopTask, path: str, *, on_the_way: set[str]) -> None:
    overtaken: dict[str, str] = {}
    upserted: set[str] = set()
    for receipt in () if loop.options.parallel else store.ledger.below(path):
        item = receipt.path[len(path) + 1 :].partition("/")[0]
        if receipt.mode == Mode.UPSERT and item in on_the_way:
            upserted.add(receipt.target)
        elif receipt.mode == Mode.UPSERT and receipt.target in upserted:
            overtaken[item] = str(receipt.entry.receipt.data_set)
    decisions = [
        decide(replace(from_evidence(item.evidence), overtaken=overtaken.get(item.id, "")), loop.options.reuse)
        for item in store.tasks.items(loop.id)
        if item.status.ok and item.id not in on_the_way
    ]
    others = [decision for decision in decisions if decision.action != Action.SKIP]
    if others and others[0].action == Action.ASK:
        raise NbflowError(f"Nothing was run: {loop.name} has {len(others):,} other finished items. {others[0].reason}")
    if others:
        raise NbflowError(
            f"Nothing was run: {len(others):,} other items of {loop.name} would have to run too, because"
            f" {others[0].reason}. `nbflow resume --redo` runs them all."
        )


def _changed(path: Path, code: str) -> bool:
    with suppress(NbflowError):
        return read_notebook(path).code != code
    return True


def named(store: Store, run: Run, name: str) -> list[Task]:
    """The run's tasks and items with that id, name, notebook or date."""
    names, found = set(), []
    for task in store.tasks.subtree(run.id):
        names.add(task.name)
        if _is_named(task, name):
            found.append(task)
    if not found:
        raise NbflowError(f"Run {run.id} has no task or item {name!r}.{closest(name, list(names)[:5000])}")
    return found


def latest_with(store: Store, name: str) -> Run:
    """The latest run that has a task or item with that id, name, notebook or date."""
    for run in store.runs.newest(by_hand=False):
        if any(_is_named(task, name) for task in store.tasks.subtree(run.id)):
            return run
    names = [task.name for run in store.runs.newest(by_hand=False, limit=1) for task in store.tasks.subtree(run.id)]
    raise NbflowError(f"No run has a task or item {name!r}.{closest(name, names[:5000])}")


def _is_named(task: Task, name: str) -> bool:
    if name in (task.id, task.name) or (day_of(task) and day_of(task) == _day_in(name)):
        return True
    if task.kind != Kind.ITEM and task.name.endswith("]") and name == f"{task.name.partition('[')[0]}[{task.position}]":
        return True  # a task of a map, by its place
    source = source_of(task)
    return bool(source) and name in (source, Path(source).stem)


_day_in = lru_cache(maxsize=16)(day_in)


def point_out_unfinished(store: Store, tree: TaskTree, run: Run) -> None:
    """Tells the user if one of the last 50 runs of the notebook has the same parameters and is unfinished."""
    earlier = (other for other in store.runs.newest(source=run.source, by_hand=False, limit=51) if other.id != run.id)
    same = next((other for other in earlier if (other.params, other.chain) == (run.params, run.chain)), None)
    if same and not run.schedule and store.runs.is_unfinished(same.id):
        if store.runs.root(same).status in (Status.PENDING, Status.RUNNING):
            tree.echo(f"Run {same.id} of the same notebook and parameters is still running.")
        else:
            command = store.project.command("resume", same.id)
            tree.echo(f"Run {same.id} has the same parameters and is unfinished. To finish it: {command}")
