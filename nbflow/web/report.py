"""A run as one file, which needs no server and loads nothing."""

import time
from collections import deque

from nbflow.model.tasks import ItemTask, Run, Task
from nbflow.rendering.documents import host_scripts, policy, render_frame
from nbflow.store import Store
from nbflow.web.details import TaskDetails
from nbflow.web.notebook_page import surroundings
from nbflow.web.templating import render

MOST_SECTIONS, MOST_CHILDREN = 500, 1000
_URGENT = 20


def render_report(store: Store, run: Run) -> str:
    sections: list[TaskDetails] = []
    waiting = deque([store.runs.root(run)])
    while waiting and len(sections) < MOST_SECTIONS:
        sections.append(details := TaskDetails(store, run, waiting.popleft(), size=MOST_CHILDREN))
        if details.later is not None:
            details.children += store.tasks.children_after(
                details.task.id, details.later, limit=MOST_CHILDREN, only_failed=True
            )
        # The first things that went wrong come first, so that the limit never cuts them off.
        failed = [child for child in details.children if not child.status.ok]
        waiting.extendleft(reversed(failed[:_URGENT]))
        waiting.extend(failed[_URGENT:])
        waiting.extend(child for child in details.children if child.status.ok and _has_more(store, child))
    shown = {details.task.id for details in sections}

    def link(task: Task) -> str | None:
        return f"#task-{task.id}" if task.id in shown else None

    frames = {
        details.task.id: render_frame(path, surroundings(store, details.task, link))
        for details in sections
        if (path := details.notebook)
    }
    return render(
        "report.html",
        sections=sections,
        left_out=bool(waiting),
        link=link,
        embed=lambda task: frames[task.id].html,
        scripts=host_scripts({library for frame in frames.values() for library in frame.libraries}),
        policy=policy(),
        written=time.time(),
    )


def _has_more(store: Store, task: Task) -> bool:
    """Whether a task has more to show than its row in the timeline."""
    if not isinstance(task, ItemTask):
        return True
    return bool(task.printed or task.attempt > 1 or store.tasks.children(task.id, limit=1))
