"""How each date went, across runs. Triggers keep the tables, so every query here is a few index look-ups."""

from datetime import date
from typing import NamedTuple

from nbflow.store.database import Database

NOTEBOOK, SCHEDULE = "notebook:", "schedule:"
"""A series is one of these and a name: the dated items of a notebook, or the runs of a schedule."""

_WORST = "FROM dated WHERE series = ?1 AND day = days.day AND batch = days.batch ORDER BY gravity"
_RESULT = f"SELECT days.day, (SELECT task {_WORST}), (SELECT status {_WORST}), iif(counted, rows, NULL), batch"
_LATEST = f"""WITH RECURSIVE span(day) AS (SELECT ?2 UNION ALL SELECT date(day, '+1 day') FROM span WHERE day < ?3)
              {_RESULT} FROM span CROSS JOIN days ON series = ?1 AND days.day = span.day
              AND batch = (SELECT batch FROM days WHERE series = ?1 AND day = span.day ORDER BY turn DESC)"""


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
        return self._database.distinct("days", "series")

    def span(self, series: str) -> tuple[date, date] | None:
        """The first and last date that have a result."""
        first, last = self._database.query(
            "SELECT (SELECT min(day) FROM days WHERE series = ?1), (SELECT max(day) FROM days WHERE series = ?1)",
            series,
        ).fetchone()
        return (date.fromisoformat(first), date.fromisoformat(last)) if first else None

    def latest(self, series: str, first: date, last: date) -> dict[str, DayResult]:
        """The latest result of each date that has one."""
        rows = self._database.query(_LATEST, series, first.isoformat(), last.isoformat())
        return {row[0]: DayResult._make(row) for row in rows}

    def history(self, series: str, day: str, limit: int) -> list[DayResult]:
        """Latest first."""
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

    def last_slot(self, schedule: str) -> int | None:
        return self._time("SELECT max(time) FROM slots WHERE schedule = ?", schedule)

    def _time(self, query: str, *arguments: object) -> int | None:
        (time,) = self._database.query(query, *arguments).fetchone()
        return None if time is None else int(time)
