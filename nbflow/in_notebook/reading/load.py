"""`load`: what was saved, as a DataFrame."""

import os
from typing import TYPE_CHECKING, Any

import msgspec

from nbflow.in_notebook.reading import columns
from nbflow.in_notebook.reading.queries import ReadRows
from nbflow.in_notebook.reading.source import Source, names_if_all_empty, selection_of
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import LedgerState

if TYPE_CHECKING:
    import pandas


def load(source: str | os.PathLike[str], table: str | None = None, **partition: Any) -> "pandas.DataFrame":
    """Return what was saved, with exact types.

        orders = nbflow.load("data/orders", date=nbflow.dates("2024-01-01", "2024-01-31"))

    Args:
        source: A folder, a file, an fsspec URL, or a database URL.
        table: The table, for a database URL.
        partition: A value or a list that selects partitions, such as `date=days`.
    """
    place = Source(source, table)
    query = ReadRows(place.destination, selection_of(partition))
    place.note_dependency(query.selection)
    format, found = place.ask(query)
    place.report(format)
    if found is None and (asked := place.ask_ledger()):
        names = names_if_all_empty(msgspec.convert(asked.result(), LedgerState))
        found = None if names is None else {name: [] for name in names}
    if found is None:
        raise NbflowError(f"{place.data_set(format)} does not exist. Check the name, or save to it first.")
    return columns.frame(found)
