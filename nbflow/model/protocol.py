"""What a task's process may ask of its driver: one JSON message a line, with many requests in flight.

A request travels as `[number, request]` and its answer as a `DriverReply`. Number 0 wants no answer.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

from msgspec import Raw, Struct, json

from nbflow.model.data_sets.listings import Selection
from nbflow.model.dependencies import Dependency
from nbflow.model.masking import Secrets
from nbflow.model.receipts import DataSet, Mode, Partition, Receipt, Restamp
from nbflow.model.replies import RepliesMessage
from nbflow.model.retry import RetryPolicy
from nbflow.model.reuse import Facts
from nbflow.model.settings import Settings
from nbflow.model.tasks import (
    Failure,
    ItemTask,
    Kind,
    LoopOptions,
    NotifyMode,
    PlannedTask,
    Run,
    SparkUse,
    Status,
    Then,
    Values,
)

ADDRESS_VARIABLE = "NBFLOW_DRIVER"
TASK_VARIABLE = "NBFLOW_TASK"
REPORT_VARIABLE = "NBFLOW_REPORT_DEPENDENCIES"


class GraphPosition(Struct, frozen=True, omit_defaults=True):
    """A task's place in a flow's graph."""

    key: str  # a digest of its name and its upstream tasks, which the order of its siblings doesn't change
    position: int
    upstream: tuple[str, ...] = ()
    after: float = 0  # when an upstream task last ran; a result from before this time is out of date


class Call(Struct, frozen=True, tag=True, omit_defaults=True):
    """A task for the driver to run in a process of its own. Each kind has one of the subclasses below."""

    kind: ClassVar[Kind]
    target: str  # a notebook's path from its caller's folder, a function's name, or a command
    params: Values = {}
    name: str = ""
    retry: RetryPolicy = RetryPolicy()
    timeout: float | None = None
    env: Values = {}  # where it runs; empty means beside the driver, in its environment
    variables: dict[str, str | None] = {}  # what its caller has changed in os.environ; None for a removed one
    for_variables: Values = {}  # the variables of the `for` statements around the call
    secret: tuple[str, ...] = ()  # its parameters that are annotated as secrets
    hides: tuple[str, ...] = ()  # its outputs that go on to a secret parameter; "" stands for all of them
    docs: str = ""
    where: str = ""  # the user's line that made the call
    graph_position: GraphPosition | None = None
    inputs: tuple[Dependency, ...] | None = None  # with these, it is skipped while nothing has changed

    def conceal(self, outputs: Values, secrets: Secrets) -> None:
        for name in self.hides:
            secrets.find(name or self.name, outputs.get(name, outputs), secret=True)


class NotebookCall(Call, frozen=True):
    kind = Kind.NOTEBOOK


class ShellCall(Call, frozen=True):
    kind = Kind.SHELL


class FlowCall(Call, frozen=True):
    kind = Kind.FLOW
    source: str = ""  # a flow file's text


class PackedFunction(Struct, frozen=True):
    payload: bytes = b""  # the function, pickled
    source: str = ""
    version: str = ""  # a hash of all the user's code that it runs
    imports: str = ""  # source text that shows what it will import
    captured: Values = {}  # the outer variables that it uses
    opaque: bool = False  # one of those is described only by its type


class FunctionCall(Call, frozen=True):
    kind = Kind.FUNCTION
    package: str = ""  # a digest of the function; a flow sends the function itself only with its first call
    function: PackedFunction = PackedFunction()


class SensorCall(FunctionCall, frozen=True):
    """A function that is polled. Its timeout covers all of its polls together."""

    every: float = 60  # seconds between polls
    stays: bool = False  # it runs on the driver's machine, since it looks at the project's own files


AnyCall = NotebookCall | ShellCall | FlowCall | FunctionCall | SensorCall


class TaskContext(Struct, frozen=True):
    """What a task knows of itself and its run."""

    run: Run  # without its parameters
    task: str
    name: str
    attempt: int
    params: Values
    declared: tuple[str, ...]
    settings: Settings
    secret_names: dict[str, str] = {}  # the secrets that are known by name so far: each value, and its name


class LoopState(Struct, frozen=True, omit_defaults=True):
    """A loop's identity, and what its earlier attempts left. Items are named by their ids."""

    id: str
    seed: str  # what its items' ids are made from
    inputs: str  # a keyed digest of all that its body captures
    results: dict[str, Any] = {}  # of the finished items
    facts: list[tuple[Facts, list[str]]] = []  # reasons not to skip finished items, each with its items
    skipped: dict[str, str] = {}  # the items that ended as skipped, each with its reason
    ordered: set[str] = set()  # the items that must send `KeepItem` before they are skipped
    positions: dict[str, int] = {}  # the finished items' positions, if the body reads `context.index`
    failures: dict[str, str] = {}  # the unfinished items, each with its error
    attempts: dict[str, int] = {}  # each item's number of attempts, if it is more than one
    only: set[str] | None = None  # in `nbflow redo`, the recorded items that may run
    appended: list[str] = []  # files of rows that the failed items had added to
    starts_new: bool = True  # whether items that have no record may run


