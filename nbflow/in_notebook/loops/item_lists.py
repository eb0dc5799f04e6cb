"""Turns a loop's items, which may be a table or any iterable, into a list."""

import itertools
from collections.abc import Iterable
from typing import Any

from nbflow.model.errors import NbflowError

MOST_ITEMS = 2_000_000


class Row(dict[str, Any]):
    """A row of a DataFrame: `row["day"]` or `row.day`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The row has no column {name!r}.")
        return self[name]


def listed(items: Any) -> list[Any]:
    rows: Iterable[Any] = items
    if hasattr(type(items), "collect"):  # Spark
        rows = items.limit(MOST_ITEMS + 1).collect()
    elif hasattr(items, "itertuples"):
        rows = map(Row, items.to_dict("records"))
    elif hasattr(items, "to_pylist"):
        rows = (Row(row) if isinstance(row, dict) else row for row in items.to_pylist())
    elif isinstance(items, str | bytes):
        raise NbflowError("The items are one piece of text. Split it, or put it in a list.")
    values = list(itertools.islice(rows, MOST_ITEMS + 1))
    if len(values) > MOST_ITEMS:
        raise NbflowError(f"A loop takes at most {MOST_ITEMS:,} items. Loop over batches of them.")
    return values
