"""Registers the data sets that a run uses, with the files and the schedule that use them."""

from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.receipts import Receipts
from nbflow.model.receipts import DataSet
from nbflow.model.tasks import Run, source_of
from nbflow.store.partitions import DataSetRecord, PartitionStore, Usage


class DataSetRegistry:
    def __init__(self, run: Run, store: PartitionStore, receipts: Receipts) -> None:
        self._run = run
        self._store = store
        self._receipts = receipts
        self._records: dict[str, DataSetRecord] = {}
        self._registered: set[tuple[str, Usage, str, str]] = set()

    def register(self, node: AttemptNode, data_set: DataSet, usage: Usage, *, url: str = "") -> str:
        """Notes that the task reads or writes the data set. Returns the data set's key."""
        key = self._receipts.data_set_key(data_set)
        source = next((source for above in node.lineage() if (source := source_of(above.task))), self._run.source)
        if (key, usage, source, url) not in self._registered:
            self._registered.add((key, usage, source, url))
            self._records[key] = self._receipts.locations.record(data_set, url)
            self._store.register(self._records[key])
            self._store.add_user(key, usage, source)
            if usage == "writes":
                self._store.add_user(key, "starts", self._run.source)
            if usage == "writes" and self._run.schedule:
                self._store.add_user(key, "schedules", self._run.schedule)
        return key

    def name(self, key: str) -> str:
        """The data set's name, or "" if it has been forgotten."""
        if key not in self._records:  # only a stored rule has named it so far
            self._records = {record.key: record for record in self._store.data_sets()}
        return self._records[key].name if key in self._records else ""
