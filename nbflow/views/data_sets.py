"""The state of each data set and partition. The terminal, `--json`, the page and notifications all ask here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import msgspec

from nbflow.model.data_sets.series import DAY, gaps, speller
from nbflow.model.data_sets.unusual import Profile, unusual
from nbflow.model.masking import SEALED, is_sealed
from nbflow.model.receipts import UNUSUAL, Partition
from nbflow.model.wording import counted, from_to
from nbflow.store import Store
from nbflow.store.partitions import (
    ADDED_TO,
    DataSetRecord,
    KnownPartition,
    PartitionKey,
    key_of,
)
from nbflow.store.series import Finding, PartitionState, SeriesStore, SeriesSums, names_of
from nbflow.views.text import gist

NEED_A_LOOK = (PartitionState.FAILED, PartitionState.OWED, PartitionState.MISSING, PartitionState.UNUSUAL)
WORDS: dict[str, str] = {PartitionState.OWED: "missing", PartitionState.EXCUSED: "fine"}
"""What people are shown in place of some states."""

_MOST_WARNINGS = 8
_REACH = 91  # how many days, and at least how many partitions, a new one may change the verdict on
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
        sums = {name: sum(getattr(each, name) for each in self.series) for name in SeriesSums._fields[3:]}
        return SeriesSums("", first, last, **sums)


def summarize(store: Store, record: DataSetRecord) -> DataSetSummary:
    """Brings the states of a data set's partitions up to date with the ledger, and returns their sums."""
    derived = SeriesStore(store.database)
    judge(store)
    for series in derived.outdated(record.key):
        with store.database.isolated():
            _update_states(store, record.key, series)
    users = (store.partitions.users(record.key, role) for role in ("writes", "reads"))
    return DataSetSummary(record, derived.sums(record.key), *users)


def state_of(stored: KnownPartition) -> PartitionState | None:
    """A partition's state, or None if nothing but a gap in its series could give it one."""
    if stored.failed_by and not stored.fine:
        return PartitionState.FAILED
    if stored.present:
        return (
            PartitionState.UNUSUAL
            if is_unusual(stored)
            else PartitionState.THERE
            if stored.rows
            else PartitionState.EMPTY
        )
    if stored.fine:
        return PartitionState.EXCUSED
    if stored.owed_by:
        return PartitionState.OWED
    if stored.passed:
        return PartitionState.EMPTY
    return PartitionState.MISSING if stored.wanted else None


def is_unusual(stored: KnownPartition) -> bool:
    return bool(stored.unusual) and not stored.fine


def _update_states(store: Store, data_set: str, series: str) -> None:
    stored = store.partitions.of_series(data_set, series)
    states = {(each.moment, each.label): state_of(each) for each in stored}
    known = [each for each in stored if states[each.moment, each.label]]
    if series and (lacking := gaps([*map(datetime.fromisoformat, dict.fromkeys(each.moment for each in known))])):
        spell = speller([each.partition for each in (*known[:300], *known[-300:])])
        states |= {key_of(data_set, spell(moment))[2:]: PartitionState.MISSING for moment in lacking}
    before = {(each.moment, each.label): each.state for each in stored}
    counts = Counter(states.values())
    sums = SeriesSums(
        series,
        first=known[0].moment if known else "",
        last=known[-1].moment if known else "",
        rows=sum(each.rows or 0 for each in known if each.present),
        partitions=sum(each.present for each in known),
        missing=counts[PartitionState.MISSING] + counts[PartitionState.OWED],
        failed=counts[PartitionState.FAILED],
        unusual=counts[PartitionState.UNUSUAL],
    )
    changes = [(*place, state) for place, state in states.items() if state != before.get(place)]
    derived = SeriesStore(store.database)
    derived.set_states(data_set, sums, changes)
    derived.set_findings(data_set, series, _findings(series, states, stored))


def _findings(
    series: str, states: dict[tuple[str, str], PartitionState | None], stored: list[KnownPartition]
) -> Iterator[Finding]:
    """Groups partitions into findings. Absent ones in a row make one, unless different runs are to blame."""
    details = {(each.moment, each.label): each for each in stored}

    def single(moment: str, label: str, state: PartitionState) -> Finding:
        if each := details.get((moment, label)):
            return finding_of(each._replace(state=state.value))
        return Finding(series, state.value, moment, last=moment, label=label, size=1, run="", task="", unusual="")

    singles = (single(*place, state) for place, state in sorted(states.items()) if state)
    for (state, _), group in groupby(singles, key=lambda each: (each.state, each.run)):
        if series and state in (PartitionState.OWED, PartitionState.MISSING):
            first, *others = group
            yield first._replace(last=others[-1].last if others else first.last, size=1 + len(others))
        elif state in NEED_A_LOOK:
            yield from group


def finding_of(stored: KnownPartition) -> Finding:
    """One partition, with the task that failed to save it, owes it, or else saved it."""
    blamed: dict[str, str] = {PartitionState.FAILED: stored.failed_by, PartitionState.OWED: stored.owed_by}
    run, _, task = blamed.get(stored.state, stored.saved_by).partition("/")
    return Finding(
        stored.series,
        stored.state,
        stored.moment,
        last=stored.moment,
        label=stored.label,
        size=1,
        run=run,
        task=task,
        unusual=stored.unusual,
    )


