"""Reads and writes runs, and fails those whose driver has died."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Failure, Kind, LoopTask, Run, Status, StepTask, Task
from nbflow.store import locks
from nbflow.store.calendar import SCHEDULE_OF_RUN
from nbflow.store.database import Database
from nbflow.store.ledger import Ledger
from nbflow.store.tasks import NOT_OK, TaskStore

KILLED = Failure("Its driver was killed, or the machine stopped.")

_ACTIVE = "status IN ('pending', 'running')"
_UNFINISHED = f"EXISTS (SELECT 1 FROM tasks WHERE run = runs.id AND {NOT_OK} AND NOT stale)"
_RETRYING = """id IN (SELECT id FROM tasks INDEXED BY tasks_retrying
                      WHERE parent IS NULL AND json_extract(CAST(record AS TEXT), '$.retrying'))"""


class RunStore:
    def __init__(self, database: Database, tasks: TaskStore, runs_folder: Path, *, ledger: Ledger) -> None:
        self._database = database
        self._tasks = tasks
        self._ledger = ledger
        self._runs_folder = runs_folder

    def folder(self, id: str) -> Path:
        return self._runs_folder / id

    def add(self, run: Run) -> None:
        self._database.later(
            "INSERT INTO runs (id, source, created, by_hand, record) VALUES (?, ?, ?, ?, ?)",
            run.id, run.source, run.created, run.by_hand, msgspec.json.encode(run),
        )  # fmt: skip

    def get(self, id: str | None) -> Run | None:
        return next(iter(self._select("id = ?", id)), None)

    def newest(
        self,
        *,
        source: str | None = None,
        schedule: str | None = None,
        status: str | None = None,
        by_hand: bool | None = None,
        active: bool | None = None,
        unfinished: bool | None = None,
        created_before: float | None = None,
        older_than_run: str | None = None,
        limit: int = -1,
    ) -> list[Run]:
        """The runs that pass every filter that is not None, newest first. For `unfinished`, see `is_unfinished`."""
        if status not in (None, *Status):
            raise NbflowError(f"{status!r} is not a status. A run is one of: {', '.join(Status)}.")
        comparisons = {
            "source = ?": source,
            f"{SCHEDULE_OF_RUN} = ?": schedule,
            "status = ?": status,
            "created < ?": created_before,
            "(created, rowid) < (SELECT created, rowid FROM runs WHERE id = ?)": older_than_run,
        }
        given = {condition: value for condition, value in comparisons.items() if value is not None}
        conditions = list(given)
        for condition, wanted in (("by_hand", by_hand), (_ACTIVE, active), (_UNFINISHED, unfinished)):
            if wanted is not None:
                conditions.append(condition if wanted else f"NOT {condition}")
        return self._select(" AND ".join(conditions) or "1", *given.values(), limit=limit)

    def is_unfinished(self, id: str) -> bool:
        """Whether a task of the run failed or never ended, even if that was ignored."""
        return bool(self._tasks.not_ok(id, limit=1))

    def sources(self) -> list[str]:
        return self._database.distinct("runs", "source")

    def schedules(self) -> list[str]:
        return self._database.distinct("runs", SCHEDULE_OF_RUN)

    def root(self, run: Run) -> Task:
        task = self._tasks.get(run.id)
        assert task, "a run and its root task are committed together"
        return task

    def find(self, id: str | None = None) -> Run:
        """The run with this id, or the only one whose id starts or ends so. With no id, the latest run."""
        if id is None:
            found = self.newest(limit=1)
        else:
            found = self._select("id = ?", id) or self._select(
                "instr(id, ?) = 1 OR substr(id, -?) = ?", id, len(id), id, limit=2
            )
        if len(found) > 1:
            raise NbflowError(f"More than one run matches {id!r}. `nbflow runs` lists them.")
        if not found and id:
            profiles = [path.parent.name for path in self._runs_folder.glob("profiles/*/*") if path.name == id]
            if profiles:
                raise NbflowError(f"Run {id} belongs to the profile {profiles[0]}. Add --profile {profiles[0]}.")
        if not found:
            raise NbflowError(
                f"There is no run {id!r}. `nbflow runs` lists them." if id else "This project has no runs yet."
            )
        return found[0]

    def under_way(self, by_hand: bool | None = None) -> list[Run]:
        """The runs that are active, or wait for their next attempt."""
        return self.newest(active=True, by_hand=by_hand) + self._select(_RETRYING)

    def fail_abandoned(self) -> None:
        """Mark as failed the runs that look active but have no driver."""
        for run in self.under_way():
            with locks.attempt_lock(self.folder(run.id)) as free:
                if free:
                    self.abandon(run.id)

    def abandon(self, id: str) -> None:
        """Marks the run's active tasks as failed, as of its last sign of life. The caller holds the run's lock."""
        unended = [task for task in self._tasks.not_ok(id, stale=True) if task.status.active or task.retrying]
        ended = max(locks.last_alive(self.folder(id)), self._tasks.last_time(id)) if unended else 0
        for task in unended:
            changes = {"status": Status.FAILED, "error": KILLED, "ended": ended} if task.status.active else {}
            self._tasks.put(replace(task, retrying=False, **changes))
        for task in unended:
            if task.status.active and task.kind != Kind.ITEM:
                self._add_totals(task.id)
        self._database.flush()

    def _add_totals(self, id: str) -> None:
        """Gives a killed task the rows and counts that its driver would have given it at its end."""
        task, *above = self._tasks.lineage(id)
        rows, _ = self._ledger.totals("/".join(each.id for each in reversed([task, *above])))
        task = replace(task, rows=rows)
        if isinstance(task, LoopTask) or (isinstance(task, StepTask) and task.total):
            task = replace(task, counts=self._tasks.count_by_status(id))
        self._tasks.put(task)

    def get_even_if_cleaned(self, id: str) -> Run | None:
        """A run, or one that was cleaned away and is still the last to have saved some partition."""
        row = self._database.query("SELECT record FROM cleaned_runs WHERE id = ?", id).fetchone()
        return msgspec.json.decode(row[0], type=Run) if row else self.get(id)

    def drop(self, id: str) -> None:
        if self._ledger.has_receipts(id):
            self._database.later("INSERT OR REPLACE INTO cleaned_runs SELECT id, record FROM runs WHERE id = ?", id)
        self._database.later("DELETE FROM runs WHERE id = ?", id)

    def _select(self, condition: str, *arguments: Any, limit: int = -1) -> list[Run]:
        query = f"SELECT record FROM runs WHERE {condition} ORDER BY created DESC LIMIT ?"
        return [msgspec.json.decode(record, type=Run) for (record,) in self._database.query(query, *arguments, limit)]
