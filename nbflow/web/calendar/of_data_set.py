"""The calendar of a data set: one of its series at a time."""

import time
from datetime import date
from functools import cached_property
from typing import NamedTuple
from urllib.parse import urlencode

from starlette.exceptions import HTTPException

from nbflow.driver.data_sets.reconciler import Reconciler
from nbflow.model.errors import NbflowError
from nbflow.model.locations import on_disk
from nbflow.model.wording import counted
from nbflow.store import Store
from nbflow.store.partitions import DataSetRecord, KnownPartition
from nbflow.store.series import GRAVEST_FIRST, DaySums, Finding, PartitionState, SeriesStore, SeriesSums
from nbflow.views import data_sets
from nbflow.web.calendar.buttons import RepairButtons, resume_button
from nbflow.web.calendar.months import PROBLEMS_LISTED, Button, Day, Months, Problem, Window
from nbflow.web.visitor import is_owner, url

DATA = "data:"
"""Before a data set's name, in the address of its calendar."""

SERIES_LISTED, PARTITIONS_LISTED = 12, 100
MOST_COMPARED = 5000
"""Up to this many partitions on the local disk, each visit compares the data set with its destination."""

_PAUSE = 0.002  # seconds for each partition, between two such comparisons
_WORDS: dict[str, str] = data_sets.WORDS | {PartitionState.THERE: "saved"}


class Choice(NamedTuple):
    """What the address asks for."""

    series: str | None = None
    start: date | None = None
    day: date | None = None
    problems_skipped: int = 0
    series_skipped: int | None = None


def calendar_link(name: str, series: str = "", day: str = "") -> str:
    asked = {"of": DATA + name, "in": series, "day": day[:10]}
    return url("/calendar?") + urlencode({key: value for key, value in asked.items() if value})


