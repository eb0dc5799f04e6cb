"""Keeping a data set complete: a night's few days, a year's backfill, and finding the gaps among many partitions."""

from datetime import date
from functools import partial

from benchmarks import notebooks
from benchmarks.api import DemoApi, days
from benchmarks.bench import PROGRAMS
from benchmarks.table import beats, grows

_HISTORY_START = date(2020, 1, 1)  # far enough back that Dagster, which has no partitions in the future, has them all
_JOB = """
    import nbflow

    api = nbflow.Api(api_url)

    def fetch(day):
        rows = api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next", param="cursor"))
        return nbflow.save(rows, "data/orders", partition={"date": day})

    nbflow.loop(fetch, nbflow.missing("data/orders", date=nbflow.dates(first, last)), workers=16)
"""
_PLACE = """
    import nbflow

    missing, days = nbflow.missing, nbflow.dates("2020-01-01", "2022-09-27")  # 1,001
"""
_FILL = """
    for start in range(0, accounts, 10):
        some = range(start, min(start + 10, accounts))
        rows = [{"account": account, "date": day, "id": 1} for account in some for day in days[:-1]]
        nbflow.save(rows, "data", partition=["account", "date"])
"""
_FIND = 'found = missing("data", account=range(accounts), date=days)'
_CHECK = 'assert found == [{"account": account, "date": days[-1]} for account in range(accounts)]'


class _Job:
    """One side's project, which each run brings some days further."""

    def __init__(self, bench, side, program=None):
        self._side, self._program, self._folder, self._held = side, program, bench.folder(), 0
        if not program:
            notebooks.write(self._folder / "job.ipynb", _JOB, params='api_url = ""\nfirst = ""\nlast = ""')

    def fetch(self, api, count, *options):
        span = days(self._held + count, _HISTORY_START)
        if self._program:
            command = ["python", PROGRAMS / self._program, api.url, span[0], span[-1], *options]
        else:
            params = ("-p", "api_url", api.url, "-p", "first", span[0], "-p", "last", span[-1])
            command = ["nbflow", "run", "job.ipynb", *params]
        done = self._side.run(self._folder, *command)
        api.check_fetched(count, self._folder / "data", held=self._held, first=_HISTORY_START)
        self._held += count
        return done.seconds


def nightly(bench):
    """Three new days beside 1,096 that are there, against dlt's incremental load and Dagster."""
    present, dlt, dagster = bench.size(1096, 20), bench.side("dlt"), bench.side("dagster")
    ours, incremental = _Job(bench, bench.nbflow), _Job(bench, dlt, "dlt_nightly.py")
    assets = _Job(bench, dagster, "dagster_orders.py")
    with DemoApi() as api:
        ours.fetch(api, present)
        incremental.fetch(api, present)
        assets.fetch(api, present, "one")
    with DemoApi(latency=0.05) as api:
        own, by_dlt, by_partition, at_once = bench.race(
            partial(ours.fetch, api, 3),
            partial(incremental.fetch, api, 3),
            partial(assets.fetch, api, 3, "each"),
            partial(assets.fetch, api, 3, "one"),
        )
    what = f"3 days to fetch, {present:,} there"
    yield beats(what, own, f"{dlt.label}, incremental, 16 threads", by_dlt, 2.5)
    yield beats(what, own, f"{dagster.label}, a run for each partition", by_partition, 4)
    yield beats(what, own, f"{dagster.label}, one run with 16 threads", at_once)


def year(bench):
    """A backfill of 365 days, against Dagster."""
    count, dagster = bench.size(365, 5), bench.side("dagster")

    def peer(runs):
        return _Job(bench, dagster, "dagster_orders.py").fetch(api, count, runs)

    with DemoApi(latency=0.05) as api:
        own, at_once, by_partition = bench.race(
            lambda: _Job(bench, bench.nbflow).fetch(api, count),
            partial(peer, "one"),
            slow=[partial(peer, "each")],
            repeats=2,
        )
    yield beats(f"{count} days", own, f"{dagster.label}, a run for each partition", by_partition, 20)
    yield beats(f"{count} days", own, f"{dagster.label}, one run with 16 threads", at_once)


def filled(bench, accounts):
    """A project whose data set has a thousand days for each account."""
    project = bench.folder()
    notebooks.write(project / "fill.ipynb", _PLACE, _FILL, params=f"accounts = {accounts}")
    bench.nbflow.run(project, "nbflow", "run", "fill.ipynb")
    return project


def missing(bench):
    """`missing` on 100,000 partitions, against 10,000."""
    few, many = bench.size((10, 100), (1, 2))

    def prepared(accounts):
        project, params = filled(bench, accounts), f"accounts = {accounts}"
        notebooks.write(project / "find.ipynb", _PLACE, notebooks.timed(_FIND), _CHECK, params=params)

        def find():
            bench.nbflow.run(project, "nbflow", "run", "find.ipynb")
            return notebooks.time_noted(project) / (accounts * 1000)

        return find

    large, small = bench.race(prepared(many), prepared(few))
    yield grows(f"each of {many * 1000:,} partitions, with receipts", large, f"of {few * 1000:,}", small, 1)
