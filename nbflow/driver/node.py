"""A node of the task tree: one attempt of a task, while it is under way."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbflow.model.jobs import Interrupted
from nbflow.model.keys import Keys
from nbflow.model.protocol import ExitEarly, PackedItems
from nbflow.model.receipts import Mode
from nbflow.model.tasks import Kind, LoopTask, StepTask, Task, Then, Values, notebook_of


@dataclass(eq=False)
class AttemptNode:
    task: Task
    parent: "AttemptNode | None"
    folder: Path  # what the paths that it names are relative to
    params: Values = field(default_factory=dict)  # unmasked
    declared: tuple[str, ...] = ()
    in_order: bool = True  # its children run one after another
    redo: bool = False  # the user asked for it to run again
    names: dict[str, str] = field(default_factory=dict)  # its own secret parameters, as `digests.Names`
    after: float = 0  # in a flow, when a task that it waits for last ran
    revised: float = 0  # when one of its steps last came to another result
    writes: dict[str, float] = field(default_factory=dict)  # when its steps last wrote each target
    opened: set[str] = field(default_factory=set)  # the files that its own code has written
    twins: dict[str, dict[str, str]] = field(default_factory=dict)  # for equal calls: the stored ids, and their inputs
    saved: bool = False  # the ledger has receipts below it
    has_stored_results: bool = False  # a step of it has answered from the store
    owed: list[str] = field(default_factory=list)  # failed items of loops that it no longer has
    closing: bool = False  # its process has ended, or is being stopped
    position: int = 0  # of its next child
    rows: int | None = None
    waits: int = 0  # children in other processes that its process is waiting for
    to_run: PackedItems = field(default_factory=PackedItems)  # of a loop
    followers: list[Then] = field(default_factory=list)  # what its code has named with `then`
    outputs_so_far: Values = field(default_factory=dict)
    early_exit: ExitEarly | None = None
    interrupted: Interrupted | None = None  # where its own code was stopped
    awaited: str = ""  # and where the deepest of its subtasks was
    children: dict[str, "AttemptNode"] = field(default_factory=dict)
    requests: set[asyncio.Task[Any]] = field(default_factory=set)  # each runs a child

    def __post_init__(self) -> None:
        self.keys = Keys(self.task.id)
        self.path: str = f"{self.parent.path}/{self.task.id}" if self.parent else self.task.id
        self.again: bool = self.task.attempt > 1 or bool(self.parent and self.parent.again)

    @property
    def step(self) -> StepTask:
        assert isinstance(self.task, StepTask)
        return self.task

    @property
    def loop(self) -> LoopTask:
        assert isinstance(self.task, LoopTask)
        return self.task

    def lineage(self) -> list["AttemptNode"]:
        node, found = self, [self]
        while node.parent:
            found.append(node := node.parent)
        return found

    @property
    def process(self) -> "AttemptNode":
        """The task whose process this one's code runs in."""
        return self if notebook_of(self.task) or not self.parent else self.parent.process

    def params_in_scope(self) -> Values:
        """The task's parameters. A function also sees those of the flows around it, which its own override."""
        if self.task.kind != Kind.NOTEBOOK and self.parent and self.parent.task.kind == Kind.FLOW:
            return self.parent.params_in_scope() | self.params
        return self.params

    def secret_names(self) -> dict[str, str]:
        return {value: name for node in self.lineage() for value, name in node.names.items()}

    def revised_before(self) -> float:
        """When a step that comes before this task last came to another result. The items of a loop are no steps."""
        steps = (node.revised for node in self.lineage()[1:] if node.in_order and node.task.kind != Kind.LOOP)
        return max([*steps, *(node.after for node in self.lineage())])

    def note_write(self, target: str, mode: Mode, time: float) -> None:
        self.saved = True
        if mode.depends_on_order:
            self.writes[target] = max(time, self.writes.get(target, 0))

    def last_write(self, target: str) -> float:
        """When the target was last written by a step that comes before this task's next child."""
        written = self.writes.get(target, 0) if self.in_order else 0
        return max(written, self.parent.last_write(target)) if self.parent else written

    def pass_up(self, parent: "AttemptNode") -> None:
        """Tells the parent what this ended task changed and wrote, which comes before the parent's next child."""
        parent.revised = max(parent.revised, self.revised)
        parent.saved |= self.saved
        parent.has_stored_results |= self.has_stored_results and self.task.kind != Kind.ITEM
        for target, time in self.writes.items():
            parent.writes[target] = max(time, parent.writes.get(target, 0))

    def add_rows(self, rows: int | None) -> None:
        if rows is not None:
            self.rows = (self.rows or 0) + rows

    def next_position(self) -> int:
        self.position += 1
        return self.position - 1

    def cancel_children(self) -> list[asyncio.Task[Any]]:
        """Cancel the processes that this task's own code, or its items, have started."""
        inline = [child for child in self.children.values() if not notebook_of(child.task)]
        requests = [*self.requests, *(request for child in inline for request in child.cancel_children())]
        for request in self.requests:
            if not request.cancelling():
                request.cancel()
        return requests
