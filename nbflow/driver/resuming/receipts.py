"""Puts a run's receipts in the ledger, and checks whether the data still matches them."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from nbflow.driver.node import AttemptNode
from nbflow.driver.stored_locations import StoredLocations
from nbflow.driver.tree import TaskTree
from nbflow.model.data_sets.listings import StoredPartition
from nbflow.model.errors import NbflowError, ResumeRefused
from nbflow.model.locations import passwords
from nbflow.model.masking import is_sealed
from nbflow.model.protocol import Saved
from nbflow.model.receipts import OPENED, UNCOUNTED, DataSet, Mode, Partition, Receipt
from nbflow.model.tasks import Kind, Run
from nbflow.project.files import file_stamp
from nbflow.store import Store
from nbflow.store.ledger import LatestReceipt, SealedReceipt, StoredReceipt

_COUNTING_SECONDS = 3


class CheckedReceipt(NamedTuple):
    stored: StoredReceipt
    lost: bool = False  # its rows are no longer there
    unchecked: bool = False  # its data set could not be reached
    newer_run: bool = False  # a later run has saved to its partition

    @property
    def data_set(self) -> str:
        """Its name for people. Files that tasks opened go by their folder, since each item may have its own."""
        data_set = self.stored.entry.receipt.data_set
        if data_set.format == OPENED and self.stored.mode in (Mode.WRITE, Mode.FOLDER):
            return f"{os.path.dirname(data_set.location) or '.'}/"  # noqa: PTH120
        return str(data_set)


class Receipts:
    def __init__(self, run: Run, store: Store, tree: TaskTree) -> None:
        self._run = run
        self._store = store
        self._ledger = store.ledger
        self._tree = tree
        self._digests = tree.digests
        self._written: set[str] = set()  # the targets of this session's saves
        self._skipped: tuple[int, list[tuple[list[str], str]]] = 0, []  # as of an attempt of the run
        self._appending: WeakKeyDictionary[AttemptNode, list[Receipt]] = WeakKeyDictionary()  # its own openings
        self.locations = StoredLocations(store.project, tree.digests)
        self.data_set_key = lru_cache(maxsize=1024)(self.locations.key)

    def target(self, data_set: DataSet, partition: Partition) -> str:
        return self._digests.exact(self.data_set_key(data_set), partition)

    def add(self, node: AttemptNode, saved: Saved) -> None:
        url = saved.url and self._digests.seal(saved.url, passwords(saved.url))
        for receipt in saved.receipts:
            data_set, target = self.data_set_key(receipt.data_set), self.target(receipt.data_set, receipt.partition)
            revised = 0.0
            if receipt.is_opening:
                self._check_append(node, receipt)
            elif node.again:
                before = self._ledger.revised(node.path, target, receipt.fingerprint)
                revised = time.time() if before is None else before
            if saved.mode == Mode.REPLACE and (self._tree.resumed or target in self._written):
                self._ledger.mark_replaced(self._run.id, target)
            elif receipt.into_empty:
                self._ledger.mark_upserts_lost(target, before=receipt.time)
            self._written.add(target)
            sealed = replace(
                receipt,
                data_set=replace(receipt.data_set, location=self.locations.seal(receipt.data_set.location)),
                partition={name: self._digests.seal(value) for name, value in receipt.partition.items()},
                nulls=self._tree.secrets.value(receipt.nulls),
            )
            # A kernel may be open for days, so a save by hand is as late as its own time.
            created = receipt.time if self._run.by_hand else self._run.data_time
            self._ledger.add(
                SealedReceipt(sealed, url, saved.site),
                saved.mode,
                data_set=data_set,
                target=target,
                run_created=created,
                path=node.path,
                revised=revised,
            )
            node.note_write(target, saved.mode, receipt.time)
            node.revised = max(node.revised, revised)
            if saved.mode.by_save:
                node.add_rows(receipt.rows)
        for restamp in saved.restamps:
            self._ledger.restamp(self.target(restamp.data_set, restamp.partition), restamp.before, restamp.after)
        if any(receipt.is_opening for receipt in saved.receipts):
            self._tree.commit()  # the task waits for this, so that no kill leaves rows without a trace
        else:
            self._tree.commit_soon()

    def add_opened(self, node: AttemptNode) -> None:
        """Adds receipts for the files that the task's own code has written. Call it once that has ended."""
        stamps = {path: file_stamp(Path(path)) for path in node.opened}
        receipts = tuple(Receipt.of_file(path, stamp) for path, stamp in stamps.items() if stamp)
        self.add(node, Saved(node.task.id, Mode.WRITE, receipts))
        for opening in self._appending.pop(node, ()):
            if stamp := file_stamp(Path(path := opening.data_set.location), opening.start):
                self.add(node, Saved(node.task.id, Mode.APPEND, (Receipt.of_file(path, stamp),)))

    async def check(self, path: str, texts: Sequence[str] = (), *, earlier: bool = False) -> list[CheckedReceipt]:
        """Check the receipts of a task and of all inside it. `texts` may hold the passwords that this takes."""
        receipts = self._ledger.below(path, earlier)
        if not receipts:
            return []
        latest = self._ledger.latest(path)
        by_data_set: dict[str, list[StoredReceipt]] = defaultdict(list)
        for stored in receipts:
            by_data_set[stored.data_set].append(stored)
        checked: list[CheckedReceipt] = []
        for group in by_data_set.values():
            if group[0].mode.by_save:
                stamps = await self._read_stamps(group, texts)
                for target in (shrunk := await self._shrunk(group, texts, stamps=stamps, latest=latest)):
                    self._ledger.mark_upserts_lost(target, before=time.time())
                group = [each._replace(lost=True) if each.target in shrunk else each for each in group]
                checked += [self._compare(stored, stamps, latest[stored.target]) for stored in group]
            else:
                checked += self._check_file(group, texts, latest[group[0].target])
        for each in checked:
            if each.lost and not each.stored.lost:
                self._ledger.mark_lost(each.stored.id)
        self._store.database.flush()  # before any task can fill what was found empty
        return checked

    async def count_upserted(self, path: str) -> None:
        """Notes how many rows the tables hold that a stopped task upserted into, so that a resume notices fewer."""
        by_data_set: dict[str, dict[str, StoredReceipt]] = defaultdict(dict)
        for stored in self._ledger.uncounted(path):
            by_data_set[stored.data_set][stored.target] = stored
        with suppress(TimeoutError):
            async with asyncio.timeout(_COUNTING_SECONDS):
                for group in by_data_set.values():
                    for target, count in (await self._read_stamps(list(group.values()), ())).items():
                        self._ledger.restamp(target, UNCOUNTED, count or UNCOUNTED)
        self._tree.commit_soon()

    async def _shrunk(
        self,
        group: list[StoredReceipt],
        texts: Sequence[str],
        *,
        stamps: dict[str, str],
        latest: dict[str, LatestReceipt],
    ) -> set[str]:
        """The upserted targets that have fewer rows than they were last known to have."""
        changed = {
            each.target: each
            for each in group
            if each.mode.merges and stamps.get(each.target, "") not in ("", latest[each.target].stamp)
        }
        if group[0].entry.receipt.data_set.format == "sql":
            before = {target: int(latest[target].stamp) for target in changed if latest[target].stamp.isdigit()}
        elif before := {target: latest[target].held for target in changed if latest[target].held}:
            stamps = await self._read_stamps([changed[target] for target in before], texts, read=_count_in_files)
        return {target for target, rows in before.items() if int(stamps.get(target, rows)) < rows}

    def _check_append(self, node: AttemptNode, receipt: Receipt) -> None:
        """Raises ResumeRefused if the file still has what an earlier attempt at the task's own code added to it."""
        if node.task.kind == Kind.ITEM:  # its loop judges it, and its process sends the closing receipt
            return
        earlier = self._ledger.earlier_appends(node.path, self.target(receipt.data_set, {}))
        if earlier and self.has_added_rows(earlier[-1]) and not (node.redo or self._tree.resume.force):
            file = self.locations.relative(receipt.data_set.location)
            raise ResumeRefused(
                f"An earlier attempt at {node.task.name} added rows to {file}, and this one would add them again."
                " Take them out, or go on as it is with: nbflow resume --force"
            )
        self._appending.setdefault(node, []).append(receipt)

    def has_added_rows(self, append: StoredReceipt) -> bool:
        """Whether a task's last receipt of a file shows rows that are still there. A killed task's is its opening."""
        receipt = append.entry.receipt
        file = Path(self.unseal(receipt.data_set.location, ()) or "")
        if receipt.is_opening:
            return file.is_file() and file.stat().st_size > receipt.start
        return receipt.adds_rows and file_stamp(file, receipt.start, int(receipt.stamp.split(":")[1])) == receipt.stamp

    async def lost_by_skipped(self, node: AttemptNode, texts: Sequence[str] = ()) -> dict[str, str]:
        """The children in which `inputs=` skipped a task whose saves have since been lost, each with the data set."""
        attempt = node.lineage()[-1].task.attempt
        if self._skipped[0] != attempt:
            skipped = [task for task in self._store.tasks.steps(self._run.id) if task.cached_from]
            self._skipped = attempt, [(self._ids_down_to(task.id), task.cached_from) for task in skipped]
        lost = {}
        for ids, original in self._skipped[1]:
            if node.task.id in ids[:-1] and (path := "/".join(self._ids_down_to(original))):
                for receipt in await self.check(path, texts):
                    if receipt.lost:
                        lost[ids[ids.index(node.task.id) + 1]] = receipt.data_set
        return lost

    def _ids_down_to(self, id: str) -> list[str]:
        return [task.id for task in reversed(self._store.tasks.lineage(id))]

    async def why_not_intact(self, path: str, count: int, *, texts: Sequence[str]) -> str:
        """Why the `count` saves of a task in any run are no longer as it left them, or "" if they are."""
        checked, latest = await self.check(path, texts), self._ledger.latest(path)
        if len(checked) != count:
            return "the receipts of its last run have been cleaned"
        for receipt in {each.stored.target: each for each in checked}.values():
            stored, last = receipt.stored, latest[receipt.stored.target]
            name = stored.entry.receipt.data_set
            if receipt.unchecked:
                return f"what it saved to {name} could not be checked"
            if receipt.lost:
                return f"what it saved to {name} is gone or has changed"
            if stored.mode.merges:  # which keys another save has changed is not known
                overwritten = stored.replaced or not path.startswith(last.run)
            else:
                overwritten = stored.mode.depends_on_order and (last.mode, last.fingerprint) != (
                    stored.mode,
                    stored.fingerprint,
                )
            if overwritten:
                return f"another task has since saved to {name}"
        return ""

    def unseal(self, sealed: str, texts: Sequence[str]) -> str | None:
        """None if a secret in it can't be found again."""
        location = self._digests.unseal(sealed, self._candidates(texts) if is_sealed(sealed) else ())
        return location and self.locations.absolute(location)

    async def _read_stamps(
        self, group: list[StoredReceipt], texts: Sequence[str], read: Callable[..., list[str]] | None = None
    ) -> dict[str, str]:
        """What each target holds now. Those that can't be reached are left out."""
        from nbflow.in_notebook.saving import stamps

        entry = group[-1].entry
        candidates = self._candidates(texts) if entry.url or self._is_sealed(group) else []
        location = self._digests.unseal(entry.receipt.data_set.location, candidates)
        url = self._digests.unseal(entry.url, candidates, rotated=True)
        if location is None or url is None:
            return {}
        partitions: dict[str, Partition] = {}
        for stored in group:
            partition = stored.entry.receipt.partition
            values = {name: self._digests.unseal(value, candidates) for name, value in partition.items()}
            if None not in values.values():
                partitions[stored.target] = values  # type: ignore[assignment]
        data_set = replace(entry.receipt.data_set, location=self.locations.absolute(location))
        try:
            found = await asyncio.to_thread(read or stamps.read, data_set, list(partitions.values()), url)
        except NbflowError:
            return {}
        return dict(zip(partitions, found, strict=True))

    def _compare(self, stored: StoredReceipt, stamps: dict[str, str], latest: LatestReceipt) -> CheckedReceipt:
        if stored.target not in stamps:
            return CheckedReceipt(stored, lost=stored.lost, unchecked=True)
        stamp, other_run = stamps[stored.target], latest.run != self._run.id
        if stored.lost:
            intact = False
        elif stored.mode.merges and not (stored.entry.receipt.rows and stored.stamp):
            intact = True
        elif stored.mode.merges or latest.mode.merges:
            intact = bool(stamp) or not latest.stamp
        elif other_run and not stored.entry.receipt.partition:
            # What follows may read a whole file back, and would get the other run's rows.
            intact = stamp == latest.stamp and latest.fingerprint == stored.fingerprint
        else:
            intact = stamp == latest.stamp
        return CheckedReceipt(stored, lost=not intact, newer_run=other_run and latest.run_created > self._run.data_time)

    def _check_file(
        self, group: list[StoredReceipt], texts: Sequence[str], latest: LatestReceipt
    ) -> list[CheckedReceipt]:
        """A file that items wrote by themselves must be as the last of them left it, or hold what each appended."""
        location = self.unseal(group[0].entry.receipt.data_set.location, texts)
        if location is None:
            return [CheckedReceipt(stored, unchecked=True) for stored in group]
        path, whole, checked = Path(location), None, []
        for stored in group:
            if stored.mode == Mode.APPEND or latest.mode == Mode.APPEND:
                start, end, _ = map(int, stored.stamp.split(":"))
                intact = file_stamp(path, start, end) == stored.stamp
            else:
                whole = file_stamp(path) if whole is None else whole
                intact = whole == (latest.stamp if latest.run == self._run.id else group[-1].stamp)
            checked.append(CheckedReceipt(stored, lost=not intact))
        return checked

    def _candidates(self, texts: Sequence[str]) -> list[str]:
        sources = {task.source for task in self._store.tasks.steps(self._run.id) if task.source}
        return self.locations.password_candidates(sources, texts)

    def _is_sealed(self, group: list[StoredReceipt]) -> bool:
        receipts = (stored.entry.receipt for stored in group)
        return any(is_sealed(text) for each in receipts for text in (each.data_set.location, *each.partition.values()))


def _count_in_files(data_set: DataSet, partitions: list[Partition], url: str) -> list[str]:
    from nbflow.in_notebook.reading.files import count_rows
    from nbflow.in_notebook.reading.listing import list_partitions

    stored = {frozenset(each.partition.items()): each for each in list_partitions(data_set, url).partitions}
    found = [stored.get(frozenset(partition.items()), StoredPartition({}, "")) for partition in partitions]
    return [str(count) for count in count_rows(data_set, found, url)]
