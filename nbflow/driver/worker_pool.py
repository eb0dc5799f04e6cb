"""Limits how many of a run's tasks work at once."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from nbflow.driver.node import AttemptNode


class WorkerPool:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()

    @asynccontextmanager
    async def working(self, node: AttemptNode) -> AsyncIterator[None]:
        """Holds a worker for the task during the block."""
        await self._acquire(len(node.lineage()))
        try:
            yield
        finally:
            self._release()

    @contextmanager
    def waiting(self, process: AttemptNode) -> Iterator[None]:
        """A process that waits for children does not count as a worker."""
        if not process.waits:
            self._release()
        process.waits += 1
        try:
            yield
        finally:
            process.waits -= 1
            if not process.waits:
                self._free -= 1  # at once, even past the limit, since it still has its process

    async def _acquire(self, depth: int) -> None:
        """Waits for a free worker. Deeper tasks go first, so that parents who wait for them don't pile up."""
        if self._free > 0:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (-depth, next(self._order), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._release()
            raise

    def _release(self) -> None:
        self._free += 1
        while self._queue and self._free > 0:
            turn = heapq.heappop(self._queue)[2]
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)
