"""Observes what a loop's item does outside its process: files, requests and commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ignoring: ContextVar[bool] = ContextVar("nbflow_ignoring_effects", default=False)


@contextmanager
def ignored() -> Iterator[None]:
    """For nbflow's own files and requests, which the ledger and the recorded replies account for."""
    token = _ignoring.set(True)
    try:
        yield
    finally:
        _ignoring.reset(token)
