"""How paths and URLs are stored: relative to the project, and without their passwords."""

import os
import re
from collections.abc import Iterable

from nbflow.driver.digests import Digests
from nbflow.model.locations import on_disk, passwords
from nbflow.model.receipts import DataSet
from nbflow.project.folder import Project
from nbflow.store.partitions import DataSetRecord

_URL = re.compile(r"\w+://[^\s'\"\\]+")


class StoredLocations:
    def __init__(self, project: Project, digests: Digests) -> None:
        self._project = project
        self._digests = digests

    def key(self, data_set: DataSet) -> str:
        return self._digests.exact(self.relative(data_set.location), data_set.format, data_set.table)

    def record(self, data_set: DataSet, url: str) -> DataSetRecord:
        sealed = DataSet(self.seal(data_set.location), data_set.format, data_set.table)
        return DataSetRecord(self.key(data_set), sealed, self._digests.seal(url, passwords(url)))

    def seal(self, location: str) -> str:
        """A path or URL as it may be stored."""
        return self._digests.seal(self.relative(location), passwords(location))

    def relative(self, location: str) -> str:
        """Paths in the project are stored relative to it, so that it can be moved."""
        local, folder = on_disk(location), f"{self._project.folder}{os.sep}"
        return local.moved_to(local.path.removeprefix(folder)) if local else location

    def absolute(self, location: str) -> str:
        local = on_disk(location)
        return local.moved_to(self._project.folder / local.path) if local else location

    def password_candidates(self, sources: Iterable[str], texts: Iterable[str]) -> list[str]:
        """Where a password that is not stored may be found: in these texts, the environment or these notebooks."""
        found = [*texts, *self._project.variables().values()]
        for source in sources:
            if (file := self._project.folder / source).is_file():
                found += _URL.findall(file.read_text(encoding="utf-8", errors="replace"))
        return [*found, *(password for text in found if "://" in text for password in passwords(text))]
