"""The shipped notebooks, on real Spark. They share one folder, and so one warm server."""

import json
import os
import pty
import shutil
import subprocess
import sys

import nbformat
import pandas
import pytest
import scrapbook
from nbclient import NotebookClient

from tests.workspace import EXAMPLES, Workspace, of_kind

JANUARY = [f"2024-01-{day:02}" for day in range(1, 32)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("examples"))
    for example in EXAMPLES.glob("*.*"):
        shutil.copy(example, work.folder)
    yield work
    work.close()


@pytest.fixture
def job(folder):
    shutil.rmtree(folder / "data", ignore_errors=True)
    return folder


def saved(work, name="orders"):
    rows = pandas.read_parquet(work / "data/demo" / name)
    return rows.astype({"date": str}).sort_values("id", ignore_index=True)


def run_all(work, name, change=lambda notebook: None):
    """As Jupyter does: a stock kernel, and no driver."""
    notebook = nbformat.read(work / name, as_version=4)
    change(notebook)
    client = NotebookClient(notebook, resources={"metadata": {"path": work.folder}})
    client.execute(env=os.environ | {"JPY_SESSION_NAME": str(work / name)})
    return json.dumps([cell.get("outputs") for cell in notebook.cells], ensure_ascii=False)


def test_parent_hands_its_dates_to_the_subtask(job):
    said = job.nbflow("run", "parent.ipynb").stdout
    parent = job.show()
    (subtask,) = parent["children"]
    assert subtask["params"] == {"loop_container": ",".join(JANUARY), "api_url": "demo"}
    assert scrapbook.read_notebook(parent["notebook"]).scraps["loop_container"].data == ",".join(JANUARY)
    assert scrapbook.read_notebook(subtask["notebook"]).scraps["loop_container"].data == JANUARY
    rows = saved(job)
    counts = rows.groupby("date").size().to_dict()
    assert {item["name"]: item["outputs"]["result"] for item in of_kind(parent, "item")} == counts
    assert rows.id.is_unique
    assert all(f"{day}  {counts[day]} rows" in said for day in JANUARY)
    assert os.path.relpath(subtask["notebook"], job.folder) in said
    job.run("parent.ipynb")
    assert saved(job).equals(rows)


def test_run_all_gives_the_same_data_as_the_command(job):
    job.run("parent.ipynb")
    expected = saved(job)
    shutil.rmtree(job / "data")
    assert "2024-01-31" in run_all(job, "parent.ipynb")
    assert saved(job).equals(expected)
    assert "(by hand)" in job.nbflow("runs").stdout


def test_subtask_previews_on_its_defaults_or_on_what_its_last_parent_passed(job):
    run_all(job, "subtask.ipynb")
    assert sorted(set(saved(job).date)) == JANUARY[:2]
    job.run("parent.ipynb", "-p", "start_date", "2024-02-28", "-p", "end_date", "2024-03-01")
    shutil.rmtree(job / "data")
    run_all(job, "subtask.ipynb", lambda book: book.cells.insert(4, nbformat.v4.new_code_cell("nbflow.preview()")))
    assert sorted(set(saved(job).date)) == ["2024-02-28", "2024-02-29", "2024-03-01"]


def test_empty_sequence_calls_no_api(job):
    said = job.nbflow("run", "subtask.ipynb", "-p", "loop_container", "", "-p", "api_url", "http://127.0.0.1:1").stdout
    assert "no items" in said


def test_end_before_start_names_both(job):
    error = job.run("parent.ipynb", "-p", "end_date", "2023-12-25", status=1)["error"]
    assert "2024-01-01" in error
    assert "2023-12-25" in error


def test_lookback_reuses_the_subtask(job):
    job.run("lookback.ipynb", "--date", "2024-01-08")
    assert sorted(set(saved(job).date)) == JANUARY[:7]


def test_accounts_and_dates_nest(job):
    totals = job.run("accounts.ipynb", "-p", "accounts", "north,south")["outputs"]["rows"]
    assert saved(job, "account_orders").groupby("account", observed=True).size().to_dict() == totals


def test_terminal_shows_a_live_tree_with_progress(work):
    wait = "def wait(n):\n    while n and not os.path.exists('go'): time.sleep(0.02)"
    work.notebook("a.ipynb", "import nbflow, os, time", wait, "nbflow.loop(wait, range(20))")
    screen, terminal = pty.openpty()
    work.env = {"TERM": "xterm"}
    process = work.start("run", "a.ipynb", stderr=terminal)
    shown = b""
    while b" of 20" not in shown or "━".encode() not in shown:
        shown += os.read(screen, 65536)
    work.write("go", "")
    os.close(terminal)
    subprocess.run(["cat"], stdin=screen, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    os.close(screen)
    assert "20 succeeded" in process.communicate()[0]


def test_notebooks_that_know_nothing_of_nbflow_run_unedited(work):
    spark = "from pyspark.sql import SparkSession\nspark = SparkSession.builder.master('local[1]').getOrCreate()"
    work.notebook(
        "parent.ipynb",
        spark,
        """
        import scrapbook as sb
        days = spark.sql("select explode(sequence(date'2024-01-01', date'2024-01-03')) as day").collect()
        sb.glue("loop_container", ",".join(str(row.day) for row in days))
        """,
    )
    work.notebook(
        "subtask.ipynb",
        """
        import requests, scrapbook as sb
        pages = [requests.get(api_url + "/orders", params={"date": day}).json() for day in loop_container.split(",")]
        sb.glue("dates", [page["data"][0]["date"] for page in pages])
        """,
        params="loop_container = ''\napi_url = ''",
    )
    url = work.start("-m", "nbflow.demo", "--port", "0", program=sys.executable).stdout.readline().strip()
    tree = work.run("parent.ipynb", "--then", "subtask.ipynb", "-p", "api_url", url)
    assert tree["children"][0]["outputs"] == {"dates": JANUARY[:3]}
