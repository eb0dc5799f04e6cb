"""A project whose notebooks fetch six days from a server that counts their requests."""

import textwrap

import pyarrow.dataset

from benchmarks.api import days
from benchmarks.resuming.generator import HEAD
from tests.workspace import Workspace, walk

DAYS = days(6)
FIFTH = DAYS[4]

_FETCH = f"""
DAYS = {DAYS}

def fetch(label):
    check(label)
    return list(api.rows("/rows", params={{"label": label}}, select="data", paginate=nbflow.Cursor("next")))
"""
SAVE = 'nbflow.save(fetch(day), "out/orders", partition={"date": day})'


def loop(body, options="", items="DAYS"):
    """The source of a cell that runs `body` for each `day`."""
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"def load(day):\n{body}\n\nresults = nbflow.loop(load, {items}, {options})"


class Project(Workspace):
    def __init__(self, folder, source):
        super().__init__(folder)
        self.source = source
        self.head = HEAD.format(url=source.url) + _FETCH

    def job(self, *cells, name="job.ipynb", params=None):
        """A notebook that has `api`, `DAYS`, `fetch(label)` and `check(point)`."""
        self.notebook(name, self.head, *cells, params=params)

    def fail_once(self, point, action=lambda: None):
        """The next `check(point)` or `fetch(point)` calls `action` in the server, and then raises."""
        flag = self.write(f"stop/{point}", "")

        def trap(port):
            flag.unlink()
            action()

        self.source.traps[point] = trap

    def fail(self, *arguments, at=FIFTH):
        """Runs job.ipynb until it fails at a point, and forgets its requests. Returns the run's id."""
        self.fail_once(at)
        run = self.run("job.ipynb", *arguments, status=1)
        assert at not in self.source.traps, run["error"]
        self.source.fetched.clear()
        return run["id"]

    def fetched(self):
        """The labels that were fetched since the last call, as often as they were."""
        labels = sorted(self.source.fetched.elements())
        self.source.fetched.clear()
        return labels

    def question(self):
        """Resumes, and returns the error that asks for `reuse=`."""
        errors = [task["error"] or "" for task in walk(self.resume(status=1))]
        asking = [error for error in errors if "reuse=True" in error and "reuse=False" in error]
        assert asking, errors
        return asking[0]

    def saved(self, path="out/orders"):
        """The values in Parquet files, in order of their labels."""
        table = pyarrow.dataset.dataset(self / path).to_table()
        return table.sort_by([("label", "ascending"), ("id", "ascending")])["value"].to_pylist()

    def served(self, labels=DAYS):
        """What `saved` gives if the files hold the server's present rows of these labels."""
        return [row["value"] for label in labels for row in self.source.rows(label)]
