"""Slots, as stored. A slot is one due time of one schedule, and its record is what makes it run only once."""

import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from nbflow.store import Store, locks


class SlotStatus(StrEnum):
    WAITING = "waiting"  # due, and not started or cut off
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    SKIPPED = "skipped"  # its notebook had nothing to do
    FAILED = "failed"  # its run failed, or was refused
    CANCELLED = "cancelled"
    MISSED = "missed"  # no scheduler was there, or the run before it was still going
    PAUSED = "paused"  # it came due while its schedule was paused

    @property
    def ok(self) -> bool:
        return self in (SlotStatus.SUCCEEDED, SlotStatus.SKIPPED)


class Slot(Struct, frozen=True, array_like=True):
    schedule: str
    time: int
    since: int  # where its data interval starts
    status: SlotStatus = SlotStatus.WAITING
    owed: bool = False  # the scheduler has yet to run it to its end or, if it is missed, to report it
    note: str = ""  # why it did not run
    run: str | None = None  # named before the run exists, so that a crash can't leave a run that no slot knows
    owner: str | None = None  # the scheduler or backfill that took it and has not let go
    starts: int = 0  # how often its run was started or resumed


class StoredSchedule(Struct, frozen=True, array_like=True):
    """A schedule as the scheduler last read it, without its parameters and channels, which may hold secrets."""

    name: str
    source: str
    cron: str | None
    after: str | None
    timezone: str
    held: bool  # paused in the file
    listed: bool = True  # still in the file
    seen: int = 0  # each slot up to this time has a record, or is older than the schedule
    previous: int | None = None  # the latest of them


