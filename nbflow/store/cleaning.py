"""Removes old runs. Their slots stay, so that a day that was cleaned away is not run again."""

import fcntl
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Run
from nbflow.model.times import seconds
from nbflow.store import Store, locks
from nbflow.store.cache import CacheStore
from nbflow.store.replies import Transcripts, remove_expired
from nbflow.store.slots import SlotStore
from nbflow.store.watermarks import WatermarkStore

_OURS = re.compile(r".*\.(?:ipynb|log)|value-[0-9a-f]{16}\.\w+|\..*\.partial|\.cancel")


class Removed(Struct, frozen=True):
    run: Run
    size: int  # bytes
    kept: tuple[Path, ...]  # what someone else put in its folder


def age(text: str) -> float:
    """Parses an age into seconds. A bare number is refused: whoever writes 30 means days, not seconds."""
    if re.fullmatch(r"[\d.\s]*[1-9][\d.\s]*", text):
        raise NbflowError(f"{text!r} has no unit. Write it like 12h, 30d or 8w.")
    return seconds(text)


def remove_old_runs(store: Store, older_than: float, dry_run: bool = False) -> Iterator[Removed]:
    """Removes and yields one old run at a time, oldest first. A run's age counts from its last end."""
    cutoff = time.time() - older_than
    if not dry_run:
        remove_expired(store.project)
        store.ledger.drop_outdated()
    for run in reversed(store.runs.newest(created_before=cutoff)):
        folder = store.runs.folder(run.id)
        with locks.attempt_lock(folder, fcntl.LOCK_EX) as free:
            root = store.tasks.get(run.id)
            if not free or (root and (root.ended or 0) >= cutoff) or SlotStore(store).is_owed(run.id):
                continue
            # An output notebook that is run again in place saves its data here, so only our own files go.
            inside = [] if folder.is_symlink() else [path for path in folder.iterdir() if path.name != ".lock"]
            ours = {path for path in inside if _OURS.fullmatch(path.name) and not path.is_dir()}
            size = sum(path.lstat().st_size for path in ours) + Transcripts(store.project, run.id).size()
            if not dry_run:
                _remove(store, run, ours)
        if root:  # else another clean was quicker
            yield Removed(run, size, tuple(sorted(set(inside) - ours)))


def _remove(store: Store, run: Run, files: set[Path]) -> None:
    """Removes a run. Its files go first, so that the next clean finishes one that was cut off."""
    from nbflow.store.notifications import NotificationStore

    SlotStore(store).record_versions(run.id)
    SlotStore(store).keep_cause(run.id)
    for path in files:
        path.unlink(missing_ok=True)
    Transcripts(store.project, run.id).remove()
    if not store.runs.is_unfinished(run.id):  # or they must go on holding `latest` back
        WatermarkStore(store.database).drop_watermarks(run.id)
    store.tasks.drop(run.id)
    store.ledger.drop_run(run.id)
    CacheStore(store.database).drop_run(run.id)
    NotificationStore(store.database).drop_run(run.id)
    store.runs.drop(run.id)
    store.database.flush()
    folder = store.runs.folder(run.id)
    (folder / ".lock").unlink(missing_ok=True)
    with suppress(OSError):  # not empty
        folder.rmdir()
