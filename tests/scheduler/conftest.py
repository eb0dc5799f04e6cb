import json

import pytest

from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.slots import SlotStore

NOTEBOOK = """
    import os, pathlib, time
    import nbflow

    def mark(file):
        with open(file, "a") as log:
            log.write(f"{label}{day}\\n")

    mark("started")
    while os.path.exists("hold"):
        time.sleep(0.02)
    assert not os.path.exists(f"break-{day}"), "the API is down"
    nbflow.output(day=day, label=label, interval=[moment.isoformat() for moment in nbflow.context.data_interval])
    mark("finished")
"""


@pytest.fixture
def work(work):
    """With job.ipynb, which logs its start and end, waits while `hold` exists, and fails if `break-DAY` does."""
    work.notebook("job.ipynb", NOTEBOOK, params='day = "${yyyy-mm-dd}"\nlabel = ""')
    return work


@pytest.fixture
def records(work):
    """A schedule's slots, oldest first."""

    def read(name="job"):
        with Store(Project(work.folder)) as store:
            return SlotStore(store).between(name, -(2**62), 2**62)

    return read


@pytest.fixture
def backfill(work):
    def run(name, first, last, *options, status=0):
        result = work.nbflow("backfill", name, "--from", first, "--to", last, *options, "--json", status=status)
        return json.loads(result.stdout)

    return run
