"""The present state of each kind of dependency, as text that changes when it does."""

import asyncio
import glob
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

from nbflow.driver.digests import Digests
from nbflow.driver.node import AttemptNode
from nbflow.driver.plans import project_params
from nbflow.model import date_tokens
from nbflow.model.data_sets.listings import Selection, may_hold, respelled
from nbflow.model.dependencies import Dependency, DependencyKind
from nbflow.model.env_variables import named_by
from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.masking import Secrets
from nbflow.model.tasks import Run
from nbflow.project.folder import RUNS_FOLDER
from nbflow.sources.flow_files import read_source
from nbflow.sources.notebooks import Notebook
from nbflow.sources.parameters import bind
from nbflow.store import Store
from nbflow.store.cache import CacheStore

_NOT_DATA = re.compile(rf"\.nbflow.*|\..*\.(tmp|partial)|\.git|\.ipynb_checkpoints|__pycache__|{RUNS_FOLDER}")
_QUOTED_NAME = re.compile(r"""["'$]\{?([A-Za-z]\w*)""")
_QUOTED_ENDING = re.compile(r"""["'}](_[A-Z][A-Z0-9_]*)["']""")
_EMPTY = "empty"
_READS_CLOCK = re.compile(r"\.(?:today|now|utcnow)\(|(?i:current_date)")
_SETTLED = 2.0
"""A file that is younger than this, in seconds, could change again and keep its time."""


class Fingerprints:
    def __init__(self, run: Run, store: Store, *, digests: Digests, secrets: Secrets) -> None:
        self._run = run
        self._project = store.project
        self._checksums = CacheStore(store.database)
        self._digests = digests
        self._secrets = secrets

    async def of(self, dependency: Dependency, node: AttemptNode) -> str | None:
        """A keyed digest of the dependency as the task would find it now. None if that can't be checked."""
        try:
            state = await self._state(dependency, node)
        except (OSError, NbflowError):  # if it matters, the task meets the same error
            return None
        return None if state is None else self._digests.exact(state)

    def holds_data(self, fingerprint: str | None) -> bool:
        """Whether the fingerprint is that of an input with some files or rows."""
        return fingerprint not in (None, self._digests.exact(_EMPTY))

    def of_code(self, text: str) -> list[Any]:
        """What code may read where no event shows it: the environment variables that it names, and today's date."""
        return [self.variables_named_in(text), date.today() if _READS_CLOCK.search(text) else None]

    def variables_named_in(self, text: str) -> list[tuple[str, str]]:
        """The names and values of the environment variables that the text names in quotes."""
        quoted = {*_QUOTED_NAME.findall(text), *_QUOTED_ENDING.findall(text)}
        return sorted((name, self._variables[name]) for name in named_by(quoted, self._variables))

    @cached_property
    def _variables(self) -> dict[str, str]:
        return self._project.variables()

    async def _state(self, dependency: Dependency, node: AttemptNode) -> Any:
        name = dependency.name
        match dependency.kind:
            case DependencyKind.INPUT if "://" in name:
                return await asyncio.to_thread(_of_url, dependency)
            case DependencyKind.INPUT:
                return await self._of_files(dependency) if _matches(name) else None
            case DependencyKind.FILE:
                return await self._of_files(dependency) if Path(name).is_file() else "absent"
            case DependencyKind.FOLDER:
                return _names_in(name) if Path(name).is_dir() else "absent"
            case DependencyKind.EXISTENCE:
                return [Path(name).exists(), Path(name).is_dir()]
            case DependencyKind.STATUS:
                return _sizes_and_times(name) if Path(name).exists() else "absent"
            case DependencyKind.MODULE:
                text = Path(name).read_text(encoding="utf-8", errors="backslashreplace")
                return [text, self.of_code(text)]
            case DependencyKind.NOTEBOOK:
                return self._of_notebook(Path(name), dependency.passed)
            case DependencyKind.DATE:
                return date_tokens.expand(name, self._run.moment)
            case DependencyKind.CONTEXT:
                return [self._context(node)[name]]
        return None

    def _context(self, node: AttemptNode) -> dict[str, Any]:
        return {
            "run_id": self._run.id,
            "task_name": node.task.name,
            "logical_date": self._run.moment,
            "data_interval": self._run.interval,
            "by_hand": self._run.by_hand,
            "params": node.params_in_scope(),
        }

    def _of_notebook(self, path: Path, passed: tuple[str, ...]) -> list[Any]:
        source = read_source(path)
        declared = {name: parameter for name, parameter in (source.parameters or {}).items() if name not in passed}
        offers = project_params(self._run)
        values = bind(path.name, declared, offers, moment=self._run.moment, secrets=self._secrets).values
        if not isinstance(source, Notebook):
            return [source.text, values, self.of_code(source.text)]
        cells = [(cell["cell_type"], cell["source"], cell["metadata"]["tags"]) for cell in source.document["cells"]]
        kernel = source.document["metadata"].get("kernelspec", {}).get("name")
        return [cells, kernel, values, self.of_code(source.text)]

    async def _of_files(self, dependency: Dependency) -> str:
        """A digest of the files' names and contents, so that writing the same rows again changes nothing."""
        statuses = await asyncio.to_thread(lambda: {file: Path(file).stat() for file in _files(dependency)})
        if not statuses:
            return _EMPTY
        stamps = {file: f"{each.st_ino}:{each.st_size}:{each.st_ctime_ns}" for file, each in statuses.items()}
        keys = {file: self._digests.exact(os.fsencode(file)) for file in stamps}
        checksums = {file: self._checksums.checksum(keys[file], stamp) for file, stamp in stamps.items()}
        if unknown := [file for file, checksum in checksums.items() if checksum is None]:
            settled_before = time.time() - _SETTLED
            for file, checksum in zip(unknown, await asyncio.to_thread(list, map(_checksum, unknown)), strict=True):
                checksums[file] = keyed = self._digests.exact(checksum)
                if statuses[file].st_ctime < settled_before:
                    self._checksums.put_checksum(keys[file], stamps[file], keyed, run=self._run.id)
        folder = f"{self._project.folder}{os.sep}"
        return digest(sorted((os.fsencode(file.removeprefix(folder)), each) for file, each in checksums.items()))


