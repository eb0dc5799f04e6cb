"""The calendar of a schedule's slots, or of a notebook that loops over dates without saving them as partitions."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby

from nbflow.model.data_sets.series import gaps
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import LoopTask
from nbflow.model.wording import counted, from_to
from nbflow.scheduler.schedules import read_schedules
from nbflow.scheduler.timetable import Timetable
from nbflow.store import Store
from nbflow.store.calendar import SCHEDULE, Calendar, DayResult
from nbflow.views.text import gist
from nbflow.web.calendar.buttons import backfill_button, redo_button, resume_button
from nbflow.web.calendar.months import PROBLEMS_LISTED, Day, Months, Problem, Window
from nbflow.web.visitor import is_owner, url

_PROBLEM_STATES = ("failed", "cancelled", "missing")
_STOPPED_RUNS = 20  # how many of the latest are looked at


class RunCalendar:
    def __init__(
        self, store: Store, series: str, *, start: date | None, around: date | None, problems_skipped: int
    ) -> None:
        self._store = store
        self._calendar = Calendar(store.database)
        self._schedule = series.removeprefix(SCHEDULE) if series.startswith(SCHEDULE) else ""
        self._timetable = timetable = _timetable(store, self._schedule)
        ends = [*(self._calendar.span(series) or ())]
        if timetable:
            ends += [timetable.moment(slot).date() for slot in self._calendar.slot_span(self._schedule)]
        span = (min(ends), max(ends)) if ends else (date.today(), date.today())
        window = Window.of(span, start, around)
        self._results = self._calendar.latest(series, window.first, window.last)
        days = {iso: _day(result) for iso, result in self._results.items()}
        for iso in self._missing(max(span[0], window.first), min(span[1], window.last)):
            if iso not in days or days[iso].state not in _PROBLEM_STATES:
                days[iso] = days.get(iso, Day(""))._replace(state="missing")
        self.months = Months(window, days)
        stretches = sorted(_stretches(days), key=lambda each: _PROBLEM_STATES.index(each[0]))
        self._listed = stretches[problems_skipped : problems_skipped + PROBLEMS_LISTED]
        self._is_first_page = not problems_skipped
        self.has_more_problems = len(stretches) > problems_skipped + PROBLEMS_LISTED

    def _missing(self, first: date, last: date) -> Iterator[str]:
        """The days with a missed slot or none that ran, or else the gaps in the rhythm of the results."""
        if not (timetable := self._timetable):
            if len(self._results) <= (last - first).days:
                yield from (str(moment.date()) for moment in gaps(sorted(map(datetime.fromisoformat, self._results))))
            return
        unrun = _due(timetable, first, last).difference(self._results)
        if unrun:
            settled = self._calendar.settled_slots(
                self._schedule, *(_midnight(timetable, day) for day in (first, last + timedelta(1)))
            )
            yield from unrun.difference(str(timetable.moment(slot).date()) for slot in settled)
        while slot := self._calendar.next_missed(self._schedule, _midnight(timetable, first)):
            if (day := timetable.moment(slot).date()) > last:
                return
            yield str(day)
            first = day + timedelta(1)

    @property
    def problems(self) -> list[Problem]:
        stopped = list(self._stopped_runs()) if self._is_first_page and not self._schedule else []
        problems = [*stopped, *(self._problem(*stretch) for stretch in self._listed)]
        return problems if is_owner() else [problem._replace(buttons=[]) for problem in problems]

    def _problem(self, state: str, days: list[str]) -> Problem:
        title = from_to(days[0], days[-1])
        task = self._store.tasks.get(self._results[days[0]].task) if state != "missing" else None
        if task:
            redo = redo_button(task.id, task.id if self._schedule else days[0])
            return Problem(
                state, title, url(f"/tasks/{task.id}"), why=gist(task.error) if task.error else "", buttons=[redo]
            )
        first, last = datetime.fromisoformat(days[0]), datetime.fromisoformat(days[-1])
        found = backfill_button(self._store, self._schedule, first=first, last=last) if self._timetable else None
        why = "Not run" if state == "missing" else "Its run has been cleaned away"
        return Problem(state, title, "", why=why, buttons=[found[0]] if found else [], size=len(days))

    def _stopped_runs(self) -> Iterator[Problem]:
        """The items that never started have no result, so only their loop knows of them."""
        examples = {result.run: result.task for result in self._results.values()}
        for status in ("cancelled", "failed"):
            for run in self._store.runs.newest(status=status, by_hand=False, limit=_STOPPED_RUNS):
                item = self._store.tasks.get(examples[run.id]) if run.id in examples else None
                loop = self._store.tasks.get(str(item.parent)) if item else None
                if isinstance(loop, LoopTask) and (left := (loop.total or 0) - sum(loop.counts.values())) > 0:
                    to_run = left + sum(count for status, count in loop.counts.items() if not status.ok)
                    title, why = f"{counted(left, 'date')} of {loop.name}", f"Run {run.id} stopped before these"
                    yield Problem(
                        "missing", title, url(f"/tasks/{loop.id}"), why=why, buttons=[resume_button(run.id, to_run)]
                    )


def _day(result: DayResult) -> Day:
    return Day("empty" if result.empty else result.status, result.rows, url(f"/tasks/{result.task}"))


def _stretches(days: dict[str, Day]) -> Iterator[tuple[str, list[str]]]:
    """Each day that has a problem, latest first. Missing days in a row come as one list."""
    for state, group in groupby(sorted(days, reverse=True), key=lambda iso: days[iso].state):
        if state == "missing":
            yield state, list(group)[::-1]
        elif state in _PROBLEM_STATES:
            yield from ((state, [iso]) for iso in group)


def _timetable(store: Store, schedule: str) -> Timetable | None:
    with suppress(NbflowError, KeyError):  # the schedules page says what is wrong with the file
        if schedule:
            return read_schedules(store.project.settings())[schedule].timetable
    return None


def _midnight(timetable: Timetable, day: date) -> int:
    return timetable.instant(datetime.combine(day, time()))


@lru_cache(maxsize=256)
def _due(timetable: Timetable, first: date, last: date) -> frozenset[str]:
    due = set()
    while (day := timetable.moment(timetable.after(_midnight(timetable, first) - 1)).date()) <= last:
        due.add(day.isoformat())
        first = day + timedelta(1)
    return frozenset(due)
