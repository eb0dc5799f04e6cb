"""What `Disk` does, for an fsspec URL."""

import hashlib
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import IO, Any

import fsspec
import platformdirs

from nbflow.in_notebook.saving.disk import HIDDEN, Content, Disk, draft_of
from nbflow.model.data_sets.listings import FileStatus
from nbflow.model.errors import NbflowError, WriteConflict

_ATOMIC_UPLOADS = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az"}
_LONGEST_UPLOAD = 900  # seconds, after which a writer's marker counts as left by a kill
_TIMES = ("mtime", "lastmodified", "last_modified", "modificationtime", "modify", "updated", "created")


class Remote:
    def __init__(self, url: str) -> None:
        scheme = url.partition("://")[0]
        try:
            # Another process may have written since a listing was cached.
            self._system, root = fsspec.url_to_fs(url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise NbflowError(f"Can't save to {scheme}:// URLs, or read them: {error}") from None
        self.root = PurePosixPath(root)
        self._atomic = scheme in _ATOMIC_UPLOADS
        self._is_saving = False
        self._read: dict[PurePosixPath, str] = {}  # the stamp of each file that this save has read

    @contextmanager
    def lock(self, folder: PurePosixPath, *, shared: bool = False) -> Iterator[bool]:
        """Locks a folder against this machine's other saves only, since object stores have no locks."""
        self._is_saving = True
        # Few enough names to stay tidy. The depth keeps a partition's lock apart from that of its data set.
        name = f"{len(folder.parts)}-{hashlib.sha256(bytes(folder)).hexdigest()[:2]}"
        with Disk().lock(PurePosixPath(platformdirs.user_cache_dir("nbflow"), "locks", name), shared=shared):
            yield False  # it makes no folder in the store

    def read(self, path: PurePosixPath) -> bytes | None:
        try:
            return bytes(self._system.cat_file(str(path)))
        except FileNotFoundError:
            return None

    def is_folder(self, path: PurePosixPath) -> bool:
        return bool(self._system.isdir(str(path)))

    def files(self, folder: str) -> Iterator[str]:
        return map(str, self._system.find(folder))

    def stamp(self, path: PurePosixPath) -> str:
        """A file's ETag, or else its size and time, or "" if there is none."""
        try:
            return _stamp(self._system.info(str(path)))
        except FileNotFoundError:
            return ""

    def stamps(self, root: PurePosixPath, name: str, folders: frozenset[str]) -> Iterator[tuple[list[str], str]]:
        for path, info in self._system.find(str(root), detail=True).items():
            parts = PurePosixPath(path).parts[len(root.parts) :]
            if parts[-1:] == (name,) and folders.issuperset(parts[:-1]):
                yield list(parts[:-1]), _stamp(info)

    def listing(self, root: PurePosixPath) -> dict[str, FileStatus] | None:
        try:
            info = self._system.info(str(root))
        except FileNotFoundError as error:
            if isinstance(cause := error.__cause__, OSError) and not isinstance(cause, FileNotFoundError):
                raise cause from None  # some file systems report a failed connection as a missing file
            return None
        if info["type"] != "directory":
            return {"": FileStatus(_stamp(info), _modified(info))}
        files = {}
        for info in self._files_below(str(root)):
            parts = PurePosixPath(info["name"]).parts[len(root.parts) :]
            if parts and info["type"] != "directory" and not any(part.startswith(HIDDEN) for part in parts):
                files["/".join(parts)] = FileStatus(_stamp(info), _modified(info))
        return files

    def _files_below(self, folder: str) -> Iterator[dict[str, Any]]:
        if self._atomic:  # an object store lists all its keys at once
            yield from self._system.find(folder, detail=True).values()
            return
        # Elsewhere `find` passes over a folder that it can't list.
        for _, _, files in self._system.walk(folder, detail=True, on_error="raise"):
            yield from files.values()

    def open(self, path: PurePosixPath) -> IO[bytes]:
        if self._is_saving and path not in self._read:
            self._read[path] = self.stamp(path)
        file: IO[bytes] = self._system.open(str(path), "rb")
        return file

    def replace(self, contents: Iterable[tuple[PurePosixPath, Content]]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            drafts = {}  # all are made first, so that one that can't be changes nothing
            for number, (path, content) in enumerate(contents):
                drafts[path] = Path(folder, str(number))
                with drafts[path].open("wb") as file:
                    if isinstance(content, bytes):
                        file.write(content)
                    else:
                        content(file)
            for path, draft in drafts.items():
                with self._rewriting(path) if path in self._read else nullcontext():
                    self._upload(draft, path)

    @contextmanager
    def _rewriting(self, path: PurePosixPath) -> Iterator[None]:
        """Raises WriteConflict unless the file is as it was read, and no other machine is about to replace it.

        Each writer puts a marker before it looks for those of others, so two never both go on.
        """
        folder, own = str(path.with_name(f".{path.name}.writers")), uuid.uuid4().hex
        if not self._atomic:
            self._system.makedirs(folder, exist_ok=True)
        self._system.pipe_file(f"{folder}/{own}", b"")
        try:
            try:
                others = [each for each in self._system.ls(folder, detail=True) if not each["name"].endswith(own)]
            except FileNotFoundError:  # a marker went while they were listed
                others = [{}]
            is_busy = any(time.time() - (_modified(each) or time.time()) < _LONGEST_UPLOAD for each in others)
            if is_busy or self.stamp(path) != self._read.pop(path):
                raise WriteConflict(
                    f"Another machine keeps rewriting {path}, so the rows were not saved. Try again."
                    f" If a save was killed, remove {folder}."
                )
            yield
        finally:
            self._system.rm_file(f"{folder}/{own}")

    def _upload(self, draft: Path, path: PurePosixPath) -> None:
        if self._atomic:
            self._system.put_file(str(draft), str(path))
        else:
            self._system.makedirs(str(path.parent), exist_ok=True)
            self._system.put_file(str(draft), draft_of(path))
            self._system.mv(draft_of(path), str(path))

    def remove(self, path: PurePosixPath | str) -> None:
        if self._system.exists(str(path)):
            self._system.rm_file(str(path))


def _stamp(info: dict[str, Any]) -> str:
    """Returns a file's ETag, or its size and time, under whichever names its file system gives them."""
    details = {name.lower(): value for name, value in info.items() if value}
    if "etag" in details:
        return str(details["etag"]).strip('"')
    moment = next((details[name] for name in _TIMES if name in details), "")
    return f"{info['size']}:{moment.timestamp() if isinstance(moment, datetime) else moment}"


def _modified(info: dict[str, Any]) -> float | None:
    details = {name.lower(): value for name, value in info.items() if value}
    moment = next((details[name] for name in _TIMES if name in details), None)
    if isinstance(moment, str):
        with suppress(ValueError):  # FTP runs the digits together
            moment = datetime.fromisoformat(f"{moment[:8]}T{moment[8:]}" if moment[:14].isdigit() else moment)
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if isinstance(moment, int | float):
        return moment / 1000 if moment > 1e11 else moment  # WebHDFS counts milliseconds
    return None
