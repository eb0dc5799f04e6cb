"""How each date of a loop or a schedule went, across runs. For the dates of a data set, see `partitions`.

The table `dated` has a row for each task that stands for a date, and `days` has their sums for each date and run.
`CalendarWriter` keeps both up to date, so that each query of `Calendar` is a few index look-ups.
"""

import sqlite3
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from nbflow.model.keys import digest
from nbflow.model.tasks import Status, Task, day_of
from nbflow.store.database import Database

NOTEBOOK, SCHEDULE = "notebook:", "schedule:"
"""A series is one of these and a name: the dated items of a notebook, or the runs of a schedule."""

SCHEDULE_OF_RUN = "json_extract(CAST(record AS TEXT), '$.schedule')"  # the indexes serve only this very spelling

_WORST_FIRST = (Status.FAILED, Status.CANCELLED, Status.RUNNING, Status.PENDING, Status.SUCCEEDED, Status.SKIPPED)
_GRAVITY = {status: gravity for gravity, status in enumerate(_WORST_FIRST)}  # stored, so the numbers never change

_WORST = "FROM dated WHERE series = ?1 AND day = days.day AND batch = days.batch ORDER BY gravity"
_RESULT = f"SELECT days.day, (SELECT task {_WORST}), (SELECT status {_WORST}), iif(counted, rows, NULL), batch"
_LATEST = f"""WITH RECURSIVE span(day) AS (SELECT ?2 UNION ALL SELECT date(day, '+1 day') FROM span WHERE day < ?3)
              {_RESULT} FROM span CROSS JOIN days ON series = ?1 AND days.day = span.day
              AND batch = coalesce(
                  (SELECT batch FROM unmended WHERE series = ?1 AND day = span.day),
                  (SELECT batch FROM days WHERE series = ?1 AND day = span.day ORDER BY turn DESC)
              )"""


class DayResult(NamedTuple):
    """One date in one run; for a schedule, the latest run of each of that date's slots."""

    day: str
    task: str  # of the tasks that stand for the date, the one that went worst
    status: str  # that task's
    rows: int | None  # saved by all of them
    run: str  # empty for a schedule

    @property
    def empty(self) -> bool:
        return self.status == "skipped" or (self.rows == 0 and self.status == "succeeded")


class Calendar:
    def __init__(self, database: Database) -> None:
        self._database = database

    def series(self) -> list[str]:
        """Those with a result, and the schedules whose slots were all missed."""
        with_slots = (SCHEDULE + name for name in self._database.distinct("slots", "schedule"))
        return sorted({*self._database.distinct("days", "series"), *with_slots})

    def span(self, series: str) -> tuple[date, date] | None:
        """The first and last date that have a result."""
        first, last = self._database.query(
            "SELECT (SELECT min(day) FROM days WHERE series = ?1), (SELECT max(day) FROM days WHERE series = ?1)",
            series,
        ).fetchone()
        return (date.fromisoformat(first), date.fromisoformat(last)) if first else None

    def latest(self, series: str, first: date, last: date) -> dict[str, DayResult]:
        """The latest result of each date that has one, or else a failure that no later run has mended."""
        rows = self._database.query(_LATEST, series, first.isoformat(), last.isoformat())
        return {row[0]: DayResult._make(row) for row in rows}

    def history(self, series: str, day: str, limit: int) -> list[DayResult]:
        """The results of one date, latest first."""
        query = f"{_RESULT} FROM days WHERE series = ?1 AND day = ?2 ORDER BY turn DESC LIMIT ?3"
        return list(map(DayResult._make, self._database.query(query, series, day, limit)))

    def place(self, task: str) -> tuple[str, str] | None:
        """The series and the date that a task counts for."""
        return next(self._database.query("SELECT series, day FROM dated WHERE task = ?", task), None)

    def next_missed(self, schedule: str, since: float) -> int | None:
        """The time of the first slot from then on that was missed, and not backfilled."""
        query = """SELECT min(time) FROM slots INDEXED BY slots_missed
                   WHERE schedule = ? AND status = 'missed' AND time >= ?"""
        return self._time(query, schedule, since)

    def slot_span(self, schedule: str) -> list[int]:
        """The times of the schedule's first and last slot, if it has any."""
        ends = (self._time(f"SELECT {end}(time) FROM slots WHERE schedule = ?", schedule) for end in ("min", "max"))
        return [time for time in ends if time is not None]

    def settled_slots(self, schedule: str, first: int, end: int) -> list[int]:
        """The times of the slots from `first` until `end` that need no run."""
        query = """SELECT time FROM slots WHERE schedule = ? AND time >= ? AND time < ?
                   AND status IN ('succeeded', 'skipped', 'dismissed')"""
        return [time for (time,) in self._database.query(query, schedule, first, end)]

    def _time(self, query: str, *arguments: object) -> int | None:
        (time,) = self._database.query(query, *arguments).fetchone()
        return None if time is None else int(time)


