"""Follows what the cells of a by-hand run start: to show it, to continue it, and to give the run its status."""

import asyncio
import re
import time
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path
from typing import Any

from nbflow.driver.node import AttemptNode
from nbflow.driver.request_handler import RequestHandler
from nbflow.driver.resuming.facts import read_something_newer
from nbflow.driver.run_state import RunState
from nbflow.model import protocol
from nbflow.model.errors import NbflowError
from nbflow.model.keys import Keys
from nbflow.model.tasks import ANY_FILE, Failure, Kind, LoopTask, Observer, Status, StepTask, Task, notebook_of
from nbflow.model.values import brief
from nbflow.project.folder import own_files
from nbflow.sources.flow_files import read_source
from nbflow.store import Store
from nbflow.store.notifications import NotificationStore
from nbflow.views import cell

MESSAGES_SHOWN = 50

_UNSEEN_READ = re.compile(
    r"\b(read_(parquet|feather|orc|sql\w*)|connect|create_engine|load|latest|sql)\(|\b(duckdb|polars|pyarrow|spark)\b"
)


class ContinuingKeys(Keys):
    """Gives a call the key of an equal one that an earlier cell left unfinished, so that it resumes that one."""

    def __init__(self, root: AttemptNode, store: Store) -> None:
        super().__init__(root.task.id)
        self._root = root
        self._store = store
        self._this_cell: dict[str, list[str]] = defaultdict(list)  # the keys of equal calls, by the first one's
        self._earlier: dict[str, list[str]] = {}

    def begin_cell(self) -> None:
        self._earlier |= self._this_cell
        self._this_cell = defaultdict(list)

    def next(self, *identity: Any) -> tuple[str, str]:
        key, first = super().next(*identity)
        earlier = self._earlier.get(first)
        if earlier and (task := self._store.tasks.get(earlier.pop(0))) and self._can_continue(task):
            key = task.id
            if self._inputs_may_differ(task):
                self._root.revised = time.time()  # as after a step with another result, what reads runs again
        self._this_cell[first].append(key)
        return key, first

    def _can_continue(self, task: Task) -> bool:
        """Whether it was stopped or has failed items, and nothing that it ran or read has been edited since."""
        if task.kind not in (Kind.LOOP, Kind.NOTEBOOK) or task.status not in (Status.CANCELLED, Status.FAILED):
            return False
        if isinstance(task, LoopTask) and task.options.reuse is False:
            return False
        if task.status == Status.FAILED and not self._store.tasks.failed_items(task.id):
            return False
        sources: set[tuple[str, str]] = set()
        for below in self._store.tasks.subtree(task.id):
            reads = tuple(path for path in below.evidence.reads if path != ANY_FILE)
            if below.kind == Kind.ITEM and below.status.ok and read_something_newer(reads, below.ended or 0):
                return False
            if isinstance(below, StepTask) and below.source:
                sources.add((below.source, below.code))
        return all(_is_unedited(self._store.project.folder / path, code, task.started or 0) for path, code in sources)

    def _inputs_may_differ(self, task: Task) -> bool:
        """Whether finished work read data by a way that leaves no list of files, and that data may have changed.

        An item that does so is cheap to run again, on its replies. A subtask is kept while nothing has been saved,
        unless its code reads in a way that can't be seen.
        """
        below = {each.id: each for each in self._store.tasks.subtree(task.id)}
        subtasks = [each for each in below.values() if isinstance(each, StepTask) and each.status.ok]
        callers = set()
        for subtask in subtasks:
            parent = subtask.parent
            while parent in below:
                callers.add(parent)
                parent = below[parent].parent
        if any(each.status.ok and ANY_FILE in each.evidence.reads and id not in callers for id, each in below.items()):
            return True
        ended, store = task.ended or 0, self._store
        if any(read_something_newer(each.evidence.reads, each.ended or 0) for each in subtasks):
            return True
        if any(_reads_unseen(store.project.folder / source) for source in {each.source for each in subtasks}):
            return True
        return bool(subtasks) and (store.ledger.has_saves_after(ended) or _has_newer_file(store.project.folder, ended))


