"""Spares nbflow the slow parts of nbformat's validation. Without these patches it works the same, but takes longer.

nbformat imports jsonschema, which imports every format checker that is installed. JupyterLab installs grammars that
take a second to compile, four times as long as a whole run of a small notebook. The notebook schema uses none of them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nbflow.compat.stubs import stubbed

_FORMAT_CHECKERS = ("rfc3987_syntax", "rfc3986_validator", "rfc3339_validator", "isoduration", "uri_template")


def skip_format_checkers() -> None:
    """Makes the checkers look uninstalled. Only for nbflow's own processes, which run no user code."""
    for name in _FORMAT_CHECKERS:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


@contextmanager
def nbformat_without_validation() -> Iterator[None]:
    """Imports in this block get an nbformat that builds outputs unchecked. Later imports get a complete one.

    A run's first output would have the whole schema compiled, and `CellRunner` mends what the schema forbids.
    """
    with stubbed("nbformat.validator") as is_stubbed:
        if is_stubbed:
            from nbformat.v4 import nbbase

            vars(nbbase)["validate"] = lambda node, ref=None: None
        yield
