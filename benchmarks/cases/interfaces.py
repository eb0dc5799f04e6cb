"""Reading, checking and repairing data, through each interface, on a small input and on ten times as much."""

import json
import shutil
from functools import partial

import nbformat

from benchmarks import notebooks
from benchmarks.api import DemoApi, days
from benchmarks.checks import expect
from benchmarks.table import grows

DATES, ROWS = 100, 100  # in the small input; for each date

_SETUP = f"""
import nbflow
database = "sqlite:///shop.db"
days = nbflow.dates("2000-01-01", "2009-12-31")[:n]
rows = [
    {{"id": place * {ROWS} + i, "date": day, "amount": i / 4, "updated": place}}
    for place, day in enumerate(days) for i in range({ROWS})
]
"""
_FILL = """
nbflow.save(rows, "data", partition=["date"])
nbflow.save(rows, database, table="orders", partition=["date"])
"""
_CALLS = {
    "`missing()`": ("result = nbflow.missing('data', date=days)", "result == []"),
    "`latest()`": ("result = nbflow.latest('data', 'updated')", "result == n - 1"),
    "`load()`": ("result = nbflow.load('data')", "len(result) == len(rows)"),
    "`load()` of a table": ("result = nbflow.load(database, table='orders')", "len(result) == len(rows)"),
    "`save()` with `expect=` and `newest=`": (
        "result = nbflow.save(rows, database, table='latest', key='id', newest='updated',"
        " expect=nbflow.Expect(not_null=['amount'], unique=['id']))",
        "result == len(rows)",
    ),
}
"""Each call that is timed, and what must then be true."""

_INTERFACES = {
    "in a run": ("nbflow", "run", "call.ipynb"),
    "in a script": ("python", "call.py"),
    "in a stock kernel": ("papermill", "call.ipynb", "out.ipynb"),
}

_FETCH = """
import nbflow, os
api = nbflow.Api(url)
def fetch(day):
    rows = list(api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next")))
    assert day != days[-1] or not os.path.exists("broken")
    return nbflow.save(rows, "data", partition={"date": day})
results = nbflow.loop(fetch, days, workers=8)
"""


def interfaces(bench):
    """`missing`, `latest`, `load` and checked saves through each interface; replays, redo and `nbflow.run`."""
    small = bench.size(DATES, DATES // 10)
    sizes = (small * 10, small)

    def row(what, trials):
        large_time, small_time = bench.race(*trials)
        return grows(f"{what}, {sizes[0]:,} dates", large_time, f"{small:,} dates", small_time)

    filled = {n: _filled(bench, n) for n in sizes}
    for name, call in _CALLS.items():
        for interface, command in _INTERFACES.items():
            yield row(f"{name} {interface}", [partial(_call, bench, filled[n], n, call, command) for n in sizes])

    with DemoApi() as api:
        jobs = [_Job(bench, api, n) for n in sizes]
        yield row("`nbflow run --record`", [job.record for job in jobs])
        yield row("`nbflow run --replay`", [job.replay for job in jobs])
        yield row("the same through `nbflow.run()`", [job.replay_from_python for job in jobs])
        for job in jobs:
            job.fail()
        yield row("`nbflow replies` of one date", [job.show_replies for job in jobs])
        yield row("`nbflow redo` of one date", [job.redo for job in jobs])


def _filled(bench, n):
    folder = bench.folder()
    notebooks.write(folder / "fill.ipynb", f"n = {n}", _SETUP, _FILL)
    bench.nbflow.run(folder, "nbflow", "run", "fill.ipynb")
    return folder


def _call(bench, folder, n, call, command):
    """The process's first such call, so with its imports."""
    source, check = call
    path = notebooks.write(folder / "call.ipynb", f"n = {n}", _SETUP, notebooks.timed(source), f"assert {check}")
    path.with_suffix(".py").write_text("\n".join(cell.source for cell in nbformat.read(path, 4).cells))
    bench.nbflow.run(folder, *command)
    return notebooks.time_noted(folder)


class _Job:
    """A loop over the demo API. Each method but `fail` returns the seconds of a whole command."""

    def __init__(self, bench, api, n):
        self._api, self._n, self._folder = api, n, bench.folder()
        self._run = partial(bench.nbflow.run, self._folder)
        self._last = days(n)[-1]
        notebooks.write(self._folder / "job.ipynb", f"url, days = {api.url!r}, {days(n)}", _FETCH)

    def record(self):
        shutil.rmtree(self._folder / "tape", ignore_errors=True)
        return self._load("nbflow", "run", "job.ipynb", "--record", "tape", fetched=self._n)

    def replay(self):
        return self._load("nbflow", "run", "job.ipynb", "--replay", "tape", fetched=0)

    def replay_from_python(self):
        return self._load("python", "-c", "import nbflow; nbflow.run('job.ipynb', replay='tape')", fetched=0)

    def fail(self):
        """Leaves a run whose last date failed, after an earlier run had saved it."""
        (self._folder / "broken").touch()
        self._run("nbflow", "run", "job.ipynb", status=1)
        self._check(fetched=self._n)

    def show_replies(self):
        done = self._run("nbflow", "replies", self._last, "-n", "1")
        expect("a reply with rows", bool(json.loads(done.stdout)["data"]), True)
        return done.seconds

    def redo(self):
        (self._folder / "broken").unlink(missing_ok=True)
        done = self._run("nbflow", "redo", self._last)
        self._check(fetched=1)
        return done.seconds

    def _load(self, *command, fetched):
        shutil.rmtree(self._folder / "data", ignore_errors=True)
        done = self._run(*command)
        self._check(fetched)
        return done.seconds

    def _check(self, fetched):
        self._api.check_fetched(fetched, self._folder / "data", held=self._n - fetched)
