"""`nbflow run --env`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.web.serving import Site
from tests.workspace import wait_until

FLOW = """
import sys
from pathlib import Path
from nbflow import flow, task

def where():
    assert not Path("broken").exists()
    return Path(sys.prefix).name

@flow
def f():
    return [Path(sys.prefix).name, task(where)(), task(where, name="own", env=%r)()]
"""


def test_every_task_without_an_env_of_its_own_gets_the_runs_and_keeps_it_on_resume(work):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", work / "bare"], check=True)
    work.env["NBFLOW_ENV_DIR"] = str(work / "cache")
    work.write("jobs/flow.py", FLOW % sys.executable)
    broken = work.write("jobs/broken", "")
    work.run("jobs/flow.py", "--env", "bare", status=1)
    broken.unlink()
    assert work.resume()["outputs"]["result"] == ["bare", "bare", Path(sys.prefix).name]


def test_a_notebook_and_its_subtask_run_in_the_named_kernel(work):
    argv = f'["{sys.executable}", "-m", "ipykernel_launcher", "-f", "{{connection_file}}"]'
    spec = f'{{"argv": {argv}, "env": {{"MARK": "x"}}, "display_name": "", "language": "python"}}'
    work.write("kernels/marked/kernel.json", spec)
    work.env["JUPYTER_PATH"] = str(work.folder)
    code = "import nbflow, os\nnbflow.output(mark=os.environ['MARK'])"
    work.notebook("sub.ipynb", code)
    work.notebook("parent.ipynb", code, "nbflow.then('sub.ipynb')")
    tree = work.run("parent.ipynb", "--env", "marked")
    assert tree["outputs"] == tree["children"][0]["outputs"] == {"mark": "x"}
    site = Site(work)
    site.post("/start", {"notebook": "parent.ipynb", "like": tree["id"]})
    wait_until(lambda: (like := work.show())["id"] != tree["id"] and like["outputs"] == {"mark": "x"})
    site.stop()


@pytest.mark.parametrize(
    ("text", "advice"), [("prod", "--profile"), ("DEBUG=1", "To set a variable"), ("./gone", "no environment")]
)
def test_what_is_no_environment_is_refused_with_what_was_probably_meant(work, text, advice):
    work.notebook("job.ipynb", "1")
    assert advice in work.nbflow("run", "job.ipynb", "--env", text, status=2).stderr
