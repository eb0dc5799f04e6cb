"""Slots, as stored. A slot is one due time of one schedule, and its record is what makes it run only once."""

import math
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from nbflow.model.keys import digest
from nbflow.model.receipts import Mode
from nbflow.project.folder import Project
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
    DISMISSED = "dismissed"  # it was unfilled, and someone gave it up

    @property
    def ok(self) -> bool:
        return self in (SlotStatus.SUCCEEDED, SlotStatus.SKIPPED)


class Unfilled(StrEnum):
    """Why a slot has yet to be dealt with."""

    FAILED = "failed"
    REFUSED = "refused"  # its run could not start
    CANCELLED = "cancelled"
    MISSED = "missed"
    PAUSED = "paused"
    STALE = "stale"  # it has finished, and its upstream slot's data has changed since
    INCOMPLETE = "incomplete"  # its run has succeeded by ignoring failures


Request = Literal["", "fill", "heal"]

EARLIEST, LATEST = -(2**62), 2**62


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
    request: Request = ""  # the scheduler is to run it again: for someone who asked, or for its schedule's `heal`
    heals: int = 0  # how often the scheduler has tried to make up for it
    as_of: float | None = None  # `Run.data_time` of its latest run
    upstream: str | None = None  # the schedule that its latest run came after
    upstream_version: str = ""  # the version of that one's slot when the run began
    stale: bool = False  # that slot has another version now, so the scheduler is to run this one anew
    version: str = ""  # a digest of what its run saved and output, when it last succeeded
    incomplete: bool = False  # its run has succeeded by ignoring failures
    cause: str = ""  # what its run failed on, once that has been cleaned away

    @property
    def is_done(self) -> bool:
        return self.status.ok and not (self.stale or self.incomplete)

    @property
    def progress(self) -> tuple[object, ...]:
        """What changes when someone runs the slot."""
        return self.status, self.run, self.starts


