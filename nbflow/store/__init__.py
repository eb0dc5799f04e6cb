"""What a project remembers: a SQLite file, and a folder of output notebooks and logs for each run."""

from pathlib import Path
from typing import Self

from nbflow.model.tasks import Task, notebook_of
from nbflow.project.folder import Project
from nbflow.store.database import Database
from nbflow.store.ledger import Ledger
from nbflow.store.partitions import PartitionStore
from nbflow.store.runs import RunStore
from nbflow.store.tasks import TaskStore


class Store:
    """One thread's connection to the store. Without `create`, a project that has none gets an empty one in memory."""

    def __init__(self, project: Project, create: bool = False) -> None:
        self.project = project
        path = project.runs / "nbflow.db"
        if project.profile and not path.exists():
            project.settings_table()  # a mistyped profile must not look like one with no runs
        if create:
            project.runs.mkdir(parents=True, exist_ok=True)
        self.database = Database(path if create or path.exists() else None)
        self.tasks = TaskStore(self.database, project.runs)
        self.partitions = PartitionStore(self.database)
        self.ledger = Ledger(self.database, self.partitions)
        self.runs = RunStore(self.database, self.tasks, project.runs, ledger=self.ledger)
        self.runs.fail_abandoned()

    def notebook(self, task: Task) -> Path | None:
        return self.runs.folder(task.run) / name if (name := notebook_of(task)) else None

    def log(self, task: Task) -> Path | None:
        """The path of the task's log. The file exists once the task has printed something."""
        notebook = self.notebook(task)
        return notebook and notebook.with_suffix(".log")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()
