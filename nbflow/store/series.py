"""What `views.data_sets` derives from the partitions, as stored: their states, each series' sums, and the findings."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import msgspec

from nbflow.model.receipts import Partition
from nbflow.store.database import Database


class PartitionState(StrEnum):
    THERE = "there"
    EMPTY = "empty"  # it was fetched, and had no rows
    UNUSUAL = "unusual"
    FAILED = "failed"  # the last task that was to save it failed
    OWED = "owed"  # it is not there, and a run that has not finished was to save it
    MISSING = "missing"  # it was deleted, was asked for, or is a gap in its series
    EXCUSED = "excused"  # it is not there, and someone has marked that as fine


class SeriesSums(NamedTuple):
    series: str
    first: str
    last: str
    rows: int
    partitions: int
    missing: int
    failed: int
    unusual: int

    @property
    def problems(self) -> int:
        return self.missing + self.failed + self.unusual


class Finding(NamedTuple):
    """A row of `findings`."""

    series: str
    state: str
    first: str
    last: str
    label: str
    size: int
    run: str
    task: str
    unusual: str

    @property
    def partition(self) -> Partition:
        return _decode_partition(self.label)


class DaySums(NamedTuple):
    """The partitions of one day of a series."""

    day: str
    states: str  # joined by commas
    rows: int | None
    owed_by: str


GRAVEST_FIRST = (
    PartitionState.FAILED,
    PartitionState.OWED,
    PartitionState.MISSING,
    PartitionState.UNUSUAL,
    PartitionState.THERE,
    PartitionState.EMPTY,
    PartitionState.EXCUSED,
)

_decode_partition = msgspec.json.Decoder(Partition).decode
_SUMS = ", ".join(SeriesSums._fields)
_OF_SERIES = "data_set = ?1 AND series = ?2"


def names_of(series: str) -> Partition:
    """What the partitions of a series share, such as their account."""
    return _decode_partition(series or "{}")


class SeriesStore:
    """Writes are queued."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def outdated(self, data_set: str) -> list[str]:
        query = "SELECT series FROM series INDEXED BY series_outdated WHERE data_set = ? AND outdated"
        return [series for (series,) in self._database.query(query, data_set)]

    def set_states(
        self, data_set: str, sums: SeriesSums, states: Iterable[tuple[str, str, PartitionState | None]]
    ) -> None:
        """Takes each changed partition's moment, label and state. One with no state is deleted."""
        for moment, label, state in sorted(states, key=lambda change: change[2] is None):
            key = (data_set, sums.series, moment, label)
            if state is None:
                self._database.later(f"DELETE FROM partitions WHERE {_OF_SERIES} AND moment = ?3 AND label = ?4", *key)
            else:
                self._database.later(
                    """INSERT INTO partitions (data_set, series, moment, label, state) VALUES (?1, ?2, ?3, ?4, ?5)
                       ON CONFLICT DO UPDATE SET state = ?5""",
                    *key, state.value,
                )  # fmt: skip
        if sums.partitions or sums.problems or sums.first:
            insert = f"INSERT OR REPLACE INTO series (data_set, outdated, {_SUMS}) VALUES (?, 0{', ?' * len(sums)})"
            self._database.later(insert, data_set, *sums)
        else:
            self._database.later(f"DELETE FROM series WHERE {_OF_SERIES}", data_set, sums.series)

    def set_findings(self, data_set: str, series: str, findings: Iterable[Finding]) -> None:
        for table in ("findings", "run_backlogs"):
            self._database.later(f"DELETE FROM {table} WHERE {_OF_SERIES}", data_set, series)
        for each in findings:
            rank = GRAVEST_FIRST.index(PartitionState(each.state))
            self._database.later(f"INSERT INTO findings VALUES (?{', ?' * 10})", data_set, series, rank, *each[1:])
        self._database.later(
            f"""INSERT INTO run_backlogs SELECT run, data_set, series, sum(count) FROM findings
                WHERE {_OF_SERIES} AND run != '' AND state != 'unusual' GROUP BY run""",
            data_set, series,
        )  # fmt: skip

    def sums(self, data_set: str) -> list[SeriesSums]:
        query = f"SELECT {_SUMS} FROM series WHERE data_set = ? ORDER BY series"
        return list(map(SeriesSums._make, self._database.query(query, data_set)))

    def days(self, data_set: str, series: str, *, first: str, last: str) -> list[DaySums]:
        query = f"""SELECT substr(moment, 1, 10), group_concat(state), sum(rows) FILTER (WHERE present), max(owed_by)
                    FROM partitions WHERE {_OF_SERIES} AND moment BETWEEN ?3 AND ?4 || 'U' AND state != '' GROUP BY 1"""
        return list(map(DaySums._make, self._database.query(query, data_set, series, first, last)))

    def findings(self, data_set: str, series: str | None = None, *, limit: int, skip: int = 0) -> list[Finding]:
        """The findings of a data set or of one series: the gravest first, and of those the latest first."""
        where = "INDEXED BY findings_in_order WHERE data_set = ?1" if series is None else f"WHERE {_OF_SERIES}"
        query = f"""SELECT series, state, first, last, label, count, run, task, unusual FROM findings {where}
                    ORDER BY rank, first DESC LIMIT ?3 OFFSET ?4"""
        return list(map(Finding._make, self._database.query(query, data_set, series, limit, skip)))

    def count_left(self, run: str) -> int:
        """How many partitions the run has failed to save, still owes or has lost, in the data set with the most."""
        query = "SELECT sum(count) FROM run_backlogs WHERE run = ? GROUP BY data_set"
        return max((count for (count,) in self._database.query(query, run)), default=0)

    def dated_writers(self) -> set[str]:
        """The files that write a data set with dates."""
        query = """SELECT source FROM data_set_users AS user WHERE role = 'writes'
                   AND EXISTS (SELECT 1 FROM series WHERE data_set = user.data_set AND series != '')"""
        return {source for (source,) in self._database.query(query)}
