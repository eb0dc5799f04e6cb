"""Records what a task with `inputs=` depends on, and answers from its last success while none of that has changed."""

import re
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from nbflow.driver.caching.fingerprints import Fingerprints
from nbflow.driver.node import AttemptNode
from nbflow.driver.plans import TaskPlan
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.dependencies import CacheEntry, Dependency, DependencyKind
from nbflow.model.locations import without_passwords
from nbflow.model.protocol import FunctionCall
from nbflow.model.tasks import Kind, Run, Status, StepTask, source_of
from nbflow.store import Store
from nbflow.store.cache import CacheKey, CacheStore

MOST_DEPENDENCIES = 10_000

_FRESH = 1.0
"""For how many seconds the fingerprints from `find` serve `begin`. A task that has waited longer takes them again."""

_CALL_NUMBER = re.compile(r"(__\d+)?(\[.*)?$")
_TOO_MANY = Dependency(DependencyKind.UNCHECKABLE, f"it opens over {MOST_DEPENDENCIES:,} files outside its inputs")
_WITHOUT_LOCATION = (
    DependencyKind.DATE,
    DependencyKind.CONTEXT,
    DependencyKind.UNCHECKABLE,
    DependencyKind.UNSEEN_READS,
)
_ALWAYS_RUNS = {
    Kind.SHELL: Dependency(DependencyKind.UNCHECKABLE, "it runs a shell command, whose reads can't be seen"),
    Kind.NOTEBOOK: Dependency(DependencyKind.UNCHECKABLE, "a kernel without nbflow can't tell what it reads"),
}


@dataclass
class _Recording:
    """What one attempt at a task has depended on so far, with all the tasks inside it."""

    key: CacheKey
    code: str
    names_inputs: bool
    fingerprints: dict[Dependency, str | None] = field(default_factory=dict)
    rewritten: set[Dependency] = field(default_factory=set)  # files that it has changed itself
    receipts: dict[str, int] = field(default_factory=dict)  # of the skipped tasks inside it
    silent: dict[str, Kind] = field(default_factory=dict)  # processes that have not connected, and so report nothing