_SCHEDULER_LOCK = ".scheduler"
_SETTINGS_LOCK = ".scheduler/settings"  # the scheduler holds it from when it has good settings
_COLUMNS = ", ".join(Slot.__struct_fields__)
_MARKS = ", ".join("?" * len(Slot.__struct_fields__))
_INSERT = f"INSERT INTO slots ({_COLUMNS}) VALUES ({_MARKS}) ON CONFLICT DO"
_EXCLUDED = ", ".join(f"excluded.{name}" for name in Slot.__struct_fields__)
_UNFILLED = "slots INDEXED BY slots_unfilled WHERE unfilled IS NOT NULL AND schedule = ?1 AND time BETWEEN ?2 AND ?3"
_WAITING = "slots INDEXED BY slots_owed WHERE owed AND schedule = ? AND status = 'waiting'"
_REQUESTED = "slots INDEXED BY slots_requested WHERE (request != '' OR stale)"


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
        self._store = store
        self._database = store.database
        self._owners = store.project.runs / ".owners"
        self.scheduler_lock = store.project.runs / _SCHEDULER_LOCK
        self.settings_lock = store.project.runs / _SETTINGS_LOCK

    def _select(self, condition: str, *arguments: Any) -> list[Slot]:
        return self._select_from(f"slots WHERE {condition}", *arguments)

    def _select_from(self, source: str, *arguments: Any) -> list[Slot]:
        rows = self._database.query(f"SELECT {_COLUMNS} FROM {source}", *arguments).fetchall()
        return msgspec.convert(rows, list[Slot], strict=False)

    def get(self, schedule: str, time: int) -> Slot | None:
        return next(iter(self._select("schedule = ? AND time = ?", schedule, time)), None)

    def upstream(self, schedule: str | None, time: int) -> Slot | None:
        """The slot that another runs after, with its version up to date."""
        if not schedule or not (slot := self.get(schedule, time)):
            return None
        if slot.run:
            self.record_versions(slot.run)
        return self.get(schedule, time)

    def of_run(self, run: str) -> Slot | None:
        return next(iter(self._select("run = ?", run)), None)

    def is_owed(self, run: str) -> bool:
        """Whether the scheduler will resume the run."""
        return bool(self._select("run = ? AND owed", run))

    def last(self, schedule: str) -> Slot | None:
        return next(iter(self._select("schedule = ? ORDER BY time DESC LIMIT 1", schedule)), None)

    def between(self, schedule: str, first: int, last: int) -> list[Slot]:
        return self._select("schedule = ? AND time BETWEEN ? AND ? ORDER BY time", schedule, first, last)

    def add(self, slots: Iterable[Slot]) -> None:
        """Adds the slots that have no record yet."""
        for slot in slots:
            self._database.later(f"{_INSERT} NOTHING", *astuple(slot))

    def swap(self, old: Slot | None, new: Slot) -> bool:
        """Write `new` at once, unless someone else has changed the record since `old` was read."""
        with self._database.transaction() as connection:
            if unchanged := self.get(new.schedule, new.time) == old:
                connection.execute(f"{_INSERT} UPDATE SET ({_COLUMNS}) = ({_EXCLUDED})", astuple(new))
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

    def waiting(self, schedule: str, first: int, last: int) -> list[Slot]:
        """The slots that the scheduler has yet to start or resume."""
        return self._select_from(f"{_WAITING} AND time BETWEEN ? AND ?", schedule, first, last)

    def count_waiting(self, schedule: str) -> int:
        return int(self._database.query(f"SELECT count(*) FROM {_WAITING}", schedule).fetchone()[0])

    def schedules_with_requests(self) -> list[str]:
        query = f"SELECT name FROM schedules WHERE EXISTS (SELECT 1 FROM {_REQUESTED} AND schedule = name)"
        return [name for (name,) in self._database.query(query)]

    def requested(self, schedule: str, limit: int, *, after: str | None, paused: bool) -> list[Slot]:
        """The oldest slots to run again whose upstream slot is ready. In a pause, only those that someone asked for."""
        return self._select_from(
            f"""{_REQUESTED} AND schedule = ? AND (request = 'fill' OR NOT ?) AND NOT owed
                AND NOT EXISTS (
                    SELECT 1 FROM slots AS above WHERE above.schedule = ? AND above.time = slots.time
                    AND (above.status != 'succeeded' OR above.stale)
                ) ORDER BY time LIMIT ?""",
            schedule, paused, after, limit,
        )  # fmt: skip

    def request(self, slots: Iterable[Slot], request: Request) -> None:
        """Asks the scheduler to run those of the slots that are still unfilled."""
        for slot in slots:
            self._database.later(
                """UPDATE slots SET request = ?
                   WHERE schedule = ? AND time = ? AND request != 'fill' AND unfilled IS NOT NULL""",
                request, slot.schedule, slot.time,
            )  # fmt: skip

    def unfilled(self, schedule: str, first: int, last: int, limit: int = -1) -> list[tuple[Slot, Unfilled]]:
        """The slots that have yet to be dealt with, newest first."""
        query = f"SELECT {_COLUMNS}, unfilled FROM {_UNFILLED} ORDER BY time DESC LIMIT ?4"
        rows = self._database.query(query, schedule, first, last, limit)
        return [(msgspec.convert(row[:-1], Slot, strict=False), Unfilled(row[-1])) for row in rows]

    def unfilled_counts(self) -> dict[str, dict[Unfilled, int]]:
        counts: dict[str, dict[Unfilled, int]] = defaultdict(dict)
        for schedule, state, count in self._database.query("SELECT * FROM unfilled_counts WHERE count"):
            counts[schedule][Unfilled(state)] = count
        return counts

    def count_unfilled(self) -> int:
        """The total over the schedules that are in nbflow.toml."""
        query = "SELECT total(count) FROM unfilled_counts JOIN schedules ON name = schedule WHERE listed"
        return int(self._database.query(query).fetchone()[0])

    def dismiss(self, schedule: str, first: int, last: int) -> int:
        """Gives up the unfilled slots, at once, and returns how many there were. A finished one stays so."""
        return self._database.query(
            f"""UPDATE slots
                SET status = iif(unfilled IN ('stale', 'incomplete'), status, 'dismissed'),
                    request = '', stale = 0, incomplete = 0, owed = 0
                WHERE schedule = ?1 AND time IN (SELECT time FROM {_UNFILLED} AND (status = 'missed' OR NOT owed))""",
            schedule, first, last,
        ).rowcount  # fmt: skip

    def cause(self, run: str) -> str:
        """The first line of the run's error, or of one that it has ignored."""
        tasks = self._store.tasks
        errors = (task.error for task in (tasks.get(run), *tasks.not_ok(run, limit=20)) if task and task.error)
        return next((error.message.partition("\n")[0][:300] for error in errors), "")

    def keep_cause(self, run: str) -> None:
        """Call before the run is removed."""
        self._database.later("UPDATE slots SET cause = ? WHERE run = ?", self.cause(run), run)

    def last_success(self, schedule: str, after: int) -> int | None:
        """The time of the latest slot that has finished, if it is later than `after`."""
        condition = "schedule = ? AND time > ? AND status IN ('succeeded', 'skipped') ORDER BY time DESC LIMIT 1"
        return next((slot.time for slot in self._select(condition, schedule, after)), None)

    def record_versions(self, run: str | None = None, limit: int = -1) -> None:
        """Works out the version of each slot that has just succeeded, and marks the slots after it as stale or not."""
        source = "slots INDEXED BY slots_without_version WHERE needs_version AND status = 'succeeded'"
        source += " AND run = ?2 LIMIT ?1" if run else " LIMIT ?1"
        arguments = (limit, run) if run else (limit,)
        if not self._database.query(f"SELECT 1 FROM {source}", *arguments).fetchall():
            return
        with self._database.transaction() as connection:
            for slot in self._select_from(source, *arguments):
                values = (_version(self._store, slot.run) if slot.run else slot.version, slot.schedule, slot.time)
                connection.execute(
                    "UPDATE slots SET version = ?, needs_version = 0 WHERE schedule = ? AND time = ?", values
                )
                connection.execute(
                    """UPDATE slots SET stale = upstream_version != ?
                       WHERE upstream = ? AND time = ? AND status != 'dismissed'""",
                    values,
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
        return any(folder and _is_held(folder) for folder in folders)


def is_scheduler_running(project: Project) -> bool:
    return _is_held(project.runs / _SCHEDULER_LOCK)


def scheduler_has_settings(project: Project) -> bool:
    """Whether a scheduler is running that has read a good nbflow.toml since it started."""
    return _is_held(project.runs / _SETTINGS_LOCK)


def _is_held(folder: Path) -> bool:
    return folder.exists() and locks.is_alive(folder)


def _version(store: Store, run: str) -> str:
    """A digest of the data that a run has left: equal for runs that saved the same rows and gave the same outputs."""
    steps, saved = store.tasks.steps(run), set[tuple[str, str]]()
    # What a skipped task stands for was saved by its last success.
    lineages = [store.tasks.lineage(step.cached_from) for step in steps if step.cached_from]
    for path in [run, *("/".join(task.id for task in reversed(lineage)) for lineage in lineages if lineage)]:
        earlier = [receipt for receipt in store.ledger.below(path, earlier=True) if receipt.mode == Mode.REPLACE]
        saved |= {
            (receipt.target, receipt.fingerprint)
            for receipt in store.ledger.below(path) + earlier
            if not (receipt.replaced or receipt.lost or receipt.mode in (Mode.APPEND, Mode.FOLDER))
        }
    if not saved:  # its data is where the ledger can't see it, so each success may have changed it
        return digest(run, max((step.ended or 0 for step in steps), default=0))
    return digest(sorted(saved), sorted(digest(step.name, step.outputs) for step in steps))
