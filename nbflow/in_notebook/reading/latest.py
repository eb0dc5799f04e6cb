"""`latest`: the greatest saved value of a column, as a watermark."""

import os
import sys
from typing import Any

import msgspec

from nbflow.in_notebook.reading import columns
from nbflow.in_notebook.reading.queries import FindGreatest
from nbflow.in_notebook.reading.source import Source, selection_of
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import FindHold, RecordWatermark, WatermarkHold
from nbflow.model.values import decode, encode


def latest(
    source: str | os.PathLike[str], column: str, table: str | None = None, default: Any = None, **partition: Any
) -> Any:
    """Return the greatest saved value of a column: the watermark from which to fetch next.

        since = nbflow.latest("data/customers", "updated_at", default="2024-01-01")

    It does not advance past a run that left work failed or unfinished, since that may have left a gap below.

    Args:
        source: A folder, a file, an fsspec URL, or a database URL.
        column: A column of numbers, dates or times. Text counts as the number or ISO time that it spells.
        table: The table, for a database URL.
        default: What to return while nothing is saved.
        partition: A value or a list that selects partitions, such as `account=7`.
    """
    if not isinstance(column, str) or not column:
        raise NbflowError(f"latest takes the name of one column, as in latest(source, 'updated_at'), not {column!r}.")
    place = Source(source, table)
    query = FindGreatest(place.destination, selection_of(partition), column)
    place.note_dependency(query.selection)
    format, value = place.ask(query)
    place.report(format)
    if runtime().has_ledger:
        # Asked after the read, so that it covers a run that began meanwhile.
        request = FindHold(runtime().task_id(), place.data_set(format), query.selection, column=column)
        if hold := msgspec.convert(driver().ask(request), WatermarkHold | None):
            value = _held(place, query, hold, current=value)
        driver().tell(
            RecordWatermark(request.task, request.data_set, request.selection, column=column, value=encode(value))
        )
    return default if value is None else value


def _held(place: Source, query: FindGreatest, hold: WatermarkHold, current: Any) -> Any:
    """The watermark from before the unfinished run."""
    candidates = [decode(hold.value)]
    if hold.written and all(hold.written):
        candidates.append(place.ask(msgspec.structs.replace(query, without=hold.written))[1])
    before = columns.greatest(query.column, candidates)
    if current is None or columns.greatest(query.column, [before, current]) == before:
        return current  # rows may have been deleted since
    if hold.run:
        print(
            f"The latest {query.column} stays at {'the default' if before is None else before}, because run {hold.run}"
            " saved to this data set and left work unfinished.",
            file=sys.stderr,
        )
    return before
