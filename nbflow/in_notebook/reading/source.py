"""A data set that a task reads: where its queries run, and what the driver is told."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from datetime import date
from pathlib import Path
from typing import Any

import msgspec

from nbflow.in_notebook.connection import ProjectCopy
from nbflow.in_notebook.reading.queries import Query
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.partitions import Level, check_name
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.dependencies import on_driver
from nbflow.model import locations
from nbflow.model.data_sets.listings import Selection
from nbflow.model.dependencies import Dependency, DependencyKind
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import LedgerState, ListReceipts, Read, ReadInProject
from nbflow.model.receipts import DataSet, Partition
from nbflow.model.tasks import ANY_FILE


class Source:
    def __init__(self, source: str | os.PathLike[str], table: str | None) -> None:
        if not isinstance(source, str | os.PathLike) or not (location := os.fspath(source)).strip():
            given = "empty" if isinstance(source, str | os.PathLike) else f"of type {type(source).__name__}"
            raise NbflowError(
                f"The source is {given}. It must be the path or URL that was saved to, like 'data/orders'."
            )
        for password in locations.passwords(location):
            runtime().conceal("password", password)
        if not isinstance(table, str | None):
            raise NbflowError("table= takes a table's name. A partition's values go by name, as in date=days.")
        if locations.is_database(location) and not table:
            raise NbflowError("Reading from a database needs the name of a table: pass table='orders'.")
        if local := locations.on_disk(location):
            _check_links(Path(local.path))
        self.destination = Destination.parse(location, table=table) if table is not None else _files(location)
        self._dependency = on_driver(Dependency(DependencyKind.INPUT, self.destination.resolved(), table or ""))
        self._data_set, self._asks_driver = self.destination.data_set(), False
        if (home := ProjectCopy.find()) and (local := locations.on_disk(self.destination.resolved())):
            self._leave_copy(home, local)

    def _leave_copy(self, home: ProjectCopy, local: locations.LocalPath) -> None:
        """A worker's copy of the project has no data sets or databases, so the driver reads those."""
        if not (path := home.path(local.path)):
            if not Path(local.path).exists():
                raise NbflowError(
                    f"{self.destination.location} is outside the project, and this worker does not have it."
                    " Use a path in the project, a database or a bucket."
                )
            return
        in_project = msgspec.structs.replace(self.destination, location=local.moved_to(path))
        self._data_set = in_project.data_set()
        if local.scheme or not Path(local.path).is_file():  # the task may have written that file itself
            self.destination, self._asks_driver = in_project, True

    def ask(self, query: Query) -> Any:
        if not self._asks_driver:
            return query.run()
        return query.unpack(driver().ask(ReadInProject(runtime().task_id(), msgspec.json.encode(query))))

    def ask_ledger(self) -> Future[Any] | None:
        """The data set's `LedgerState`, if there is a ledger."""
        if not runtime().has_ledger:
            return None
        return driver().submit(ListReceipts(runtime().task_id(), self.data_set(self.destination.format)))

    def data_set(self, format: str) -> DataSet:
        """Its name in the ledger, given the format that its files were found to have."""
        return msgspec.structs.replace(self._data_set, format=format)

    def note_dependency(self, selection: Selection) -> None:
        """Call before reading rows. Work that used them is out of date once they change."""
        whole, selected = self._dependency, tuple((name, text) for name, texts in selection.items() for text in texts)
        runtime().depends_on(whole.kind, whole.name, table=whole.table, selection=selected)
        effects.note_read(ANY_FILE)

    def report(self, format: str, missing: Iterable[Partition] = ()) -> None:
        """Tells the driver that this task reads the data set."""
        if runtime().has_ledger:
            driver().tell(
                Read(runtime().task_id(), self.data_set(format), self.destination.url, missing=tuple(missing))
            )


def _check_links(path: Path) -> None:
    """A link to a disk that is not mounted would look like a data set that doesn't exist yet."""
    for link in (path, *path.parents):
        if os.path.islink(link) and not os.path.exists(link):  # noqa: PTH110, PTH114
            raise NbflowError(f"Could not read {path}: {link} is a link to {link.readlink()}, which is not there.")


def _files(location: str) -> Destination:
    """A folder's format is known only once it has been listed."""
    return Destination(location, locations.SUFFIXES.get(Path(location).suffix.lower(), "parquet"))


def axis_values(name: str, given: Any) -> dict[str, Any]:
    """The values given for a partition name, one or many, by their text."""
    check_name(name)
    is_one = isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable)
    values: dict[str, Any] = {}
    for value in [given] if is_one else given:
        values.setdefault(str(value) if type(value) in (date, int) else Level.parse(name, value).text, value)
    return values


def names_if_all_empty(state: LedgerState | None) -> tuple[str, ...] | None:
    """The partition's names, if all that was saved so far had no rows, and so may have left only receipts."""
    if state and state.receipts and not any(receipt.stamp for receipt in state.receipts):
        return tuple(state.receipts[-1].partition)
    return None


def selection_of(partition: Mapping[str, Any]) -> Selection:
    return {name: list(axis_values(name, given)) for name, given in partition.items()}
