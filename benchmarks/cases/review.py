"""The review page and `nbflow runs`, on a large store against a small one."""

import time
from contextlib import contextmanager
from functools import partial

import requests

from benchmarks import notebooks, review_store
from benchmarks.checks import expect
from benchmarks.table import grows
from nbflow.project.folder import Project


def stored(bench, runs, items):
    """A new project with so many runs, one of which has a loop of so many items."""
    folder = bench.folder()
    notebooks.copy_main_job(folder)
    review_store.fill(Project(folder), runs, items)
    return folder


def pages(bench):
    """Every page and `nbflow runs`, with 10,000 runs and a 100,000-item loop in the store."""
    runs, items = bench.size((10_000, 100_000), (100, 1000))
    large, small = stored(bench, runs, items), stored(bench, 10, 30)
    what, base = f"with {runs:,} runs and {items:,} items", "with 10 runs and 30 items"

    def listing(folder):
        done = bench.nbflow.run(folder, "nbflow", "runs")
        expect("the newest run is listed", review_store.BIG_RUN in done.stdout, True)
        return done.seconds

    ours, theirs = bench.race(partial(listing, large), partial(listing, small), repeats=7)
    yield grows(f"`nbflow runs` {what}", ours, base, theirs, 2)

    with _browsing(bench, large) as get_large, _browsing(bench, small) as get_small:
        times = {
            page: bench.race(partial(get_large, page), partial(get_small, page), repeats=15)
            for page in review_store.PAGES
        }
    # The page that grows most stands for all that meet the goal.
    for rank, page in enumerate(sorted(times, key=lambda page: times[page][1] / times[page][0])):
        named = f"`{page}`, the worst of {len(times)} pages," if rank == 0 else f"`{page}`"
        row = grows(f"{named} {what}", times[page][0], base, times[page][1], 2)
        if rank == 0 or not row.met:
            yield row


@contextmanager
def _browsing(bench, folder):
    """Gives a function that times one page of the project."""

    def get(page):
        began = time.perf_counter()
        reply = browser.get(origin + page)
        seconds = time.perf_counter() - began
        expect(f"the status of {page}", reply.status_code, 200)
        return seconds

    with bench.nbflow.start(folder, "nbflow", "serve", "--port", 0) as server, requests.Session() as browser:
        address = server.wait_for(server.printed).split()[0]
        origin, browser.trust_env = address.partition("/?")[0], False
        browser.get(address).raise_for_status()
        yield get
