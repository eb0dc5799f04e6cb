"""The button that repairs one finding of a data set: a redo, a resume, a backfill or a filled-in form."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import msgspec

from nbflow.model.data_sets.series import TIME_NAME, read_moment
from nbflow.model.date_tokens import expand
from nbflow.model.errors import NbflowError
from nbflow.model.masking import is_sealed
from nbflow.model.tasks import Run, Task, day_of
from nbflow.model.wording import counted
from nbflow.scheduler.unfilled import slots_to_fill
from nbflow.store import Store
from nbflow.store.partitions import PartitionKey
from nbflow.store.series import Finding, PartitionState, SeriesStore, names_of
from nbflow.views.data_sets import DataSetSummary, shown
from nbflow.web.calendar.months import Button
from nbflow.web.forms import PREFIX, Form, typed_for

_START = re.compile(r"(^|_)(start|from|first|begin|since)", re.IGNORECASE)
_END = re.compile(r"(^|_)(end|to|last|until|stop)($|_|da)", re.IGNORECASE)
_PROBE = datetime(2001, 3, 15)  # a logical date, to see what date tokens make of it
_LONGEST_LIST = 200  # dates in an address
_MOST_DAYS_BACK = 31


def redo_button(task: str, what: str, *, count: int = 1, noun: str = "date") -> Button:
    label = f"Redo this {noun}" if count == 1 else f"Redo {counted(count, noun)}"
    return Button(label, f"/tasks/{task}/resume", {"redo": what})


def resume_button(run: str, count: int, noun: str = "date") -> Button:
    """The count is of what the run had begun. Code that it never reached, like a `for`'s next round, adds to it."""
    return Button(f"Resume, for at least {counted(count, noun)}", f"/tasks/{run}/resume", {})


def backfill_button(store: Store, schedule: str, *, first: datetime, last: datetime) -> tuple[Button, int] | None:
    """Fills the schedule's slots of those days. Also returns how many there are."""
    days = {"from": str(first.date()), "to": str(last.date())}
    with suppress(NbflowError):  # the schedule has left nbflow.toml
        if slots := slots_to_fill(store, schedule, *days.values()):
            noun = "date" if len(slots) <= (last - first).days + 1 else "slot"
            label = f"Backfill {counted(len(slots), noun)}"
            return Button(label, "/schedules/fill", {"name": schedule, **days}), len(slots)
    return None


class _Example(NamedTuple):
    """How a run that saves to the data set is started."""

    source: str
    like: Run | None
    schedule: str | None
    texts: dict[str, str]  # each parameter, as a form shows it
    days_back: int | None  # from its logical date to the date that it saved


