"""What a data set holds now, for comparing with the ledger. For local files it loads neither Arrow nor SQLAlchemy."""

from pathlib import PurePosixPath

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.partitions import folder_name
from nbflow.in_notebook.saving.storage import open_storage, read_errors, unfinished
from nbflow.in_notebook.tracking import effects
from nbflow.model.locations import PART, with_login
from nbflow.model.receipts import DataSet, Partition


def read(data_set: DataSet, partitions: list[Partition], url: str = "") -> list[str]:
    """Each partition's stamp, or "" where nothing is stored, from one listing or one grouped query.

    A file's stamp is its size and time, or its ETag. In SQL it is the count of rows.
    `url` reaches a database or bucket that needs a password. Raises NbflowError if the data set can't be reached.
    """
    if data_set.format == "sql":
        from nbflow.in_notebook.saving import sql

        with effects.ignored():
            return sql.stamps(data_set, partitions, url)
    location = with_login(data_set.location, url)
    with read_errors(data_set, location):
        return _of_files(data_set, partitions, location)


def _of_files(data_set: DataSet, partitions: list[Partition], location: str) -> list[str]:
    # The order of a partition's names need not be that of the folders.
    wanted = [frozenset(folder_name(name, text) for name, text in partition.items()) for partition in partitions]
    storage, root = open_storage(location)
    found: dict[frozenset[str], str] = {}
    if any(partitions) or not Destination(data_set.location, "parquet").is_one_file:
        for folders, stamp in storage.stamps(root, f"{PART}.{data_set.format}", frozenset().union(*wanted)):
            found[frozenset(folders)] = stamp
        for folder in unfinished(storage, root):
            found.pop(frozenset(PurePosixPath(folder).parts), None)
    else:
        found[frozenset()] = storage.stamp(root)
    return [found.get(folders, "") for folders in wanted]