class TaskCache:
    def __init__(self, run: Run, store: Store, tree: TaskTree, *, receipts: Receipts) -> None:
        self._run = run
        self._store = store
        self._tree = tree
        self._receipts = receipts
        self._entries = CacheStore(store.database)
        self._fingerprints = Fingerprints(run, store, digests=tree.digests, secrets=tree.secrets)
        self._recordings: dict[AttemptNode, _Recording] = {}
        self._checked: dict[str, tuple[float, dict[Dependency, str]]] = {}  # by task: when `find` took what
        self._began = run.created

    def new_cell(self) -> None:
        """By hand, each cell counts as a run."""
        self._began = time.time()

    # Answering

    async def find(self, node: AttemptNode, plan: TaskPlan) -> StepTask | str:
        """The task's last success if that answers this call. Else a clause that says why not, or "" if it had none."""
        key = self._key(node, plan)
        found = self._entries.get(key)
        last = found and self._store.tasks.step(found[0].task)
        if not (found and last):
            return ""
        entry, used = found
        if self._run.force or self._run.only:
            return "the run was forced" if self._run.force else "--only named it"
        if self._entries.is_superseded(key, used=used, current=self._began):
            return "a later run called it with other parameters"
        if last.evidence.incomplete:
            return last.evidence.incomplete
        for path in last.evidence.left:
            if not Path(self._receipts.locations.absolute(path)).exists():
                return f"{path}, which it may have written, is gone"
        if entry.code != self._code(plan):
            return "its code, or a value that it takes from around it, has changed"
        inputs = [each.name for each in plan.call.inputs or ()]
        checked: dict[Dependency, str] = {}
        if reason := await self._first_change(node, entry, inputs, checked=checked):
            self._checked[node.task.id] = time.monotonic(), checked
            return reason
        self._entries.mark_used(key, self._began)
        await self.add(node, checked, known=checked)
        for _, outer in self._around(node):
            outer.receipts |= entry.receipts
        return last

    async def _first_change(
        self, node: AttemptNode, entry: CacheEntry, inputs: list[str], *, checked: dict[Dependency, str]
    ) -> str:
        """A clause on the first dependency or save that has changed, or "". Adds each fingerprint to `checked`."""
        for sealed, fingerprint in entry.fingerprints:
            dependency = self._unseal(sealed, inputs)
            now = dependency and fingerprint and await self._fingerprints.of(dependency, node)
            if not dependency or not now:
                return self._explain(dependency or sealed, checked=False)
            checked[dependency] = now
            if now != fingerprint:
                return self._explain(dependency, checked=True)
        for path, count in entry.receipts.items():
            if reason := await self._receipts.why_not_intact(path, count, texts=inputs):
                return reason
        return ""

    async def changed_input(self, node: AttemptNode, plan: TaskPlan) -> str:
        """For a resume, a clause that names one of `inputs=` that has changed since the task's last attempt, or "".

        One that is gone or empty doesn't count, since a later step may have cleared it away.
        """
        for dependency, before in zip(plan.call.inputs or (), node.task.evidence.declared, strict=False):
            now = await self._fingerprints.of(dependency, node)
            if self._fingerprints.holds_data(now) and now != before:
                return self._explain(dependency, checked=True)
        return ""

    def skip(self, node: AttemptNode, last: StepTask) -> None:
        """Opens the task with the outputs and the output notebook of its last success."""
        before, now = self._store.notebook(last), self._store.notebook(node.task)
        if before and now:
            with suppress(FileNotFoundError):
                shutil.copyfile(before, now)
        node.task = replace(
            node.step,
            outputs=self._store.tasks.load_values(last, last.outputs),
            started=time.time(),
            cached_from=last.id,
            reason=f"It was skipped, because its code, parameters and inputs are as they were in run {last.run}.",
        )
        self._tree.open(node)

    def _explain(self, dependency: Dependency, *, checked: bool) -> str:
        name = without_passwords(self._receipts.locations.relative(dependency.name))
        match dependency.kind:
            case DependencyKind.UNCHECKABLE:
                return dependency.name
            case DependencyKind.UNSEEN_READS:
                return f"{dependency.name}, whose reads nbflow can't see. Name them in inputs="
            case DependencyKind.DATE:
                return f"{dependency.name} is another date"
            case DependencyKind.CONTEXT:
                return f"it reads context.{dependency.name}, which has changed"
            case DependencyKind.NOTEBOOK | DependencyKind.MODULE:
                return f"{name}, or a setting or date that it uses, has changed"
        name += f" table {dependency.table}" if dependency.table else ""
        return f"{name} has changed" if checked else f"{name} is missing, or could not be checked"

    # Recording

    async def begin(self, node: AttemptNode, plan: TaskPlan) -> bool:
        """Call before a task's own code runs. Returns whether its process must report what it depends on."""
        call = plan.call
        if call.inputs is not None:
            self._recordings[node] = recording = _Recording(self._key(node, plan), self._code(plan), bool(call.inputs))
            self._entries.put(recording.key, None, used=self._began, run=self._run.id)
            self._store.database.flush()  # before it can undo the work of its last success
        if not (around := self._around(node)):
            return False
        for _, recording in around:
            recording.silent[node.task.id] = call.kind
        own = []
        if plan.path:
            own.append(Dependency(DependencyKind.NOTEBOOK, str(plan.path), passed=tuple(sorted(call.params))))
        if requirements := call.env.get("requirements_file"):
            own.append(Dependency(DependencyKind.FILE, str(plan.folder / requirements)))
        if call.kind == Kind.SHELL:
            own.append(_ALWAYS_RUNS[Kind.SHELL])
        when, checked = self._checked.pop(node.task.id, (0, {}))
        await self.add(node, [*own, *(call.inputs or ())], known=checked if time.monotonic() - when < _FRESH else {})
        if call.inputs:
            self._note_inputs(node, [self._recordings[node].fingerprints.get(each) for each in call.inputs])
        return True

    def _note_inputs(self, node: AttemptNode, fingerprints: list[str | None]) -> None:
        """Work inside the task that is older than a change to its `inputs=` is stale."""
        evidence = node.task.evidence
        now = tuple(each if each and self._fingerprints.holds_data(each) else "" for each in fingerprints)
        has_changed = any(each and each != before for each, before in zip(now, evidence.declared, strict=False))
        changed = time.time() if has_changed else evidence.declared_changed
        node.after = max(node.after, changed)
        self._tree.update(node, evidence=replace(evidence, declared=now, declared_changed=changed))

    def connected(self, node: AttemptNode) -> None:
        for _, recording in self._around(node):
            recording.silent.pop(node.task.id, None)

    async def add(
        self,
        node: AttemptNode,
        dependencies: Iterable[Dependency],
        *,
        rewritten: bool = False,
        known: Mapping[Dependency, str] = {},
    ) -> None:
        """Notes these, as they are now, for the task and for those around it that have `inputs=`.

        `known` has fingerprints that were just taken. Those of `inputs=` are used, since a table is slow to read.
        """
        for above, recording in self._around(node):
            if recording.names_inputs:  # for the tasks around it too, which depend on those inputs
                dependencies = [each for each in dependencies if each.kind != DependencyKind.UNSEEN_READS]
            for dependency in dependencies:
                if len(recording.fingerprints) >= MOST_DEPENDENCIES:
                    recording.fingerprints[_TOO_MANY] = None
                elif dependency.kind == DependencyKind.INPUT and dependency in known:
                    recording.fingerprints.setdefault(dependency, known[dependency])
                elif dependency not in recording.fingerprints:
                    recording.fingerprints[dependency] = None
                    recording.fingerprints[dependency] = await self._fingerprints.of(dependency, above)
                if rewritten:
                    recording.rewritten.add(dependency)

    async def end(self, node: AttemptNode) -> None:
        """Call once an attempt has been closed."""
        recording, tasks = self._recordings.pop(node, None), self._store.tasks
        if not recording or node.task.status != Status.SUCCEEDED:
            return
        fingerprints = recording.fingerprints
        for dependency in recording.rewritten:
            fingerprints[dependency] = await self._fingerprints.of(dependency, node)
        obstacles = {
            "its last run had failures": bool(tasks.failed_items(node.task.id)),
            "its last run was on replayed replies": bool(self._run.replay),
            # Finished items and subtasks that a resume keeps don't say what they read.
            "its last run kept work from an earlier attempt": node.task.attempt > 1 and tasks.children(node.task.id, 1),
        }
        fingerprints |= {Dependency(DependencyKind.UNCHECKABLE, text): None for text, met in obstacles.items() if met}
        if recording.silent:
            fingerprints[_ALWAYS_RUNS[Kind.NOTEBOOK]] = None
        sealed = [(self._seal(dependency), fingerprint) for dependency, fingerprint in fingerprints.items()]
        receipts = recording.receipts | {node.path: len(self._store.ledger.below(node.path))}
        entry = CacheEntry(node.task.id, recording.code, sealed, receipts=receipts)
        self._entries.put(recording.key, entry, used=self._began, run=self._run.id)
        self._tree.commit_soon()

    def _around(self, node: AttemptNode) -> list[tuple[AttemptNode, _Recording]]:
        return [(above, self._recordings[above]) for above in node.lineage() if above in self._recordings]

    def _key(self, node: AttemptNode, plan: TaskPlan) -> CacheKey:
        call, project, digests = plan.call, self._store.project, self._tree.digests
        home = next(filter(None, (source_of(above.task) for above in node.lineage())), "")
        inputs = [(self._receipts.locations.relative(each.name), each.table) for each in call.inputs or ()]
        options = [call.params, inputs, call.env, call.variables, project.relative(plan.folder), self._run.cwd]
        name = "" if plan.path else _CALL_NUMBER.sub("", plan.name)  # tasks that one function makes differ in name
        return CacheKey(digests.exact(home, "" if plan.path else call.target), digests.of([name, *options]))

    def _code(self, plan: TaskPlan) -> str:
        named = self._fingerprints.variables_named_in(str(plan.call.params))
        if not isinstance(call := plan.call, FunctionCall):
            return self._tree.digests.exact(named)
        function = call.function
        whole = call.package if function.opaque else ""
        unseen = self._tree.digests.exact([named, self._fingerprints.of_code(function.imports)])
        return self._tree.digests.of([function.version, function.captured, whole, unseen])

    def _seal(self, dependency: Dependency) -> Dependency:
        selection = tuple((name, self._tree.digests.seal(text)) for name, text in dependency.selection)
        return replace(dependency, name=self._receipts.locations.seal(dependency.name), selection=selection)

    def _unseal(self, sealed: Dependency, texts: list[str]) -> Dependency | None:
        if sealed.kind in _WITHOUT_LOCATION:
            return sealed
        name = self._receipts.unseal(sealed.name, texts)
        selection = [(axis, self._tree.digests.unseal(text, texts)) for axis, text in sealed.selection]
        if name is None or any(text is None for _, text in selection):
            return None
        return replace(sealed, name=name, selection=tuple(selection))
