"""Rows into files or a SQL table, all or nothing.

`save` loads on first use, because the driver imports `stamps` and must not pay for Arrow.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nbflow.in_notebook.saving.saver import save

__all__ = ["save"]


def __getattr__(name: str) -> object:
    if name != "save":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nbflow.in_notebook.saving.saver import save

    return save
