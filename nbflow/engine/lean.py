"""Keeps slow imports and needless work out of the processes that run no user code."""

import atexit
import gc
import importlib
import sys
from types import ModuleType

_ENGINE = "nbflow.engine.notebooks"
_FORMAT_CHECKERS = ("rfc3987_syntax", "rfc3986_validator", "rfc3339_validator", "isoduration", "uri_template")


def skip_format_checkers() -> None:
    """JupyterLab installs grammars that jsonschema compiles on import, for a second. Notebooks never need them."""
    for name in _FORMAT_CHECKERS:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def collect_less() -> None:
    """Most objects here come from imports, and looking for garbage among them takes a fifth of a short command."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


class _Hollow(ModuleType):
    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


def import_notebook_engine() -> None:
    """The driver does its own reading and writing, so its papermill lacks that part, which loads Arrow and requests."""
    if "papermill" in sys.modules or _ENGINE in sys.modules:
        importlib.import_module(_ENGINE)
        return
    sys.modules["papermill.iorw"] = _Hollow("papermill.iorw")
    try:
        importlib.import_module(_ENGINE)
    finally:  # whoever imports papermill later gets a whole one
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == "papermill"]:
            del sys.modules[name]
    # Checking an output against the schema costs more than all else that is done with it, and `Cells` mends them.
    vars(sys.modules["nbformat.v4.nbbase"])["validate"] = lambda *_: None
