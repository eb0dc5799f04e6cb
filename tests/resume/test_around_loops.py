"""Followers, order, owed items, later runs, `nbflow redo` and a run's totals."""

import sqlite3
from contextlib import closing

import pytest

from tests.resume.project import DAYS, FIFTH, SAVE, loop
from tests.workspace import wait_until, walk

SECOND = DAYS[1]
REPORT = """
import pyarrow.dataset

fetch("report")
Path("report.txt").write_text(str(sum(pyarrow.dataset.dataset("out/orders").to_table()["value"].to_pylist())))
"""


def query(project, statement):
    with closing(sqlite3.connect(project / "shop.db")) as database:
        return [value for (value,) in database.execute(statement)]


@pytest.mark.parametrize(
    ("call", "command"),
    [("then", ["resume", "--redo"]), ("invoke", ["resume", "--redo"]), ("then", ["redo"])],
)
def test_report_follows_a_corrected_date(project, call, command):
    project.job(REPORT, name="report.ipynb")
    project.job(loop(f"return {SAVE}"), f"nbflow.{call}('report.ipynb')")
    project.run("job.ipynb")
    project.fetched()
    project.source.corrections[SECOND] = 1000
    project.nbflow(*command, SECOND)

    assert project.fetched() == [SECOND, "report"]
    assert project.words("report.txt") == [str(sum(project.served()))]


def test_report_follows_an_ignored_failure_that_is_mended(project):
    project.job(REPORT, name="report.ipynb")
    project.job(loop(f"return {SAVE}", "on_error='ignore'"), "nbflow.then('report.ipynb')")
    project.fail_once(FIFTH)
    project.run("job.ipynb")
    project.resume()

    assert project.words("report.txt") == [str(sum(project.served()))]


def test_follower_is_kept_if_the_steps_before_it_gave_the_same(project):
    project.job(REPORT, name="report.ipynb")
    project.job("seen = []", loop(f"seen.append(day)\nreturn {SAVE}"), "nbflow.invoke('report.ipynb')", "check('end')")
    project.fail(at="end")
    project.resume()

    assert project.fetched() == []


def test_loop_in_a_stale_follower_skips_what_it_can(project):
    body = """
        Path(f"out/{day}.json").write_text(json.dumps(fetch("more" + day)))
        nbflow.save([{"day": day}], "out/more", partition={"date": day})
        api.post("/mail", params={"label": day})
    """
    project.job("fetch('follower')", loop(body), name="follower.ipynb")
    project.job(loop(f"return {SAVE}"), "nbflow.then('follower.ipynb')")
    project.run("job.ipynb")
    project.fetched()
    project.source.corrections[SECOND] = 1000
    project.resume("--redo", SECOND)

    assert [label for label in project.fetched() if label != f"more{SECOND}"] == [SECOND, "follower"]
    assert all(project.source.mailed[day] == 1 for day in DAYS if day != SECOND)


def test_last_day_wins_an_upsert_with_one_worker(project):
    project.job(loop("return nbflow.save(fetch(day), 'sqlite:///shop.db', table='stock', key='id')"))
    project.fail()
    project.resume()

    assert query(project, "select label from stock") == [DAYS[-1]] * 3
    assert project.fetched() == [FIFTH]


ONWARD = """
last = max((path.name.removeprefix("date=") for path in Path("out").glob("orders/date=*")), default="")
later = [day for day in DAYS if day > last]
"""


def test_failed_item_stays_owed_until_it_is_dropped(project):
    project.job(ONWARD, loop(f"return {SAVE}", items="later"))
    project.fail()
    for _ in range(2):
        error = project.resume(status=1)["error"]
        assert FIFTH in error
        assert "--drop" in error

    assert project.resume("--drop", FIFTH)["status"] == "succeeded"
    assert project.saved() == project.served([day for day in DAYS if day != FIFTH])


def test_owed_item_is_paid_by_listing_it_again(project):
    project.job(ONWARD, loop(f"return {SAVE}", items="later"))
    project.fail()
    project.resume(status=1)
    project.job(loop(f"return {SAVE}"))
    project.resume()

    assert project.fetched() == [FIFTH]
    assert project.saved() == project.served()


def test_ignored_failure_is_not_owed(project):
    project.job(ONWARD, loop(f"return {SAVE}", "on_error='ignore'", items="later"), "check('end')")
    project.fail_once(FIFTH)
    project.fail(at="end")

    assert project.resume()["status"] == "succeeded"


def run_monday_and_tuesday(project, save):
    """Monday's run fails after its extract, and Tuesday's saves newer rows. Returns their ids."""
    project.job("nbflow.output(rows=fetch('stock'))", name="extract.ipynb")
    project.job("rows = nbflow.invoke('extract.ipynb')['rows']", "check('load')", f"nbflow.save(rows, {save})")
    monday = project.fail(at="load")
    project.source.corrections["stock"] = 1000
    return monday, project.run("job.ipynb")["id"]


