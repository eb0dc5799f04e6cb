"""What a task has changed in `os.environ`, so that its subtasks start with the same changes."""

import json
import os
import zlib
from collections.abc import Mapping

Changes = Mapping[str, str | None]
"""Environment variables and their new values; None for one that was removed."""

BASELINE_VARIABLE = "NBFLOW_BASELINE"
"""Holds `checksums` of the environment that the task would have had if none of its callers had changed anything."""

# Shells, Python, ipykernel, pyspark and nbflow set these for one process. They are not the user's changes.
_AUTOMATIC = frozenset({
    "_", "PWD", "OLDPWD", "SHLVL", "LC_CTYPE",
    "TERM", "CLICOLOR", "CLICOLOR_FORCE", "FORCE_COLOR", "PAGER", "GIT_PAGER", "PYDEVD_USE_FRAME_EVAL",
    "SPARK_CONNECT_MODE_ENABLED", "SPARK_AUTH_SOCKET_TIMEOUT", "SPARK_BUFFER_SIZE",
    "NBFLOW_DRIVER", "NBFLOW_TASK", "NBFLOW_CELL_NUMBERS", "NBFLOW_REPORT_DEPENDENCIES", BASELINE_VARIABLE,
})  # fmt: skip
_KERNEL_BACKEND = ("MPLBACKEND", "module://matplotlib_inline.backend_inline")


def checksums(environment: Mapping[str, str]) -> str:
    return json.dumps({name: _checksum(value) for name, value in environment.items()})


def set_baseline() -> None:
    """Count changes from now on. For a process that starts a driver, which inherits its present environment."""
    os.environ[BASELINE_VARIABLE] = checksums(os.environ)


def changed_variables() -> dict[str, str | None]:
    """What this task, and the tasks that called it, have changed."""
    current = dict(os.environ)
    if BASELINE_VARIABLE not in current:
        return {}
    baseline = json.loads(current[BASELINE_VARIABLE])
    changes: dict[str, str | None] = dict.fromkeys(baseline.keys() - current.keys())
    changes |= {name: value for name, value in current.items() if baseline.get(name) != _checksum(value)}
    return {
        name: value
        for name, value in sorted(changes.items())
        if name not in _AUTOMATIC and (name, value) != _KERNEL_BACKEND
    }


def apply_changes(environment: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**environment, **changes}.items() if value is not None}


def _checksum(value: str) -> int:
    return zlib.crc32(os.fsencode(value))
