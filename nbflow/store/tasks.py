"""Reads and writes the task tree. Writes are queued."""

import sqlite3
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.model.tasks import Evidence, Failure, Kind, Status, StepTask, Task, Values, day_of, record_type, source_of
from nbflow.project import files
from nbflow.store.calendar import CalendarWriter
from nbflow.store.database import Database

_encode = msgspec.json.Encoder().encode
_decoders = {kind: msgspec.json.Decoder(record_type(kind)).decode for kind in Kind}

NOT_OK = "status NOT IN ('succeeded', 'skipped')"
_SUBTREE = """WITH RECURSIVE below(id) AS (SELECT ?
              UNION ALL SELECT tasks.id FROM tasks JOIN below ON parent = below.id)
              SELECT id FROM below"""
_PUT = """INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, ?) ON CONFLICT (id) DO UPDATE SET
          position = excluded.position, status = excluded.status, attempt = excluded.attempt,
          rows = excluded.rows, stale = 0, record = excluded.record"""


class ItemSummary(msgspec.Struct, frozen=True, gc=False):
    """The part of an item's record that a resume needs, which is much quicker to read than all of it."""

    id: str
    status: Status
    attempt: int = 1
    outputs: Values = {}
    code: str = ""
    note: str = ""
    position: int = 0
    started: float | None = None
    error: Failure | None = None
    evidence: Evidence = Evidence()


