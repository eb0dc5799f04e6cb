"""One pass through each part of nbflow. `scripts/test-versions` runs it on the lowest and the newest libraries."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow.parquet as pq

from tests.web.serving import Site, write_days
from tests.workspace import EXAMPLES, of_kind

TYPED = """
    select 7 as id, ${text} as text, ${amount} as amount, date '2024-02-29' as day,
        timestamp '2024-11-03 09:30:00Z' as moment,
        array(named_struct('at', timestamp '2024-01-01 00:00:00Z')) as nested
"""
FETCH = """
    import nbflow
    api = nbflow.Api("demo")

    def fetch(day):
        rows = api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next", param="cursor"))
        return nbflow.save(rows, "data/demo/orders", partition={"date": day})

    nbflow.loop(fetch, ["2024-01-01", "2024-01-02"], workers=2)
"""


def test_spark_answers_sql_and_its_frames_are_saved(work):
    work.env["TZ"] = "America/Los_Angeles"
    work.write("nbflow.toml", '[spark]\nmaster = "local[1]"\nconf."spark.my.login" = "not-in-argv"')
    work.notebook(
        "spark.ipynb",
        "import nbflow, psutil; from decimal import Decimal; from pyspark.sql import SparkSession",
        f"rows = nbflow.sql({TYPED!r}, amount=Decimal('1.10'))",
        "nbflow.save(rows, 'typed'); nbflow.save(rows.select('id', 'text'), 'sqlite:///shop.db', table='typed')",
        "nbflow.output(none=nbflow.save(rows.where('id < 0'), 'typed_days', partition={'part': 1}))",
        "nbflow.output(ids=nbflow.loop(lambda row: row.id, nbflow.spark().range(2)))",
        "commands = str([process.info for process in psutil.process_iter(['cmdline'])])",
        "nbflow.output(password=len(nbflow.spark().conf.get('spark.my.login')), shown='not-in-argv' in commands)",
        "nbflow.output(same=SparkSession.builder.getOrCreate() is nbflow.spark())",
        params="text = ''",
    )
    text = "it's ${env:HOME} \\"
    outputs = work.run("spark.ipynb", "-p", "text", text)["outputs"]
    assert outputs == {"none": 0, "ids": [0, 1], "password": 11, "shown": False, "same": True}
    saved = pq.read_table(work / "typed")
    assert saved.schema.field("moment").type.tz == "UTC"
    assert saved.to_pylist() == [
        {
            "id": 7,
            "text": text,
            "amount": Decimal("1.10"),
            "day": date(2024, 2, 29),
            "moment": datetime(2024, 11, 3, 9, 30, tzinfo=UTC),
            "nested": [{"at": datetime(2024, 1, 1, tzinfo=UTC)}],
        }
    ]
    with closing(sqlite3.connect(work / "shop.db")) as shop:
        assert shop.execute("select id, text from typed").fetchall() == [(7, text)]


def test_an_apis_rows_are_saved_and_loaded(work):
    work.notebook("fetch.ipynb", FETCH)
    fetched = work.run("fetch.ipynb")
    count = sum(item["outputs"]["result"] for item in of_kind(fetched, "item"))
    work.notebook(
        "copy.ipynb",
        "import nbflow; orders = nbflow.load('data/demo/orders'); orders",
        "flat = orders[['id', 'date']]",
        "for target in ('copy.csv', 'copy.jsonl', 'copy.parquet'): nbflow.save(flat, target)",
        "for _ in range(2): nbflow.save(flat, 'sqlite:///shop.db', table='orders', key='id')",
        "copies = [nbflow.load(name) for name in ('copy.csv', 'copy.jsonl', 'copy.parquet')]",
        "copies.append(nbflow.load('sqlite:///shop.db', table='orders'))",
        "nbflow.output(counts=[copy.id.nunique() for copy in copies])",
        "import pandas; large = pandas.DataFrame({'n': [2**53 + 1, None]}, dtype=object)",
        "from nbflow.model.values import decode, encode; assert decode(encode(large)).n[0] == 2**53 + 1",
    )
    assert count > 0
    assert work.run("copy.ipynb")["outputs"]["counts"] == [count] * 4


def test_a_resume_does_what_is_left_and_the_page_shows_it(work):
    write_days(work)
    work.write("nbflow.toml", '[schedules.often]\nrun = "days.ipynb"\ncron = "30 0 6 29 2 *"')
    work.run("days.ipynb", "-p", "days", "2024-01-01,2024-01-02", "-p", "broken", "2024-01-02", status=1)
    work.write("mended", "")
    run = work.resume("days.ipynb")
    assert work.words("fetched") == ["2024-01-01", "2024-01-02", "2024-01-02"]
    assert "often" in work.nbflow("schedules").stdout
    site = Site(work)
    assert "days" in site.get("/").text
    assert "2024-01-02" in site.get(f"/runs/{run['id']}").text
    site.stop()
    work.nbflow("report", "--output", "report.html")
    assert "nbflow.loop" in "".join(part.rpartition(">")[2] for part in (work / "report.html").read_text().split("<"))


def test_a_flow_runs_functions_and_notebooks(work):
    for example in EXAMPLES.glob("*.*"):
        shutil.copy(example, work.folder)
    for flow, kind in (("etl.py", "function"), ("etl_notebooks.py", "notebook")):
        assert {task["status"] for task in of_kind(work.run(flow), kind)} == {"succeeded"}


def test_stock_kernels_and_papermill_run_a_notebook(work):
    work.notebook("a.ipynb", "import nbflow; nbflow.output(y=x + 1)", params="x = 1")
    for engine in ("nbflow", "nbclient"):
        work.nbflow("--engine", engine, "a.ipynb", "out.ipynb", "-p", "x", "2", program="papermill")
        [output] = json.loads((work / "out.ipynb").read_text())["cells"][-1]["outputs"][:1]
        assert [scrap["data"] for kind, scrap in output["data"].items() if "scrapbook" in kind] == [3]
