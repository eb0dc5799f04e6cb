"""A task's side of the ledger: asks before a save, and reports after it."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from nbflow.in_notebook import scope
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking.bytecode import users_frames
from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.protocol import ClaimPartitions, ReleasePartitions, Saved
from nbflow.model.receipts import DataSet, Mode, Partition, Written

_claimed: ContextVar[ClaimPartitions | None] = ContextVar("nbflow_claimed", default=None)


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
    if "${" in str(partitions) and runtime().expand_default(list(partitions)) != list(partitions):
        raise NbflowError(
            "partition= holds a date token from a default, which nbflow fills in only in a saved cell that is tagged"
            ' "parameters". Tag and save it, or write day = nbflow.context.format(day). Nothing was saved.'
        )
    if not runtime().has_ledger:
        yield ""
        return
    item = scope.item.get()
    if item and item.effects and item.transcript:
        fetched, replayed = item.effects.fetched or item.transcript.fetched_live, bool(item.transcript.replayed_from)
    else:
        task_effects = runtime().effects
        fetched, replayed = task_effects is not None and task_effects.fetched, False
    request = ClaimPartitions(
        runtime().task_id(),
        data_set,
        tuple(partitions),
        Mode.NEWEST if newest else Mode.UPSERT if upsert else Mode.REPLACE,
        site=_site(),
        fingerprint=fingerprint,
        # A script has no cells, so its saves may be hours apart.
        replace=replace or (runtime().is_script and not item),
        fetched=fetched,
        replayed=replayed,
    )
    refusal = driver().ask(request)
    token = _claimed.set(request)
    try:
        yield str(refusal)
    except BaseException:
        driver().tell(ReleasePartitions(request.task, data_set, request.partitions))
        raise
    finally:
        _claimed.reset(token)


def saved(written: Written, url: str = "") -> None:
    """Call once rows are safely stored. `url` is a database's or bucket's, as given. Its password is not stored."""
    if claimed := _claimed.get():
        item = scope.item.get()
        fetched = item.transcript.replayed_from if item and item.transcript else None
        receipts = tuple(msgspec.structs.replace(receipt, fetched=fetched) for receipt in written.receipts)
        driver().tell(Saved(claimed.task, claimed.mode, receipts, written.restamps, url, claimed.site))


def _site() -> str:
    frames = users_frames(sys._getframe())
    return digest([(os.path.basename(frame.f_code.co_filename), frame.f_lineno) for frame in frames])  # noqa: PTH119
