import json

import pytest

from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.views import data_sets


@pytest.fixture
def states(work):
    """Gives the state of each partition that needs a look, by its values, from the ledger alone."""

    def read(source="data/orders"):
        with Store(Project(work.folder)) as store:
            [record] = [record for record in store.partitions.data_sets() if record.name == source]
            data_sets.summarize(store, record)
            found = store.partitions.of_data_set(record.key)
        return {" ".join(each.partition.values()): each.state for each in found if each.state in data_sets.NEED_A_LOOK}

    return read


@pytest.fixture
def data(work):
    """Gives what `nbflow data --json` says, by source."""
    return lambda *words: {each["source"]: each for each in json.loads(work.nbflow("data", *words, "--json").stdout)}
