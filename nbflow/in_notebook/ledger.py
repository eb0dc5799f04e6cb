"""A task's side of the ledger: asks before a save, and reports after it."""

import os
import re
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
from nbflow.model.locations import backend, on_disk
from nbflow.model.protocol import ClaimPartitions, ReleasePartitions, Saved
from nbflow.model.receipts import DataSet, Mode, Partition, Written

SAVE_ONLY_VARIABLE = "NBFLOW_SAVE_ONLY_IN"
"""The pytest fixture sets this to the folders and URLs that a test may save in, one a line."""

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
    if allowed := os.environ.get(SAVE_ONLY_VARIABLE):
        _check_allowed(data_set, allowed.splitlines())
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
        transcripts = [owner.transcript for owner in (scope.item.get(), runtime().effects) if owner]
        fetched = min((each.replayed_from for each in transcripts if each and each.replayed_from), default=None)
        receipts = tuple(msgspec.structs.replace(receipt, fetched=fetched) for receipt in written.receipts)
        driver().tell(Saved(claimed.task, claimed.mode, receipts, written.restamps, url, claimed.site))


def _check_allowed(data_set: DataSet, allowed: list[str]) -> None:
    if not any(_place(data_set.location).startswith(_place(location)) for location in allowed):
        raise NbflowError(
            f"A test saves only inside its tmp_path, so nothing was saved to {data_set}."
            " Pass another destination as a parameter, or call nbflow_project.allow(url)."
        )


def _place(location: str) -> str:
    """One spelling of the location, which ends in a slash, with no driver, user or options."""
    if local := on_disk(location):
        return f"{os.path.realpath(local.path)}/"
    address = re.sub(r"^[^/]*@|\?.*", "", location.partition("://")[2])
    return f"{backend(location)}://{address.rstrip('/')}/"


def _site() -> str:
    frames = users_frames(sys._getframe())
    return digest([(os.path.basename(frame.f_code.co_filename), frame.f_lineno) for frame in frames])  # noqa: PTH119
