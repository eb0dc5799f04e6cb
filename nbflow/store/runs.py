"""Runs, as stored."""

import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Failure, Run, Status, Task
from nbflow.store import locks
from nbflow.store.database import Database
from nbflow.store.tasks import NOT_OK, Tasks

KILLED = Failure("Its driver was killed, or the machine stopped.")

UNFINISHED = f"EXISTS (SELECT 1 FROM tasks WHERE run = runs.id AND {NOT_OK} AND NOT stale)"
"""A condition on runs: something in it failed or never ended, even if that was ignored."""

_RETRYING = """id IN (SELECT id FROM tasks INDEXED BY tasks_retrying
                      WHERE parent IS NULL AND json_extract(CAST(record AS TEXT), '$.retrying'))"""


class Runs:
    def __init__(self, database: Database, tasks: Tasks, runs_folder: Path) -> None:
        self._database = database
        self._tasks = tasks
        self._runs_folder = runs_folder

    def folder(self, id: str) -> Path:
        return self._runs_folder / id

    def add(self, run: Run) -> None:
        self._database.later(
            "INSERT INTO runs (id, source, created, by_hand, record) VALUES (?, ?, ?, ?, ?)",
            run.id, run.source, run.created, run.by_hand, msgspec.json.encode(run),
        )  # fmt: skip

    def select(self, condition: str = "1", *arguments: Any, limit: int = -1) -> list[Run]:
        """Newest first."""
        query = f"SELECT record FROM runs WHERE {condition} ORDER BY created DESC LIMIT ?"
        return [msgspec.json.decode(record, type=Run) for (record,) in self._database.query(query, *arguments, limit)]

    def root(self, run: Run) -> Task:
        task = self._tasks.get(run.id)
        assert task, "a run and its root task are committed together"
        return task

    def find(self, id: str | None = None) -> Run:
        """By id, or by a start or end of it that only one run has; with none, the latest."""
        if id is None:
            found = self.select(limit=1)
        else:
            found = self.select("id = ?", id) or self.select(
                "instr(id, ?) = 1 OR substr(id, -?) = ?", id, len(id), id, limit=2
            )
        if len(found) > 1:
            raise NbflowError(f"More than one run matches {id!r}. `nbflow runs` lists them.")
        if not found:
            raise NbflowError(
                f"There is no run {id!r}. `nbflow runs` lists them." if id else "This project has no runs yet."
            )
        return found[0]

    def settle(self) -> None:
        """Mark as failed the runs that look active but have no driver."""
        for run in self.select("status IN ('pending', 'running')") + self.select(_RETRYING):
            with locks.attempt_lock(self.folder(run.id)) as free:
                if free:
                    self.abandon(run.id)

    def abandon(self, id: str) -> None:
        """The caller holds the run's lock."""
        for task in list(self._tasks.select(f"run = ? AND {NOT_OK}", id)):
            if task.status.active:
                self._tasks.put(replace(task, status=Status.FAILED, error=KILLED, ended=time.time()))
            elif task.retrying:
                self._tasks.put(replace(task, retrying=False))
        self._database.flush()
