"""Keeps each item's printed text apart."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from nbflow.in_notebook import scope
from nbflow.model.cell_outputs import Excerpt

KEPT = 32_000
"""The characters from each end of an item's text that its record keeps. The task's log has them all."""

_lock = threading.Lock()
_loops = 0


class _Router:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        item = scope.item.get()
        if item is None:
            return self.stream.write(text)
        item.printed.append((self.stream, text))
        return len(text) if item.parallel else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def routed() -> Iterator[None]:
    global _loops
    with _lock:
        if not _loops:
            sys.stdout, sys.stderr = _Router(sys.stdout), _Router(sys.stderr)
        _loops += 1
    try:
        yield
    finally:
        with _lock:
            _loops -= 1
            if not _loops:
                sys.stdout, sys.stderr = (getattr(out, "stream", out) for out in (sys.stdout, sys.stderr))


def release(item: scope.Item) -> str:
    """The item's text. Where workers run side by side, the cell gets it now, in one piece."""
    if not item.printed:
        return ""
    if item.parallel:
        with _lock:
            for stream, text in item.printed:
                stream.write(text)
    text = "".join(text for _, text in item.printed).encode(errors="replace").decode()
    return str(Excerpt(KEPT, KEPT, text))
