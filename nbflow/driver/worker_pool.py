"""Worker slots: how many tasks may hold a process at work."""

import asyncio
import heapq
import itertools


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._order = itertools.count()

    @property
    def full(self) -> bool:
        return self._free <= 0

    async def take(self, depth: int) -> None:
        """Deeper tasks go first, so that parents who wait for them don't pile up."""
        if not self.full:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (-depth, next(self._order), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.give()
            raise

    def give(self) -> None:
        self._free += 1
        while self._queue and not self.full:
            turn = heapq.heappop(self._queue)[2]
            if not turn.cancelled():
                self._free -= 1
                turn.set_result(None)

    def take_back(self) -> None:
        """For a task that lent its slot while it waited. It has its process already, so it doesn't queue."""
        self._free -= 1
