"""nbformat imports jsonschema, which imports every format checker that is installed.

JupyterLab installs grammars that take a second to compile, four times as long as a whole run of a small notebook.
The notebook schema uses none of them. Without this patch, nbflow works the same but starts more slowly.
"""

import sys

_FORMAT_CHECKERS = ("rfc3987_syntax", "rfc3986_validator", "rfc3339_validator", "isoduration", "uri_template")


def skip_format_checkers() -> None:
    """Makes the checkers look uninstalled. Only for nbflow's own processes, which run no user code."""
    for name in _FORMAT_CHECKERS:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
