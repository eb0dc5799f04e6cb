"""The outputs and inputs of a flow's ended tasks, for `pull` and `--only`."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from nbflow.driver.node import AttemptNode
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.masking import MASK
from nbflow.model.tasks import Run, StepTask, Values
from nbflow.sources.parameters import Origin
from nbflow.store import Store


class _EndedTask(NamedTuple):
    upstream: tuple[str, ...]
    outputs: Values


class UpstreamOutputs:
    def __init__(self, run: Run, store: Store) -> None:
        self._run = run
        self._store = store
        # Kept here because the store has only masked values.
        self._ended: WeakKeyDictionary[AttemptNode, dict[str, _EndedTask]] = WeakKeyDictionary()

    def add(self, flow: AttemptNode, task: StepTask) -> None:
        self._ended.setdefault(flow, {})[task.name] = _EndedTask(task.upstream, task.outputs if task.status.ok else {})

    def pull(self, asker: AttemptNode, name: str) -> Values:
        """The outputs of a task that the asker waited for. No other will do, since it may not have ended."""
        known: dict[str, Values] = {}
        for node in asker.lineage():
            ended = self._ended.get(node.parent, {}) if node.parent else {}
            above = list(node.task.upstream) if isinstance(node.task, StepTask) else []
            seen = set(above)
            for earlier in above:
                if name in (earlier, earlier.removesuffix(".ipynb")):
                    return ended[earlier].outputs
                known[earlier] = ended[earlier].outputs
                further = [each for each in ended[earlier].upstream if each not in seen]
                above += further
                seen.update(further)
        if self._run.only and (last := self._last(name) or self._last(f"{name}.ipynb")):
            outputs = self._store.tasks.load_values(last, last.outputs)
            if MASK.search(str(outputs)):
                raise NbflowError(f"An output of {name} held a secret, which is not stored. Run the whole flow.")
            return outputs
        raise NbflowError(
            f"No task {name!r} comes before {asker.process.task.name}.{suggestion(name, known)}"
            " A task can pull only from those that it waits for: order them with >>."
        )

    def last_inputs(self, name: str) -> Values | None:
        if not (task := self._last(name)):
            return None
        passed = {key: value for key, value in task.params.items() if task.origins.get(key) != Origin.DEFAULT}
        return self._store.tasks.load_values(task, passed)

    def _last(self, name: str) -> StepTask | None:
        return self._store.tasks.last_started(name, source=self._run.source, except_run=self._run.id)
