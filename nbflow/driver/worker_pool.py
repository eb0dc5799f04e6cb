"""Limits how many of a run's tasks work at once."""

import asyncio
import heapq
import itertools


class WorkerPool:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()

    async def acquire(self, depth: int) -> None:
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
                self.release()
            raise

    def release(self) -> None:
        self._free += 1
        while self._queue and self._free > 0:
            turn = heapq.heappop(self._queue)[2]
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)

    def reacquire(self) -> None:
        """Takes a worker at once, for a task that released its own while it waited, and still has its process."""
        self._free -= 1
