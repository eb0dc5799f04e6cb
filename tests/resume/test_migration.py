"""A project with a store of format 1 opens whole, and its unfinished runs resume. make_format1.py made it."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing

import pytest

from benchmarks.api import source_orders
from benchmarks.checks import saved_orders
from tests.resume.make_format1 import ARCHIVE
from tests.workspace import of_kind, walk


@pytest.fixture
def runs(work):
    """What the old nbflow showed of each run."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(work.folder)
    with closing(sqlite3.connect(work / "nbflow-runs/nbflow.db")) as store:
        store.executescript((work / "store.sql").read_text())
    return json.loads((work / "shown.json").read_text())


def facts(tree):
    names = ("id", "kind", "name", "status", "outputs", "error", "attempt", "started", "ended", "rows", "printed")
    return [
        {name: task[name] for name in names}
        | {"has a notebook": bool(task["notebook"]), "params": task["kind"] != "loop" and task["params"]}
        for task in walk(tree)
    ]


def test_every_run_opens_whole(work, runs):
    listed = work.nbflow("runs").stdout
    for run in runs.values():
        assert run["id"] in listed
        assert facts(work.show(run["id"])) == facts(run)

    assert "the vendor is down" in work.nbflow("logs", runs["unfinished"]["id"]).stdout
    work.nbflow("report", runs["finished"]["id"], "-o", "report.html")
    assert "loading 2024-01-04" in (work / "report.html").read_text()


@pytest.mark.parametrize(("name", "deleted"), [("unfinished", None), ("unfinished", "2024-01-02"), ("cleared", None)])
def test_unfinished_run_resumes_to_the_right_data(work, runs, name, deleted):
    if deleted:
        shutil.rmtree(work / f"data/{name}/date={deleted}")
    resumed = work.resume(runs[name]["id"])

    assert saved_orders(work / "data" / name) == source_orders(4)
    assert of_kind(resumed, "notebook")[-1]["outputs"] == of_kind(runs["finished"], "notebook")[-1]["outputs"]
    assert resumed["rows"] == len(source_orders(4))
    assert len(of_kind(resumed, "item")) == 4


def test_unfinished_flow_keeps_its_finished_task(work, runs):
    resumed = work.resume(runs["unfinished flow"]["id"])

    assert resumed["outputs"] == runs["finished flow"]["outputs"]
    assert work.words("calls") == []
