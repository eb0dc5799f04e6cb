"""Rate budgets: when the next request to a host may go."""

import fcntl
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.model.times import seconds

# Requests are spaced a little wider than the rate asks. Half of that margin lets a worker that woke late catch up,
# and the other half absorbs uneven travel times, so that the server never counts too many in one second.
_SPACING = 1.04
_CATCH_UP = 0.02
_UNASKED = 0.02  # spares most round trips to the driver; another notebook's pause is noticed this much later
_TICK = 1e-6  # keeps rounding from waking a worker just before its turn
_LONGEST_QUEUE = 5  # seconds; waiters that were killed leave places in it that nobody takes
_RECORD_SIZE = 512

_RATE = re.compile(r"(\d{1,12}(?:\.\d+)?)\s*(?:(?:/|per)\s*(\d*)\s*(s|sec|second|m|min|minute|h|hr|hour|d|day)s?)?")


def per_second(rate: str | float) -> float:
    """The requests a second that `20`, `"100/s"`, `"600/min"` or `"900/15m"` allows."""
    text = rate.strip().lower() if isinstance(rate, str) else f"{rate:.12f}"
    match = None if text.endswith("ms") else _RATE.fullmatch(text)
    if match and float(match[1]) and (period := seconds(f"{match[2] or 1}{(match[3] or 's')[0]}")):
        return float(match[1]) / period
    raise NbflowError(f"{rate!r} is not a rate. Write it like 100/s, 600/min or 900/15m.")


class Budget(msgspec.Struct):
    """One host's budget. It keeps no clock and takes no lock. All times are in seconds since 1970."""

    updated: float = 0
    last_sent: float = 0
    paused_until: float = 0
    queue: float = 0  # when the next worker that has to wait should come back
    gap: float = 0  # between requests, by the lowest rate in use
    gap_until: float = 0
    gap_owner: int = 0  # the process that asked for that rate

    def reserve(self, rate: float | None, now: float, process: int = 0) -> float:
        """Above 0, returns the seconds to wait before asking again. Otherwise the request may go, and is counted.

        Below 0, the host has no rate, and the asker need not ask again for that many seconds.
        """
        self._follow_clock(now)
        gap = _SPACING / rate if rate else 0
        if gap >= self.gap or now > self.gap_until:
            self.gap, self.gap_owner = gap, process
            self.gap_until = max(now, self.paused_until, self.queue) + gap + 1
        free = max(self.last_sent + self.gap, self.paused_until)
        if now >= free:
            self.last_sent = max(free, now - _CATCH_UP)
            return 0 if self.gap else -_UNASKED
        # Each waiter comes back for a turn of its own. It holds no claim, so a pause that begins meanwhile binds it.
        turn = max(free, self.queue)
        if turn - now > _LONGEST_QUEUE:
            return _LONGEST_QUEUE
        self.queue = turn + min(self.gap, _LONGEST_QUEUE)
        return turn - now + _TICK

    def pause(self, seconds: float, now: float) -> None:
        """Lets no request go for that long."""
        self._follow_clock(now)
        self.paused_until = max(self.paused_until, now + seconds)
        self.gap_until = max(self.gap_until, self.paused_until + 1)

    def _follow_clock(self, now: float) -> None:
        """When the clock is set back, every time moves with it, so that no wait grows."""
        if (step := self.updated - now) > 0:
            self.last_sent -= step
            self.paused_until -= step
            self.queue -= step
            self.gap_until -= step
        self.updated = now


class Budgets:
    """Each host's budget, in a locked file under a project's runs folder. With no folder they are in memory."""

    def __init__(self, runs: Path | None = None) -> None:
        self._runs = runs
        self._lock = threading.Lock()
        self._in_memory: dict[str, Budget] = {}

    def reserve(self, host: str, rate: float | None) -> float:
        """Answers as `Budget.reserve` does."""
        with self._locked(host) as budget:
            if budget.gap and not _is_running(budget.gap_owner):
                budget.gap = 0  # a low rate, perhaps mistyped, ends with the run that asked for it
            return budget.reserve(rate, time.time(), os.getpid())

    def pause(self, host: str, seconds: float) -> None:
        with self._locked(host) as budget:
            budget.pause(seconds, time.time())

    @contextmanager
    def _locked(self, host: str) -> Iterator[Budget]:
        if self._runs is None:
            with self._lock:
                yield self._in_memory.setdefault(host, Budget())
            return
        descriptor = _open(self._runs / ".rates" / quote(host, safe="")[:255])
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            try:
                budget = msgspec.json.decode(os.pread(descriptor, _RECORD_SIZE, 0), type=Budget)
            except msgspec.DecodeError:  # a new file, or one that a power cut left unwritten
                budget = Budget()
            yield budget
            os.pwrite(descriptor, msgspec.json.encode(budget).ljust(_RECORD_SIZE), 0)
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if another thread has forked meanwhile
            os.close(descriptor)


def _open(path: Path) -> int:
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)


def _is_running(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # it is another user's
        pass
    return True
