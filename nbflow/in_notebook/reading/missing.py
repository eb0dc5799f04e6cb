"""`missing`: which partitions are still to be fetched."""

import itertools
import math
import os
import time
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from nbflow.in_notebook.loops.item_lists import MOST_ITEMS
from nbflow.in_notebook.reading.queries import FindTruncated, ListPartitions
from nbflow.in_notebook.reading.source import Source, axis_values, names_if_all_empty
from nbflow.in_notebook.runtime import runtime
from nbflow.model.data_sets.listings import Listing, StoredPartition, check_axes, may_hold
from nbflow.model.data_sets.periods import Key, period_ends, time_axes
from nbflow.model.dependencies import DependencyKind
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import LedgerState, ReceiptSummary
from nbflow.model.receipts import Partition
from nbflow.model.times import Duration, day_in, seconds
from nbflow.model.values import Unstorable, encode, plain

_RECENT = 7 * 86400
"""For so many seconds after its end, a table's last period may be one that another machine has loaded in part."""


def missing(
    source: str | os.PathLike[str], table: str | None = None, refresh: Duration | None = None, **axes: Any
) -> list[Any]:
    """Return those of the given values that have no partition yet.

        days = nbflow.dates("2024-01-01", "${yyyy-mm-dd-1}")
        nbflow.loop(fetch, nbflow.missing("data/orders", date=days, refresh="3d"))

    A date counts as there only once it was fetched after its end, even if it had no rows.

    Args:
        source: A folder, an fsspec URL, or a database URL.
        table: The table, for a database URL.
        refresh: How long after its end a date must have been fetched, such as `"3d"`, for data that comes late.
        axes: The values that each of the partition's names should have. With several names, the result has dicts.
    """
    place, values, delay = Source(source, table), _values(axes), _delay(refresh)
    asked = place.ask_ledger()  # the driver answers while this process lists
    names, keys = tuple(values), list(itertools.product(*values.values()))
    ends = period_ends(names, keys, _zone())
    if delay and keys and not ends:
        raise NbflowError(
            f"refresh= counts from the end of a date, but the values of {', '.join(names)} are not dates."
        )
    runtime().depends_on(DependencyKind.UNCHECKABLE, "it calls `missing`, whose answer changes with time")
    listing = place.ask(ListPartitions(place.destination, {name: list(texts) for name, texts in values.items()}))
    state = msgspec.convert(asked.result(), LedgerState) if asked else None
    _check_names(listing, state, names)
    fetched = _fetch_times(listing, state, names)
    if doubtful := _doubtful_files(listing, state, values):
        for path in place.ask(FindTruncated(place.destination, {}, list(doubtful))):
            fetched.pop(doubtful[path], None)
    absent = {key for key in keys if key not in fetched or fetched[key] < ends.get(key, -math.inf) + delay}
    absent |= _resumed(state, values, keys)
    found = [key for key in keys if key in absent]
    place.report(listing.data_set.format, (dict(zip(names, key, strict=True)) for key in found))
    return [_item(values, key) for key in found]


def _values(axes: dict[str, Any]) -> dict[str, dict[str, Any]]:
    if not axes:
        raise NbflowError("missing needs the values that should be there, as in missing('data/orders', date=days).")
    values = {name: axis_values(name, given) for name, given in axes.items()}
    if (count := math.prod(map(len, values.values()))) > MOST_ITEMS:
        raise NbflowError(f"These values make {count:,} partitions, and missing takes at most {MOST_ITEMS:,}.")
    return values


def _item(values: dict[str, dict[str, Any]], key: Key) -> Any:
    item = {name: given[text] for (name, given), text in zip(values.items(), key, strict=True)}
    return item if len(item) > 1 else item.popitem()[1]


def _delay(refresh: Duration | None) -> float:
    if refresh and str(refresh).replace(".", "").strip().isdigit() and float(str(refresh)):
        raise NbflowError(f'refresh={refresh!r} has no unit. Write it like "12h" or "3d".')
    return seconds(refresh) if refresh else 0


def _zone() -> tzinfo | None:
    """The logical date's zone. None stands for this machine's, whose offset changes with the season."""
    moment: datetime = runtime().logical_date()
    is_local = not isinstance(moment.tzinfo, ZoneInfo) and moment.utcoffset() == moment.astimezone().utcoffset()
    return None if is_local else moment.tzinfo