def mark_fine(store: Store, data_set: str, partitions: Iterable[KnownPartition], *, fine: bool = True) -> int:
    """Marks those of the partitions that need a look as fine, or takes that back. Returns how many there were."""
    chosen = [each for each in partitions if (each.state in NEED_A_LOOK if fine else each.fine)]
    for each in chosen:
        store.partitions.set_fine(each.key(data_set), fine)
    store.database.flush()
    return len(chosen)


def as_json(store: Store, summary: DataSetSummary) -> dict[str, Any]:
    """What `nbflow data --json` says of a data set."""
    total, listed = summary.total, defaultdict[str, list[Partition]](list)
    for each in store.partitions.of_data_set(summary.record.key):
        if each.state != PartitionState.THERE:
            partition = {name: shown(text) for name, text in each.partition.items()}
            listed[PartitionState.MISSING if each.state == PartitionState.OWED else each.state].append(partition)
            if each.state == PartitionState.UNUSUAL and not each.rows:
                listed[PartitionState.EMPTY].append(partition)
    return {
        "source": summary.name,
        "rows": total.rows,
        "partitions": total.partitions,
        **{
            state.value: listed[state]
            for state in (PartitionState.MISSING, PartitionState.FAILED, PartitionState.UNUSUAL, PartitionState.EMPTY)
        },
        "first": spell_moment(total.first) or None,
        "last": spell_moment(total.last) or None,
        "written_by": summary.written_by,
        "read_by": summary.read_by,
    }


def headline(summary: DataSetSummary) -> str:
    """A data set's size, span and problems, in a sentence or two."""
    total, words = summary.total, counted(summary.total.rows, "row")
    if total.first or total.partitions > 1:
        words += f" in {counted(total.partitions, 'partition')}"
    if total.first:
        words += f", {_spell_span(total.first, total.last)}"
    if len(summary.series) > 1 and (names := names_of(summary.series[-1].series)):
        words += f", for {len(summary.series):,} values of {' and '.join(names)}"
    counts = {"failed": total.failed, "missing": total.missing, "unusual": total.unusual}
    problems = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    return f"{words}. {problems}." if problems else f"{words}."


def explain(store: Store, finding: Finding) -> str:
    """Why a finding needs a look, as a sentence without its full stop."""
    if finding.state == PartitionState.UNUSUAL:
        return finding.unusual
    if finding.state == PartitionState.MISSING:
        return "Saved once, but no longer there" if finding.run else "Never saved"
    task = store.tasks.get(finding.task)
    if finding.state == PartitionState.FAILED:
        return gist(task.error) if task and task.error else f"Failed in run {finding.run}"
    root = store.tasks.get(finding.run)
    if root and (root.status.active or root.retrying):
        return f"Run {finding.run} is under way"
    return f"Run {finding.run} stopped before this"


def span(finding: Finding) -> str:
    """The finding's first and last moment, or its partition if that has no time."""
    if not finding.first:
        return title(finding.partition)
    return _spell_span(finding.first, finding.last)


def _spell_span(first: str, last: str) -> str:
    return from_to(spell_moment(first), spell_moment(last))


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
            min((first - DAY * steps).isoformat(), store.partitions.step(data_set, series, span[0], steps=-steps)),
            max((last + DAY * steps).isoformat(), store.partitions.step(data_set, series, span[1], steps=steps)),
        )

    there = list(store.partitions.profiles(data_set, series, widened(2 * _REACH)))
    moments = [datetime.fromisoformat(stored.moment) for stored, _ in there]
    period = _period(moments)
    profiles = [
        Profile(moment, stored.rows or 0, _decode_nulls(nulls), partial=_is_partial(stored, moment + period))
        for moment, (stored, nulls) in zip(moments, there, strict=True)
    ]
    (first, last), found = widened(_REACH), []
    for (stored, _), reasons in zip(there, unusual(profiles), strict=True):
        if first <= stored.moment <= last and (words := _listed(reasons)) != stored.unusual:
            key = stored.key(data_set)
            store.partitions.set_unusual(key, words)
            if not stored.unusual:
                found.append(key)
    return found


def _period(moments: Sequence[datetime]) -> timedelta:
    """The length of time that each partition stands for."""
    spacing = min((after - before for before, after in pairwise(moments)), default=DAY)
    return spacing if spacing >= 28 * DAY and moments[0].day == 1 else min(spacing, DAY)


def _is_partial(stored: KnownPartition, end: datetime) -> bool:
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
    return SEALED.sub(r"[secret:\1]", text) if is_sealed(text) else text


def title(partition: Partition) -> str:
    return shown("/".join(f"{name}={value}" for name, value in partition.items())) or "(all of it)"


def series_title(series: str) -> str:
    return title(names) if (names := names_of(series)) else ""


def spell_moment(moment: str) -> str:
    return moment.removesuffix("T00:00:00").removesuffix(":00").replace("T", " ")
