"""Importing any part of papermill imports `papermill.iorw`, and with it Arrow and requests.

That adds more than half to the time of a small notebook's run, and the driver does its own reading and writing.
Without this patch, nbflow works the same but starts more slowly.
"""

from contextlib import AbstractContextManager

from nbflow.compat.stubs import stubbed


def papermill_without_io() -> AbstractContextManager[object]:
    """Imports in this block get a papermill whose `iorw` is a stub. Later imports get a complete one."""
    return stubbed("papermill.iorw")
