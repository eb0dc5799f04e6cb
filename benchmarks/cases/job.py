"""The main job: a parent builds dates with Spark, and its subtask fetches and saves each of them."""

import math
import shutil
import time
from functools import partial

from benchmarks import notebooks
from benchmarks.api import DemoApi, days
from benchmarks.bench import PROGRAMS
from benchmarks.checks import Failed, expect
from benchmarks.table import beats, grows
from nbflow.demo.server import PAGES

WORKERS, LATENCY = 16, 0.05

_SPARK = """
    import scrapbook
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", False).getOrCreate()
"""
_PARENT = """
    dates = spark.sql(f"select explode(sequence(date'{start_date}', date'{end_date}', interval 1 day)) as day")
    scrapbook.glue("loop_container", ",".join(str(row.day) for row in dates.collect()))
"""
_SUBTASK = (
    """
    exploded = spark.sql(f"select explode(split('{loop_container}', ',')) as loop_container")
    days = [row.loop_container for row in exploded.collect() if row.loop_container]
    scrapbook.glue("loop_container", days)
    """,
    """
    from pathlib import Path

    import pyarrow.parquet
    import requests

    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=16))

    def fetch(day):
        rows, page = [], {"next": None}
        while not rows or page["next"]:
            reply = session.get(f"{api_url}/orders", params={"date": day, "cursor": page["next"]}, timeout=30)
            reply.raise_for_status()
            page = reply.json()
            rows += page["data"]
        folder = Path(f"data/orders/date={day}")
        folder.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "part.parquet")
        return f"{day}: {len(rows)} rows"
    """,
)
_IN_TURN = 'print(*map(fetch, days), sep="\\n")'
_POOLED = """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(16) as pool:
        print(*pool.map(fetch, days), sep="\\n")
"""


def job_month(bench):
    """The shipped notebooks over 30 dates, against papermill and ploomber-engine."""
    return _compare(bench, bench.size(30, 3), pooled_goals=(8, 2))


def job_year(bench):
    """The same over 365 dates, where the API's latency leaves no room for a goal against threads."""
    return _compare(bench, bench.size(365, 20), latency_goal=1.3)


def _compare(bench, count, pooled_goals=(None, None), latency_goal=None):
    papermill, ploomber = bench.side("papermill"), bench.side("ploomber-engine")
    first, last = days(count)[0], days(count)[-1]
    project = bench.folder()
    notebooks.copy_main_job(project)

    def warm():
        shutil.rmtree(project / "data", ignore_errors=True)
        params = ("-p", "start_date", first, "-p", "end_date", last, "-p", "api_url", api.url)
        done = bench.nbflow.run(project, "nbflow", "run", "parent.ipynb", *params)
        api.check_fetched(count, project / "data")
        return done.seconds

    def cold():
        bench.nbflow.run(project, "nbflow", "spark", "stop")
        return warm()

    def peer(side, module, loop):
        folder = bench.folder()
        notebooks.write(folder / "parent.ipynb", _SPARK, _PARENT, params='start_date = ""\nend_date = ""')
        notebooks.write(folder / "subtask.ipynb", _SPARK, *_SUBTASK, loop, params='loop_container = ""\napi_url = ""')
        done = side.run(folder, "python", PROGRAMS / "chain.py", module, first, last, api.url)
        api.check_fetched(count, folder / "data")
        expect("dates reported", notebooks.printed(folder / "subtask.out.ipynb").count("rows"), count)
        return done.seconds

    with DemoApi(latency=LATENCY) as api:
        if not bench.quick:
            warm()
            _await_class_archive(bench)
        from_cold, when_warm, pooled, plain = bench.race(
            cold,
            warm,
            partial(peer, ploomber, "ploomber_engine", _POOLED),
            slow=[partial(peer, papermill, "papermill", _IN_TURN)],
        )
    for state, ours, goals in (("warm", when_warm, (12, pooled_goals[0])), ("cold", from_cold, (2.5, pooled_goals[1]))):
        what = f"{count} dates, Spark {state}"
        yield beats(what, ours, f"{papermill.label}, a plain loop", plain, goals[0])
        yield beats(what, ours, f"{ploomber.label}, 16 threads", pooled, goals[1])
    if latency_goal:
        floor = math.ceil(count / WORKERS) * PAGES * LATENCY
        yield grows(f"{count} dates, Spark warm", when_warm, "the API's latency alone", floor, latency_goal)


def _await_class_archive(bench):
    """An installation builds it once, in the background. Cold means that no server runs, not that none ever has."""
    deadline = time.monotonic() + 120
    while not (archives := list(bench.cache.rglob("*.jsa"))) or archives[0].with_name("classes").exists():
        if time.monotonic() > deadline:
            raise Failed("Spark's class archive was not built.")
        time.sleep(0.5)
