"""The state of each data set and partition. The terminal, `--json`, the page and notifications all ask here."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

import msgspec

from nbflow.model.receipts import UNUSUAL, Partition
from nbflow.model.series import DAY, gaps, speller
from nbflow.model.unusual import Profile, unusual
from nbflow.store import Store
from nbflow.store.partitions import ADDED_TO, DataSetRecord, PartitionKey, SeriesSums, State, StoredPartition, key_of

_MOST_WARNINGS = 8
_REACH = 91  # how many days, and at least how many partitions, a new one may change the verdict on
_SEALED = re.compile(r"\[sealed:([^\]:]*):[0-9a-f]{20}\]")
_decode_nulls = msgspec.json.Decoder(dict[str, float]).decode


class DataSetSummary(NamedTuple):
    record: DataSetRecord
    series: list[SeriesSums]
    written_by: list[str]
    read_by: list[str]

    @property
    def name(self) -> str:
        return shown(self.record.name)

    @property
    def total(self) -> SeriesSums:
        first = min((each.first for each in self.series if each.first), default="")
        last = max((each.last for each in self.series), default="")
        return SeriesSums("", first, last, *(sum(each[field] for each in self.series) for field in range(3, 8)))  # type: ignore[misc]


def summarize(store: Store, record: DataSetRecord) -> DataSetSummary:
    """Brings the states of a data set's partitions up to date with the ledger, and returns their sums."""
    partitions = store.partitions
    judge(store)
    for series in partitions.outdated(record.key):
        with store.database.isolated():
            _update_states(store, record.key, series)
    users = (partitions.users(record.key, role) for role in ("writes", "reads"))
    return DataSetSummary(record, partitions.series(record.key), *users)


def state_of(stored: StoredPartition) -> State | None:
    """A partition's state, or None if nothing but a gap in its series could give it one."""
    if stored.failed_by and not stored.fine:
        return State.FAILED
    if stored.present:
        return State.UNUSUAL if is_unusual(stored) else State.THERE if stored.rows else State.EMPTY
    if stored.fine:
        return State.EXCUSED
    if stored.owed_by:
        return State.OWED
    if stored.passed:
        return State.EMPTY
    return State.MISSING if stored.wanted else None


def is_unusual(stored: StoredPartition) -> bool:
    return bool(stored.unusual) and not stored.fine


def _update_states(store: Store, data_set: str, series: str) -> None:
    stored = store.partitions.of_series(data_set, series)
    states = {(each.moment, each.label): state_of(each) for each in stored}
    known = [each for each in stored if states[each.moment, each.label]]
    if series and (lacking := gaps([*map(datetime.fromisoformat, dict.fromkeys(each.moment for each in known))])):
        spell = speller([each.partition for each in (*known[:300], *known[-300:])])
        states |= {key_of(data_set, spell(moment))[2:]: State.MISSING for moment in lacking}
    before = {(each.moment, each.label): each.state for each in stored}
    counts = Counter(states.values())
    sums = SeriesSums(
        series,
        first=known[0].moment if known else "",
        last=known[-1].moment if known else "",
        rows=sum(each.rows or 0 for each in known if each.present),
        partitions=sum(each.present for each in known),
        missing=counts[State.MISSING] + counts[State.OWED],
        failed=counts[State.FAILED],
        unusual=counts[State.UNUSUAL],
    )
    changes = [(*place, state) for place, state in states.items() if state != before.get(place)]
    store.partitions.set_states(data_set, sums, changes)


def judge(store: Store) -> list[PartitionKey]:
    """Compares the newly saved partitions, and those near them, with their series. Returns the newly unusual ones."""
    found: list[PartitionKey] = []
    for data_set, series, first, last in store.partitions.unjudged():
        with store.database.isolated():
            if series:
                found += _judge_series(store, data_set, series, span=(first, last))
            store.partitions.set_judged(data_set, series)
    return found


def _judge_series(store: Store, data_set: str, series: str, *, span: tuple[str, str]) -> list[PartitionKey]:
    def widened(steps: int) -> tuple[str, str]:
        first, last = (datetime.fromisoformat(moment) for moment in span)
        return (
            min((first - DAY * steps).isoformat(), store.partitions.step(data_set, series, span[0], -steps)),
            max((last + DAY * steps).isoformat(), store.partitions.step(data_set, series, span[1], steps)),
        )

    rows = list(store.partitions.profiles(data_set, series, *widened(2 * _REACH)))
    moments = [datetime.fromisoformat(stored.moment) for stored, _ in rows]
    period = _period(moments)
    profiles = [
        Profile(moment, stored.rows or 0, _decode_nulls(nulls), _is_partial(stored, moment + period))
        for moment, (stored, nulls) in zip(moments, rows, strict=True)
    ]
    (first, last), found = widened(_REACH), []
    for (stored, _), reasons in zip(rows, unusual(profiles), strict=True):
        if first <= stored.moment <= last and (words := _listed(reasons)) != stored.unusual:
            key = PartitionKey(data_set, series, stored.moment, stored.label)
            store.partitions.set_unusual(key, words)
            if not stored.unusual:
                found.append(key)
    return found


def _period(moments: Sequence[datetime]) -> timedelta:
    """How long the time is that each partition stands for."""
    spacing = min((after - before for before, after in pairwise(moments)), default=DAY)
    return spacing if spacing >= 28 * DAY and moments[0].day == 1 else min(spacing, DAY)


def _is_partial(stored: StoredPartition, end: datetime) -> bool:
    return stored.stamp == ADDED_TO or (stored.saved is not None and datetime.fromtimestamp(stored.saved) < end)


def _listed(reasons: list[str], most: int = 4) -> str:
    more = [f"and {len(reasons) - most} more"] if len(reasons) > most else []
    return "; ".join([*reasons[:most], *more])


def warnings_of_run(store: Store, run: str) -> Iterator[str]:
    """A line for each unusual partition that the run saved, or that its saves have shown to be so."""
    keys = sorted({*judge(store), *store.partitions.unusual_of_run(run)})
    flagged = [(key, stored) for key in keys if (stored := store.partitions.get(key)) and is_unusual(stored)]
    names = {record.key: record.name for record in store.partitions.data_sets()} if flagged else {}
    for key, stored in flagged[:_MOST_WARNINGS]:
        yield f"{UNUSUAL}{shown(names[key.data_set])} {title(stored.partition)}: {stored.unusual}."
    if len(flagged) > _MOST_WARNINGS:
        yield f"{UNUSUAL}{len(flagged) - _MOST_WARNINGS:,} more partitions, which `nbflow data` lists."


def shown(text: str) -> str:
    """A stored name or value for people: a sealed secret is masked."""
    return _SEALED.sub(r"[secret:\1]", text) if "[sealed:" in text else text


def title(partition: Partition) -> str:
    return shown("/".join(f"{name}={value}" for name, value in partition.items())) or "(all of it)"


def spell_moment(moment: str) -> str:
    return moment.removesuffix("T00:00:00").removesuffix(":00").replace("T", " ")
