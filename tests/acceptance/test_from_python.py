"""`nbflow.run`, `nbflow run --resume`, and the manual's cron line and Airflow tasks."""

import ast
import asyncio
import pickle
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import jinja2
import pytest

import nbflow
from tests.acceptance.kernel import Kernel
from tests.docs.pages import ROOT, blocks
from tests.workspace import BIN, wait_until

PAGE = ROOT / "docs/calling.md"
FAILS_ONCE = """
# %% tags=["parameters"]
api_token = ""

# %%
import os, nbflow

def fetch(n):
    first = not os.path.exists(f"tried-{n}")
    os.system(f"touch tried-{n}; echo {n} >> calls")
    assert n != 2 or not first, "flaky"

nbflow.loop(fetch, [1, 2, 3], reuse=True)
"""


@pytest.fixture(autouse=True)
def inside(work, monkeypatch):
    work.write("nbflow.toml", "")
    monkeypatch.chdir(work.folder)


def test_runs_side_by_side_from_threads_and_inside_an_event_loop(work):
    cell = "import nbflow; nbflow.output(seen=repr(value), day=nbflow.context.ds)"
    work.notebook("-a.ipynb", cell, params="value = None")

    async def in_loop():
        return nbflow.run("-a.ipynb", {"value": (Decimal("1.10"), "é\n")}, date(2024, 2, 29))

    with ThreadPoolExecutor() as pool:
        other = pool.submit(nbflow.run, work / "-a.ipynb", {"value": "x" * 200_000}, "2024-01-02", timeout="1h")
        tree = asyncio.run(in_loop())
    assert tree["outputs"] == {"seen": repr((Decimal("1.10"), "é\n")), "day": "2024-02-29"}
    assert (len(other.result()["outputs"]["seen"]), other.result()["outputs"]["day"]) == (200_002, "2024-01-02")
    assert tree == work.show(tree["id"])

    with pytest.raises(nbflow.TaskFailed, match="no parameter 'vale'") as refusal:
        nbflow.run("-a.ipynb", {"vale": 1})
    assert refusal.value.tree is None
    with pytest.raises(nbflow.TaskFailed, match="resume= needs date="):
        nbflow.run("-a.ipynb", resume=True)
    with pytest.raises(nbflow.TaskFailed, match="retries must be a whole number"):
        nbflow.run("-a.ipynb", retries=-1)


def test_a_retry_resumes_only_the_same_work(work, capsys):
    work.write("orders.py", FAILS_ONCE)

    def run(token="first-token", day="2024-01-31"):
        (work / "calls").unlink(missing_ok=True)
        return nbflow.run("orders.py", {"api_token": token}, day, resume=True)["id"], work.words("calls")

    with pytest.raises(nbflow.TaskFailed, match="flaky") as failure:
        run()
    failed = pickle.loads(pickle.dumps(failure.value)).tree["id"]
    assert "orders.py  started" in capsys.readouterr().err
    assert "orders.py failed" in work.nbflow("show").text  # its notification
    for other in (run(token="other-token"), run(day="2024-02-01")):
        assert other[0] != failed and other[1] == ["1", "2", "3"]
    assert run() == (failed, ["2"])
    assert run()[1] == ["1", "2", "3"]


def test_stop_in_jupyter_or_the_callers_death_cancels_the_run(work):
    work.notebook("slow.ipynb", "import time; print(1, file=open('began', 'a'), flush=True); time.sleep(300)")
    with Kernel(work.folder) as jupyter:
        jupyter.start("import nbflow; nbflow.run('slow.ipynb')")
        wait_until(lambda: work.words("began"))
        jupyter.stop()
        jupyter.finish("error")
        assert work.show()["status"] == "cancelled"
        jupyter.start("nbflow.run('slow.ipynb')")
        wait_until(lambda: len(work.words("began")) == 2)
        jupyter.manager.provisioner.process.kill()
        wait_until(lambda: work.show()["status"] == "cancelled")


def as_installed(work, command):
    work.write("orders.py", FAILS_ONCE)
    return command.replace("/srv/shop", str(work.folder)).replace(".venv/bin", str(BIN))


def test_the_cron_line_resumes(work):
    ((_, line),) = blocks(PAGE, "crontab")
    assert not re.search(r"(?<!\\)%", line)
    command = as_installed(work, line.split(maxsplit=5)[5].replace(r"\%", "%").replace("600", "0"))
    subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/usr/bin:/bin", "HOME": str(work.folder)}, check=True)
    assert work.words("calls") == ["1", "2", "3", "2"]


def test_the_airflow_tasks_resume_each_others_run(work):
    bash, python = (ast.parse(as_installed(work, text)) for _, text in blocks(PAGE, "py"))
    (template,) = (node.value.value for node in ast.walk(bash) if getattr(node, "arg", "") == "bash_command")
    assert subprocess.run(["bash", "-c", jinja2.Template(template).render(ds="2024-01-31")]).returncode == 1

    (load,) = (node for node in ast.walk(python) if isinstance(node, ast.FunctionDef) and node.name == "load")
    load.decorator_list = []
    exec(f"{ast.unparse(load)}\nload(ds='2024-01-31')", {})
    assert work.words("calls") == ["1", "2", "3", "2"]
