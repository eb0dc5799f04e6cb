"""What all parts of the driver share while a run lasts."""

import asyncio
from collections import defaultdict

from nbflow.driver.caching.cache import TaskCache
from nbflow.driver.data_sets.owed_partitions import OwedPartitions
from nbflow.driver.resuming.claims import Claims
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run
from nbflow.store import Store


class RunState:
    def __init__(self, run: Run, store: Store, *, settings: Settings, tree: TaskTree) -> None:
        self.run = run
        self.store = store
        self.project = store.project
        self.settings = settings
        self.tree = tree
        self.receipts = Receipts(run, store, tree)
        self.claims = Claims(run, store, tree, receipts=self.receipts)
        self.cache = TaskCache(run, store, tree, receipts=self.receipts)
        self.owed = OwedPartitions(run, store, tree, receipts=self.receipts)
        self.connections: dict[str, set[asyncio.Future[None]]] = defaultdict(set)  # by task; each is done when closed