class DataCalendar:
    def __init__(self, store: Store, record: DataSetRecord, choice: Choice) -> None:
        self._store = store
        self._derived = SeriesStore(store.database)
        self._key = record.key
        self._choice = choice
        self.name = record.name
        self.summary = data_sets.summarize(store, record)
        self.checked = store.partitions.checked(record.key)
        self.unreachable = ""
        local = on_disk(record.data_set.location)
        size = self.summary.total.partitions
        self.compares_itself = bool(local and not local.scheme.startswith("duckdb") and size <= MOST_COMPARED)
        if self.compares_itself and time.time() - (self.checked or 0) > size * _PAUSE:
            self._compare(record)
        self.headline = data_sets.headline(self.summary)
        self._active = {run.id for run in store.runs.newest(active=True)}
        self._repairs = RepairButtons(store, self.summary)
        skip = choice.problems_skipped
        self._findings = self._derived.findings(record.key, choice.series, limit=PROBLEMS_LISTED + 1, skip=skip)
        self.has_more_problems = len(self._findings) > PROBLEMS_LISTED
        self.series = self._chosen_series()

    def _compare(self, record: DataSetRecord) -> None:
        try:
            Reconciler(self._store).compare(record)
        except NbflowError as problem:
            self.unreachable = str(problem)
        self.summary = data_sets.summarize(self._store, record)

    def _chosen_series(self) -> SeriesSums | None:
        """The one that was asked for, or else that of the gravest finding."""
        known = {each.series: each for each in self.summary.series}
        if self._choice.series is not None and self._choice.series not in known:
            raise HTTPException(404, f"{self.summary.name} has no partitions of {self._choice.series}.")
        if self._choice.series is not None:
            return known[self._choice.series]
        gravest = self._derived.findings(self._key, limit=1)
        return (
            known.get(gravest[0].series) if gravest else max(known.values(), key=lambda each: each.last, default=None)
        )

    @cached_property
    def series_page(self) -> tuple[int, list[SeriesSums]]:
        """How many series come before those that are listed, and those. The ones with problems are first."""
        ordered = sorted(self.summary.series, key=lambda each: not each.problems)
        skipped = self._choice.series_skipped
        if skipped is None:
            skipped = ordered.index(self.series) // SERIES_LISTED * SERIES_LISTED if self.series else 0
        return skipped, ordered[skipped : skipped + SERIES_LISTED]

    @cached_property
    def months(self) -> Months | None:
        if not (series := self.series) or not series.first:
            return None
        span = (date.fromisoformat(series.first[:10]), date.fromisoformat(series.last[:10]))
        gravest = next((each for each in self._findings if each.series == series.series), None)
        around = self._choice.day or (date.fromisoformat(gravest.first[:10]) if gravest else None)
        window = Window.of(span, self._choice.start, around)
        link = f"{calendar_link(self.name, series.series)}&from={window.first}&day="
        sums = self._derived.days(self._key, series.series, first=str(window.first), last=str(window.last))
        days = {each.day: Day(self._state_of_day(each), each.rows, link + each.day) for each in sums}
        return Months(window, days, str(self._choice.day))

    def _state_of_day(self, day: DaySums) -> str:
        state = min(day.states.split(","), key=GRAVEST_FIRST.index) if "," in day.states else day.states
        if day.owed_by and day.owed_by.partition("/")[0] in self._active:
            return "pending"
        return _WORDS.get(state, state)

    @property
    def problems(self) -> list[Problem]:
        listed = self._findings[:PROBLEMS_LISTED]
        owing = {each.run for each in listed if each.state == PartitionState.OWED}  # those have the button already
        failed = dict.fromkeys(
            each.run for each in listed if each.state == PartitionState.FAILED and each.run not in owing
        )
        return [*filter(None, map(self._whole_run, failed)), *map(self._problem, listed)]

    def _whole_run(self, id: str) -> Problem | None:
        """One entry for a run that has left several partitions, ahead of theirs."""
        run, count = self._store.runs.get(id), self._derived.count_left(id)
        if not run or run.by_hand or id in self._active or count < 2 or not is_owner():
            return None
        return Problem("failed", f"Run {id}", url(f"/runs/{id}"), why="", buttons=[resume_button(id, count)])

    @property
    def chosen(self) -> list[Problem]:
        """The partitions of the chosen day, or those of a series that has no dates."""
        if not self.series or (self.series.first and not self._choice.day):
            return []
        first, last = (str(self._choice.day), f"{self._choice.day}U") if self.series.first else ("", "")
        found = self._store.partitions.of_series(
            self._key, self.series.series, first=first, last=last, limit=PARTITIONS_LISTED
        )
        return [self._described(each) for each in found if each.state]

    def _described(self, stored: KnownPartition) -> Problem:
        finding = data_sets.finding_of(stored)
        problem = self._problem(finding)
        when = f", saved {time.strftime('%Y-%m-%d %H:%M', time.localtime(stored.saved))}" if stored.saved else ""
        facts = (
            [counted(stored.rows or 0, "row") + (when or ", not saved by a run of this project")]
            if stored.present
            else []
        )
        if stored.fine:
            facts.append(f"Marked as fine{stored.unusual and f': {stored.unusual}'}")
            problem.buttons.append(self._marking(finding, "Not fine", fine=False))
        elif stored.state == PartitionState.EMPTY and not stored.present:
            facts.append("Its task succeeded without saving")
        link = url(f"/tasks/{finding.task}") if self._store.tasks.get(finding.task) else ""
        return problem._replace(why=". ".join(filter(None, [*facts, problem.why])), link=link)

    def _problem(self, finding: Finding) -> Problem:
        needs_a_look, is_active = finding.state in data_sets.NEED_A_LOOK, finding.run in self._active
        buttons, why = [], data_sets.explain(self._store, finding) if needs_a_look else ""
        if is_owner() and not is_active:
            buttons = [*filter(None, [self._repairs.button(finding)])]
            if needs_a_look and not buttons and (advice := self._repairs.why_passed_over(finding)):
                why = ". ".join(filter(None, [why, advice]))
            buttons += [self._marking(finding, "Mark as fine", fine=True)] if needs_a_look else []
        return Problem(
            state="pending"
            if is_active and finding.state == PartitionState.OWED
            else _WORDS.get(finding.state, finding.state),
            title=data_sets.span(finding),
            link=calendar_link(self.name, finding.series, finding.first),
            why=why,
            buttons=buttons,
            where=data_sets.series_title(finding.series),
            size=finding.size,
        )

    def _marking(self, finding: Finding, label: str, *, fine: bool) -> Button:
        fields = {"of": DATA + self.name, "in": finding.series, "first": finding.first, "last": finding.last}
        fields |= {"label": finding.label if finding.size == 1 else "", "fine": "true" if fine else "false"}
        return Button(label, "/calendar/fine", fields)