class SlotStore:
    """Reads and writes slots, schedules and pauses. Writes are queued, unless a method says otherwise."""

    def __init__(self, store: Store) -> None:
        self._database = store.database
        self._owners = store.project.runs / ".owners"
        self.scheduler_lock = store.project.runs / ".scheduler"

    def _select(self, condition: str, *arguments: Any) -> list[Slot]:
        rows = self._database.query(f"SELECT * FROM slots WHERE {condition}", *arguments).fetchall()
        return msgspec.convert(rows, list[Slot], strict=False)

    def get(self, schedule: str, time: int) -> Slot | None:
        return next(iter(self._select("schedule = ? AND time = ?", schedule, time)), None)

    def last(self, schedule: str) -> Slot | None:
        return next(iter(self._select("schedule = ? ORDER BY time DESC LIMIT 1", schedule)), None)

    def between(self, schedule: str, first: int, last: int) -> list[Slot]:
        return self._select("schedule = ? AND time BETWEEN ? AND ? ORDER BY time", schedule, first, last)

    def add(self, slots: Iterable[Slot]) -> None:
        """Adds the slots that have no record yet."""
        for slot in slots:
            self._database.later("INSERT OR IGNORE INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *astuple(slot))

    def swap(self, old: Slot | None, new: Slot) -> bool:
        """Write `new` at once, unless someone else has changed the record since `old` was read."""
        with self._database.transaction() as connection:
            if unchanged := self.get(new.schedule, new.time) == old:
                connection.execute("REPLACE INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(new))
        return unchanged

    def update(self, slot: Slot, **changes: Any) -> Slot:
        """Changes a slot at once. Only its owner may call this."""
        columns = ", ".join(f"{name} = ?" for name in changes)
        statement = f"UPDATE slots SET {columns} WHERE schedule = ? AND time = ?"
        self._database.later(statement, *changes.values(), slot.schedule, slot.time)
        return self.get(slot.schedule, slot.time) or slot

    def undo_swap(self, taken: Slot, record: Slot | None) -> None:
        self._database.later("DELETE FROM slots WHERE schedule = ? AND time = ?", taken.schedule, taken.time)
        self.add([record] if record else [])
        self._database.flush()

    def move(self, slot: Slot, schedule: str) -> None:
        """Store a slot of a notebook by day, and its day in the calendar, under another name."""
        old, day = slot.schedule, time.strftime("%Y-%m-%d", time.gmtime(slot.time))
        self._database.later(
            "UPDATE OR IGNORE slots SET schedule = ? WHERE schedule = ? AND time = ?", schedule, old, slot.time
        )
        for table in ("dated", "days"):
            statement = f"UPDATE OR IGNORE {table} SET series = ? WHERE series = ? AND day = ?"
            self._database.later(statement, f"schedule:{schedule}", f"schedule:{old}", day)

    def schedules_with_owed(self) -> list[str]:
        """The schedules that have owed slots, the longest owed first."""
        query = "SELECT schedule FROM slots INDEXED BY slots_owed WHERE owed GROUP BY schedule ORDER BY min(time)"
        return [name for (name,) in self._database.query(query)]

    def queue(self, schedule: str, limit: int) -> list[Slot]:
        """The oldest slots that the scheduler has yet to run to their end."""
        query = "SELECT time FROM slots INDEXED BY slots_owed WHERE owed AND schedule = ?1 AND status != 'missed'"
        return self._select(
            f"schedule = ?1 AND time IN ({query} ORDER BY time LIMIT ?2) ORDER BY time", schedule, limit
        )

    def skip_waiting(self, schedule: str, status: SlotStatus, note: str = "", later_than: float = -math.inf) -> None:
        """Gives this status to the waiting slots that have not begun, so that they don't run."""
        self._database.later(
            "UPDATE slots INDEXED BY slots_owed SET status = ?1, owed = ?1 = 'missed', note = ?"
            " WHERE owed AND schedule = ? AND time > ? AND status = 'waiting' AND run IS NULL",
            status, note, schedule, later_than,
        )  # fmt: skip

    def unreported_misses(self, schedule: str) -> list[tuple[str, int, int, int]]:
        """Missed slots that nobody has been told of: for each reason, how many, the first and the last."""
        return self._database.query(
            "SELECT note, count(*), min(time), max(time) FROM slots INDEXED BY slots_owed"
            " WHERE owed AND schedule = ? AND status = 'missed' GROUP BY note",
            schedule,
        ).fetchall()

    def mark_reported(self, schedule: str, note: str) -> None:
        self._database.later(
            "UPDATE slots INDEXED BY slots_owed SET owed = 0"
            " WHERE owed AND schedule = ? AND status = 'missed' AND note = ?",
            schedule, note,
        )  # fmt: skip

    def missed(self) -> dict[str, int]:
        return dict(self._database.query("SELECT schedule, count(*) FROM slots WHERE status = 'missed' GROUP BY 1"))

    def schedules(self) -> dict[str, StoredSchedule]:
        rows = self._database.query("SELECT * FROM schedules").fetchall()
        return {schedule.name: schedule for schedule in msgspec.convert(rows, list[StoredSchedule], strict=False)}

    def put_schedule(self, schedule: StoredSchedule) -> None:
        self._database.later("REPLACE INTO schedules VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *astuple(schedule))

    def paused(self) -> set[str]:
        return {name for (name,) in self._database.query("SELECT schedule FROM pauses")}

    def pause(self, schedule: str, paused: bool) -> None:
        statement = "REPLACE INTO pauses VALUES (?)" if paused else "DELETE FROM pauses WHERE schedule = ?"
        self._database.query(statement, schedule)

    @contextmanager
    def new_owner(self) -> Iterator[str]:
        """Yields a name to take slots under. They are free again when the block, or the process, ends."""
        for other in self._owners.glob("*"):
            with suppress(FileNotFoundError):
                # A young one may not have taken its lock yet.
                if other.stat().st_mtime < time.time() - 3600 and not locks.is_alive(other):
                    shutil.rmtree(other, ignore_errors=True)
        folder = self._owners / os.urandom(8).hex()
        try:
            with locks.own(folder):
                yield folder.name
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def is_taken(self, slot: Slot) -> bool:
        """Whether a living scheduler or backfill has the slot, or someone is resuming its run."""
        folders = (slot.owner and self._owners / slot.owner, slot.run and self._owners.parent / slot.run)
        return any(folder and folder.exists() and locks.is_alive(folder) for folder in folders)
