"""Works out which partitions a run's tasks are to save, so that a failed or stopped one is seen in its data set.

A task that saves shows how its partitions follow from its values. That rule then names the partitions of the other
items of its loop, and of later runs of the same code. All is stored before the work begins, so a kill loses nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import Any

import msgspec

from nbflow.driver.data_sets.registry import DataSetRegistry
from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.data_sets.partition_rules import (
    ITEM,
    LOGICAL_DATE,
    OUTER_ITEM,
    Axes,
    NamedTexts,
    PartitionRule,
    apply,
    follows_from_item,
    has_constants,
    learn,
    named_texts,
    narrow,
    used_names,
)
from nbflow.model.data_sets.series import read_moment
from nbflow.model.keys import digest
from nbflow.model.protocol import PackedItems, PlanLoop, Read, ReleasePartitions, Saved
from nbflow.model.receipts import Partition
from nbflow.model.tasks import Kind, Observer, Run, Status, Task, Values, source_of
from nbflow.model.values import plain
from nbflow.store import Store
from nbflow.store.partition_rules import PartitionRuleStore
from nbflow.store.partitions import PartitionKey, key_of

ByDataSet = dict[str, list[Partition]]

_MOST_CONSTANTS = 100  # in a stored rule


class _Member(msgspec.Struct, eq=False, gc=False):
    """An item or a step that has not succeeded yet. A loop may have millions, so they share their empty values."""

    value: Any = None  # an item's
    failed: bool = False
    owed: Sequence[PartitionKey] = ()
    saves: Mapping[str, list[Partition]] = MappingProxyType({})  # what it and the tasks inside it have saved, or are to
    delegated: frozenset[str] = frozenset()  # the data sets for which tasks inside it answer
    unfinished: set[PartitionKey] | frozenset[PartitionKey] = frozenset()  # saves that failed, or only added rows

    def saves_to(self, data_set: str) -> list[Partition]:
        if data_set not in self.saves:
            self.saves = {**self.saves, data_set: []}
        return self.saves[data_set]


class _Group(msgspec.Struct, eq=False):
    """A loop with its items, or a step with itself as its only member."""

    node: AttemptNode
    writer: str  # its code's key, from `_writer`
    variables: Values = {}  # what a loop's body captures
    members: dict[str, _Member] = {}  # an item is one once it has begun, or `planned` has been unpacked
    planned: PackedItems | None = None
    begun: bytearray = bytearray()  # while there is `planned`, a flag for each position
    values: NamedTexts | None = None
    settings: dict[str, str] | None = None
    learned: dict[str, PartitionRule] = {}  # by data set, from its own members
    sound: dict[str, bool] = {}  # whether each of those says anything of other members
    hinted: dict[str, Axes] = {}  # from what `missing` returned
    rules: dict[str, Axes] = {}  # those in force

    @property
    def is_loop(self) -> bool:
        return self.node.task.kind == Kind.LOOP

    def unpack_planned(self) -> None:
        """Makes members of the items that have yet to begin. A loop that succeeds and saves nothing never needs to."""
        if not self.planned:
            return
        members = {}
        for position, id, value in self.planned.unpack():
            if id in self.members or not self.begun[position]:
                members[id] = self.members.get(id) or _Member()
                members[id].value = value  # its record has it masked
        self.members, self.planned = members | self.members, None


class OwedPartitions(Observer):
    def __init__(self, run: Run, store: Store, tree: TaskTree, *, receipts: Receipts) -> None:
        self._run = run
        self._store = store.partitions
        self._tree = tree
        self._registry = DataSetRegistry(run, store.partitions, receipts)
        self._stored_rules = PartitionRuleStore(store.database)
        self._groups: dict[str, _Group] = {}  # by the id of the loop or step, until all its members have succeeded
        self._wanted: ByDataSet = defaultdict(list)
        self._variables: dict[tuple[str, str], Values] = {}  # of loops that are about to open, by parent and name

    def loop_begins(self, parent: AttemptNode, name: str, variables: Values) -> None:
        self._variables[parent.task.id, name] = variables

    def plan(self, loop: AttemptNode, request: PlanLoop) -> None:
        group = self._groups[loop.task.id]
        group.planned, group.begun = request.to_run, bytearray(request.total)
        if self._wanted:
            self._learn_from_wanted(group)
        self._choose_rules(group)

    def saved(self, node: AttemptNode, saved: Saved) -> None:
        if saved.receipts and saved.mode.by_save:
            key = self._registry.register(node, saved.receipts[0].data_set, "writes", url=saved.url)
            # An item may upsert a page at a time. A notebook's later cells are more likely to fail for other reasons.
            whole = not (saved.mode.merges and node.task.kind == Kind.ITEM)
            self._note_save(node, key, [receipt.partition for receipt in saved.receipts], whole=whole)

    def save_failed(self, node: AttemptNode, release: ReleasePartitions) -> None:
        key = self._registry.register(node, release.data_set, "writes")
        self._note_save(node, key, release.partitions, whole=False)

    def _note_save(self, node: AttemptNode, key: str, partitions: Sequence[Partition], *, whole: bool) -> None:
        """Notes a save. Unless it was `whole`, its partitions count as failed if the task fails."""
        if member := self._member(node):
            member.saves_to(key).extend(partitions)
            if not whole:
                member.unfinished = member.unfinished or set()
                member.unfinished |= {self._key(key, partition) for partition in partitions}
            elif member.unfinished:
                member.unfinished -= {self._key(key, partition) for partition in partitions}
        self._delegate(node, key, partitions)

    def read(self, node: AttemptNode, read: Read) -> None:
        key = self._registry.register(node, read.data_set, "reads", url=read.url)
        now = datetime.now().isoformat()
        if read.missing:
            self._registry.register(node, read.data_set, "completes", url=read.url)
            self._wanted[key] += read.missing
        for partition in read.missing:
            if (wanted := self._key(key, partition)).moment < now:
                self._store.want(wanted)
        self._tree.commit_soon()

    def changed(self, task: Task, parent: Task | None) -> None:
        if task.kind == Kind.ITEM:
            group = self._groups.get(str(task.parent))
        elif not (group := self._groups.get(task.id)) or group.node.task.attempt != task.attempt:
            group = self._open(task)
        if not group or task.retrying:
            return
        if task.kind == Kind.ITEM and task.id not in group.members:
            group.members[task.id] = _Member(task.params.get("item"))
            if group.planned:
                group.begun[task.position] = True
        if task.status.active:
            return
        if group.is_loop and not task.status.ok:
            group.unpack_planned()
        if task.id in group.members:
            self._end(group, task)
        if task.kind != Kind.ITEM and not group.members:
            del self._groups[task.id]
        if not parent and task.attempt > 1 and not self._tree.tasks.not_ok(task.run, limit=1):
            for key, owner in self._store.left_by_run(task.run):  # its lists or its code have changed since
                self._store.release(key, owner)

    def _open(self, task: Task) -> _Group | None:
        if not (node := self._tree.live(task.id)):
            return None
        group = self._groups[task.id] = _Group(node, _writer(node, self._run))
        if group.is_loop:
            group.variables = self._variables.pop((str(task.parent), task.name), {})
        else:
            group.members[task.id] = _Member()
            self._choose_rules(group)
        return group

    def _end(self, group: _Group, task: Task) -> None:
        member, owner = group.members[task.id], self._owner(task.id)
        if task.status.ok:
            del group.members[task.id]
            for key in member.owed:
                if member.saves or has_constants(group.rules.get(key.data_set, {})):
                    self._store.release(key, owner)  # it may never have been this task's to save
                else:
                    self._store.mark_empty(key, owner)
        self._learn(group, member, final=task.status.ok)
        if task.status == Status.FAILED:
            member.failed = True
            self._assign(group, task.id, member)

    # Rules.

    def _learn(self, group: _Group, member: _Member, *, final: bool) -> None:
        """Learns from a member's saves. Those of an unfinished one may be too few, so they only start a rule."""
        for data_set, partitions in member.saves.items():
            known = group.learned.get(data_set)
            if not partitions or (known and not final):
                continue
            values = self._values(group, member)
            if known and apply(known.axes, values) == partitions:
                continue
            axes = learn(values, partitions)
            rule = self._rule(group, data_set, narrow(known.axes, axes) if known else axes)
            if rule == known:
                continue
            group.learned[data_set] = rule
            is_sound = group.sound[data_set] = not group.is_loop or follows_from_item(rule.axes, values)
            lasting = is_sound and self._is_lasting(member, rule)
            is_news = self._stored_rules.replace(group.writer, known, rule, lasting=lasting)
            for other in list(self._groups.values()) if is_news else [group]:
                if other.writer == group.writer:
                    self._choose_rules(other)

    def _learn_from_wanted(self, group: _Group) -> None:
        """Assumes that a loop will save the partitions that `missing` returned, if each of its items names one."""
        group.unpack_planned()
        if not (values := [self._values(group, member) for member in group.members.values()]):
            return
        own = {text for name, text in values[0].items() if name.startswith(ITEM)}
        texts = set(values[0].values())

        def likeness(partition: Partition) -> tuple[int, int]:
            """The item's own values count first, since a parameter such as the first date names a partition too."""
            return len(own.intersection(partition.values())), len(texts.intersection(partition.values()))

        for data_set, wanted in self._wanted.items():
            if alike := [each for each in wanted if own.intersection(each.values())]:
                axes = learn(values[0], [max(alike, key=likeness)])
                named = _labels(each for some in values for each in apply(axes, some) or [{}])
                if named <= _labels(wanted):
                    group.hinted[data_set] = axes

    def _rule(self, group: _Group, data_set: str, axes: Axes) -> PartitionRule:
        used = used_names(axes)
        settings = {name: value for name, value in self._settings(group).items() if name not in used}
        values, location = self._shared_values(group), self._registry.name(data_set)
        in_location = tuple(name for name in settings if len(values[name]) > 1 and values[name] in location)
        return PartitionRule(data_set, axes, settings, in_location=in_location, code=group.node.task.code)

    def _is_lasting(self, member: _Member, rule: PartitionRule) -> bool:
        """Whether a rule holds beyond its group. The dates that one run saved say nothing of the next run's."""
        constants = [text for axis in rule.axes.values() if not axis.sources for text in axis.constants]
        if constants and (rule.data_set in member.delegated or len(constants) > _MOST_CONSTANTS):
            return False
        return not any(map(read_moment, constants)) and self._tree.secrets.value(constants) == constants

    def _choose_rules(self, group: _Group) -> None:
        """Puts in force the group's own rules, and the stored ones from the tasks that were most like it."""
        by_distance: dict[int, list[PartitionRule]] = defaultdict(list)
        for rule in self._stored_rules.of(group.writer).values():
            if (distance := rule.distance(self._settings(group), group.node.task.code)) is not None:
                by_distance[distance].append(rule)
        nearest = by_distance[0 if group.learned or group.hinted else min(by_distance, default=0)]
        rules = {rule.data_set: rule.axes for rule in nearest} | group.hinted
        rules |= {data_set: rule.axes for data_set, rule in group.learned.items()}
        rules = {data_set: axes for data_set, axes in rules.items() if group.sound.get(data_set, True)}
        if rules != group.rules:
            group.rules = rules
            self._assign_all(group)

    # What each member owes.

    def _assign_all(self, group: _Group) -> None:
        group.unpack_planned()
        planned: ByDataSet = {data_set: [] for data_set in group.rules}
        for id, member in group.members.items():
            for data_set, partition in self._assign(group, id, member):
                planned[data_set].append(partition)
        for data_set, partitions in planned.items():
            if partitions:
                self._delegate(group.node, data_set, partitions)

    def _assign(self, group: _Group, id: str, member: _Member) -> list[tuple[str, Partition]]:
        """Stores what the member owes by the rules in force, in place of what it owed before."""
        owner, owed = self._owner(id), []
        values = self._values(group, member) if group.rules else {}
        for data_set, axes in group.rules.items():
            if data_set not in member.delegated:
                saved = _labels(member.saves.get(data_set, ()))
                owed += [(data_set, each) for each in apply(axes, values) if frozenset(each.items()) not in saved]
        keys = [self._key(*each) for each in owed]
        if member.failed:
            keys += member.unfinished
        for key in set(member.owed).difference(keys):
            self._store.release(key, owner)
        if member.failed:
            for key in keys:
                self._store.fail(key, owner)
        else:
            for key in set(keys).difference(member.owed):
                self._store.owe(key, owner)
        member.owed = keys
        return owed

    def _delegate(self, node: AttemptNode, data_set: str, partitions: Iterable[Partition]) -> None:
        """Tells the tasks above a node that it answers for these partitions."""
        for above in node.lineage()[1:]:
            if not (member := self._member(above)):
                continue
            group = self._group(above)
            saves = member.saves_to(data_set)
            if group.is_loop:
                saves.extend(partitions)
            if data_set not in member.delegated:
                member.delegated |= {data_set}
                self._assign(group, above.task.id, member)
            if data_set not in group.learned and node.task.kind == Kind.LOOP:
                self._learn(group, member, final=False)

    def _group(self, node: AttemptNode) -> _Group:
        return self._groups[str(node.task.parent) if node.task.kind == Kind.ITEM else node.task.id]

    def _member(self, node: AttemptNode) -> _Member | None:
        group = self._group(node)
        group.unpack_planned()
        return group.members.get(node.task.id)

    def _owner(self, task: str) -> str:
        return f"{self._run.id}/{task}"

    def _key(self, data_set: str, partition: Partition) -> PartitionKey:
        return key_of(data_set, {name: self._tree.digests.seal(text) for name, text in partition.items()})

    # The values of a task.

    def _values(self, group: _Group, member: _Member) -> NamedTexts:
        own = dict(named_texts(ITEM, plain(member.value))) if group.is_loop else {}
        return own | self._shared_values(group)

    def _shared_values(self, group: _Group) -> NamedTexts:
        """The variables, outer items and parameters that a group has, up to those of its notebook or function."""
        if group.values is None:
            group.values = {}
            for depth, node in enumerate(group.node.lineage()):
                if node.task.kind == Kind.ITEM:
                    named = {f"{OUTER_ITEM}{depth}": plain(node.task.params.get("item"))}
                else:
                    named = self._group(node).variables if node.task.kind == Kind.LOOP else node.params
                for name, value in named.items():
                    for path, text in named_texts(name, value):
                        group.values.setdefault(path, text)
                if source_of(node.task):
                    break
            group.values[LOGICAL_DATE] = self._run.moment.replace(tzinfo=None, microsecond=0).isoformat()
        return group.values

    def _settings(self, group: _Group) -> dict[str, str]:
        if group.settings is None:
            values, exact = self._shared_values(group), self._tree.digests.exact
            group.settings = {name: exact(text) for name, text in values.items() if text and not read_moment(text)}
        return group.settings


def _writer(node: AttemptNode, run: Run) -> str:
    """The code that a task runs, as a key that is the same in every run: its file, and the names on the way down."""
    names: list[str] = []
    for above in node.lineage():
        if source := source_of(above.task):
            return digest(source, names)
        if above.task.kind != Kind.ITEM and above.parent:
            names.append(above.task.name.partition("[")[0])
    return digest(run.source, names)


def _labels(partitions: Iterable[Partition]) -> set[frozenset[tuple[str, str]]]:
    return {frozenset(partition.items()) for partition in partitions}
