"""Runs that the calendar starts."""

import json
import re
import shutil
import statistics
import time
from datetime import UTC, datetime
from functools import partial

from benchmarks import notebooks
from benchmarks.api import DemoApi, days
from benchmarks.checks import expect
from benchmarks.table import Row, beats, seconds

WORKERS = 4


def timetable(count, notebook):
    """So many schedules for nbflow.toml, none of which comes due during a benchmark."""
    return "".join(
        f'[schedules.rare-{number}]\nrun = "{notebook}"\ncron = "{number % 60} {number % 24} 29 2 *"\n'
        for number in range(count)
    )


def punctuality(bench):
    """How soon a due run starts its first cell, among 200 schedules."""
    count, slots, folder = bench.size(200, 10), bench.size(8, 2), bench.folder()
    notebooks.write(
        folder / "job.ipynb",
        "import time\nbegan = time.time()",
        """
        import nbflow

        with open("delays", "a") as delays:
            delays.write(f"{began - nbflow.context.logical_date.timestamp()}\\n")
        """,
    )
    due = '[schedules.due]\nrun = "job.ipynb"\ncron = "*/3 * * * * *"\n'
    (folder / "nbflow.toml").write_text(timetable(count - 1, "job.ipynb") + due)
    (folder / "delays").touch()
    with bench.nbflow.start(folder, "nbflow", "serve", "--port", 0) as server:
        server.wait_for(lambda: len((folder / "delays").read_text().split()) > slots)
    # The first slot may come due while the server is still starting.
    delays = [*map(float, (folder / "delays").read_text().split()[1:])]
    yield Row(
        f"from due time to first cell, with {count} schedules",
        f"{seconds(statistics.median(delays))}; at worst {seconds(max(delays))}",
        goal="at most 1 s",
        met=max(delays) <= 1,
    )


def scheduled_job(bench):
    """The main job as a slot that finds no Spark server running, against the same job run again at once."""
    count, folder, ahead = bench.size(30, 3), bench.folder(), 30
    notebooks.copy_main_job(folder)
    bench.nbflow.run(folder, "nbflow", "spark", "stop")

    def took(*command):
        root = json.loads(bench.nbflow.run(folder, "nbflow", *command, "--json").stdout)
        api.check_fetched(count, folder / "data")
        shutil.rmtree(folder / "data")
        return root["ended"] - root["started"]

    with DemoApi(latency=0.05) as api:
        due = datetime.fromtimestamp(time.time() + ahead, UTC)
        (folder / "nbflow.toml").write_text(
            f'[params]\nstart_date = "{days(count)[0]}"\nend_date = "{days(count)[-1]}"\napi_url = "{api.url}"\n'
            f'[schedules.daily]\nrun = "parent.ipynb"\ncron = "{due.second} {due.minute} {due.hour} * * *"\n'
        )
        with bench.nbflow.start(folder, "nbflow", "serve", "--port", 0) as server:
            server.wait_for(lambda: re.search("daily for .* (succeeded|failed)", server.printed("stderr")))
        scheduled = took("show")
        warm = statistics.median(took("run", "parent.ipynb") for _ in range(3))
    yield Row(
        f"{count} dates as a slot, with no Spark server {ahead} s before",
        f"{seconds(scheduled)}: {scheduled / warm:.2f}x the {seconds(warm)} of a run with Spark warm",
        goal="at most 1.2x",
        met=scheduled <= 1.2 * warm,
    )


def backfill(bench):
    """365 slots of a small notebook, against a shell loop over papermill."""
    dates, papermill = days(bench.size(365, 4)), bench.side("papermill")

    def trial(side, *command):
        folder = bench.folder()
        notebooks.write(folder / "job.ipynb", "print(day)", params='day = ""')
        (folder / "days").write_text("\n".join(dates))
        (folder / "nbflow.toml").write_text(
            '[schedules.daily]\nrun = "job.ipynb"\ncron = "@daily"\nparams = { day = "${yyyy-mm-dd}" }\n'
        )
        done = side.run(folder, *command)
        expect("the days that ran", sorted(notebooks.all_printed(folder)), dates)
        return done.seconds

    span = ("--from", dates[0], "--to", dates[-1], "--workers", WORKERS)
    each = "papermill job.ipynb {}.out.ipynb -r day {} --no-progress-bar"
    # papermill's kernels now and then pick the same port, which is no reason to lose three minutes of measurement.
    loop = f"xargs -P {WORKERS} -I {{}} sh -c '{each} || {each}' < days"
    ours, theirs = bench.race(
        partial(trial, bench.nbflow, "nbflow", "backfill", "daily", *span),
        slow=[partial(trial, papermill, "sh", "-c", loop)],
    )
    yield beats(f"{len(dates)} slots, {WORKERS} at a time", ours, f"{papermill.label} under `xargs`", theirs, 5)