class TaskStore:
    def __init__(self, database: Database, runs_folder: Path) -> None:
        self._database = database
        self._runs_folder = runs_folder
        self._calendar = CalendarWriter()

    def put(self, task: Task) -> None:
        """Queue a masked record."""
        record = _encode(task)
        if len(record) > files.LARGE:
            folder = self._runs_folder / task.run
            params, outputs = (
                {n: files.spill(v, folder) for n, v in part.items()} for part in (task.params, task.outputs)
            )
            record = _encode(replace(task, params=params, outputs=outputs))
        self._database.later(
            _PUT, task.id, task.run, task.parent, task.position, task.kind.value, source_of(task), task.status.value,
            task.attempt, task.rows, record,
        )  # fmt: skip
        if task.parent is None or day_of(task):
            self._database.at_commit(self._calendar.record, task)

    def load_values(self, task: Task, values: Values) -> Values:
        """A stored task's parameters or outputs, with the large ones read back from their files."""
        return {name: files.unspill(value, self._runs_folder / task.run) for name, value in values.items()}

    def get(self, id: str) -> Task | None:
        return next(self._select("id = ?", id), None)

    def by_id(self, ids: list[str]) -> dict[str, Task]:
        return {task.id: task for task in self._select(f"id IN ({', '.join('?' * len(ids))})", *ids)}

    def step(self, id: str) -> StepTask | None:
        task = self.get(id)
        return task if isinstance(task, StepTask) else None

    def steps(self, run: str) -> list[StepTask]:
        return [task for task in self.without_items(run) if isinstance(task, StepTask)]

    def children(self, id: str, limit: int = -1) -> list[Task]:
        return list(self._select("parent = ? AND NOT stale ORDER BY position LIMIT ?", id, limit))

    def children_after(self, id: str, position: int = -1, *, limit: int, only_failed: bool = False) -> list[Task]:
        """A page of a task's children, in order. `only_failed` leaves out those that succeeded or were skipped."""
        condition = f"{_children(only_failed)} AND position > ? ORDER BY position LIMIT ?"
        return list(self._select(condition, id, position, limit))

    def previous_page(self, id: str, position: int, *, limit: int, only_failed: bool) -> int:
        """The position to give `children_after` for the page that ends at this one."""
        condition = f"{_children(only_failed)} AND position <= ? ORDER BY position DESC LIMIT 1 OFFSET ?"
        return next((child.position for child in self._select(condition, id, position, limit)), -1)

    def items(self, loop: str) -> Iterator[ItemSummary]:
        decode = msgspec.json.Decoder(ItemSummary).decode
        return (decode(record) for (record,) in self._database.query("SELECT record FROM tasks WHERE parent = ?", loop))

    def stale_children(self, id: str) -> list[Task]:
        """The children of earlier attempts that the latest attempt has not asked for."""
        return list(self._select("parent = ? AND stale ORDER BY position, rowid", id))

    def failed_items(self, id: str) -> list[Task]:
        """The items at any depth below a task that failed or never ended."""
        return list(self._select(f"id IN ({_SUBTREE}) AND kind = 'item' AND {NOT_OK}", id))

    def subtree(self, id: str, stale: bool = False) -> Iterator[Task]:
        return self._select(f"id IN ({_SUBTREE}) AND (? OR NOT stale)", id, stale)

    def without_items(self, run: str) -> list[Task]:
        """A run's tasks, without its items, of which there may be millions."""
        return list(self._select("run = ? AND kind != 'item' AND NOT stale ORDER BY rowid", run))

    def not_ok(self, run: str, limit: int = -1, stale: bool = False) -> list[Task]:
        return list(self._select(f"run = ? AND {NOT_OK} AND (? OR NOT stale) LIMIT ?", run, stale, limit))

    def lineage(self, id: str) -> list[Task]:
        """The task, its parent, and so on up to the root."""
        found: list[Task] = []
        next_id: str | None = id
        while next_id and (task := self.get(next_id)):
            found.append(task)
            next_id = task.parent
        return found

    def attempts(self, id: str) -> list[Task]:
        """The attempts before the latest, oldest first."""
        rows = self._database.query(
            """SELECT attempts.record, attempts.status, kind FROM attempts JOIN tasks ON id = task
               WHERE task = ? ORDER BY attempts.attempt""",
            id,
        )
        return [_task(*row) for row in rows]

    def count_by_status(self, parent: str) -> dict[Status, int]:
        """How many of a task's children have each status."""
        query = "SELECT status, count(*) FROM tasks WHERE parent = ? AND NOT stale GROUP BY status"
        return {Status(status): count for status, count in self._database.query(query, parent)}

    def child_ids(self, parent: str) -> set[str]:
        return {id for (id,) in self._database.query("SELECT id FROM tasks WHERE parent = ?", parent)}

    def child_positions(self, parent: str, below: int) -> set[int]:
        query = "SELECT position FROM tasks WHERE parent = ? AND NOT stale AND position < ?"
        return {position for (position,) in self._database.query(query, parent, below)}

    def with_remarks(self, run: str, limit: int) -> list[Task]:
        """The tasks below a run's root, other than items, that have a reason or a warning."""
        condition = """run = ? AND kind != 'item' AND parent IS NOT NULL AND coalesce(
                           json_extract(CAST(record AS TEXT), '$.reason'),
                           json_extract(CAST(record AS TEXT), '$.warnings')
                       ) IS NOT NULL AND NOT stale LIMIT ?"""
        return list(self._select(condition, run, limit, index="tasks_with_remarks"))

    def last_time(self, run: str) -> float:
        """When a task of the run last started or ended."""
        query = f"""SELECT max(coalesce(
                        json_extract(CAST(record AS TEXT), '$.ended'), json_extract(CAST(record AS TEXT), '$.started')
                    )) FROM tasks WHERE id IN ({_SUBTREE})"""
        return float(self._database.query(query, run).fetchone()[0] or 0)

    def last_invoked(self, source: str) -> StepTask | None:
        """The latest task that ran this notebook as a subtask."""
        found = self._select("source = ? AND source != '' AND parent IS NOT NULL ORDER BY rowid DESC", source)
        return next((task for task in found if isinstance(task, StepTask)), None)

    def last_started(self, name: str, *, source: str, except_run: str) -> StepTask | None:
        """The task of that name that started last, directly below the root of another run of the source."""
        condition = """parent IN (SELECT id FROM runs WHERE source = ? AND id != ?) AND NOT stale
                       AND json_extract(CAST(record AS TEXT), '$.name') = ?
                       AND json_extract(CAST(record AS TEXT), '$.started') IS NOT NULL
                       ORDER BY json_extract(CAST(record AS TEXT), '$.started') DESC LIMIT 1"""
        found = next(self._select(condition, source, except_run, name), None)
        return found if isinstance(found, StepTask) else None

    def mark_children_stale(self, id: str) -> None:
        """Marks a task's children as stale, until its new attempt asks for them again."""
        self._database.later("UPDATE tasks SET stale = 1 WHERE parent = ? AND kind != 'item'", id)

    def end_retries(self, run: str) -> None:
        """Notes that no further attempt is coming for the tasks that were stopped while they waited for one."""
        self._database.later(
            f"""UPDATE tasks SET record = json_remove(CAST(record AS TEXT), '$.retrying')
                WHERE run = ? AND {NOT_OK} AND json_extract(CAST(record AS TEXT), '$.retrying')""",
            run,
        )

    def keep(self, id: str, position: int) -> None:
        self._database.later("UPDATE tasks SET stale = 0, position = ? WHERE id = ?", position, id)

    def drop(self, id: str) -> None:
        """Queue the removal of a task and all below it."""
        self._database.later(self._drop, id)

    def _drop(self, connection: sqlite3.Connection, batch: list[tuple[str]]) -> None:
        for arguments in batch:
            self._calendar.remove(connection, [id for (id,) in connection.execute(_SUBTREE, arguments)])
            connection.execute(f"DELETE FROM tasks WHERE id IN ({_SUBTREE})", arguments)

    def set_changes(self, id: str, changes: str) -> None:
        self._database.later(
            "UPDATE tasks SET record = json_set(CAST(record AS TEXT), '$.evidence.changes', ?) WHERE id = ?",
            changes,
            id,
        )

    def mark_for_redo(self, id: str) -> None:
        """Makes the task and all below it run again, when they are next asked for."""
        self._database.later(
            "UPDATE tasks SET record ="
            " json_set(json_remove(CAST(record AS TEXT), '$.then'), '$.evidence.reopened', 'redo')"
            f" WHERE id IN ({_SUBTREE})",
            id,
        )

    def reopen_above(self, id: str) -> None:
        """Reopens the tasks above this one. A notebook's own code runs again only if it started the next task down."""
        for child, parent in pairwise(self.lineage(id)):
            evidence = replace(parent.evidence, reopened=parent.evidence.reopened or "below")
            reopened = replace(parent, evidence=evidence)
            if isinstance(parent, StepTask) and not (isinstance(child, StepTask) and child.follows):
                reopened = replace(reopened, then=None)
            self._database.later("UPDATE tasks SET record = ? WHERE id = ?", _encode(reopened), parent.id)

    def _select(self, condition: str, *arguments: Any, index: str = "") -> Iterator[Task]:
        table = f"tasks INDEXED BY {index}" if index else "tasks"
        rows = self._database.query(f"SELECT record, status, kind FROM {table} WHERE {condition}", *arguments)
        return (_task(*row) for row in rows)


def _children(only_failed: bool) -> str:
    return f"parent = ? AND NOT stale AND {NOT_OK}" if only_failed else "parent = ? AND NOT stale"


def _task(record: bytes | str, status: str, kind: Kind) -> Task:
    task = _decoders[kind](record)
    return task if task.status == status else replace(task, status=Status(status))
