"""The tasks of a run that are under way, and the one door through which their records are written."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from nbflow.driver.digests import Digests
from nbflow.driver.node import Node
from nbflow.model.errors import DiskError, NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.observer import Observer
from nbflow.model.reuse import Resume
from nbflow.model.tasks import (
    Evidence,
    Failure,
    ItemTask,
    Kind,
    LoopOptions,
    LoopTask,
    Status,
    StepTask,
    Task,
    notebook_of,
)
from nbflow.store import Store


class Tree:
    def __init__(self, store: Store, secrets: Secrets, observers: Sequence[Observer]) -> None:
        self.tasks = store.tasks
        self.secrets = secrets
        self.digests = Digests(store.project, secrets)
        self.resume = Resume()
        self.resumed = False  # the run was stored before this driver took it
        self.had_finished = False  # and had succeeded
        self.began = time.time()
        self.clock = 0  # counts the attempts that follow another
        self._restarts: dict[str, int] = {}  # when each task last began such an attempt, by that clock
        self._ledger = store.ledger
        self._database = store.database
        self.observers = list(observers)
        self._nodes: dict[str, Node] = {}
        self._flush: asyncio.TimerHandle | None = None
        self._pause = 0.0
        self._counted: set[Node] = set()

    def node(self, id: str) -> Node:
        if id not in self._nodes:
            raise NbflowError("The task that this code belongs to has ended.")
        return self._nodes[id]

    def live(self, id: str) -> Node | None:
        return self._nodes.get(id)

    def open(self, node: Node, own_code: bool = True) -> Node:
        """Begin an attempt. Without `own_code`, only the subtasks that follow the task run."""
        self._nodes[node.task.id] = node
        if node.parent:
            node.parent.children[node.task.id] = node
        if node.task.attempt > 1 and own_code:
            self.restart(node)
        self.write(node.task, node.parent)
        return node

    def restart(self, node: Node) -> None:
        """What the task has started and saved so far is of an earlier attempt."""
        self.clock += 1
        self._restarts[node.task.id] = self.clock
        self.tasks.mark_children_stale(node.task.id)
        self._ledger.mark_earlier(node.path)
        node.rows = None

    def restarted(self, path: str, since: int) -> bool:
        """Whether the task at `path`, or one above it, has begun anew since that time by `clock`."""
        return any(self._restarts.get(id, 0) > since for id in path.split("/"))

    def revise(self, node: Node, result: Any, regardless: bool = False) -> None:
        """Note how the task's own code has ended. If that is not as before, what follows it is stale."""
        evidence, digest = node.task.evidence, self.digests.exact(self.secrets.value(result))
        if node.again and (regardless or digest != evidence.result):
            node.revised = time.time()
        node.revised = max(node.revised, evidence.own_revised)
        node.task = replace(node.task, evidence=replace(evidence, result=digest, own_revised=node.revised))

    def update(self, node: Node, **changes: Any) -> None:
        node.task = replace(node.task, **changes)
        self.write(node.task, node.parent)

    def counted(self, loop: Node) -> None:
        """A loop's counts changed. They are written with the next commit, not once for each item."""
        self._counted.add(loop)

    def close(self, node: Node, status: Status, error: Failure | None = None, **changes: Any) -> Task:
        """End a task. Loops and items that it leaves open lost their process, and end the same way."""
        self.close_children(node, Status.CANCELLED if status.ok else status, error)
        task = node.task
        if task.kind == Kind.LOOP:
            changes["counts"] = self.tasks.count_by_status(task.id)
        elif status.ok and not notebook_of(task):  # the runner does it for the others, which fail if any is owed
            self.drop_unused_children(node)
        if task.kind != Kind.ITEM and (node.saved or node.again):
            node.rows, revised = self._ledger.totals(node.path)
            node.revised = max(node.revised, revised)
        node.revised = max(node.revised, task.evidence.revised)
        if node.revised:
            changes["evidence"] = replace(task.evidence, revised=node.revised)
        self._nodes.pop(task.id, None)
        self._counted.discard(node)
        if node.parent:
            node.parent.children.pop(task.id, None)
            node.parent.add_rows(None if changes.get("retrying") else node.rows)
            node.pass_up(node.parent)
        self.update(node, status=status, error=error, ended=time.time(), rows=node.rows, **changes)
        return node.task

    def drop_unused_children(self, node: Node) -> None:
        """Forget the children that this attempt has not asked for, unless they have failed items that are owed."""
        for child in self.tasks.stale_children(node.task.id) if node.task.attempt > 1 else ():
            if owed := self._owed(child, node):
                node.process.owed += owed
            else:
                self.drop(child.id, f"{node.path}/{child.id}")

    def drop(self, id: str, path: str) -> None:
        self.tasks.drop(id)
        self._ledger.mark_earlier(path, below=True)

    def _owed(self, unused: Task, node: Node) -> list[str]:
        """The names of the unused task's failed items that no other child of `node` has done."""
        failed = self.tasks.failed_items(unused.id)
        if not failed:
            return []
        tasks = {task.id: task for task in self.tasks.subtree(node.task.id, stale=True)}

        def above(item: Task) -> list[Task]:
            found = [item]
            while found[-1].parent in tasks and found[-1].parent != node.task.id:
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
            if not any(_options(task).ignores_failures for task in above(item))
            and meaning(item, is_done=False) not in done
        ]

    def close_children(self, node: Node, status: Status, error: Failure | None) -> None:
        for child in list(node.children.values()):
            self.close(child, status, error and Failure(error.message))

    def write(self, task: Task, parent: Node | None) -> None:
        task = self.masked(task)
        self.tasks.put(task)
        self.commit_soon()
        for observer in self.observers:
            observer.changed(task, parent.task if parent else None)

    def remark(self, text: str) -> None:
        for observer in self.observers:
            observer.remark(self.secrets.text(text))

    def remark_old_code(self, what: str, name: str) -> None:
        self.remark(f"{what} of {name} came from code that has changed since. To run them again: --redo {name}")

    def notify(self, node: Node, text: str, send: bool) -> None:
        for observer in self.observers:
            observer.notified(self.masked(node.task), self.secrets.text(text), send)
        self.commit_soon()

    def masked(self, task: Task) -> Task:
        """What masking changed can't answer for the task, which will have to run again."""
        if not self.secrets.known:
            return task
        text, value = self.secrets.text, self.secrets.value
        outputs = value(task.outputs)
        whole = outputs == task.outputs
        masked = replace(
            task,
            name=text(task.name) if task.kind in (Kind.ITEM, Kind.SHELL) else task.name,
            params=value(task.params),
            outputs=outputs,
            error=task.error
            and replace(task.error, message=text(task.error.message), traceback=text(task.error.traceback)),
            note=text(task.note),
            reason=text(task.reason),
            evidence=self._masked_evidence(task.evidence, whole),
        )
        if isinstance(masked, ItemTask):
            return replace(masked, printed=text(masked.printed))
        if isinstance(masked, LoopTask):
            return replace(masked, message=masked.message and text(masked.message))
        assert isinstance(masked, StepTask)
        thens = [[then.path, then.values, then.variables, then.environment] for then in masked.then or ()]
        then = masked.then if whole and value(thens) == thens else None
        return replace(masked, warnings=tuple(map(text, masked.warnings)), docs=text(masked.docs), then=then)

    def _masked_evidence(self, evidence: Evidence, whole: bool) -> Evidence:
        text = self.secrets.text
        if not whole:
            evidence = replace(evidence, incomplete="the result holds a secret, which is not stored")
        if evidence.effect or evidence.reads:
            evidence = replace(evidence, effect=text(evidence.effect), reads=tuple(map(text, evidence.reads)))
        return evidence

    def commit_soon(self) -> None:
        """At once when writes are few. In a flood, commits wait so that they take a small share of the time."""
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
        self._pause = min(0.1, 3 * (time.monotonic() - start))


def _options(task: Task) -> LoopOptions:
    return task.options if isinstance(task, LoopTask) else LoopOptions()
