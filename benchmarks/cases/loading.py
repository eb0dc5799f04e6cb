"""Many rows from an API that answers at once, into each kind of destination, against dlt and a hand-written script."""

import shutil
import time
from functools import partial

import pyarrow.compute
import pyarrow.parquet

from benchmarks import loads, notebooks
from benchmarks.bench import PROGRAMS, megabytes
from benchmarks.checks import expect
from benchmarks.sources import SOURCES, PageServer
from benchmarks.table import beats, grows, size

_UNTUNED = [
    ("of 301 columns into Parquet", "wide", "parquet", "plain"),
    ("of 301 columns into SQLite", "wide", "sqlite", "plain"),
    ("of 20 kB of text into MariaDB", "text", "mariadb", "plain"),
    ("of 20 kB of text into CSV", "text", "csv", "plain"),
    ("nested 12 deep into JSON Lines", "deep", "jsonl", "plain"),
    ("nested 12 deep into SQLite", "deep", "sqlite", "plain"),
    ("of CSV replies into MariaDB", "csv", "mariadb", "plain"),
    ("in DataFrames into SQLite", "flat", "sqlite", "frames"),
]
_STREAM = """
    import nbflow

    rows = ({"id": number, "name": f"customer-{number}", "amount": number / 4} for number in range(count))
    nbflow.save(rows, "rows.parquet")
"""


def heavy_parquet(bench):
    """600,000 rows of nested JSON into Parquet: as they come, and changed row by row in Python."""
    with _serve(bench, "heavy") as api:
        yield from _against_both(bench, api, "into Parquet", "parquet", "plain", goal=3, script_goal=2)
        yield from _against_both(bench, api, "changed in Python, into Parquet", "parquet", "changed", goal=1.5)


def heavy_postgres(bench):
    """The same rows into Postgres: by partition, and as an upsert."""
    with _serve(bench, "heavy") as api:
        yield from _against_both(bench, api, "into Postgres by partition", "postgres", "plain", goal=6, script_goal=2)
        yield from _against_both(bench, api, "into Postgres as an upsert", "postgres", "upsert", goal=4, script_goal=2)


def other_loads(bench):
    """Wide rows, long text, deep nesting, CSV replies and DataFrames, into files, SQLite and MariaDB."""
    for what, source, destination, body in _UNTUNED:
        with _serve(bench, source) as api, loads.empty_places(destination) as empty_place:
            load = _Load(bench, api, destination, body, empty_place)
            ours, theirs = bench.race(load.nbflow, slow=[partial(load.program, "dlt", "dlt_load.py", loads.WORKERS)])
        yield beats(f"{len(api.rows):,} rows {what}", ours, bench.side("dlt").label, theirs)


def stream_memory(bench):
    """The peak memory of saving a generator of one million rows, and of ten million."""
    few = round(bench.size(1_000_000 * bench.scale, 10_000))

    def peak(count):
        folder = bench.folder()
        notebooks.write(folder / "stream.ipynb", f"count = {count}", _STREAM)
        most = 0
        with bench.nbflow.start(folder, "nbflow", "run", "stream.ipynb") as process:
            while process.poll() is None:
                most = max(most, megabytes(process.family()))
                time.sleep(0.02)
            process.finish()
        ids = pyarrow.parquet.read_table(folder / "rows.parquet", columns=["id"])["id"]
        expect("rows and their sum", (len(ids), pyarrow.compute.sum(ids).as_py()), (count, sum(range(count))))
        return most

    yield grows(f"peak PSS with {few * 10:,} rows", peak(few * 10), f"with {few:,}", peak(few), 1.5, size)


def _serve(bench, source):
    return PageServer(SOURCES[source], bench.size(bench.scale, 0.03))


def _against_both(bench, api, what, destination, body, *, goal, script_goal=None):
    with loads.empty_places(destination) as empty_place:
        load = _Load(bench, api, destination, body, empty_place)
        # With no latency to hide, threads may only cost dlt time. It gets the better of the two.
        ours, by_hand, *theirs = bench.race(
            load.nbflow,
            partial(load.program, "script", "script_load.py", loads.WORKERS),
            slow=[partial(load.program, "dlt", "dlt_load.py", workers) for workers in (1, loads.WORKERS)],
        )
    what = f"{len(api.rows):,} rows {what}"
    yield beats(what, ours, bench.side("dlt").label, min(theirs), goal)
    yield grows(what, ours, "a hand-written script", by_hand, script_goal)


class _Load:
    """Times one load on each side. Reading every value back is slow, so only a side's first run is checked."""

    def __init__(self, bench, api, destination, body, empty_place):
        self._bench, self._api, self._empty_place = bench, api, empty_place
        self._destination, self._body = destination, body
        self._checked = set()

    def nbflow(self):
        folder = self._bench.folder()
        to = self._empty_place(folder)
        notebooks.write(folder / "load.ipynb", *loads.cells(self._api, self._destination, to, self._body))
        return self._time("nbflow", folder, to, ["nbflow", "run", "load.ipynb"])

    def program(self, side, name, workers):
        folder, api = self._bench.folder(), self._api
        to = self._empty_place(folder)
        arguments = [api.url, api.format, self._destination, to, self._body, workers, *api.days]
        return self._time(side, folder, to, ["python", PROGRAMS / name, *arguments])

    def _time(self, side, folder, to, command):
        # The script uses only libraries that nbflow does, at the same versions.
        done = self._bench.side("nbflow" if side == "script" else side).run(folder, *command)
        if side not in self._checked:
            loads.check_stored(self._api, self._destination, to, self._body)
            self._checked.add(side)
        shutil.rmtree(folder)
        return done.seconds
