"""What a cell that is run by hand shows of the tasks that it has started, as text and as HTML."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

from nbflow.model.tasks import LoopTask, Status, Task, notebook_of
from nbflow.model.wording import counted
from nbflow.store import Store
from nbflow.views.text import causes, outline

SHOWN = 20


def describe(lines: Sequence[str], notebooks: Sequence[Task], store: Store, folder: Path) -> tuple[str, str]:
    """Returns the lines, and links to the tasks' output notebooks that are relative to `folder`."""
    text, html = list(lines), [escape(line) for line in lines]
    for task in notebooks:
        if (path := store.notebook(task)) and path.exists():
            label = "Failed in" if task.error else "Output notebook"
            text.append(f"{label}: {path}")
            html.append(f"{label}: {notebook_link(path, folder)}")
    return "\n".join(text), '<pre style="white-space: pre-wrap">{}</pre>'.format("\n".join(html)) if html else ""


def subtask_lines(store: Store, subtasks: Sequence[Task]) -> list[str]:
    """Each subtask's tree and, once all have ended, the traceback of the last that failed."""
    lines = [text for task in subtasks[-SHOWN:] for _, text in outline(store, task)]
    failed = [task for task in subtasks if task.error]
    if failed and not any(task.status.active for task in subtasks):
        cause = next((task for task, _ in causes_below(store, failed[-1])), failed[-1])
        if cause.error and cause.error.traceback:
            lines.append(f"\n{cause.error.traceback}")
    return lines


def inner_loop_lines(loops: Iterable[LoopTask]) -> list[str]:
    """A line for all the loops of each name together."""
    alike: dict[str, list[LoopTask]] = defaultdict(list)
    for loop in loops:
        alike[loop.name].append(loop)
    lines = []
    for name, group in list(alike.items())[:SHOWN]:
        counts = sum((Counter(loop.counts) for loop in group), Counter[Status]())
        ended = sum(count for status, count in counts.items() if status.ok or status == Status.FAILED)
        total = max(ended, sum(loop.total or 0 for loop in group))
        others = "".join(f", {counts[status]} {status}" for status in (Status.FAILED, Status.SKIPPED) if counts[status])
        lines.append(f"{name}: {ended} of {total} items{others}, in {counted(len(group), 'inner loop')}")
    return lines


def causes_below(store: Store, task: Task, most: int = 10) -> list[tuple[Task, Task | None]]:
    """The deepest failures in a task's tree, each with the nearest task around it that has an output notebook."""
    found: list[tuple[Task, Task | None]] = []
    for cause in causes(_failed_below(store, task, most))[:most]:
        lineage = store.tasks.lineage(cause.id)
        found.append((cause, next((above for above in lineage if notebook_of(above)), None)))
    return found


def failed_notebooks(store: Store, task: Task) -> list[Task]:
    """The tasks whose output notebooks show why this one failed."""
    return list({home.id: home for _, home in causes_below(store, task) if home}.values())


def _failed_below(store: Store, task: Task, most: int) -> list[Task]:
    """The task and the first few failures on each level below it."""
    found, level = [task], [task]
    while level:
        children = (store.tasks.children_after(parent.id, limit=most, only_failed=True) for parent in level)
        level = [child for group in children for child in group if child.error][:most]
        found += level
    return found


def notebook_link(notebook: Path, folder: Path) -> str:
    """A relative link to a notebook, which Jupyter opens in a tab of its own."""
    return f'<a href="{quote(os.path.relpath(notebook, folder))}">{escape(notebook.name)}</a>'
