"""Decides whether `latest` may advance.

A load that stopped half way may have saved later rows and left a gap below them. The watermark stays where that load
found it, until the load is resumed or a later one has covered the same ground.
"""

import time
from dataclasses import dataclass, field
from functools import cache

from nbflow.driver.data_sets.reads import unsealed
from nbflow.driver.node import AttemptNode
from nbflow.driver.run_state import RunState
from nbflow.model.data_sets.listings import may_hold
from nbflow.model.protocol import FindHold, RecordWatermark, WatermarkHold
from nbflow.model.tasks import Kind, Run, Task
from nbflow.store.watermarks import Save, Watermark, WatermarkStore


@dataclass
class _Load:
    """The saves of one run. A kernel stays open for days, so by hand it is those of one loop or subtask."""

    run_id: str
    run: Run | None  # None once it has been removed
    task: str
    saves: list[Save] = field(default_factory=list)
    watermarks: list[Watermark] = field(default_factory=list)  # those that its run read
    unfinished: list[Task] = field(default_factory=list)

    @property
    def is_finished(self) -> bool:
        """A finished run's watermarks are removed with it."""
        return not self.unfinished if self.run else not self.watermarks

    @property
    def began(self) -> float:
        return self.saves[0].time

    @property
    def ended(self) -> float:
        return self.saves[-1].time


class Watermarks:
    def __init__(self, state: RunState, node: AttemptNode, request: FindHold | RecordWatermark) -> None:
        self._state, self._node, self._request = state, node, request
        self._store, self._tasks = WatermarkStore(state.store.database), state.store.tasks
        digests, data_set = state.tree.digests, request.data_set
        self._key = digests.exact(state.receipts.locations.relative(data_set.location), data_set.table)
        selection = sorted((name, sorted(texts)) for name, texts in request.selection.items())
        self._selection = digests.exact(selection) if selection else ""

    def record(self, value: object) -> None:
        shown = value if self._state.tree.secrets.value(value) == value else None
        own = Watermark(
            self._selection, self._request.column, self._state.run.id, self._node.task.id, time.time(), shown
        )
        self._store.add_watermark(self._key, own)
        self._state.tree.commit_soon()

    def hold(self) -> WatermarkHold | None:
        watermarks = self._store.watermarks(self._key)
        same = [each for each in watermarks if self._is_same(each)]
        loads = self._loads(watermarks)
        if first := self._of_first_attempt(same, loads):
            return WatermarkHold(first.value)
        finished = [load for load in loads if load.is_finished]
        for load in loads:
            if load.is_finished or self._is_elsewhere(load) or any(self._covers(each, load) for each in finished):
                continue
            own = [each for each in same if each.run == load.run_id and each.time <= load.ended]
            before = [each for each in own or same if each.time <= load.began]
            if own:
                return WatermarkHold((before[-1] if before else own[0]).value, load.run_id)
            # It read no watermark, so the partitions that nothing has written since must show one.
            written = [save.partition for later in loads for save in later.saves if save.time >= load.began]
            return WatermarkHold(before[-1].value if before else None, load.run_id, written)
        return None

    def _is_same(self, watermark: Watermark) -> bool:
        return (watermark.selection, watermark.column) == (self._selection, self._request.column)

    def _loads(self, watermarks: list[Watermark]) -> list[_Load]:
        """Those that saved to the selected partitions, oldest first."""
        state, loads, run_of = self._state, dict[str, _Load](), cache(self._state.store.runs.get)
        selection = {name: set(texts) for name, texts in self._request.selection.items()}
        for save in self._store.saves_since_trouble(state.receipts.data_set_key(self._request.data_set), state.run.id):
            partition = unsealed(state, save.partition)
            if may_hold(partition, selection):
                ids = save.path.split("/")
                run = run_of(ids[0])
                task = ids[:2][-1] if run and run.by_hand else ids[0]
                if task not in loads:
                    loads[task] = _Load(ids[0], run, task, unfinished=self._unfinished(run, task))
                loads[task].saves.append(save._replace(partition=partition))
        by_run: dict[str, list[Watermark]] = {}
        for watermark in watermarks:
            by_run.setdefault(watermark.run, []).append(watermark)
        for load in loads.values():
            load.watermarks = by_run.get(load.run_id, [])
        return list(loads.values())

    def _unfinished(self, run: Run | None, task: str) -> list[Task]:
        if run is None or (run.by_hand and task == run.id):
            return []
        if run.by_hand:
            tasks = [each for each in self._tasks.subtree(task) if not each.status.ok]
        else:
            tasks = self._tasks.not_ok(run.id)
        return [each for each in tasks if not (run.id == self._state.run.id and each.status.active)]

    def _of_first_attempt(self, same: list[Watermark], loads: list[_Load]) -> Watermark | None:
        """A task that runs again gets the watermark that it had, until it has come to the work that saved."""
        node = self._node
        earlier = [each for each in same if each.task == node.task.id and each.time < (node.task.started or 0)]
        if not earlier:
            return None
        ahead = tuple(f"{node.path}/{child.id}" for child in self._tasks.stale_children(node.task.id))
        below = (save for load in loads for save in load.saves if save.path.startswith(node.path))
        return earlier[0] if all(save.earlier or save.path.startswith(ahead) for save in below) else None

    def _is_elsewhere(self, load: _Load) -> bool:
        """Whether the load went by the watermarks of other selections alone, such as other accounts in one table."""
        selections = {each.selection for each in load.watermarks}
        return bool(self._selection and selections) and selections.isdisjoint({"", self._selection})

    def _covers(self, later: _Load, load: _Load) -> bool:
        """Whether a finished load has fetched what this one left out."""
        if later.ended < load.began:
            return False
        read = [each for each in later.watermarks if load.began < each.time <= later.ended]
        if any(map(self._is_same, read)) or (read and not any(map(self._is_same, load.watermarks))):
            return True
        return later.began > load.began and not later.watermarks and self._repeats(later, load)

    def _repeats(self, later: _Load, load: _Load) -> bool:
        """Whether the same notebook has run with the same parameters, and done the items that had failed."""
        ours, theirs = load.run, later.run
        if not ours or not theirs or (ours.source, ours.params) != (theirs.source, theirs.params):
            return False
        if failed := {task.name for task in load.unfinished if task.kind == Kind.ITEM}:
            return failed <= {task.name for task in self._tasks.subtree(later.task)}
        return ours.moment.date() == theirs.moment.date()
