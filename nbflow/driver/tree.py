"""The tasks of a run that are under way, and the one door through which their records are written."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nbflow.engine.jobs import Interrupted
from nbflow.model.errors import NbflowError
from nbflow.model.keys import Keys
from nbflow.model.masking import Secrets
from nbflow.model.observer import Observer
from nbflow.model.protocol import Leave
from nbflow.model.tasks import Failure, Kind, Status, Task, Then, Values
from nbflow.store import Store


@dataclass(eq=False)
class Node:
    """One attempt of a task."""

    task: Task
    parent: "Node | None"
    folder: Path  # what the paths that it names are relative to
    params: Values = field(default_factory=dict)  # unmasked
    declared: tuple[str, ...] = ()
    doubtful: bool = False  # only its ordinal tells it from a sibling, so nothing below it may be reused
    closing: bool = False
    position: int = 0  # of its next child
    rows: int | None = None
    waits: int = 0  # children in other processes that its process is waiting for
    firsts: dict[str, str] = field(default_factory=dict)  # of each kind of loop that it has begun, the first
    thens: list[Then] = field(default_factory=list)
    glued: Values = field(default_factory=dict)
    leave: Leave | None = None
    interrupted: Interrupted | None = None  # where its own code was stopped
    awaited: str = ""  # and where the deepest of its subtasks was
    children: dict[str, "Node"] = field(default_factory=dict)
    requests: set[asyncio.Task[Any]] = field(default_factory=set)  # each runs a child

    def __post_init__(self) -> None:
        self.keys = Keys(self.task.id)

    def lineage(self) -> list["Node"]:
        node, found = self, [self]
        while node.parent:
            found.append(node := node.parent)
        return found

    @property
    def process(self) -> "Node":
        """The task whose process this one's code runs in."""
        return self if self.task.notebook or not self.parent else self.parent.process

    def add_rows(self, rows: int | None) -> None:
        if rows is not None:
            self.rows = (self.rows or 0) + rows

    def next_position(self) -> int:
        self.position += 1
        return self.position - 1

    def abandon(self) -> list[asyncio.Task[Any]]:
        """Cancel the processes that this task's own code, or its items, have started."""
        inline = [child for child in self.children.values() if not child.task.notebook]
        requests = [*self.requests, *(request for child in inline for request in child.abandon())]
        for request in self.requests:
            if not request.cancelling():
                request.cancel()
        return requests


class Tree:
    def __init__(self, store: Store, secrets: Secrets, observers: Sequence[Observer]) -> None:
        self.tasks = store.tasks
        self.secrets = secrets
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

    def open(self, node: Node) -> Node:
        self._nodes[node.task.id] = node
        if node.parent:
            node.parent.children[node.task.id] = node
            node.doubtful |= node.parent.doubtful
        self.write(node.task, node.parent)
        return node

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
            changes["counts"], node.rows = self.tasks.tally(task.id)
        elif status.ok and node.position:
            self.tasks.drop_stale_children(task.id)
        self._nodes.pop(task.id, None)
        self._counted.discard(node)
        if node.parent:
            node.parent.children.pop(task.id, None)
            node.parent.add_rows(None if changes.get("retrying") else node.rows)
        changes["reusable"] = changes.get("reusable", False) and status.ok and not node.doubtful
        self.update(node, status=status, error=error, ended=time.time(), rows=node.rows, **changes)
        return node.task

    def close_children(self, node: Node, status: Status, error: Failure | None) -> None:
        for child in list(node.children.values()):
            self.close(child, status, error and Failure(error.message))

    def doubt(self, id: str) -> None:
        if node := self._nodes.get(id):
            node.doubtful = True
        self.tasks.distrust(id)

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
        thens = [[then.path, then.values, then.variables] for then in task.then or ()]
        return replace(
            task,
            name=text(task.name) if task.kind in (Kind.ITEM, Kind.SHELL) else task.name,
            params=value(task.params),
            outputs=outputs,
            error=task.error
            and replace(task.error, message=text(task.error.message), traceback=text(task.error.traceback)),
            note=text(task.note),
            warnings=tuple(map(text, task.warnings)),
            docs=text(task.docs),
            printed=text(task.printed),
            message=task.message and text(task.message),
            reusable=task.reusable and whole,
            then=task.then if whole and value(thens) == thens else None,
        )

    def commit_soon(self) -> None:
        """At once when writes are few. In a flood, commits wait so that they take a small share of the time."""
        if not self._flush:
            self._flush = asyncio.get_running_loop().call_later(self._pause, self.commit)

    def commit(self) -> None:
        while self._counted:
            loop = self._counted.pop()
            self.write(replace(loop.task, counts=dict(loop.task.counts)), loop.parent)
        if self._flush:
            self._flush.cancel()
        self._flush, start = None, time.monotonic()
        self._database.flush()
        self._pause = min(0.1, 3 * (time.monotonic() - start))
