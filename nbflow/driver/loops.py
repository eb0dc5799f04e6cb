"""Keeps the records of loops and their items, which run inside their parent's process."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.clearing import check_not_cleared
from nbflow.driver.resuming.facts import edited_input, from_evidence, is_overtaken, read_something_newer, with_receipts
from nbflow.driver.resuming.receipts import CheckedReceipt
from nbflow.driver.run_state import RunState
from nbflow.model.keys import digest
from nbflow.model.protocol import BeginLoop, EndLoop, LoopState, PlanLoop
from nbflow.model.receipts import Mode
from nbflow.model.reuse import Facts
from nbflow.model.tasks import Evidence, ItemTask, Kind, LoopTask, Status
from nbflow.model.times import day_in
from nbflow.model.values import brief, plain, tag
from nbflow.store.tasks import ItemSummary

_NO_FACTS = Facts()


@dataclass
class _Siblings:
    """The loops that a task's earlier attempts began."""

    stored: list[LoopTask]
    taken: set[str] = field(default_factory=set)


class LoopRecorder:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._tree = state.tree
        self._tasks = state.tree.tasks
        self._forecasts: set[tuple[str, str]] = set()
        self._siblings: WeakKeyDictionary[AttemptNode, _Siblings] = WeakKeyDictionary()
        self._kept: WeakKeyDictionary[AttemptNode, dict[str, list[CheckedReceipt]]] = WeakKeyDictionary()  # by item
        self._awaiting_turn: WeakKeyDictionary[AttemptNode, dict[str, list[CheckedReceipt]]] = WeakKeyDictionary()

    async def begin(self, parent: AttemptNode, request: BeginLoop) -> LoopState:
        digests, names = self._tree.digests, parent.secret_names()
        for name, value in request.captured.items():
            self._tree.secrets.find(name.rpartition(".")[2], value)
        captured = {name: digests.of(value, names) for name, value in request.captured.items()}
        identity = digests.of(request.key, names)
        inputs = digest(captured, parent.process.task.evidence.inputs)
        by_secret = self._tree.secrets.value(request.key) != request.key
        stored, ambiguous = self._match(parent, request, identity, inputs=inputs)
        if self._state.run.by_hand and not parent.parent:  # `ContinuingKeys` may give that of an earlier cell's loop
            starts_over = request.options.reuse is False
            id = parent.keys.next(Kind.LOOP, request.name, identity, inputs, request.code, starts_over)[0]
            stored = earlier if isinstance(earlier := self._tasks.get(id), LoopTask) else None
        else:
            id = stored.id if stored else self._new_id(parent, request.name, identity)
        task = LoopTask(
            id=id,
            run=parent.task.run,
            parent=parent.task.id,
            kind=Kind.LOOP,
            name=request.name,
            status=Status.RUNNING,
            position=parent.next_position(),
            attempt=stored.attempt + 1 if stored else 1,
            started=time.time(),
            code=request.code,
            counts={},
            note=request.note,
            evidence=replace(stored.evidence, inputs=inputs, reopened="") if stored else Evidence(identity, inputs),
            options=replace(request.options, captured=captured, by_secret=by_secret),
            notify=request.notify,
            message=request.message,
        )
        node = AttemptNode(task, parent, parent.folder, in_order=not request.options.parallel)
        node.redo = stored is not None and stored.evidence.reopened == "redo"
        self._tree.open(node)
        if request.note and not stored and (request.name, request.note) not in self._forecasts:
            self._forecasts.add((request.name, request.note))
            self._tree.echo(f"{request.name}: {request.note}")
        # An item may hold a secret, which a plain digest would let someone guess at. Format 1 had no such key.
        state = LoopState(task.id, digests.exact(task.id) if task.evidence.identity else task.id, inputs)
        if self._tree.resume.alone and not any(above.redo for above in node.lineage()):
            state = replace(state, only=set(), starts_new=self._tree.had_finished)
        if stored:
            await self._recall(node, stored, request, state=state, ambiguous=ambiguous)
        return state

    def _match(
        self, parent: AttemptNode, request: BeginLoop, identity: str, inputs: str
    ) -> tuple[LoopTask | None, bool]:
        """The stored loop that this one continues, and whether only its order tells it from another."""
        if parent.task.attempt == 1:
            return None, False
        if parent not in self._siblings:
            loops = [task for task in self._tasks.stale_children(parent.task.id) if isinstance(task, LoopTask)]
            self._siblings[parent] = _Siblings(loops)
        siblings = self._siblings[parent]
        alike = [
            loop for loop in siblings.stored if loop.name == request.name and loop.evidence.identity in (identity, "")
        ]
        same_inputs = [loop for loop in alike if loop.evidence.inputs == inputs]
        same_code = [loop for loop in same_inputs if loop.code == request.code]
        for candidates in (same_code, same_inputs, alike):
            if found := next((loop for loop in candidates if loop.id not in siblings.taken), None):
                siblings.taken.add(found.id)
                return found, not request.keyed and len(same_code or same_inputs) > 1
        return None, False

    def _new_id(self, parent: AttemptNode, name: str, identity: str) -> str:
        used = {loop.id for loop in self._siblings[parent].stored} if parent in self._siblings else ()
        while (id := parent.keys.next(Kind.LOOP, name, identity)[0]) in used:
            pass
        return id

    async def _recall(
        self, loop: AttemptNode, stored: LoopTask, request: BeginLoop, *, state: LoopState, ambiguous: bool
    ) -> None:
        """Fill in what the loop's earlier attempts left, and the facts about each finished item."""
        if not request.options.reuse:
            check_not_cleared(self._tree, self._state.receipts, loop)
        lost = await self._state.receipts.lost_by_skipped(loop, request.texts)
        receipts: dict[str, list[CheckedReceipt]] = defaultdict(list)
        for receipt in await self._state.receipts.check(loop.path, request.texts):
            receipts[receipt.stored.path[len(loop.path) + 1 :].partition("/")[0]].append(receipt)
        self._kept[loop] = kept = {}
        changed = _changed_inputs(stored, loop.loop)
        revised, old_code = loop.revised_before(), 0
        appended: set[str] = set()
        by_facts: dict[Facts, list[str]] = defaultdict(list)
        facts_of: dict[Evidence, Facts] = {}
        for item in self._tasks.items(stored.id):
            evidence = item.evidence
            if item.attempt > 1:
                state.attempts[item.id] = item.attempt
            if evidence.reopened and state.only is not None:
                state.only.add(item.id)
            if not item.status.ok:
                state.failures[item.id] = item.error.message if item.error else str(item.status)
                last = {each.stored.target: each for each in receipts.get(item.id, ())}
                for each in filter(_has_appended, last.values()):
                    appended.add(each.data_set)
                    if self._state.receipts.has_added_rows(each.stored) and (state.only is None or evidence.reopened):
                        state.appended.append(each.data_set)
                continue
            self._recall_result(stored, item, state)
            if request.positional:
                state.positions[item.id] = item.position
            if item.code != request.code:
                old_code += 1
            if (facts := facts_of.get(evidence)) is None:
                facts = facts_of[evidence] = replace(
                    from_evidence(evidence),
                    other_inputs=changed if evidence.inputs != state.inputs else "",
                    ambiguous=ambiguous,
                    # Format 1 did not observe what its items did.
                    effect="may have sent something" if request.may_send and not evidence.inputs else evidence.effect,
                )
            if (item.started or 0) < revised and read_something_newer(evidence.reads, item.started or 0):
                facts = replace(facts, stale=True)
            if evidence.reads and (edited := edited_input(self._tree, evidence.reads, ended=item.started)):
                facts = replace(facts, other_inputs=edited)
            if item.id in lost:
                facts = replace(facts, lost=lost[item.id])
            if item.id in receipts:
                kept[item.id] = receipts[item.id]
                facts = with_receipts(facts, receipts[item.id], parent=loop, path=f"{loop.path}/{item.id}")
                if loop.in_order and any(map(_may_be_overtaken, receipts[item.id])):
                    state.ordered.add(item.id)
            if facts != _NO_FACTS:
                by_facts[facts].append(item.id)
        state.facts.extend(by_facts.items())
        self._awaiting_turn[loop] = {id: kept.pop(id) for id in state.ordered}
        for file in sorted(appended)[:3]:
            self._tree.keep_remark(f"Failed items of {request.name} had added to {file}, and will add to it again.")
        if old_code and not loop.redo:
            self._tree.note_old_code(f"{old_code} finished items", request.name)

    def _recall_result(self, loop: LoopTask, item: ItemSummary, state: LoopState) -> None:
        result = item.outputs.get("result")
        state.results[item.id] = self._tasks.load_values(loop, item.outputs)["result"] if tag(result) else result
        if item.status == Status.SKIPPED:
            state.skipped[item.id] = item.note

    def plan(self, loop: AttemptNode, request: PlanLoop) -> list[str]:
        """Records which stored items the loop reuses and drops. Returns the names of the dropped ones that are owed."""
        dropped = [item for id in request.dropped if (item := self._tasks.get(id))]
        owed = [item for item in dropped if not item.status.ok and not loop.loop.options.ignores_failures]
        for item in () if owed else dropped:  # putting the owed ones back may bring the others back too
            self._tree.drop(item.id, f"{loop.path}/{item.id}")
        loop.to_run = request.to_run
        gone = {*request.again, *request.dropped}
        for id, receipts in self._kept.pop(loop, {}).items():
            if id not in gone:
                self._state.claims.adopt(loop, (receipt.stored for receipt in receipts))
        if request.reused:
            loop.loop.counts[Status.SUCCEEDED] = loop.loop.counts.get(Status.SUCCEEDED, 0) + request.reused
        self._tree.update(loop, total=request.total, reused=request.reused, reason=request.reason)
        return [item.name for item in sorted(owed, key=lambda item: item.position)]

    def keep(self, loop: AttemptNode, item: str) -> str:
        receipts = self._awaiting_turn[loop].pop(item, [])
        if overtaken := [each for each in receipts if is_overtaken(each, loop) and not each.newer_run]:
            return overtaken[0].data_set
        self._state.claims.adopt(loop, (receipt.stored for receipt in receipts))
        return ""

    def record(self, loop: AttemptNode, item: ItemTask) -> None:
        """Records an item's start or end. An item that made no request may report only its end."""
        value = item.params.get("item")
        if not isinstance(value, int):  # named after masking, since a name cuts text short
            masked = self._tree.secrets.value(value)
            item = replace(item, day=day_in(plain(value)), name=brief(masked))
            if masked != value:
                item = replace(item, evidence=replace(item.evidence, identity=self._tree.digests.exact(value)))
        if item.error and loop.process.closing:  # it failed only because it was stopped
            item = replace(item, status=Status.CANCELLED, error=None, retrying=False)
        if item.status.active:
            self._tree.open(AttemptNode(item, loop, loop.folder))
            return
        if node := self._tree.live(item.id):
            node.task = item
            self._tree.close(node, item.status, item.error)
        else:
            self._tree.write(item, loop)
        if not item.retrying:
            loop.loop.counts[item.status] = loop.loop.counts.get(item.status, 0) + 1
            self._tree.counts_changed(loop)

    def end(self, loop: AttemptNode, request: EndLoop) -> None:
        if request.error and loop.process.closing:
            request = EndLoop(request.task, Status.CANCELLED)
        self._tree.revise(loop, request.checksum, regardless=request.unseen_work)
        if loop.parent and request.reused and (request.gives_data or not loop.saved):
            loop.parent.has_stored_results = True
        changes = {"note": request.note, "reason": request.reason, "reused": request.reused}
        self._tree.close(loop, request.status, request.error, **changes)


def _has_appended(receipt: CheckedReceipt) -> bool:
    return receipt.stored.mode == Mode.APPEND and not receipt.lost


def _may_be_overtaken(receipt: CheckedReceipt) -> bool:
    """Claims keep the items of a loop from replacing one partition."""
    return receipt.stored.mode in (Mode.UPSERT, Mode.WRITE) or receipt.stored.replaced


def _changed_inputs(stored: LoopTask, loop: LoopTask) -> str:
    before, now = stored.options.captured, loop.options.captured
    names = [name.rstrip("'") for name in now if now[name] != before.get(name)]
    return f"`{'`, `'.join(names[:5])}`" if names and before else "something that the body uses"