class CellTracker(Observer):
    """Answers the kernel's requests about its cells, and passes the others on."""

    def __init__(self, state: RunState, handler: RequestHandler, root: AttemptNode, *, links_from: Path) -> None:
        self._state = state
        self._store = state.store
        self._tree = state.tree
        self._handler = handler
        self._root = root
        self._links_from = links_from
        self._keys = root.keys = ContinuingKeys(root, state.store)
        self._latest: dict[tuple[Kind, str], Task] = {}  # the root's last child of each name, the newest last
        self._notifications = NotificationStore(state.store.database)
        self._last_message = self._notifications.latest()
        self._begin_cell()

    def answer(self, request: protocol.Request) -> Any:
        match request:
            case protocol.NewCell():
                return self._begin_cell()
            case protocol.IsBusy():
                return bool(self._root.children)
            case protocol.DescribeCell():
                return self._describe_loop(request.loop) if request.loop else self._describe_subtasks(request.once)
        return self._handler.answer(request)

    def changed(self, task: Task, parent: Task | None) -> None:
        if parent is None:
            return
        if parent.id == self._root.task.id:
            self._latest.pop((task.kind, task.name), None)
            self._latest[task.kind, task.name] = self._started[task.id] = task
            asyncio.get_running_loop().call_soon(self._update_status)
        elif isinstance(task, LoopTask) and (node := self._tree.live(parent.id)):
            *between, top, _ = node.lineage()
            if any(above.task.kind == Kind.LOOP for above in (*between, top)):
                self._inner_loops[top.task.id][task.id] = task

    def close(self) -> None:
        """Ends the run. What is still under way was cut off with the kernel."""
        self._tree.close_children(self._root, Status.CANCELLED, None)
        self._tree.close(self._root, *self._outcome())

    def _begin_cell(self) -> None:
        self._started: dict[str, Task] = {}
        self._inner_loops: dict[str, dict[str, LoopTask]] = defaultdict(dict)  # by the root's child that they are in
        self._messages: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=MESSAGES_SHOWN))  # by panel
        self._message_counts: dict[str, int] = defaultdict(int)
        self._keys.begin_cell()
        self._state.claims.clear()
        self._state.cache.new_cell()

    def _outcome(self) -> tuple[Status, Failure | None]:
        """Cells are run and mended in any order, so the last try of each loop and subtask decides."""
        for task in reversed(self._latest.values()):
            if task.error:
                return Status.FAILED, Failure(task.error.passed_up(task.name))
            if task.status == Status.CANCELLED:
                return Status.CANCELLED, None
        return Status.SUCCEEDED, None

    def _update_status(self) -> None:
        """A kernel may stay open for days, so a failure or a stop is recorded at once."""
        status, error = self._outcome()
        if status.ok or self._root.children:
            status, error = Status.RUNNING, None
        root = self._root.task
        if self._tree.live(root.id) and (status, error) != (root.status, root.error):
            ended, rows = (None, None) if status.active else (time.time(), self._store.ledger.totals(root.id)[0])
            self._tree.update(self._root, status=status, error=error, ended=ended, rows=rows)

    def _describe_loop(self, id: str) -> tuple[str, str]:
        """All but the loop's own count, which its kernel has."""
        self._tree.commit()
        lines = cell.inner_loop_lines(self._inner_loops[id].values())
        notebooks: list[Task] = []
        if (loop := self._started.get(id)) and not loop.status.active:
            lines += [loop.reason] if loop.reason else []
            notebooks = cell.failed_notebooks(self._store, loop)
        return cell.describe([*lines, *self._message_lines(id)], notebooks, self._store, folder=self._links_from)

    def _describe_subtasks(self, once: bool) -> tuple[str, str]:
        self._tree.commit()
        subtasks = [task for task in self._started.values() if task.kind != Kind.LOOP]
        lines = cell.subtask_lines(self._store, subtasks)
        notebooks: dict[str, Task] = {}
        for task in subtasks[-cell.SHOWN :]:
            if task.status.active:
                lines += cell.inner_loop_lines(self._inner_loops[task.id].values())
            else:
                causes = cell.failed_notebooks(self._store, task) if task.error else []
                notebooks |= {each.id: each for each in causes or [task]}
        lines += self._message_lines("")
        if once:
            for task in subtasks:
                if not task.status.active:
                    del self._started[task.id]
            del self._messages[""]
            self._message_counts[""] = 0
        return cell.describe(lines, [*notebooks.values()], self._store, folder=self._links_from)

    def _message_lines(self, panel: str) -> list[str]:
        """The panel's last notifications. New ones go to the panel that asks, since it is the one at work."""
        shown = self._messages[panel]
        for message in self._notifications.since(self._state.run.id, self._last_message):
            self._last_message = message.id
            # `notify` in the kernel itself has printed its text.
            if message.kind != "note" or any(map(notebook_of, self._store.tasks.lineage(message.task))):
                shown.append(f"[{message.kind}] {brief(message.line, 160)}")
                self._message_counts[panel] += 1
        earlier = self._message_counts[panel] - len(shown)
        return [f"… {earlier:,} earlier notifications", *shown] if earlier else list(shown)


def _is_unedited(source: Path, code: str, since: float) -> bool:
    """Whether the source has the same code, and no module beside it was saved after that time."""
    with suppress(NbflowError, OSError):
        modules = (*source.parent.glob("*.py"), *source.parent.glob("*/*.py"))
        return read_source(source).code == code and all(module.stat().st_mtime < since for module in modules)
    return False


def _reads_unseen(source: Path) -> bool:
    """A function or a command has no file of its own, and may read anything."""
    with suppress(NbflowError, OSError):
        return bool(_UNSEEN_READ.search(read_source(source).text))
    return True


def _has_newer_file(project: Path, since: float) -> bool:
    """Whether a file was written or moved in after that time. Notebooks don't count: Jupyter keeps saving them."""
    for file in own_files(project):
        with suppress(OSError):
            if file.suffix != ".ipynb" and file.stat().st_ctime > since:
                return True
    return False
