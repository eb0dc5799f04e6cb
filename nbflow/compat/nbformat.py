"""Spares a run the slow parts of nbformat's validation. Without these patches it works the same, but takes longer.

nbformat imports jsonschema, which imports every format checker that is installed. JupyterLab installs grammars that
take a second to compile, four times as long as a whole run of a small notebook. The notebook schema uses none of them.
"""

import sys
from typing import Any

_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_FORMAT_CHECKERS = ("rfc3987_syntax", "rfc3986_validator", "rfc3339_validator", "isoduration", "uri_template")


def skip_format_checkers() -> None:
    """Makes the checkers look uninstalled. Only for nbflow's own processes, which run no user code."""
    for name in _FORMAT_CHECKERS:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]


def skip_output_validation() -> None:
    """Spares a run's first output the compiling of the whole schema. `CellRunner` mends what the schema forbids."""
    from nbformat.v4 import nbbase

    validate = vars(nbbase)["validate"]

    def validate_unless_output(node: Any, ref: str | None = None) -> None:
        if ref not in _OUTPUTS:
            validate(node, ref)

    vars(nbbase)["validate"] = validate_unless_output
