"""The tasks of a run that are under way, and the writing of their records to the store and to observers."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from nbflow.driver.digests import Digests
from nbflow.driver.masked_records import masked_task
from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.owed_items import owed_items
from nbflow.model.errors import DiskError, NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.receipts import UNUSUAL
from nbflow.model.reuse import Resume
from nbflow.model.tasks import Failure, Kind, Observer, Status, StepTask, Task, notebook_of
from nbflow.model.values import brief
from nbflow.model.wording import as_ranges
from nbflow.store import Store

MOST_NOT_STARTED, MOST_KEPT_REMARKS = 200, 10


class TaskTree:
    def __init__(self, store: Store, secrets: Secrets, observers: Sequence[Observer]) -> None:
        self.tasks = store.tasks
        self.secrets = secrets
        self.digests = Digests(store.project, secrets)
        self.resume = Resume()
        self.resumed = False  # the run was stored before this driver took it
        self.had_finished = False  # and had succeeded
        self.began = time.time()
        self.stopped = self.began  # when the attempt before this resume ended
        self.files_left: dict[str, bool] = {}  # those in `Evidence.left`; False if gone when the resume began
        self.clock = 0  # counts the attempts that follow another
        self._restarts: dict[str, int] = {}  # when each task last began such an attempt, by that clock
        self._store = store
        self._ledger = store.ledger
        self._database = store.database
        self.observers = list(observers)
        self._nodes: dict[str, AttemptNode] = {}
        self._flush: asyncio.TimerHandle | None = None
        self._pause = 0.0
        self._has_retried = False
        self._remarks: list[str] = []
        self._counted: set[AttemptNode] = set()

    def node(self, id: str) -> AttemptNode:
        if id not in self._nodes:
            raise NbflowError("The task that this code belongs to has ended.")
        return self._nodes[id]

    def live(self, id: str) -> AttemptNode | None:
        return self._nodes.get(id)

    def open(self, node: AttemptNode, own_code: bool = True) -> AttemptNode:
        """Begin an attempt. Without `own_code`, only the subtasks that follow the task run."""
        self._nodes[node.task.id] = node
        if node.task.attempt > 1 and node.task.kind != Kind.ITEM and (stored := self.tasks.get(node.task.id)):
            node.task = replace(node.task, earlier_seconds=stored.duration or 0)
        if node.parent:
            node.parent.children[node.task.id] = node
        if node.task.attempt > 1 and own_code:
            self.restart(node)
        self.write(node.task, node.parent)
        return node

    def restart(self, node: AttemptNode) -> None:
        """Mark what the task has started and saved so far as belonging to an earlier attempt."""
        self.clock += 1
        self._restarts[node.task.id] = self.clock
        if node.task.kind != Kind.LOOP:  # its children are items, which are never stale, and may be many
            self.tasks.mark_children_stale(node.task.id)
        self._ledger.mark_earlier(node.path)
        node.rows = None

    def stood_still(self, moment: float) -> bool:
        """Whether that moment lies between the end of the run's last attempt and this resume."""
        return self.stopped < moment < self.began

    def restarted(self, path: str, since: int) -> bool:
        """Whether the task at `path`, or one above it, has begun anew since that time by `clock`."""
        return any(self._restarts.get(id, 0) > since for id in path.split("/"))

    def revise(self, node: AttemptNode, result: Any, regardless: bool = False) -> None:
        """Note how the task's own code has ended. If that is not as before, what follows it is stale."""
        evidence, digest = node.task.evidence, self.digests.exact(self.secrets.value(result))
        if node.again and (regardless or digest != evidence.result):
            node.revised = time.time()
        node.revised = max(node.revised, evidence.own_revised)
        node.task = replace(node.task, evidence=replace(evidence, result=digest, own_revised=node.revised))

    def update(self, node: AttemptNode, **changes: Any) -> None:
        node.task = replace(node.task, **changes)
        self.write(node.task, node.parent)

    def counts_changed(self, loop: AttemptNode) -> None:
        """Have the loop's counts written with the next commit, not once for each item."""
        self._counted.add(loop)

    def close(self, node: AttemptNode, status: Status, error: Failure | None = None, **changes: Any) -> Task:
        """End a task. Loops and items that it leaves open lost their process, and end the same way."""
        self.close_children(node, Status.CANCELLED if status.ok else status, error)
        task = node.task
        if task.kind == Kind.LOOP:
            changes["counts"] = self.tasks.count_by_status(task.id)
            changes["not_started"] = self._not_started(node, sum(changes["counts"].values()))
        elif status.ok and not notebook_of(task):  # the runner does it for the others, which fail if any is owed
            self.drop_unused_children(node)
        if task.kind == Kind.FLOW and node.step.total:
            changes["counts"] = self.tasks.count_by_status(task.id)
        if task.kind != Kind.ITEM and (node.saved or node.again):
            node.rows, revised = self._ledger.totals(node.path)
            node.revised = max(node.revised, revised)
        node.revised = max(node.revised, task.evidence.revised)
        if node.revised:
            changes["evidence"] = replace(task.evidence, revised=node.revised)
        if not node.parent and (node.saved or node.again):
            changes["warnings"] = self._with_unusual(node.step)
        if not node.parent and self._has_retried:
            self.tasks.end_retries(task.run)
        self._nodes.pop(task.id, None)
        self._counted.discard(node)
        if node.parent:
            node.parent.children.pop(task.id, None)
            node.parent.add_rows(None if changes.get("retrying") else node.rows)
            node.pass_up(node.parent)
        self.update(node, status=status, error=error, ended=time.time(), rows=node.rows, **changes)
        return node.task

    def _with_unusual(self, root: StepTask) -> tuple[str, ...]:
        from nbflow.views.data_sets import warnings_of_run

        return (
            *(each for each in root.warnings if not each.startswith(UNUSUAL)),
            *warnings_of_run(self._store, root.run),
        )

    def _not_started(self, loop: AttemptNode, ended: int) -> tuple[str, ...]:
        if ended >= (loop.loop.total or 0):
            return ()
        recorded = self.tasks.child_ids(loop.task.id)
        names = (brief(self.secrets.value(value)) for _, id, value in loop.to_run.unpack() if id not in recorded)
        return as_ranges(names, MOST_NOT_STARTED)

    def drop_unused_children(self, node: AttemptNode) -> None:
        """Forget the children that this attempt has not asked for, unless they have failed items that are owed."""
        for child in self.tasks.stale_children(node.task.id) if node.task.attempt > 1 else ():
            if owed := owed_items(self.tasks, child, node.task.id):
                node.process.owed += owed
            else:
                self.drop(child.id, f"{node.path}/{child.id}")

    def drop(self, id: str, path: str) -> None:
        self.tasks.drop(id)
        self._ledger.mark_earlier(path, below=True)

    def close_children(self, node: AttemptNode, status: Status, error: Failure | None) -> None:
        for child in list(node.children.values()):
            self.close(child, status, error and Failure(error.message))

    def write(self, task: Task, parent: AttemptNode | None) -> None:
        if self._remarks and not task.parent:
            task = replace(task, remarks=tuple(self._remarks))
        self._has_retried |= task.retrying
        task = masked_task(task, self.secrets)
        self.tasks.put(task)
        self.commit_soon()
        for observer in self.observers:
            observer.changed(task, parent.task if parent else None)

    def echo(self, text: str) -> None:
        for observer in self.observers:
            observer.echo(self.secrets.text(text))

    def keep_remark(self, text: str) -> None:
        """Echoes a remark, and keeps it in the root task's record, for those who did not watch the run."""
        self.echo(text)
        if len(self._remarks) < MOST_KEPT_REMARKS and (masked := self.secrets.text(text)) not in self._remarks:
            self._remarks.append(masked)
            if root := next((node for node in self._nodes.values() if not node.parent), None):
                self.update(root)

    def note_old_code(self, what: str, name: str) -> None:
        self.keep_remark(f"{what} of {name} came from code that has changed since. To run them again: --redo {name}")

    def notify(self, node: AttemptNode, text: str, send: bool) -> None:
        for observer in self.observers:
            observer.notified(masked_task(node.task, self.secrets), self.secrets.text(text), send)
        self.commit_soon()

    def commit_soon(self) -> None:
        """Commit at once when writes are few. In a flood, commits wait so that they take a small share of the time."""
        if not self._flush:
            self._flush = asyncio.get_running_loop().call_later(self._pause, self._commit_if_possible)

    def _commit_if_possible(self) -> None:
        with suppress(DiskError):  # `drive` sees it, and stops the run
            self.commit()

    def commit(self) -> None:
        while self._counted:
            loop = self._counted.pop()
            self.write(replace(loop.task, counts=dict(loop.loop.counts)), loop.parent)
        if self._flush:
            self._flush.cancel()
        self._flush, start = None, time.monotonic()
        self._database.flush()
        self._pause = min(0.1, 9 * (time.monotonic() - start))