class ReceiptSummary(Struct, frozen=True, array_like=True, gc=False):
    partition: Partition
    stamp: str
    fetched: float  # no later than its rows were fetched
    is_new: bool  # it was saved since the sender's attempt began


class LedgerState(Struct, frozen=True):
    """What the ledger knows of a data set. The last two are of work that this attempt has yet to reach."""

    receipts: list[ReceiptSummary]  # the last of each partition, oldest first
    saved_before: list[Partition]
    owed: list[Any]  # their failed items, encoded


class WatermarkHold(Struct, frozen=True):
    value: Any  # the watermark from before, encoded; None if there was none
    run: str = ""  # the unfinished one, unless the sender is only running again
    written: list[Partition] = []  # if that run read no watermark: the partitions that were saved since it began


class _Request(Struct, frozen=True, tag=True, omit_defaults=True):
    task: str  # the id of the task, loop or item that sends the request


class Hello(_Request, frozen=True):
    """A connection's first request. Answered with a `TaskContext`."""


class StartTask(_Request, frozen=True):
    """Run a child. Answered with its `Task`, unmasked, when it has ended."""

    call: AnyCall


class AddFollower(_Request, frozen=True):
    then: Then


class BeginLoop(_Request, frozen=True):
    """Open a loop, whose items the sender runs itself. Answered with `LoopState`."""

    name: str
    code: str
    options: LoopOptions
    captured: Values = {}  # as `Captures.values` has them; only digests are stored
    key: Values = {}  # the caller's `key=`, else the variables of the `for` statements around the call
    keyed: bool = False
    texts: tuple[str, ...] = ()  # the strings that the body uses; a database's password may be among them
    positional: bool = False  # the body reads `context.index`
    note: str = ""  # a warning that a resume will have to ask the user
    may_send: bool = False  # its code has a name like `post`
    notify: NotifyMode | None = None
    message: str | None = None  # a template for its notifications


class BeginFlow(_Request, frozen=True):
    """Open a flow, whose tasks the sender starts itself. Answered with its id."""

    name: str
    params: Values = {}
    docs: str = ""
    graph_position: GraphPosition | None = None
    mapped: bool = False  # it holds the tasks of one `.map`
    secret: Values = {}  # the values that it passes to secret parameters


class PlanFlow(_Request, frozen=True):
    """This flow has so many tasks, of which these are the first."""

    total: int
    tasks: tuple[PlannedTask, ...]


class OmitTask(_Request, frozen=True):
    """Record a task of this flow that is not run: failed if there is an error, else skipped. Answered with its id."""

    kind: Kind
    name: str
    graph_position: GraphPosition
    docs: str = ""
    note: str = ""
    error: Failure | None = None


class RejectResult(_Request, frozen=True):
    """Fails one of this flow's tasks, whose result the flow can't use."""

    child: str
    error: Failure


class PullOutputs(_Request, frozen=True):
    """Answered with the outputs of a task that the sender waited for."""

    name: str


class LastInputs(_Request, frozen=True):
    """Answered with the values that a task of this flow file last had, if it ever ran."""

    name: str


class PackedItems(Struct, frozen=True):
    """The items that a loop will run. They stay JSON until they are needed, which takes a tenth of the memory."""

    columns: Raw = Raw(b"[[], [], []]")

    @classmethod
    def pack(cls, positions: list[int], ids: list[str], values: list[Any]) -> "PackedItems":
        return cls(Raw(json.encode([positions, ids, values])))

    def unpack(self) -> Iterator[tuple[int, str, Any]]:
        """Each item's position, id and value."""
        return zip(*json.decode(self.columns), strict=True)


class PlanLoop(_Request, frozen=True):
    """Sent once a loop has listed its items. Answered with the names of failed items that the list no longer has."""

    total: int
    reused: int
    again: tuple[str, ...] = ()  # finished items that run again
    dropped: tuple[str, ...] = ()  # recorded items that it no longer has
    reason: str = ""
    to_run: PackedItems = PackedItems()  # none if they are too large to send at once


class KeepItem(_Request, frozen=True):
    """Asks whether an item may be skipped. Answered with a data set that an earlier step has since saved to, or ""."""

    item: str


class RestartItem(_Request, frozen=True):
    """Starts this item over, within the same attempt."""


class ItemsChecked(_Request, frozen=True):
    """Corrects the `changes` in these items' records, now that the loop has compared its captured variables."""

    items: tuple[str, ...]
    changes: str


class RecordItem(_Request, frozen=True):
    """An item of this loop has started or ended."""

    item: ItemTask


class EndFlow(_Request, frozen=True):
    status: Status
    outputs: Values = {}
    error: Failure | None = None
    note: str = ""


class EndLoop(_Request, frozen=True):
    status: Status
    error: Failure | None = None
    note: str = ""
    reason: str = ""
    reused: int = 0
    gives_data: bool = False  # the results from the store are more than counts of rows
    checksum: int = 0  # of its results
    unseen_work: bool = False  # it ran items whose effects the ledger can't see