_Dated = tuple[str, str, str, str, str | None, str, int | None, int]
"""A row of `dated`: task, series, day, batch, slot, status, rows and gravity. Migration 001 explains them."""

_NEXT_TURN = "coalesce((SELECT max(turn) FROM days WHERE series = ?1 AND day = ?2), 0) + 1"
_ADD_TO_SUMS = f"""INSERT INTO days (series, day, batch, tasks, counted, rows, turn)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, {_NEXT_TURN}) ON CONFLICT (series, day, batch) DO UPDATE SET
                   tasks = tasks + ?4, counted = counted + ?5, rows = rows + ?6, turn = iif(?7, excluded.turn, turn)"""


class CalendarWriter:
    """Updates the calendar inside the transaction that writes or deletes the tasks."""

    def __init__(self) -> None:
        self._ancestries: dict[str | None, tuple[str | None, set[str]]] = {}  # by the id of a loop

    def record(self, connection: sqlite3.Connection, written: list[Task]) -> None:
        """Enters root tasks and dated items, each in place of its earlier state."""
        items: dict[str, Task] = {}
        for task in written:
            if task.parent is None:
                _record_slot(connection, task)
            else:
                items.pop(task.id, None)  # so that they stay in the order of their last change
                items[task.id] = task
        if items:
            self._record_items(connection, items)

    def remove(self, connection: sqlite3.Connection, task_ids: list[str]) -> None:
        """Removes a task and those below it. When a whole run is cleaned away, each date keeps what it shows."""
        self._ancestries.clear()
        keep_latest = bool(connection.execute("SELECT 1 FROM runs WHERE id = ?", task_ids[:1]).fetchone())
        query = """SELECT dated.* FROM json_each(?) CROSS JOIN dated ON task = value WHERE NOT ? OR batch != (
                       SELECT batch FROM days WHERE series = dated.series AND day = dated.day ORDER BY turn DESC
                   ) AND task NOT IN (SELECT task FROM unmended)"""
        old = connection.execute(query, (_json(task_ids), keep_latest)).fetchall()
        connection.executemany("DELETE FROM unmended WHERE task = ?", [row[:1] for row in old])
        _replace(connection, old=old, new=[])

    def _record_items(self, connection: sqlite3.Connection, items: dict[str, Task]) -> None:
        # Through `tasks`, since this same transaction may have dropped an item again.
        query = """SELECT value, dated.* FROM json_each(?) CROSS JOIN tasks ON tasks.id = value
                   LEFT JOIN dated ON task = value"""
        old, new = [], []
        for row in connection.execute(query, (_json(list(items)),)).fetchall():
            item = items[row[0]]
            if row[1]:
                old.append(row[1:])
            series, days_above = self._ancestry(connection, item)
            if series and (day := day_of(item)) not in days_above:
                new.append((item.id, series, day, item.run, None, *_outcome(item)))
        _replace(connection, old=old, new=new)
        for id, series, day, *_ in new:
            _record_mending(connection, items[id], series=series, day=day)

    def _ancestry(self, connection: sqlite3.Connection, item: Task) -> tuple[str | None, set[str]]:
        if known := self._ancestries.get(item.parent):
            return known
        if len(self._ancestries) > 1000:  # each item may start a loop of its own
            self._ancestries.clear()
        series, days = _read_ancestry(connection, item)
        if series:
            self._ancestries[item.parent] = series, days
        return series, days


def _read_ancestry(connection: sqlite3.Connection, item: Task) -> tuple[str | None, set[str]]:
    """The series of the nearest file above an item, and the dates that items on the way there stand for already."""
    query = """SELECT parent, source, iif(kind = 'item', json_extract(CAST(record AS TEXT), '$.day'), NULL)
               FROM tasks WHERE id = ?"""
    parent, source, days = item.parent, "", set[str]()
    while parent and not source:
        if not (row := connection.execute(query, (parent,)).fetchone()):
            return None, days
        parent, source, day = row
        if day:
            days.add(day)
    run = connection.execute("SELECT source FROM runs WHERE id = ?", (item.run,)).fetchone()
    return NOTEBOOK + (source or run[0]) if run else None, days


