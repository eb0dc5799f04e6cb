import json
import sqlite3
from contextlib import closing

from tests.workspace import wait_until


def run_ids(work):
    return [run["id"] for run in json.loads(work.nbflow("runs", "--json").stdout)]


def test_only_old_runs_go_and_a_dry_run_removes_nothing(work):
    work.notebook("loop.ipynb", "import nbflow; print('hello'); nbflow.loop(str, [1, 2], notify='each')")
    run = work.run("loop.ipynb")["id"]
    assert "Removed 0 runs" in work.nbflow("clean", "--older-than", "1h").stdout
    assert run in work.nbflow("clean", "--older-than", "0s", "--dry-run").stdout
    assert run_ids(work) == [run]
    assert "Removed 1 run," in work.nbflow("clean", "--older-than", "0s").stdout
    assert not (work / "nbflow-runs" / run).exists()
    with closing(sqlite3.connect(work / "nbflow-runs/nbflow.db")) as database:
        assert not [line for line in database.iterdump() if run in line]


def test_a_running_run_stays(work):
    hold = work.write("hold", "")
    process = work.start("run", "job.ipynb")
    wait_until(lambda: work.words("started"))
    assert "Removed 0 runs" in work.nbflow("clean", "--older-than", "0s").stdout
    hold.unlink()
    assert process.wait() == 0


def test_saved_data_stays_even_inside_the_folder_of_a_run(work):
    work.notebook("save.ipynb", "import nbflow; nbflow.save([{'a': 1}], 'data', partition={'date': '2024-01-01'})")
    folder = work / "nbflow-runs" / work.run("save.ipynb")["id"]
    (folder / "linked").symlink_to(work / "data")
    own = work.write(folder / "orders.csv", "a\n1\n")
    assert f"kept {own}" in work.nbflow("clean", "--older-than", "0s").stdout
    assert sorted(path.name for path in folder.iterdir()) == ["linked", "orders.csv"]
    assert list((work / "data").rglob("*.parquet"))
    assert run_ids(work) == []


def test_a_cleaned_day_is_not_run_again_but_a_cleaned_failure_is(work, backfill):
    broken = work.write("break-2024-01-02", "")
    backfill("job.ipynb", "2024-01-01", "2024-01-02", status=1)
    work.write("nbflow.toml", 'retention = "0s"')
    work.nbflow("clean")
    assert run_ids(work) == []
    broken.unlink()
    assert [slot["ran"] for slot in backfill("job.ipynb", "2024-01-01", "2024-01-02")] == [False, True]


def test_an_age_must_be_given_and_have_a_unit(work):
    assert "--older-than 30d" in work.nbflow("clean", status=2).stderr
    assert "no unit" in work.nbflow("clean", "--older-than", "30", status=2).stderr
