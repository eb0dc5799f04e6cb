"""Finds the failed items that a run still owes, although their loop or subtask is no longer called."""

from nbflow.model.tasks import Kind, LoopOptions, LoopTask, Task
from nbflow.store.tasks import TaskStore


def owed_items(store: TaskStore, unused: Task, parent: str) -> list[str]:
    """The names of the unused task's failed items that no other child of `parent` has done."""
    failed = store.failed_items(unused.id)
    if not failed:
        return []
    tasks = {task.id: task for task in store.subtree(parent, stale=True)}

    def above(item: Task) -> list[Task]:
        found = [item]
        while found[-1].parent in tasks and found[-1].parent != parent:
            found.append(tasks[str(found[-1].parent)])
        return found

    def meaning(item: Task, is_done: bool) -> list[str]:
        """A new loop over a secret stands for an old one, since the secret may have been rotated."""
        return [
            repr(task.params)
            + ("" if _options(task).by_secret and (task.attempt == 1 or not is_done) else task.evidence.identity)
            for task in above(item)
            if task.kind in (Kind.LOOP, Kind.ITEM)
        ]

    names = {item.name for item in failed}
    done = [meaning(task, is_done=True) for task in tasks.values() if task.name in names and task.status.ok]
    return [
        item.name
        for item in failed
        if not any(_options(task).ignores_failures for task in above(item)) and meaning(item, is_done=False) not in done
    ]


def _options(task: Task) -> LoopOptions:
    return task.options if isinstance(task, LoopTask) else LoopOptions()
