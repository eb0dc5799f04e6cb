"""Refuses a save that would lose rows: those of another task of the run, or those of a later run."""

from collections.abc import Iterable
from typing import NamedTuple

from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import ClaimPartitions, ReleasePartitions
from nbflow.model.receipts import Mode, Partition
from nbflow.model.tasks import Kind, LoopTask, Run, Task
from nbflow.model.values import brief
from nbflow.store import Store
from nbflow.store.ledger import StoredReceipt

_FORCE = "Start a new run, or save over it with --force."


class PartitionHolder(NamedTuple):
    """The task that has replaced a partition."""

    path: str
    site: str
    fingerprint: str
    since: int  # by `TaskTree.clock`


class Claims:
    def __init__(self, run: Run, store: Store, tree: TaskTree, *, receipts: Receipts) -> None:
        self._run = run
        self._store = store
        self._tree = tree
        self._receipts = receipts
        self._holders: dict[str, PartitionHolder] = {}

    def claim(self, node: AttemptNode, claim: ClaimPartitions) -> str:
        """Raises NbflowError, or returns the message for an upsert that meets one of its keys."""
        targets = [(self._receipts.target(claim.data_set, partition), partition) for partition in claim.partitions]
        refusal = ""
        if (self._tree.resumed or self._run.as_of) and not self._tree.resume.force and claim.mode != Mode.NEWEST:
            for partition in claim.partitions:
                refusal = refusal or self._protect_later_run(node, claim, partition)
        if claim.mode == Mode.REPLACE:
            for target, partition in targets:
                if holder := self._holder(target):
                    self._check_sharing(node, claim, partition, holder=holder)
            holder = PartitionHolder(node.path, claim.site, claim.fingerprint, since=self._tree.clock)
            self._holders.update((target, holder) for target, _ in targets)
        return refusal

    def release(self, node: AttemptNode, release: ReleasePartitions) -> None:
        for partition in release.partitions:
            target = self._receipts.target(release.data_set, partition)
            if (holder := self._holder(target)) and holder.path == node.path:
                del self._holders[target]

    def clear(self) -> None:
        self._holders.clear()

    def adopt(self, node: AttemptNode, receipts: Iterable[StoredReceipt]) -> None:
        """Let a reused task below `node` hold again the partitions that it saved."""
        for stored in receipts:
            node.note_write(stored.target, stored.mode, stored.time)
            if stored.mode == Mode.REPLACE:
                holder = PartitionHolder(stored.path, stored.entry.site, stored.fingerprint, since=self._tree.clock)
                self._holders[stored.target] = holder

    def _holder(self, target: str) -> PartitionHolder | None:
        holder = self._holders.get(target)
        return holder if holder and not self._tree.restarted(holder.path, holder.since) else None

    def _check_sharing(
        self, node: AttemptNode, claim: ClaimPartitions, partition: Partition, *, holder: PartitionHolder
    ) -> None:
        same_rows = bool(claim.fingerprint) and claim.fingerprint == holder.fingerprint
        other_lines = claim.site != holder.site
        where = _title(claim, partition)
        if holder.path == node.path:
            in_item = node.task.kind == Kind.ITEM
            if same_rows or claim.replace or (other_lines and not partition and not in_item):
                return
            raise NbflowError(
                f"{node.task.name} has saved to {where} already, and this save would replace those rows."
                " Pass all the rows at once (a generator will do), or add what tells them apart to partition=."
                " To replace them on purpose, pass replace=True."
            )
        ours, theirs = (self._store.tasks.lineage(path.rpartition("/")[2]) for path in (node.path, holder.path))
        repeated = _identity(ours) == _identity(theirs) and (same_rows or any(task.kind == Kind.LOOP for task in ours))
        if repeated or (claim.replace and other_lines):
            return
        what = "items" if all(any(task.kind == Kind.ITEM for task in each) for each in (ours, theirs)) else "tasks"
        raise NbflowError(
            f"Two different {what} save to {where}: {_name(theirs, ours)} and {_name(ours, theirs)}."
            " One would replace the other's rows, so this one was not saved. Add what tells them apart to partition=."
            + (" To replace them on purpose, pass replace=True." if other_lines else "")
        )

    def _protect_later_run(self, node: AttemptNode, claim: ClaimPartitions, partition: Partition) -> str:
        data_set = self._receipts.data_set_key(claim.data_set)
        part, whole = (self._receipts.target(claim.data_set, each) for each in (partition, {}))
        targets = (part, whole) if partition else None
        later = self._store.ledger.later_run(self._run.id, self._run.data_time, data_set, targets=targets)
        if not later:
            return ""
        start = "this slot was due" if self._run.as_of else "this one began"
        since = f"Run {later} has saved to {_title(claim, partition)} since {start}"
        if claim.mode == Mode.UPSERT:
            return f"{since}, and some of these keys exist. Nothing was saved. Let newest= decide. Or: {_FORCE}"
        if not partition:
            raise NbflowError(f"{since}, so it was not replaced. {_FORCE}")
        inherited = not claim.fetched and any(above.has_stored_results for above in node.lineage())
        if claim.replayed or node.has_stored_results or inherited:
            raise NbflowError(f"{since}, and these rows may come from before that, so they were not saved. {_FORCE}")
        return ""


def _title(claim: ClaimPartitions, partition: Partition) -> str:
    return "/".join([str(claim.data_set), *(f"{name}={value}" for name, value in partition.items())])


def _identity(lineage: list[Task]) -> list[object]:
    """What identifies a task, leaving out which of several equal items or calls it is under."""
    loops = [index for index, task in enumerate(lineage) if task.kind == Kind.LOOP]
    inner = lineage[: loops[-1]] if loops else lineage
    tasks = [(task.name, task.params, task.evidence.identity, task.evidence.inputs) for task in inner]
    return [lineage[loops[-1]].id if loops else "", *tasks]


def _name(lineage: list[Task], other: list[Task]) -> str:
    """A task's path, for messages. Where the `other` path has the same name, it adds what differs."""
    below_root = lineage[-2::-1] or lineage
    return " > ".join(task.name + _difference(task, other) for task in below_root)


def _difference(task: Task, other: list[Task]) -> str:
    twin = next((each for each in other if (each.kind, each.name) == (task.kind, task.name)), task)
    if isinstance(task, LoopTask) and isinstance(twin, LoopTask):
        names = [name for name, digest in task.options.captured.items() if digest != twin.options.captured.get(name)]
        return f" (with its own `{'`, `'.join(names)}`)" if names else ""
    return "".join(
        f" ({name} = {brief(value)})" for name, value in task.params.items() if value != twin.params.get(name)
    )
