"""A paged API into Parquet, with 16 workers and no Spark."""

import math
from functools import partial

from benchmarks import notebooks
from benchmarks.api import DemoApi, days
from benchmarks.bench import PROGRAMS
from benchmarks.table import beats, reaches
from nbflow.demo.server import PAGES

WORKERS, LATENCY, RATE = 16, 0.05, 100

_FETCH = """
    def fetch(day):
        rows = api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next", param="cursor"))
        return nbflow.save(rows, "data", partition={"date": day})
"""


def efficiency(bench):
    """How near a loop comes to what the API's latency and rate limit allow."""
    count = bench.size(365, 32)
    with DemoApi(LATENCY) as slow, DemoApi(LATENCY, RATE) as limited:
        (by_latency, _), (by_rate, _) = bench.race(
            partial(_load, bench, slow, count), partial(_load, bench, limited, count, f"{RATE}/s")
        )
    rounds = math.ceil(count / WORKERS)
    yield reaches(
        f"the loop over {count} dates at 50 ms", by_latency, "the latency alone", rounds * PAGES * LATENCY, 0.9
    )
    yield reaches(f"the same at {RATE} requests a second", by_rate, "the limit alone", count * PAGES / RATE, 0.9)


def no_latency(bench):
    """Three years from an API that answers at once, against dlt's REST client."""
    count, dlt = bench.size(1096, 20), bench.side("dlt")

    def peer(workers):
        folder = bench.folder()
        done = dlt.run(folder, "python", PROGRAMS / "dlt_orders.py", api.url, workers, *days(count))
        api.check_fetched(count, folder / "data")
        return done.seconds

    with DemoApi() as api:
        # With no latency to hide, threads may only cost dlt time. It gets the better of the two.
        (_, ours), *theirs = bench.race(partial(_load, bench, api, count), partial(peer, WORKERS), partial(peer, 1))
    yield beats(f"{count:,} dates, the whole command", ours, dlt.label, min(theirs), 2)


def _load(bench, api, count, rate=None):
    """The loop's time, and the whole command's."""
    folder = bench.folder()
    notebooks.write(
        folder / "load.ipynb",
        f"import nbflow, pyarrow.parquet\napi = nbflow.Api({api.url!r}, rate={rate!r})\ndays = {days(count)}",
        _FETCH,
        notebooks.timed(f"results = nbflow.loop(fetch, days, workers={WORKERS})"),
    )
    done = bench.nbflow.run(folder, "nbflow", "run", "load.ipynb")
    api.check_fetched(count, folder / "data")
    return notebooks.time_noted(folder), done.seconds
