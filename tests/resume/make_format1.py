"""Makes format1.zip: a project as commit 6494d34, the last with store format 1, left it.

Run `python -m tests.resume.make_format1` in a clone that has the commit. The archive holds the project's files, the
store as `store.sql`, and in `shown.json` what that commit's `nbflow show --json` gave for each run.
"""

import json
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from benchmarks.release import unpack_release
from tests.workspace import Workspace

ARCHIVE = Path(__file__).with_name("format1.zip")

_FETCH = """
from pathlib import Path

import nbflow

api = nbflow.Api("demo")

def fetch(day):
    assert not Path("broken", day).exists(), "the vendor is down"
    return list(api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next")))

def load(day):
    print("loading", day)
    return nbflow.save(fetch(day), folder, partition={"date": day})
"""
_DAYS = "days = [f'2024-01-0{number}' for number in range(1, 5)]"
_LOOP = "nbflow.output(counts=list(nbflow.loop(load, days)))"
_FLOW = """
from pathlib import Path

from nbflow import flow, task

@task
def extract():
    print("extract", file=open("calls", "a"))
    return [1, 2, 3]

@task
def total(numbers):
    assert not Path("broken").exists()
    return sum(numbers)

@flow
def etl():
    return total(extract())
"""


def make_runs(work):
    work.notebook("load.ipynb", _FETCH, _LOOP, params="days = []\nfolder = ''")
    then = "import nbflow\nnbflow.output(days=days)\nnbflow.then('load.ipynb', 'days', 'folder')"
    work.notebook("parent.ipynb", _DAYS, then, params="folder = 'data/finished'")
    clear = "import shutil\nfolder = 'data/cleared'\nshutil.rmtree(folder, ignore_errors=True)"
    work.notebook("cleared.ipynb", _FETCH, _DAYS, clear, _LOOP)
    work.write("etl.py", _FLOW)
    runs = {"finished": work.run("parent.ipynb"), "finished flow": work.run("etl.py")}
    flag = work.write("broken/2024-01-03", "")
    runs["unfinished"] = work.run("parent.ipynb", "-p", "folder", "data/unfinished", status=1)
    runs["cleared"] = work.run("cleared.ipynb", status=1)
    runs["unfinished flow"] = work.run("etl.py", status=1)
    flag.unlink()
    (work / "calls").unlink()
    return runs


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, release = Path(scratch, "project"), unpack_release(Path(scratch, "release"))
        work = Workspace(folder)
        work.env = {"PYTHONPATH": str(release), "TZ": "UTC"}

        def without_paths(content):
            for path, name in ((scratch, ""), (sys.prefix, "/venv"), (sys.base_prefix + "/lib", "/lib")):
                content = content.replace(path.encode(), name.encode())
            return content

        files = {"shown.json": json.dumps(make_runs(work), indent=1).encode()}
        with closing(sqlite3.connect(folder / "nbflow-runs/nbflow.db")) as store:
            assert store.execute("PRAGMA user_version").fetchone() == (1,)
            store.create_function("without_paths", 1, without_paths)
            for table in ("runs", "tasks", "attempts"):
                store.execute(f"UPDATE {table} SET record = without_paths(record)")
            files["store.sql"] = "\n".join([*store.iterdump(), "PRAGMA user_version = 1;"]).encode()
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.name.startswith("nbflow.db") and path.suffix != ".pyc":
                files[str(path.relative_to(folder))] = path.read_bytes()
        with zipfile.ZipFile(ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, without_paths(content))


if __name__ == "__main__":
    main()
