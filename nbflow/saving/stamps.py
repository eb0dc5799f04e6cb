"""What a data set holds now, for comparing with the ledger."""

from nbflow.model.receipts import DataSet, Partition


def read(data_set: DataSet, partitions: list[Partition], url: str = "") -> list[str]:
    """Each partition's stamp, or "" where nothing is stored, from one listing or one grouped query.

    A file's stamp is its size and time, or its ETag. In SQL it is the count of rows.
    `url` reaches a database or bucket that needs a password. Raises NbflowError if the data set can't be reached.
    """
    raise NotImplementedError
