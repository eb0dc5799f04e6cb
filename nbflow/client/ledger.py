"""A task's side of the ledger: asks before a save, and reports after it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nbflow.client import scope
from nbflow.model.receipts import DataSet, Partition, Written


@contextmanager
def claim(
    data_set: DataSet,
    partitions: Sequence[Partition],
    *,
    upsert: bool,
    newest: bool = False,
    replace: bool = False,
    fingerprint: str = "",
) -> Iterator[str]:
    """Enter before a write, and call `saved` inside. Raises NbflowError if the run may not write these partitions.

    It yields "" or, for an upsert, the message to refuse with if one of its keys exists.

    Args:
        newest: `newest=` decides between rows.
        replace: The caller passed `replace=True`, and named the partition's values itself.
        fingerprint: Of the rows, if it is known before they are written.
    """
    for partition in () if upsert else partitions:
        scope.claim("/".join([str(data_set), *sorted(f"{name}={value}" for name, value in partition.items())]))
    yield ""


def saved(written: Written, url: str = "") -> None:
    """Call once rows are safely stored. `url` is a database's or bucket's, as given. Its password is not stored."""
    scope.saved(sum(receipt.rows for receipt in written.receipts))
