"""What `nbflow resume` keeps, redoes and says."""

import sqlite3

import pytest

PARENT = """
import nbflow
print("parent", file=open("calls", "a"))
nbflow.invoke("first.ipynb")
nbflow.output(days=["2024-01-01", "2024-01-02"])
nbflow.then("sub.ipynb", "days")
"""


def new_calls(work):
    return (work / "calls").read_text().rpartition("|")[2].split()


def write_subtask(work, ending):
    body = f"def fetch(day):\n    print(day, file=open('calls', 'a'))\n    {ending}\n    return 1"
    work.notebook("sub.ipynb", body, "import nbflow; nbflow.loop(fetch, days)", params="days = []")


@pytest.fixture
def failed(work):
    work.notebook("first.ipynb", "print('first', file=open('calls', 'a'))")
    work.notebook("a.ipynb", PARENT)
    write_subtask(work, "assert day.endswith('1')")
    run = work.run("a.ipynb", status=1)
    write_subtask(work, "pass")
    work.write("calls", (work / "calls").read_text() + "|")
    return run["id"]


def test_resume_uses_the_fixed_notebook_and_says_what_came_from_old_code(work, failed):
    work.notebook("first.ipynb", "print('changed')")
    said = work.nbflow("resume", "a.ipynb").stderr
    assert new_calls(work) == ["2024-01-02"]
    assert "first.ipynb came from code that has changed" in said
    assert "of fetch came from code that has changed" in said
    assert (work.show()["id"], work.show()["status"]) == (failed, "succeeded")
    assert "no unfinished run" in work.nbflow("resume", status=2).stderr


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("2024/01/01", ["2024-01-01"]),
        ("sub", ["2024-01-01", "2024-01-02"]),
        ("first.ipynb", ["parent", "first"]),
    ],
)
def test_redo_forces_a_task_or_a_date(work, failed, name, calls):
    work.resume(failed)
    work.write("calls", (work / "calls").read_text() + "|")
    work.resume("--redo", name)
    assert new_calls(work) == calls


def test_redo_of_an_unknown_name_is_refused(work, failed):
    assert "Did you mean 'sub.ipynb'" in work.nbflow("resume", "--redo", "sbu.ipynb", status=2).stderr


def test_changed_parent_runs_again(work, failed):
    work.notebook("a.ipynb", PARENT + "pass")
    work.resume()
    assert new_calls(work) == ["parent", "2024-01-02"]


def test_run_points_out_an_unfinished_twin(work, failed):
    assert f"nbflow resume {failed}" in work.nbflow("run", "a.ipynb").stderr


def test_moved_project_resumes(work, failed, tmp_path_factory):
    work.folder = work.folder.rename(tmp_path_factory.mktemp("elsewhere") / "moved")
    assert work.resume()["status"] == "succeeded"
    assert new_calls(work) == ["2024-01-02"]


def test_store_from_a_newer_release_is_left_alone(work, failed):
    with sqlite3.connect(work / "nbflow-runs/nbflow.db") as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        database.execute("PRAGMA user_version = 99")
    assert "Upgrade nbflow" in work.nbflow("runs", status=2).stderr