class ExitEarly(_Request, frozen=True):
    """The task's code is about to stop on purpose, by `exit` or `skip`."""

    status: Status
    note: str = ""


class SetOutputs(_Request, frozen=True):
    """Sets the outputs of a task that has no notebook from which the driver could read them."""

    outputs: Values


class Saved(_Request, frozen=True):
    mode: Mode
    receipts: tuple[Receipt, ...]
    restamps: tuple[Restamp, ...] = ()
    url: str = ""  # of the database or bucket, with its password
    site: str = ""


class FileOpened(_Request, frozen=True):
    """The task's own code is writing this file, or reading it."""

    path: str
    reads: bool = False


class Sent(_Request, frozen=True):
    """The task's own code has sent something that running it again would send twice."""

    effect: str


class Read(_Request, frozen=True):
    """The task has called `load`, `latest` or `missing` on a data set."""

    data_set: DataSet
    url: str = ""  # of the database or bucket, with its password
    missing: tuple[Partition, ...] = ()  # what `missing` returned


class ReadInProject(_Request, frozen=True):
    """From another machine: run a query of `reading.queries` on the project's own data. Answered with its result."""

    query: bytes


class ListReceipts(_Request, frozen=True):
    """Answered with `LedgerState`."""

    data_set: DataSet


class FindHold(_Request, frozen=True):
    """Answered with a `WatermarkHold` if `latest` may not go by the data alone."""

    data_set: DataSet
    selection: Selection
    column: str


class RecordWatermark(FindHold, frozen=True):
    """What `latest` has returned."""

    value: Any


class DependsOn(_Request, frozen=True):
    """The task is about to read this. Answered once its fingerprint has been taken."""

    dependency: Dependency
    rewritten: bool = False  # the task changes this file itself


class CancelChildren(_Request, frozen=True):
    """The sender was interrupted: cancel the children that it waits for."""


class DescribeCell(_Request, frozen=True):
    """By hand: answered with text and HTML that show what this cell has started."""

    loop: str = ""  # the id of one loop to show, in place of the subtasks
    once: bool = False  # a script prints the answer, so later ones leave out what has ended


class IsBusy(_Request, frozen=True):
    """By hand: answered with whether a loop or subtask is under way."""


class NewCell(_Request, frozen=True):
    """By hand, another cell has begun: it may write what earlier cells wrote."""


class LastParams(_Request, frozen=True):
    """Answered with the values that a parent last passed to this notebook."""

    path: str


class RegisterSecret(_Request, frozen=True):
    """Mask `value` from now on. With none, look the secret up. Answered with its value."""

    name: str
    value: str | None = None
    by_name: bool = False  # it came from `secret(name)`, so another value under that name is the same input


class Notify(_Request, frozen=True):
    text: str
    send: bool = False  # by hand, use the channels too


class UsedSpark(_Request, frozen=True):
    """Lets the scheduler warm the same server for the next slot."""

    use: SparkUse


class ClaimPartitions(_Request, frozen=True):
    """Asks to save. Refused if rows would be lost. Answered with the error to raise if an upsert's key exists."""

    data_set: DataSet
    partitions: tuple[Partition, ...]
    mode: Mode
    site: str = ""  # a digest of the lines that called `save`
    fingerprint: str = ""
    replace: bool = False  # the caller means to replace what the run has saved there
    fetched: bool = False  # the task has asked a server for data
    replayed: bool = False  # it was given recorded replies


class ReleasePartitions(_Request, frozen=True):
    """Gives up a claim, because its save has failed."""

    data_set: DataSet
    partitions: tuple[Partition, ...]


class ReserveRequest(_Request, frozen=True):
    """Take one request from a host's budget. Answered as `Budgets.reserve` answers."""

    host: str
    rate: float | None  # requests a second


class PauseHost(_Request, frozen=True):
    """A host asked everyone to wait."""

    host: str
    seconds: float


class RepliesRequest(_Request, frozen=True):
    """Keeps or finds recorded replies."""

    message: RepliesMessage


Request = (
    Hello | StartTask | AddFollower | CancelChildren | SetOutputs | ExitEarly | Notify | RegisterSecret
    | BeginLoop | PlanLoop | KeepItem | RecordItem | RestartItem | ItemsChecked | EndLoop
    | BeginFlow | PlanFlow | OmitTask | RejectResult | PullOutputs | LastInputs | EndFlow
    | ClaimPartitions | ReleasePartitions | Saved | FileOpened | Sent | DependsOn
    | Read | ReadInProject | ListReceipts | FindHold | RecordWatermark
    | ReserveRequest | PauseHost | UsedSpark | RepliesRequest
    | DescribeCell | NewCell | IsBusy | LastParams
)  # fmt: skip


class DriverReply(Struct, frozen=True, array_like=True):
    number: int
    value: Any = None
    error: str | None = None
