"""The records of a run and its tasks. A run is a tree of tasks."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

Values = dict[str, Any]
"""Named values in their stored form; see `values.encode`."""

NotifyMode = Literal["each", "failures", "summary"]


class Status(StrEnum):
    PENDING = "pending"  # waits for a worker slot, or for its next attempt
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"  # raised, timed out, or lost its process
    SKIPPED = "skipped"  # had nothing to do
    CANCELLED = "cancelled"  # stopped from outside

    @property
    def ok(self) -> bool:
        return self in _OK

    @property
    def active(self) -> bool:
        return self in (Status.PENDING, Status.RUNNING)


_OK = (Status.SUCCEEDED, Status.SKIPPED)  # looked up once, since a resume asks it of every item


class Kind(StrEnum):
    NOTEBOOK = "notebook"
    FUNCTION = "function"  # a Python function, in a process of its own
    SHELL = "shell"  # a command
    FLOW = "flow"  # a graph of tasks
    LOOP = "loop"
    ITEM = "item"  # one call of a loop's body


class Failure(Struct, frozen=True, omit_defaults=True):
    message: str
    traceback: str = ""
    cell: int | None = None  # counts all cells of the source notebook, from 1
    decisive: bool = False  # it stopped the work, so it is shown in place of other failures: an outage, or a question
    final: bool = False  # another attempt would fail in the same way

    def passed_up(self, name: str) -> str:
        """Returns the text for the message of the task that waited for this one. It ends with the root cause."""
        cause = self.message if len(self.message) < 600 else f"… {self.message[-500:].partition(' ')[2]}"
        return f"{name} failed{f' in cell {self.cell}' if self.cell else ''}: {cause}"

    def repeats(self, other: "Failure") -> bool:
        """Whether this failure only repeats the other's cause."""
        return self.message.endswith(other.message[-100:])


class Then(Struct, frozen=True, omit_defaults=True):
    """A subtask that runs once its parent's notebook has succeeded."""

    path: str
    names: tuple[str, ...] = ()
    values: Values = {}
    variables: Values = {}  # parameters among `names` that the notebook computed or changed
    environment: dict[str, str | None] = {}  # what the notebook had changed in os.environ


ANY_FILE = "*"
"""Among the files that an item read: some that could not be listed."""


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a resume needs to judge a task's record. `reuse.Facts` explains the fields that it shares."""

    identity: str = ""  # a keyed digest of a loop's `key=` or `for` variables, or of an item that is masked
    inputs: str = ""  # a keyed digest of all that it was given, beyond what its id stands for
    changes: str = ""
    unknown: str = ""
    effect: str = ""
    incomplete: str = ""
    reads: tuple[str, ...] = ()  # the files and folders that it read
    left: tuple[str, ...] = ()  # files that a subtask may have written without a receipt
    reopened: Literal["", "redo", "below"] = ""  # it is to be redone, or has a task inside that is to run
    result: str = ""  # a keyed digest of how it ended
    revised: float = 0  # when it, or a task inside it, last came to another result or saved other rows
    own_revised: float = 0  # the same, without the subtasks that follow it
    declared: tuple[str, ...] = ()  # the fingerprint of each of its `inputs=`, or "" where that held nothing
    declared_changed: float = 0  # when an attempt last found one of those changed


class LoopOptions(Struct, frozen=True, omit_defaults=True):
    reuse: bool | None = None
    ignores_failures: bool = False
    parallel: bool = False
    by_secret: bool = False  # its `key=` or a `for` variable around it is masked
    captured: dict[str, str] = {}  # a keyed digest of each variable that its body captures


class Task(Struct, frozen=True, omit_defaults=True):
    """The record of a task's latest attempt. Each kind has one of the subclasses below."""

    id: str  # its key; a root task's id is its run's
    run: str
    parent: str | None
    kind: Kind
    name: str
    status: Status
    position: int = 0  # among its siblings
    params: Values = {}
    outputs: Values = {}  # an item has one: "result"
    error: Failure | None = None
    attempt: int = 1
    started: float | None = None
    ended: float | None = None
    earlier_seconds: float = 0  # what its earlier attempts took; not kept for items
    retrying: bool = False  # it failed, and another attempt is coming
    code: str = ""  # a hash of what ran
    rows: int | None = None  # how many rows it and its children saved
    note: str = ""  # why it was skipped
    reason: str = ""  # a sentence on why finished work ran again, or was skipped
    evidence: Evidence = Evidence()

    @property
    def duration(self) -> float | None:
        """The seconds that its ended attempts took."""
        if self.started is None or self.ended is None:
            return self.earlier_seconds or None
        return self.earlier_seconds + self.ended - self.started


