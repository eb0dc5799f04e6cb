"""Tells an API that is wholly down from one that fails for some of a loop's items."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from nbflow.in_notebook import scope
from nbflow.in_notebook.http import retry
from nbflow.in_notebook.http.errors import ApiDown, ApiError, ErrorInReply, NotConnected, TimedOut, Unreachable

_MANY_ITEMS = 25
_LONG_SECONDS = 60


@dataclass(slots=True)
class _Streak:
    """The failures since a host last answered. A round is a request that began after the round before had failed."""

    items: set[tuple[str, ...]] = field(default_factory=set)
    rounds: int = 0
    round_ended: float = float("-inf")
    seconds: float = 0
    connected: bool = False

    def suggests_outage(self, can_probe: bool) -> bool:
        # Counting rounds keeps one batch of bad dates, which many workers take at once, from passing for an outage.
        if len(self.items) >= _MANY_ITEMS and self.rounds >= 3:
            return True
        return self.seconds >= _LONG_SECONDS and (can_probe or not self.connected or self.rounds >= 5)


class HostHealth:
    """What this process has seen of one host."""

    def __init__(self) -> None:
        self.probe: Callable[[], object] | None = None  # sends a request that has worked before, and raises if it fails
        self._lock = threading.Lock()
        self._streak: _Streak | None = None
        self._failed_before: set[tuple[str, ...]] = set()

    def answered(self) -> None:
        self._streak = None

    def failed(self, error: ApiError | Unreachable | TimedOut, started: float) -> None:
        """Counts a request that used up its retries, and raises `ApiDown` if the host seems to be down."""
        item = scope.item.get()
        if item is None:
            return
        name, connected, now = _full_name(item), not isinstance(error, NotConnected), time.monotonic()
        # An item that was tried before may be one that always fails, which a resume must get past.
        if connected and (item.attempt > 1 or name in self._failed_before):
            return
        with self._lock:
            streak = self._streak = self._streak or _Streak()
            streak.items.add(name)
            streak.connected |= connected
            if started >= streak.round_ended:
                streak.rounds += 1
                streak.round_ended = now
                streak.seconds += now - started
            if not streak.suggests_outage(can_probe=self.probe is not None):
                return
            self._streak = None
        if self._probe_succeeds():
            return
        self._failed_before |= streak.items
        items = "1 item" if len(streak.items) == 1 else f"{len(streak.items)} items in a row"
        raise ApiDown(
            f"The API seems to be down: it failed for {items}, and answered nothing else. The last failure: {error}",
            request=error.request,
            response=error.response,
        ) from None

    def _probe_succeeds(self) -> bool:
        if self.probe is None:
            return False
        try:
            self.probe()
        except (ApiError, Unreachable, TimedOut):
            return False
        return True


_hosts: defaultdict[str, HostHealth] = defaultdict(HostHealth)
_watching: ContextVar[bool] = ContextVar("nbflow_watching_request", default=False)


def is_watching() -> bool:
    """Whether the running code is part of a request that is being watched, such as a page of `Api.rows`."""
    return _watching.get()


@contextmanager
def watch(host: str) -> Iterator[HostHealth]:
    """Wraps a request with all its retries, and turns its error into `ApiDown` if the host seems to be down."""
    health, started = _hosts[host], time.monotonic()
    token = _watching.set(True)
    try:
        yield health
    except (ApiError, Unreachable, TimedOut) as error:
        if isinstance(error, ErrorInReply) or error.response is None or retry.is_transient(error.response):
            health.failed(error, started)
        else:
            health.answered()
        raise
    finally:
        _watching.reset(token)


def _full_name(item: scope.Item) -> tuple[str, ...]:
    return (*_full_name(item.outer), item.name) if item.outer else (item.name,)
