"""Importing any part of papermill imports `papermill.iorw`, and with it Arrow and requests.

That adds more than half to the time of a small notebook's run, and the driver does its own reading and writing.
Without this patch, nbflow works the same but starts more slowly.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from nbflow.compat.versions import is_tested


class _StubModule(ModuleType):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


@contextmanager
def papermill_without_io() -> Iterator[None]:
    """Imports in this block get a papermill whose `iorw` is a stub. Later imports get a complete one."""
    if "papermill" in sys.modules or not is_tested("papermill"):
        yield
        return
    sys.modules["papermill.iorw"] = _StubModule("papermill.iorw")
    try:
        yield
    finally:
        for name in list(sys.modules):
            if name.partition(".")[0] == "papermill":
                del sys.modules[name]