@pytest.mark.parametrize("how", ["", "key='id'"], ids=["a whole table", "keys that exist"])
def test_older_run_does_not_overwrite_a_table_unless_forced(project, how):
    monday, tuesday = run_monday_and_tuesday(project, f"'sqlite:///shop.db', table='stock', {how}")
    newer = project.served(["stock"])

    assert tuesday in project.resume(monday, status=1)["error"]
    assert query(project, "select value from stock order by id") == newer

    project.resume(monday, "--force")
    assert query(project, "select value + 1000 from stock order by id") == newer


@pytest.mark.parametrize("how", ["'out/stock/all.parquet'", "'out/stock', partition={'kind': 'all'}"])
def test_older_run_does_not_overwrite_files_from_stored_results(project, how):
    monday, tuesday = run_monday_and_tuesday(project, how)
    resumed = project.nbflow("resume", monday, status=None)

    assert project.saved("out/stock") == project.served(["stock"])
    assert tuesday in resumed.text or project.fetched() == ["stock"] * 2


@pytest.mark.parametrize("use", ["", "seen.append(day)"], ids=["skipped", "run again"])
def test_older_run_keeps_a_partition_that_a_later_run_corrected(project, use):
    project.job("seen = []", loop(f"{use}\nreturn {SAVE}"))
    older = project.fail()
    project.source.corrections[SECOND] = 1000
    project.job(loop(f"return {SAVE}", items=[SECOND]), name="correct.ipynb")
    project.run("correct.ipynb")
    project.fetched()
    project.resume(older)

    assert project.saved() == project.served()
    assert set(project.fetched()) <= {SECOND, FIFTH}


def test_redo_of_an_older_run_does_not_overwrite_keys_unless_forced(project):
    project.job(loop("return nbflow.save(fetch(day), 'sqlite:///shop.db', table='stock', key=['label', 'id'])"))
    older, later = (project.run("job.ipynb")["id"] for _ in range(2))
    before = project.served()
    project.source.corrections[DAYS[-1]] = 1000

    refused = project.nbflow("redo", DAYS[-1], "--run", older, status=None)
    assert refused.returncode in (1, 2)
    assert later in refused.text
    assert query(project, "select value from stock order by label, id") == before

    project.nbflow("redo", DAYS[-1], "--run", older, "--force")
    assert query(project, "select value from stock order by label, id") == project.served()


def test_redo_runs_that_date_alone_and_resume_finishes_the_rest(project):
    project.job(loop(f"return {SAVE}", "on_error='stop'"))
    project.fail(at=DAYS[3])
    project.source.corrections[SECOND] = 1000
    project.nbflow("redo", SECOND)

    assert project.fetched() == [SECOND]
    assert project.saved() == project.served(DAYS[:3])
    assert project.show()["status"] != "succeeded"

    project.resume("--redo", DAYS[0])
    assert project.fetched() == [DAYS[0], *DAYS[3:]]
    assert project.saved() == project.served()


def test_redo_of_one_failed_date_leaves_the_other(project):
    project.job(loop(f"return {SAVE}"))
    project.fail_once(SECOND)
    project.fail()
    project.nbflow("redo", FIFTH)

    assert project.fetched() == [FIFTH]
    assert project.show()["status"] == "failed"

    project.fail_once(SECOND)
    project.nbflow("redo", SECOND, status=1)


def test_redo_takes_the_latest_run_that_has_the_date(project):
    project.job(loop(f"return {SAVE}", items="DAYS[first:last]"), params="first = 0\nlast = 3")
    project.run("job.ipynb")
    project.run("job.ipynb", "-p", "first", 3, "-p", "last", 6)
    project.fetched()
    project.nbflow("redo", SECOND)

    assert project.fetched() == [SECOND]


def test_redo_refuses_if_other_items_would_have_to_run(project):
    project.job("seen = []", loop(f"seen.append(day)\nreturn {SAVE}"))
    project.run("job.ipynb")
    project.fetched()

    assert " 5 " in project.nbflow("redo", SECOND, status=2).stderr
    assert project.fetched() == []
    assert project.show()["status"] == "succeeded"


def test_rows_of_a_parent_count_after_its_subtask_is_resumed(project):
    project.job(loop(f"return {SAVE}"), name="subtask.ipynb")
    project.job("nbflow.save(fetch('accounts'), 'out/accounts.parquet')", "nbflow.then('subtask.ipynb')")
    project.fail()

    assert project.resume()["rows"] == 3 + 18


def test_run_that_is_killed_between_retries_can_be_resumed(project):
    project.job(loop(f"return {SAVE}"), "assert Path('mended').exists()")
    driver = project.start("run", "job.ipynb", "--retries", 20)

    def waits_long():
        with closing(sqlite3.connect(project / "nbflow-runs/nbflow.db")) as store:
            return store.execute(
                "select 1 from tasks where parent is null and attempt > 1 and status != 'running'"
            ).fetchone()

    wait_until(lambda: len(project.source.fetched) == 6)
    wait_until(waits_long)
    driver.kill()
    driver.wait()

    assert not {"pending", "running"} & {task["status"] for task in walk(project.show())}
    project.nbflow("report", "-o", "report.html")
    assert "another attempt is coming" not in (project / "report.html").read_text() + project.nbflow("show").text

    project.write("mended", "")
    assert project.resume()["status"] == "succeeded"
    assert project.fetched() == DAYS
