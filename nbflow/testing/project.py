"""A project's copy for one test: its code and parameters, without its runs, data, secrets and channels."""

import datetime
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from nbflow import python_api
from nbflow.in_notebook.http.recording import NO_REPLIES
from nbflow.in_notebook.ledger import SAVE_ONLY_VARIABLE
from nbflow.model.errors import NbflowError, TaskFailed
from nbflow.model.locations import without_passwords
from nbflow.project.folder import SETTINGS_FILE, Project, own_files
from nbflow.store import Store
from nbflow.store.notifications import NotificationStore

_COPIED = {
    ".ipynb",
    ".py",
    ".md",
    ".r",
    ".sql",
    ".sh",
    ".j2",
    ".toml",
    ".yaml",
    ".yml",
    ".json",
    ".ini",
    ".cfg",
    ".txt",
}
_LARGEST_TEXT = 1_000_000  # bytes; a larger .json or .txt file is data


class IsolatedProject:
    """Attributes: `folder`, the copy; `date`, the default logical date; `params`, in place of `[params]`."""

    def __init__(self, source: Path, folder: Path) -> None:
        self.folder = folder
        self.date: str | datetime.date = "2024-01-31"
        self._source = source
        self._settings = Project(source).settings_table()  # as written, so with no value from the real .env
        self.params = dict(self._settings.get("params", {}))
        self._no_replies = folder / NO_REPLIES
        code = list(_code_files(source, but=folder.parent))
        self._no_replies.mkdir(parents=True)
        self.copy(*code)
        self._write_settings()

    def run(
        self,
        file: python_api.PathText,
        params: Mapping[str, Any] | None = None,
        date: str | datetime.date | None = None,
        *,
        replay: python_api.PathText | None = None,
        online: bool = False,
        resume: bool = False,
    ) -> dict[str, Any]:
        """Runs the copy of `file`, as `nbflow.run` does.

        An `Api` answers from `replay`, a `--record` folder in the real project, and sends nothing unless `online`.
        """
        __tracebackhide__ = True  # pytest's report then ends at the test's own line
        if replay and online:
            raise NbflowError("Pass replay= or online=True, not both.")
        self._write_settings()
        replies = self._source / replay if replay else self._no_replies
        try:
            return python_api.run(
                self._in_copy(file), params, date or self.date, resume=resume, replay=None if online else replies
            )
        except TaskFailed as error:
            if replay:  # the run names the folder by its path from the copy
                error.args = (str(error).replace(Project(self.folder).relative(replies), os.fspath(replay)),)
            raise error.with_traceback(None) from None

    def copy(self, *paths: python_api.PathText) -> None:
        """Copies further files or folders of the real project, such as the data that a notebook reads."""
        for target in map(self._in_copy, paths):
            source = self._source / target.relative_to(self.folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)

    def allow(self, url: str) -> None:
        """Lets `save` write to this database or bucket, which the test has set up."""
        os.environ[SAVE_ONLY_VARIABLE] += f"\n{without_passwords(url)}"

    def notifications(self) -> list[str]:
        """The messages that the last run would have sent."""
        with Store(Project(self.folder)) as store:
            return [message.line for message in NotificationStore(store.database).of_run(store.runs.find().id)]

    def _in_copy(self, path: python_api.PathText) -> Path:
        whole = Path(os.path.normpath(self.folder / path))
        for root in (self.folder, self._source):
            if whole.is_relative_to(root):
                return self.folder / whole.relative_to(root)
        raise NbflowError(f"{os.fspath(path)} is not in the project, {self._source}.")

    def _write_settings(self) -> None:
        """Keeps only what is known to stay on this machine."""
        real = self._settings
        table = _only(real, "workers") | {
            "params": self.params,
            "spark": _only(real.get("spark", {}), "conf", "share"),
            "notify": _only(real.get("notify", {}), "run", "templates"),
        }
        (self.folder / SETTINGS_FILE).write_bytes(msgspec.toml.encode(table))


def _only(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}


def _code_files(project: Path, but: Path) -> Iterator[Path]:
    """Leaves out the folder `but`, and those of data sets."""
    files = own_files(project, skip=lambda folder: folder == but or (folder / ".nbflow").exists())
    return (file for file in files if file.name != SETTINGS_FILE and _is_code(file))


def _is_code(path: Path) -> bool:
    if path.suffix.lower() not in _COPIED or not path.is_file():
        return False
    return path.suffix.lower() not in (".json", ".txt") or path.stat().st_size <= _LARGEST_TEXT
