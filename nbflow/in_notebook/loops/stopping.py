"""Passes an interrupt on to the loops inside a loop. Python raises it in the main thread alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_lock = threading.Lock()
_enclosing: ContextVar["LoopStop | None"] = ContextVar("nbflow_loop_stop", default=None)


class LoopStop(threading.Event):
    """Once it is set, its loop starts no further item or attempt."""

    def __init__(self) -> None:
        super().__init__()
        self.interrupted = False  # by Stop or a cancel, and not by a failure
        self._inner: set[LoopStop] = set()

    def interrupt(self) -> None:
        with _lock:
            self.interrupted, inner = True, list(self._inner)
        self.set()
        for stop in inner:
            stop.interrupt()

    @contextmanager
    def enclosing(self) -> Iterator[None]:
        """During the block, the loop follows the one around it, and the loops that begin follow this one."""
        outer = _enclosing.get() or LoopStop()
        with _lock:
            raise_if_interrupted()
            outer._inner.add(self)
        token = _enclosing.set(self)
        try:
            yield
        finally:
            _enclosing.reset(token)
            with _lock:
                outer._inner.discard(self)


def raise_if_interrupted() -> None:
    """Ends the running item, in whichever thread, if its loop has been interrupted."""
    if (stop := _enclosing.get()) and stop.interrupted:
        raise KeyboardInterrupt
