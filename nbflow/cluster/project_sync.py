"""The driver's side of file sync: sends the project's files to agents, and stores what their tasks write."""

import os
import re
import shutil
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import get_args

import msgspec

from nbflow.cluster import folders
from nbflow.cluster.folders import Stamp
from nbflow.cluster.messages import Changes, Push
from nbflow.in_notebook.connection import RemoteSave
from nbflow.model.errors import NbflowError
from nbflow.model.locations import PART, FileFormat, on_disk
from nbflow.model.receipts import Written
from nbflow.model.tasks import Run
from nbflow.project.folder import Project, read_text

IGNORE_FILE = ".nbflowignore"

_DATABASE = re.compile(r"\.(db|sqlite3?|duckdb)([-.](journal|wal|shm))?$")
_DATA_SET_MARKS = (".nbflow", *(f"{PART}.{format}" for format in get_args(FileFormat)))


class ProjectSync:
    def __init__(self, project: Project, run: Run) -> None:
        self.root = project.folder.resolve()
        self._deleted = project.runs / run.id / "deleted"
        self._params_file = run.params_file  # it may hold secrets
        self._digests: dict[str, tuple[Stamp, str]] = {}
        listed = read_text(self.root / IGNORE_FILE) if (self.root / IGNORE_FILE).is_file() else ""
        lines = (line.strip() for line in listed.splitlines())
        self._ignored = [line.rstrip("/") for line in lines if line and not line.startswith("#")]

    def stamps(self) -> dict[str, Stamp]:
        """Returns the stamps of the files that are sent to agents."""
        stamps = dict(islice(folders.walk(self.root, self._is_excluded), folders.MOST_FILES + 1))
        if excess := folders.excess(stamps):
            raise NbflowError(
                f"The project is too large to send to another machine: {excess}."
                f" List what tasks don't need in {self.root / IGNORE_FILE}."
            )
        return stamps

    def changes(self, held: dict[str, str]) -> Changes:
        """Returns the changes that bring a working copy with these digests up to date."""
        stamps = self.stamps()
        changes: Changes = dict.fromkeys(held.keys() - stamps.keys())
        for path, stamp in stamps.items():
            try:
                if path not in held or self._digest(path, stamp) != held[path]:
                    changes[path] = folders.read(self.root / path)
            except (FileNotFoundError, PermissionError):
                changes[path] = None
        return changes

    def accept(self, push: Push) -> None:
        """Store what a task wrote, unless that would undo a change that it has not seen."""
        from nbflow.in_notebook.saving.disk import Disk

        for name, file in sorted(push.changes.items(), key=lambda change: change[0], reverse=True):  # folders last
            path = self.inside(self.root / name)
            if any(map(folders.is_never_synced, PurePosixPath(name).parts)):
                raise NbflowError(f"A task on another machine can't write {name}.")
            if name.endswith("/"):
                with suppress(OSError):  # another task may have files in it
                    path.mkdir(parents=True) if file else path.rmdir()
                continue
            found = folders.digest(path.read_bytes()) if path.exists() else None
            if found not in (None, push.held.get(name), file and folders.digest(file.content)):
                raise NbflowError(
                    f"The task changed {name}, but the project has a version of it that the task has not seen, so that"
                    " was kept. Give each task a file of its own, or use nbflow.save."
                )
            if file:
                with Disk().lock(PurePosixPath(path.parent)):
                    Disk().replace([(PurePosixPath(path), file.content)])
                folders.make_executable(path, file)
            elif found:  # kept, in case it was not the task that removed it from the worker's disk
                (self._deleted / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.root / name, self._deleted / name)

    def save(self, request: RemoteSave) -> Written:
        """Writes the rows of a remote task's `save` whose target is a path in the project."""
        from nbflow.in_notebook.saving import steps
        from nbflow.in_notebook.saving.destination import Destination
        from nbflow.in_notebook.saving.rows import Rows

        destination, refusal = msgspec.json.decode(request.destination, type=tuple[Destination, str])
        local = on_disk(destination.resolved())
        assert local, "only paths are sent to the driver"
        self.inside(Path(local.path))
        rows = Rows.deserialize(request.rows, destination)
        if destination.format != "sql":
            for partition in rows.partitions:
                self.inside(Path(local.path, *(level.folder for level in partition)))
        return steps.write(rows, refusal)

    def inside(self, path: Path) -> Path:
        """Returns the real path, or raises if a task on another machine may not write there."""
        real = path.resolve()
        if not real.is_relative_to(self.root) or real.is_relative_to(Project(self.root).runs.resolve()):
            raise NbflowError(f"A task on another machine can write only to the project's own files, not to {real}.")
        return real

    def _digest(self, path: str, stamp: Stamp) -> str:
        if path not in self._digests or self._digests[path][0] != stamp:
            self._digests[path] = stamp, folders.digest(folders.read(self.root / path).content)
        return self._digests[path][1]

    def _is_excluded(self, path: str) -> bool:
        name, full = path.rpartition("/")[2], f"{self.root}/{path}"
        if any(fnmatchcase(path if "/" in pattern else name, pattern.lstrip("/")) for pattern in self._ignored):
            return True
        if os.path.isdir(full):  # noqa: PTH112  (pathlib would double the time of a walk)
            return any(Path(full, mark).exists() for mark in _DATA_SET_MARKS)
        return bool(_DATABASE.search(name)) or path == self._params_file
