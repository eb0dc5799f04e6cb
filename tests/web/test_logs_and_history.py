import pytest

import nbflow
from tests.workspace import wait_until


def test_logs_follows_a_run_through_its_subtasks_and_attempts(work):
    work.notebook(
        "child.ipynb",
        "import os\nprint('child é')",
        "if not os.path.exists('tried'):\n  open('tried', 'w')\n  raise ValueError('once')",
    )
    work.notebook(
        "parent.ipynb",
        "import os, time, nbflow\nprint('early', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.02)",
        "nbflow.notebook('child.ipynb', retries=1)()\nprint('late')",
    )
    running = work.start("run", "parent.ipynb")
    wait_until(lambda: list(work.folder.glob("nbflow-runs/*/parent.log")))
    following = work.start("logs", "-f")
    assert [following.stdout.readline() for _ in range(2)] == ["==> parent.ipynb <==\n", "early\n"]
    work.write("go", "")
    lines = following.stdout.read().splitlines()
    assert following.wait() == running.wait() == 0
    assert lines.count("child é") == 2 and lines.count("late") == 1 and "early" not in lines
    only = work.nbflow("logs", "--task", "child").stdout
    assert "ValueError: once" in only and "attempt 2" in only and "early" not in only
    assert "Did you mean" in work.nbflow("logs", "--task", "chld.ipynb", status=2).stderr


def test_logs_and_report_refuse_a_project_without_runs(work):
    for command in ("logs", "report"):
        assert "no runs yet" in work.nbflow(command, status=2).stderr


def test_past_runs_load_into_a_frame_that_links_to_the_notebooks(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    assert nbflow.runs().empty and "<table" in nbflow.runs()._repr_html_()
    work.notebook("café.ipynb", "assert not text, text", params='text = ""')
    good = work.run("café.ipynb", "--date", "2024-01-01T00:30+09:00")
    bad = work.run("café.ipynb", "-p", "text", "<b>bold</b>", status=1)
    frame = nbflow.runs("café.ipynb")
    assert list(frame.id) == [bad["id"], good["id"]] and frame.params[0] == {"text": "<b>bold</b>"}
    assert str(frame.logical_date[1]) == "2024-01-01 00:30:00" and frame.seconds.min() > 0
    table = frame[frame.status == "failed"]._repr_html_()
    assert "</th><td><a href=" in table
    assert f'href="nbflow-runs/{bad["id"]}/caf%C3%A9.ipynb"' in table and good["id"] not in table
    assert "<b>" not in table and "&lt;b&gt;bold" in table
    assert list(nbflow.runs(status="succeeded").id) == [good["id"]]
    assert len(nbflow.runs(limit=1)) == 1 and nbflow.runs(schedule="daily").empty
    with pytest.raises(nbflow.NbflowError, match="not a status"):
        nbflow.runs(status="ok")
