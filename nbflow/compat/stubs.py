"""Imports a library without a part that is slow to import."""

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
def stubbed(module: str) -> Iterator[bool]:
    """Imports in this block get a copy of the module's library in which it is a stub. Later ones get a complete copy.

    Yields False, and does nothing, if the library is imported already or its version is not a tested one.
    """
    library = module.partition(".")[0]
    if library in sys.modules or not is_tested(library):
        yield False
        return
    sys.modules[module] = _StubModule(module)
    try:
        yield True
    finally:
        for name in list(sys.modules):
            if name.partition(".")[0] == library:
                del sys.modules[name]
