"""Gathers the facts about a stored task, for the policy in `model/reuse.py`."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from nbflow.driver.masked_records import masked_task
from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.claims import Claims
from nbflow.driver.resuming.clearing import check_not_cleared
from nbflow.driver.resuming.receipts import CheckedReceipt, Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.errors import ResumeRefused
from nbflow.model.receipts import Mode
from nbflow.model.reuse import Action, Decision, Facts, decide, subtask_question
from nbflow.model.tasks import ANY_FILE, Evidence, Kind, StepTask


def from_evidence(evidence: Evidence) -> Facts:
    return Facts(
        redo=evidence.reopened == "redo",
        unfinished_below=evidence.reopened == "below",
        incomplete=evidence.incomplete,
        changes=evidence.changes,
        unknown=evidence.unknown,
        effect=evidence.effect,
    )


def with_receipts(facts: Facts, receipts: Iterable[CheckedReceipt], *, parent: AttemptNode | None, path: str) -> Facts:
    """Add what the ledger says of the task at `path`."""
    for receipt in receipts:
        stored = receipt.stored
        if receipt.lost:
            facts = replace(facts, lost=receipt.data_set)
        elif receipt.unchecked:
            facts = replace(facts, unchecked=receipt.data_set)
        elif stored.mode in (Mode.APPEND, Mode.UPDATE) and stored.path == path:
            facts = replace(facts, effect=facts.effect or f"added to {receipt.data_set}")
        if receipt.newer_run:
            facts = replace(facts, newer_run=True)
        if parent and is_overtaken(receipt, parent):
            facts = replace(facts, overtaken=receipt.data_set)
    return facts


def is_overtaken(receipt: CheckedReceipt, parent: AttemptNode) -> bool:
    """Whether a step that comes before the task has written its target after it."""
    stored = receipt.stored
    return (stored.mode.depends_on_order or stored.replaced) and parent.last_write(stored.target) > stored.time


def read_something_newer(reads: tuple[str, ...], started: float) -> bool:
    paths = (Path(path) for path in reads)
    return ANY_FILE in reads or any(not path.exists() or path.stat().st_mtime >= started - 0.02 for path in paths)


def edited_input(tree: TaskTree, reads: tuple[str, ...], *, ended: float | None) -> str:
    """The name of a file that a task read, and that was saved since, while the run stood still. Else ""."""
    for path in map(Path, reads if tree.resumed and not tree.resume.alone else ()):
        with suppress(OSError):
            if path.is_file() and (ended or 0) < (saved := path.stat().st_mtime) and tree.stood_still(saved):
                return path.name
    return ""


class SubtaskReuse:
    """Decides whether to reuse the stored result of a task that has its own process, as items don't."""

    def __init__(self, tree: TaskTree, receipts: Receipts, claims: Claims) -> None:
        self._tree = tree
        self._tasks = tree.tasks
        self._receipts = receipts
        self._claims = claims
        self._noted: set[tuple[str, str]] = set()

    async def judge(
        self, stored: StepTask, node: AttemptNode, *, own_code: bool = False
    ) -> tuple[Decision, list[CheckedReceipt]]:
        """Decide for the whole task, or with `own_code` for all but the subtasks that follow it."""
        facts, receipts = await self._facts(stored, node, own_code=own_code)
        return decide(replace(facts, effect=""), reuse=True), receipts

    async def _facts(
        self, stored: StepTask, node: AttemptNode, *, own_code: bool
    ) -> tuple[Facts, list[CheckedReceipt]]:
        receipts = await self._receipts.check(node.path)
        lost = await self._receipts.lost_by_skipped(node)
        edited = edited_input(self._tree, stored.evidence.reads, ended=stored.ended)
        facts = replace(
            from_evidence(stored.evidence),
            other_inputs="a secret or a variable" if stored.evidence.inputs != node.task.evidence.inputs else edited,
            stale=is_stale(stored, node),
            lost=next(iter(lost.values()), ""),
        )
        if own_code:
            followers = tuple(
                f"{node.path}/{child.id}"
                for child in self._tasks.children(stored.id)
                if isinstance(child, StepTask) and child.follows
            )
            receipts = [receipt for receipt in receipts if not receipt.stored.path.startswith(followers)]
            facts = replace(facts, unfinished_below=False)
        return with_receipts(facts, receipts, parent=node.parent, path=node.path), receipts

    async def answer(self, stored: StepTask, node: AttemptNode, parent: AttemptNode) -> StepTask | Decision:
        """The finished task's record if this call can reuse it, else the decision that says why not.

        Raises ResumeRefused if that takes the user's word.
        """
        facts, receipts = await self._facts(stored, node, own_code=False)
        resume, decision = self._tree.resume, decide(replace(facts, effect=""), reuse=True)
        # An earlier step is no reason to repeat an effect, unless the user has had that step redone.
        need_not_run = decide(facts, reuse=True).action == Action.SKIP
        if decision.action != Action.SKIP and not (need_not_run and (resume.keeps(stored) or not resume.redo)):
            return decision
        try:
            if decision.action != Action.SKIP and not resume.keeps(stored):
                doubt = f"{decision.reason}, but it {facts.effect}, which would happen twice if it ran again"
                raise ResumeRefused(subtask_question(stored, doubt))
            check_not_cleared(self._tree, self._receipts, node)
        except ResumeRefused:
            self._tasks.keep(stored.id, node.task.position)  # or a caller that catches the error would forget it
            raise
        self._claims.adopt(parent, (receipt.stored for receipt in receipts))
        parent.has_stored_results = True
        self._note_changed_code(stored, node.step)
        return self.keep(stored, node.step, parent)

    def keep(self, stored: StepTask, pending: StepTask, parent: AttemptNode) -> StepTask:
        if (stored.name, stored.upstream) != (pending.name, pending.upstream):  # its siblings were reordered
            stored = replace(stored, name=pending.name, upstream=pending.upstream, position=pending.position)
            self._tasks.put(masked_task(stored, self._tree.secrets))
        self._tasks.keep(stored.id, pending.position)
        parent.add_rows(stored.rows)
        parent.revised = max(parent.revised, stored.evidence.revised)
        return replace(stored, outputs=self._tasks.load_values(stored, stored.outputs))

    def _note_changed_code(self, stored: StepTask, pending: StepTask) -> None:
        """Changed notebooks are pointed out when the run reopens. A function's code is known only once it is called."""
        versions = (stored.code, pending.code)
        if stored.kind != Kind.NOTEBOOK and stored.code != pending.code and versions not in self._noted:
            self._noted.add(versions)
            self._tree.note_old_code("Finished runs", pending.name.partition("[")[0])


def is_stale(stored: StepTask, node: AttemptNode) -> bool:
    return (stored.started or 0) < node.revised_before()