class RepairButtons:
    def __init__(self, store: Store, summary: DataSetSummary) -> None:
        self._store = store
        self._summary = summary
        self._key = summary.record.key
        self._form = cache(lambda source: Form(store.project, source))

    def button(self, finding: Finding) -> Button | None:
        run, noun = self._store.runs.get(finding.run), "date" if finding.first else "partition"
        if run and not run.by_hand:
            if finding.state == PartitionState.OWED and self._store.runs.is_unfinished(run.id):
                return resume_button(run.id, SeriesStore(self._store.database).count_left(run.id), noun)
            task = self._store.tasks.get(finding.task) if finding.size == 1 else None
            if task and (count := self._dates_of(task, finding)):
                # A task without a date may save much else besides.
                return redo_button(
                    task.id, task.id, count=count, noun=noun if finding.first or count > 1 else str(task.kind)
                )
        if self.why_passed_over(finding):
            return None
        with suppress(NbflowError):  # its notebook is gone, or lies outside the project
            if example := self._example(finding):
                return self._backfill(example, finding) or self._start(example, finding)
        return None

    def why_passed_over(self, finding: Finding) -> str:
        """Why a new run would leave the partition as it is: it fetches only what `missing` returns. Else ""."""
        partitions, writers = self._store.partitions, self._summary.written_by
        if completers := partitions.users(self._key, "completes"):
            is_there = finding.state in (PartitionState.UNUSUAL, PartitionState.THERE, PartitionState.EMPTY)
            if is_there and set(writers) <= set(completers):
                return "Its notebook fetches only what is missing, so delete it to have it fetched again"
            return ""
        # The run's own file may loop over `missing`, and leave the saving to a subtask.
        for sources in (writers, partitions.users(self._key, "starts")):
            others = [
                partitions.completed_with(each, finding.series, first=finding.first, last=finding.last)
                for each in sources
            ]
            if others and all(others):
                name = shown(others[0][0])
                return f"Its notebook fetches only what {name} lacks, so delete it there to have it fetched again"
        return ""

    def _dates_of(self, task: Task, finding: Finding) -> int:
        """How many dates a redo of the task fetches, or 0 if that is not known."""
        if day_of(task):
            return 1
        if finding.state == PartitionState.FAILED:
            return self._store.partitions.count_failed(f"{task.run}/{task.id}")
        stored = self._store.partitions.get(PartitionKey(self._key, finding.series, finding.first, label=finding.label))
        return int(not finding.first or (stored is not None and stored.rows == task.rows))

    def _example(self, finding: Finding) -> _Example | None:
        partitions, runs = self._store.partitions, self._store.runs
        near = partitions.nearest_saved(self._key, finding.series, finding.first)
        saver = runs.get_even_if_cleaned(near.saved_by.partition("/")[0]) if near else None
        run = runs.get_even_if_cleaned(finding.run) or saver
        source = run.source if run else next(iter(partitions.users(self._key, "starts")), None)
        if not source or (run and run.chain):
            return None
        texts = {field.name: field.preset for field in self._form(source).fields}
        schedule = run.schedule if run else next(iter(partitions.users(self._key, "schedules")), None)
        if not run and (config := self._store.project.settings().schedules.get(schedule or "")):
            texts |= {name: value for name, value in config.params.items() if isinstance(value, str)}
        days_back = None
        if saver and near and near.moment:
            days_back = (saver.moment.date() - datetime.fromisoformat(near.moment).date()).days
        days_back = days_back if days_back in range(_MOST_DAYS_BACK) else None
        like = runs.get(run.id) if run else None
        return _Example(source, like, schedule, texts=texts | (typed_for(run) if run else {}), days_back=days_back)

    def _backfill(self, example: _Example, finding: Finding) -> Button | None:
        """Only if each slot loads one of the dates, and none has been dealt with."""
        if not example.schedule or not finding.first:
            return None
        tokens = [text for text in example.texts.values() if "${" in text]
        offsets = {(_PROBE - found[0]).days for text in tokens if (found := read_moment(expand(text, _PROBE)))}
        if len(offsets) > 1 or (days_back := offsets.pop() if offsets else example.days_back) is None:
            return None
        first, last = (
            datetime.fromisoformat(moment) + timedelta(days_back) for moment in (finding.first, finding.last)
        )
        button, slots = backfill_button(self._store, example.schedule, first=first, last=last) or (None, 0)
        return button if slots == finding.size else None

    def _start(self, example: _Example, finding: Finding) -> Button:
        label, typed = self._typed_dates(example, finding) if finding.first else ("Start a run", {})
        fields = {"notebook": example.source, **({"like": example.like.id} if example.like else {})}
        if not example.like:  # what its schedule passes, or a cleaned run was given
            presets = {field.name: field.preset for field in self._form(example.source).fields}
            fields |= {PREFIX + name: text for name, text in example.texts.items() if text != presets.get(name, text)}
        names = names_of(finding.series) if finding.first else finding.partition
        fields |= {PREFIX + name: text for name, text in _narrowed(example.texts, names).items()}
        return Button(f"{label}…", "/start", fields | typed, method="get")

    def _typed_dates(self, example: _Example, finding: Finding) -> tuple[str, dict[str, str]]:
        """The button's label, and the fields that name the finding's dates."""
        first, last = datetime.fromisoformat(finding.first), datetime.fromisoformat(finding.last)
        formats = {
            name: found[1] for name, text in example.texts.items() if (found := read_moment(expand(text, _PROBE)))
        }
        one = "Fetch this date" if finding.size == 1 else f"Fetch the first of {counted(finding.size, 'date')}"
        starts, ends = ([name for name in formats if pattern.search(name)] for pattern in (_START, _END))
        if starts and ends:
            span = {starts[0]: first.strftime(formats[starts[0]]), ends[0]: last.strftime(formats[ends[0]])}
            one_a_day = first.time() == last.time() and "%H" not in formats[starts[0]]
            count = finding.size if one_a_day else (last.date() - first.date()).days + 1
            return f"Fetch {counted(count, 'date')}", _prefixed(span)
        for name, text in example.texts.items():
            if len(members := _members(text)) > 1 and (found := read_moment(members[0])):
                absent = self._store.partitions.of_series(
                    self._key, finding.series, first=finding.first, last=finding.last
                )
                days = [datetime.fromisoformat(each.moment).strftime(found[1]) for each in absent[:_LONGEST_LIST]]
                return f"Fetch {counted(len(days), 'date')}", _prefixed({name: _joined(days, like=text)})
        named = [name for name in formats if name not in starts and (len(formats) == 1 or TIME_NAME.fullmatch(name))]
        if named:
            return one, _prefixed({named[0]: first.strftime(formats[named[0]])})
        is_absent = finding.state in (PartitionState.FAILED, PartitionState.OWED, PartitionState.MISSING)
        writer_also_reads = any(source in self._summary.read_by for source in self._summary.written_by)
        if is_absent and writer_also_reads and (wanted := self._store.partitions.count_wanted(self._key)):
            return f"Fetch what is missing, {counted(wanted, 'date')}", {}
        if example.days_back is not None and not formats:
            return one, {"date": str(first.date() + timedelta(example.days_back))}
        return "Start a run", {}


def _narrowed(texts: dict[str, str], names: dict[str, str]) -> dict[str, str]:
    """The parameters that choose one account, or list several, set to the finding's own."""
    narrowed = {}
    for axis, value in names.items():
        if is_sealed(value):
            continue
        if axis in texts:
            narrowed[axis] = value
        for name, text in texts.items():
            if len(members := _members(text)) > 1 and value in members:
                narrowed[name] = _joined([value], like=text)
    return narrowed


def _members(text: str) -> list[str]:
    """The members of a JSON list, or of text with commas."""
    with suppress(msgspec.DecodeError):
        return [str(member) for member in msgspec.json.decode(text, type=list[str | int])]
    return [member.strip() for member in text.split(",")]


def _joined(members: list[str], *, like: str) -> str:
    if not like.startswith("["):
        return ",".join(members)
    return msgspec.json.encode(members).decode() if '"' in like else f"[{', '.join(members)}]"


def _prefixed(texts: dict[str, str]) -> dict[str, str]:
    return {PREFIX + name: text for name, text in texts.items()}
