"""An agent's copy of the project. A task has one to itself; later tasks reuse it, so only changes are sent."""

import asyncio
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from nbflow.cluster import folders
from nbflow.cluster.folders import Stamp
from nbflow.cluster.messages import Changes, File, ProjectReply, Pull, Push
from nbflow.model.errors import NbflowError
from nbflow.project import files
from nbflow.project.folder import SETTINGS_FILE

SendRequest = Callable[[Pull | Push], Awaitable[ProjectReply]]


class WorkingCopy:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._stamps: dict[str, Stamp] = {}
        self._digests: dict[str, str] = {}
        self._created: set[str] = set()  # by the current task
        self._lock = asyncio.Lock()

    def reset(self) -> None:
        """Drop whatever an earlier task changed and did not send to the driver."""
        self._created.clear()
        for path in self._changed():
            self._remove(path)
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / SETTINGS_FILE).touch()  # it marks the project; the settings themselves come from the driver

    async def pull(self, ask: SendRequest) -> None:
        async with self._lock:
            changes = (await ask(Pull(self._digests))).changes
            busy = self._changed() if changes else {}
            for name, file in sorted(changes.items(), key=lambda change: change[1] is not None):
                if name in busy or (name.endswith("/") and not file and any(own.startswith(name) for own in busy)):
                    continue
                if file:
                    self._store(name, file)
                elif name not in self._created:
                    self._remove(name)

    async def push(self, ask: SendRequest) -> None:
        """Send the driver what the task wrote and deleted."""
        async with self._lock:
            changed = self._changed()
            written = {path: stamp for path, stamp in changed.items() if stamp}
            if excess := folders.excess(written):
                raise NbflowError(
                    f"The task wrote too much to send back to the project: {excess}."
                    " Use nbflow.save for data, and the tempfile module for scratch files."
                )
            changes: Changes = dict.fromkeys(changed.keys() - written.keys())
            if changed:  # a file's clock ticks coarsely, and a write after this read must get another stamp
                await asyncio.sleep(0.01)
            for path in written:
                with suppress(FileNotFoundError):
                    changes[path] = folders.read(self.root / path)
            if not (self.root / SETTINGS_FILE).exists():  # such deletions must not reach the project
                raise NbflowError("The worker's copy of the project was removed while the task ran.")
            if changes:
                await ask(Push(changes, {path: self._digests[path] for path in changes if path in self._digests}))
            self._created |= changes.keys() - self._digests.keys()
            for path, file in changes.items():
                if file:
                    self._stamps[path], self._digests[path] = written[path], folders.digest(file.content)
                else:
                    self._forget(path)

    def _changed(self) -> dict[str, Stamp | None]:
        found: dict[str, Stamp | None] = {**dict.fromkeys(self._stamps), **dict(folders.walk(self.root))}
        return {path: stamp for path, stamp in found.items() if stamp != self._stamps.get(path)}

    def _store(self, name: str, file: File) -> None:
        path = self.root / name
        self._digests[name] = folders.digest(file.content)
        if name.endswith("/"):
            path.mkdir(parents=True, exist_ok=True)
            self._stamps[name] = folders.FOLDER
            return
        if path.suffix == ".py":  # Python tells a stale one only by whole seconds and size
            shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, file.content)
        folders.make_executable(path, file)
        self._stamps[name] = Stamp.of(path.stat())

    def _remove(self, name: str) -> None:
        path = self.root / name
        with suppress(FileNotFoundError, NotADirectoryError):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        self._forget(name)

    def _forget(self, path: str) -> None:
        self._stamps.pop(path, None)
        self._digests.pop(path, None)