def _of_url(dependency: Dependency) -> Any:
    """A table's rows, or the stamps of a bucket's files."""
    from nbflow.in_notebook.saving.destination import Destination
    from nbflow.in_notebook.saving.storage import open_storage, read_errors

    if dependency.name.startswith(("http://", "https://")):  # a server may give any stamp
        return None
    source = Destination(dependency.name, "sql" if dependency.table else "parquet", table=dependency.table)
    with read_errors(source.data_set(), source.location):
        if dependency.table:
            from nbflow.in_notebook.saving.sql import reader

            checksum = reader.checksum(source, _selection(dependency))
            return _EMPTY if checksum == "" else checksum
        storage, root = open_storage(source.resolved())
        files, is_selected = storage.listing(root), _folder_filter(dependency)
    if not files or any(status.modified is None for status in files.values()):
        return None
    return {path: status.stamp for path, status in files.items() if all(map(is_selected, path.split("/")))}


def _selection(dependency: Dependency) -> Selection:
    selection: Selection = {}
    for name, text in dependency.selection:
        selection.setdefault(name, []).append(text)
    return selection


def _folder_filter(dependency: Dependency) -> Callable[[str], bool]:
    """Returns a test of a file's or folder's name, which fails only for the folders of other partitions."""
    from nbflow.in_notebook.saving.partitions import parse_folders

    selection = {name: set(texts) for name, texts in _selection(dependency).items()}

    def is_selected(folder: str) -> bool:
        partition = parse_folders([folder])
        as_saved = {name: respelled(text) for name, text in partition.items()}
        return may_hold(partition, selection) or may_hold(as_saved, selection)

    return is_selected


def _matches(pattern: str) -> list[str]:
    return [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207


def _files(dependency: Dependency) -> Iterator[str]:
    """The file, the files at any depth in the folder, or those that the pattern matches."""
    waiting, is_selected = _matches(dependency.name), _folder_filter(dependency)
    while waiting:
        path = waiting.pop()
        if os.path.isdir(path):  # noqa: PTH112
            names = filter(is_selected, map(os.fsdecode, _names_in(path)))
            waiting += [f"{path.rstrip(os.sep)}{os.sep}{name}" for name in names]
        elif os.path.isfile(path):  # noqa: PTH113
            yield path


def _names_in(folder: str) -> list[bytes]:
    return sorted(os.fsencode(name) for name in os.listdir(folder) if not _NOT_DATA.fullmatch(name))  # noqa: PTH208


def _sizes_and_times(path: str) -> list[tuple[int, int]]:
    entries = [Path(path, os.fsdecode(name)) for name in _names_in(path)] if Path(path).is_dir() else [Path(path)]
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, entries)]


def _checksum(file: str) -> str:
    with Path(file).open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