def _record_mending(connection: sqlite3.Connection, item: Task, *, series: str, day: str) -> None:
    """Enters an item that failed, or takes out the failure that it has mended."""
    if item.status in (Status.FAILED, Status.CANCELLED):
        row = (series, day, _variant(connection, item), item.id, item.run)
        connection.execute("INSERT OR REPLACE INTO unmended VALUES (?, ?, ?, ?, ?)", row)
    elif item.status.ok:
        of_day = "FROM unmended WHERE series = ? AND day = ?"
        if connection.execute(f"SELECT 1 {of_day}", (series, day)).fetchone():
            mended = (series, day, _variant(connection, item), item.id)
            connection.execute(f"DELETE {of_day} AND (variant = ? OR task = ?)", mended)


def _variant(connection: sqlite3.Connection, item: Task) -> str:
    """A digest of all but the dates in an item, the items and `for` variables around it, and its file's parameters."""
    query = """SELECT parent, source, json_extract(CAST(record AS TEXT), '$.params'),
               iif(kind = 'loop', json_extract(CAST(record AS TEXT), '$.evidence.identity'), NULL)
               FROM tasks WHERE id = ?"""
    given = [_without_dates(item.params)]
    parent, source = item.parent, ""
    while parent and not source:
        parent, source, params, for_variables = connection.execute(query, (parent,)).fetchone()
        given += [_digest_without_dates(params or "{}"), for_variables]
    return digest(given)


@lru_cache(maxsize=16)  # each item of a loop asks, and the parameters may list all their dates
def _digest_without_dates(params: str) -> str:
    return digest(_without_dates(msgspec.json.decode(params)))


def _without_dates(value: Any) -> Any:
    """An encoded value without its dates. It is None if nothing else is left."""
    from nbflow.model.data_sets.series import read_moment

    if isinstance(value, dict):
        return {key: kept for key in sorted(value) if (kept := _without_dates(value[key])) is not None} or None
    if isinstance(value, list):
        return [kept for kept in map(_without_dates, value) if kept is not None] or None
    return None if isinstance(value, str) and read_moment(value.partition("[")[0]) else value


def _record_slot(connection: sqlite3.Connection, root: Task) -> None:
    """Enters a run of a schedule, in place of any other run of the same slot."""
    # A notebook that is backfilled by day has slots, but no schedule.
    query = f"""SELECT coalesce({SCHEDULE_OF_RUN}, (SELECT schedule FROM slots WHERE run = runs.id)),
                       json_extract(CAST(record AS TEXT), '$.logical_date')
                FROM runs WHERE id = ?1 AND EXISTS (SELECT 1 FROM tasks WHERE id = ?1)"""
    schedule, slot = connection.execute(query, (root.id,)).fetchone() or (None, None)
    if schedule is not None and slot:
        series, day = SCHEDULE + schedule, slot[:10]
        query = "SELECT * FROM dated WHERE series = ? AND day = ? AND batch = '' AND slot = ?"
        old = connection.execute(query, (series, day, slot)).fetchall()
        _replace(connection, old=old, new=[(root.id, series, day, "", slot, *_outcome(root))])


def _outcome(task: Task) -> tuple[str, int | None, int]:
    return task.status.value, task.rows, _GRAVITY[task.status]


def _replace(connection: sqlite3.Connection, *, old: Sequence[_Dated], new: Sequence[_Dated]) -> None:
    """Swaps rows of `dated`, and corrects the sums. A batch with a new row becomes the latest of its day."""
    if old:
        connection.executemany("DELETE FROM dated WHERE task = ?", [row[:1] for row in old])
    connection.executemany("INSERT INTO dated VALUES (?, ?, ?, ?, ?, ?, ?, ?)", new)
    changes: dict[tuple[str, str, str], tuple[int, int, int, bool]] = {}  # the arguments of _ADD_TO_SUMS
    for sign, dated in ((-1, old), (1, new)):
        for _, series, day, batch, _, _, rows, _ in dated:
            tasks, counted, total, _ = changes.pop((series, day, batch), (0, 0, 0, False))
            if rows is not None:
                counted, total = counted + sign, total + sign * rows
            changes[series, day, batch] = tasks + sign, counted, total, sign > 0
    connection.executemany(_ADD_TO_SUMS, [place + change for place, change in changes.items()])
    if shrunk := [place for place, (tasks, *_) in changes.items() if tasks < 0]:
        connection.executemany("DELETE FROM days WHERE series = ? AND day = ? AND batch = ? AND tasks = 0", shrunk)


def _json(ids: list[str]) -> str:
    return msgspec.json.encode(ids).decode()
