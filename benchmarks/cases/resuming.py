"""Whether a resume is right, and what the ledger and recorded replies cost."""

import json
import shutil
import time
from collections import Counter
from functools import partial

from benchmarks import notebooks
from benchmarks.api import DemoApi, days
from benchmarks.checks import Failed, expect
from benchmarks.release import RELEASE, unpack_release
from benchmarks.resuming.trial import run_trials, seeds_for
from benchmarks.table import Row, beats, grows


def generated(bench):
    """1,000 generated notebooks are broken at random and resumed, and equal unbroken runs."""
    seeds = seeds_for(bench.size(1000, 5))
    began, jobs, questions, stops = time.monotonic(), 0, 0, Counter()
    differences = []
    for outcome in run_trials(bench.folder(), bench.nbflow.bin / "nbflow", bench.nbflow.env, seeds, workers=4):
        if outcome.differences:
            differences.append(outcome.describe())
        jobs += len(outcome.jobs)
        questions += outcome.questions
        stops += outcome.stops
    if differences:
        raise Failed("\n".join(differences))
    faults = "; ".join(f"{fault} {count}" for fault, count in sorted(stops.items()))
    yield Row(
        f"{jobs:,} notebooks, stopped {stops.total():,} times ({faults})",
        f"no difference; {questions} questions; {(time.monotonic() - began) / 60:.0f} min",
        "an unbroken run",
        goal="the same data and outputs; no effect or request repeated",
        met=True,
    )


_SAVING = """
    import nbflow

    def load(number):
        return nbflow.save([{{"id": number, "total": 9.5}}], {target}, partition={{"part": number}})
"""


def partitions(bench):
    """A resume checks that 10,000 saved partitions are still there."""
    count = bench.size(10_000, 100)

    def save_and_resume(target):
        folder = bench.folder()
        notebooks.write(
            folder / "save.ipynb",
            _SAVING.format(target=target),
            notebooks.timed(f"results = nbflow.loop(load, range({count}))"),
            "assert not pathlib.Path('fail').exists()",
        )
        (folder / "fail").touch()
        first = bench.nbflow.run(folder, "nbflow", "run", "save.ipynb", status=1)
        saving = notebooks.time_noted(folder)
        (folder / "fail").unlink()
        second = bench.nbflow.run(folder, "nbflow", "resume")
        tree = json.loads(bench.nbflow.run(folder, "nbflow", "show", "--json").stdout)
        expect("the rows", tree["rows"], count)
        expect("the items' attempts", {item["attempt"] for item in tree["children"][0]["children"]}, {1})
        return notebooks.time_noted(folder), saving, second.seconds, first.seconds

    for name, target in (("Parquet", "'orders'"), ("SQLite", "'sqlite:///shop.db', table='orders'")):
        checking, saving, resume, run = save_and_resume(target)
        yield beats(f"a resumed loop checks {count:,} partitions in {name}", checking, "saving them", saving, 5)
        yield beats("the same, as whole commands", resume, "the run", run)


def ledger_cost(bench):
    """The main job, against itself with no recorded replies and against the release that had no ledger either.

    The release lacks every other change since, too. So the first row isolates recording, and the second is what a
    user who upgrades sees. All three run in one environment, with Spark warm.
    """
    count = bench.size(365, 10)
    release = bench.side("nbflow", PYTHONPATH=str(unpack_release(bench.folder())))

    folder = bench.folder()  # a Spark server is warm for one folder only
    notebooks.copy_main_job(folder)

    def run(side, settings):
        (folder / "nbflow.toml").write_text(settings)
        params = ("-p", "start_date", days(count)[0], "-p", "end_date", days(count)[-1], "-p", "api_url", api.url)
        done = side.run(folder, "nbflow", "run", "parent.ipynb", *params)
        api.check_fetched(count, folder / "data")
        shutil.rmtree(folder / "data")
        shutil.rmtree(folder / "nbflow-runs")
        return done.seconds

    with DemoApi(latency=0.05) as api:
        ours, unrecorded, before = bench.race(
            partial(run, bench.nbflow, ""),
            partial(run, bench.nbflow, "replies = false"),
            partial(run, release, ""),
            repeats=7,
        )
    yield grows(f"the main job over {count} dates, Spark warm", ours, "with `replies = false`", unrecorded, 1.05)
    yield grows("the same", ours, f"commit {RELEASE}, with no ledger or recording", before, 1.05)


_LOOKING_UP = """
    import nbflow, numpy, pandas

    prices = pandas.DataFrame(numpy.arange({rows} * 4.0).reshape(-1, 4), columns=list("abcd"))

    def look_up(number):
        return float(prices["b"].iloc[number])
"""


def captured_frame(bench):
    """200 items read a DataFrame of 32 MB that their body captures."""

    def run(rows):
        folder = bench.folder()
        notebooks.write(
            folder / "prices.ipynb",
            _LOOKING_UP.format(rows=rows),
            notebooks.timed("results = nbflow.loop(look_up, range(200))"),
            "nbflow.output(total=sum(results))",
        )
        tree = json.loads(bench.nbflow.run(folder, "nbflow", "run", "prices.ipynb", "--json").stdout)
        expect("the sum", tree["outputs"], {"total": sum(range(1, 800, 4))})
        return notebooks.time_noted(folder)

    large, small = bench.race(partial(run, 1_000_000), partial(run, 200))
    yield grows("200 items that read a captured DataFrame of 32 MB", large, "one of 6 kB", small)