def _check_names(listing: Listing, state: LedgerState | None, given: tuple[str, ...]) -> None:
    names = names_if_all_empty(state) if listing.names is None else listing.names
    if names is None:
        return
    check_axes(listing.data_set, given, names)
    if left_out := [name for name in names if name not in given]:
        raise NbflowError(
            f"{listing.data_set} is partitioned by {', '.join(names)}, so missing needs the values of"
            f" {', '.join(left_out)} too, as in {left_out[0]}=[...]."
        )


def _key(partition: Partition, names: tuple[str, ...]) -> Key:
    """Empty for a partition with other names."""
    try:
        return tuple([partition[name] for name in names]) if len(partition) == len(names) else ()
    except KeyError:
        return ()


def _fetch_times(listing: Listing, state: LedgerState | None, names: tuple[str, ...]) -> dict[Key, float]:
    """When each partition that is there was fetched, or a time before that."""
    receipts = {_key(receipt.partition, names): receipt for receipt in (state.receipts if state else ())}
    stored = {_key(each.partition, names): each for each in listing.partitions}
    was_deleted = not listing.exists and any(receipt.stamp for receipt in receipts.values())
    # A fetch that brought no rows may have left nothing but its receipt.
    times = {key: receipt.fetched for key, receipt in receipts.items() if not receipt.stamp and not was_deleted}
    now = time.time()
    for key, each in stored.items():
        if each.unfinished:
            times.pop(key, None)
        else:
            times[key] = min(_fetch_time(each, receipts.get(key)) or now, now)
    if state:  # without a ledger, they would be fetched for ever
        undated = {key for key, each in stored.items() if each.written is None and key not in receipts}
        for key in undated and undated & _last_periods(list(stored), names, now):
            times.pop(key, None)
    return times


def _doubtful_files(listing: Listing, state: LedgerState | None, values: dict[str, dict[str, Any]]) -> dict[str, Key]:
    """The files that may be truncated, each with its partition: those whose size no receipt vouches for.

    Without a receipt, only Parquet on a disk: text may lack its last newline, and a bucket takes whole files only.
    """
    names, receipts = tuple(values), state.receipts if state else []
    stamps = {each.stamp for each in receipts}
    changed = [each for each in listing.partitions if each.files and each.stamp not in stamps]
    sizes = {_key(each.partition, names): each.stamp.partition(":")[0] for each in receipts} if changed else {}
    doubtful: dict[str, Key] = {}
    by_itself = listing.data_set.format == "parquet" and "://" not in listing.data_set.location
    for stored in changed:
        size = sizes.get(key := _key(stored.partition, names))
        if (size != stored.stamp.partition(":")[0] if size else by_itself) and may_hold(stored.partition, values):
            doubtful |= dict.fromkeys(stored.files, key)
    return doubtful


def _fetch_time(stored: StoredPartition, receipt: ReceiptSummary | None) -> float | None:
    if receipt is None:
        return stored.written
    if stored.written is None or receipt.stamp == stored.stamp:
        return receipt.fetched
    # A copy of a file has a new time, but its old rows.
    is_copy = receipt.stamp.partition(":")[0] == stored.stamp.partition(":")[0]
    return min(receipt.fetched, stored.written) if is_copy else stored.written


def _last_periods(stored: list[Key], names: tuple[str, ...], now: float) -> set[Key]:
    """The last stored period of each account or other series, if it has ended recently."""
    last: dict[Key, tuple[float, Key]] = {}
    is_time = time_axes(names, stored)
    for key, end in period_ends(names, stored, _zone()).items():
        series = tuple(text for text, of_time in zip(key, is_time, strict=True) if not of_time)
        last[series] = max(last.get(series, (end, key)), (end, key))
    return {key for end, key in last.values() if end > now - _RECENT}


def _resumed(state: LedgerState | None, values: dict[str, dict[str, Any]], keys: list[Key]) -> set[Key]:
    """What the task's earlier attempts took up. With these in its list again, a resumed loop goes on as it began."""
    if not state or not (state.saved_before or state.owed):
        return set()
    names = tuple(values)
    found = {_key(partition, names) for partition in state.saved_before}
    owed = {msgspec.json.encode(plain(item)) for item in state.owed}
    owed_days = {day_in(plain(item)) for item in state.owed} - {""}
    for key in keys if owed else ():
        try:
            spelled = msgspec.json.encode(plain(encode(_item(values, key))))
        except Unstorable:
            break
        if spelled in owed or (len(key) == 1 and day_in(key[0]) in owed_days):
            found.add(key)
    return found - {_key(receipt.partition, names) for receipt in state.receipts if receipt.is_new}