class PlannedTask(Struct, frozen=True, array_like=True):
    """A task in a flow's graph, as it is known before it starts."""

    name: str
    kind: Kind
    position: int
    upstream: tuple[str, ...]


class StepTask(Task, frozen=True):
    """A notebook, function, command or flow."""

    source: str = ""  # the notebook or flow file, relative to the project
    docs: str = ""
    origins: dict[str, str] = {}  # where each parameter's value came from
    notebook: str | None = None  # its output notebook's name in the run's folder; None for a flow inside a process
    warnings: tuple[str, ...] = ()  # what went wrong in it without failing it
    upstream: tuple[str, ...] = ()  # in a flow, the names of the siblings that it waited for
    follows: bool = False  # started by `then`, after its parent's own code
    then: tuple[Then, ...] | None = None  # set once its own code has succeeded
    remarks: tuple[str, ...] = ()  # of a root task: what the driver pointed out about the run
    mapped: bool = False  # a flow that holds the tasks of one `.map`
    total: int | None = None  # how many tasks a flow has
    plan: tuple[PlannedTask, ...] = ()  # the first of those
    counts: dict[Status, int] = {}  # of an ended flow's tasks
    cached_from: str = ""  # with `inputs=`, the earlier task that answered for it


class LoopTask(Task, frozen=True):
    options: LoopOptions = LoopOptions()
    total: int | None = None  # how many items it has
    reused: int = 0  # how many of them this attempt took from the store
    counts: dict[Status, int] = {}  # of its ended items
    not_started: tuple[str, ...] = ()  # the first of the items that it ended without; see `ranges.as_ranges`
    notify: NotifyMode | None = None  # which of its results are reported
    message: str | None = None  # the template for them


class ItemTask(Task, frozen=True):
    printed: str = ""
    day: str = ""  # the date that it stands for, if there is one


def record_type(kind: str) -> type[Task]:
    return ItemTask if kind == Kind.ITEM else LoopTask if kind == Kind.LOOP else StepTask


def day_of(task: Task) -> str:
    return task.day if isinstance(task, ItemTask) else ""


def notebook_of(task: Task) -> str | None:
    return task.notebook if isinstance(task, StepTask) else None


def source_of(task: Task) -> str:
    return task.source if isinstance(task, StepTask) else ""


class Run(Struct, frozen=True, omit_defaults=True):
    """A run as it was requested. Its status and result are in its root task's record."""

    id: str
    source: str  # relative to the project
    created: float
    logical_date: datetime
    interval: tuple[datetime, datetime]
    timezone: str = ""  # the logical date's zone, when it has a name
    params: Values = {}  # as given, masked
    origins: dict[str, str] = {}
    withheld: tuple[str, ...] = ()  # parameters that hold a secret, which a resume must get anew
    digests: dict[str, str] = {}  # a keyed digest of each withheld parameter's value
    params_file: str | None = None
    chain: tuple[str, ...] = ()  # notebooks from --then
    renames: dict[str, str] = {}  # from --pass: parameter -> output
    cwd: str | None = None
    env: Values = {}  # from --env: where the tasks run that have no `env=` of their own
    timeout: float | None = None
    retries: int = 0
    only: str | None = None  # the one task of a flow to try
    force: bool = False  # run the tasks that `inputs=` would skip
    cluster: str | None = None
    notify: tuple[str, ...] = ()  # URLs from --notify; they hold secrets, so they are never stored
    record: str | None = None  # from --record: a folder, relative to the project
    replay: str | None = None  # from --replay: likewise
    replay_failed: bool = False  # from `resume --replay`; never stored
    schedule: str | None = None
    as_of: float | None = None  # for a run that makes up for a past slot: runs since this time count as later
    by_hand: bool = False

    @property
    def data_time(self) -> float:
        """The time that decides which of two runs has the newer data."""
        return self.as_of or self.created

    @property
    def moment(self) -> datetime:
        """The logical date, in its zone."""
        return self.logical_date.astimezone(ZoneInfo(self.timezone)) if self.timezone else self.logical_date


class SparkUse(Struct, frozen=True):
    """What set a task's Spark server apart from the one that the settings alone would give."""

    folder: str
    options: dict[str, str] = {}  # its builder's
    variables: dict[str, str | None] = {}  # what it had changed in os.environ


class Observer:
    """Is told of a run's progress, with secrets masked. It runs on the driver's event loop, so it must not wait."""

    def changed(self, task: Task, parent: Task | None) -> None:
        """A record was queued for the store. Writes that are queued here commit together with it."""

    def notified(self, task: Task, text: str, send: bool) -> None:
        """The task called `notify`."""

    def used_spark(self, use: SparkUse) -> None:
        """A task has asked for a warm Spark server. This alone is not masked."""

    def echo(self, text: str) -> None:
        """The driver has a line of text for the person who watches the run."""
