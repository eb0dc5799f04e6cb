"""Which partitions a failed or stopped task leaves owed."""

import os
import signal

import pytest

from tests.workspace import wait_until

PARAMS = 'account = "north"\nfirst = "2024-01-01"\nlast = "2024-01-04"\nto = "data/orders"'
ROWS = """
import nbflow, os, time
def rows(*what):
    word = "_".join(map(str, what))
    if os.path.exists(f"fail_{word}"):
        raise ValueError(word)
    if os.path.exists(f"hang_{word}"):
        os.rename(f"hang_{word}", "hanging")
        time.sleep(100)
    return [{"id": 1}]
"""
BY_ACCOUNT = """
def fetch(day):
    nbflow.save(rows(account, day), to, partition={"account": account, "date": day})
nbflow.loop(fetch, nbflow.dates(first, last), reuse=True)
"""


def test_a_failed_date_stays_failed_until_it_is_saved_for_that_account_and_data_set(work, states):
    work.notebook("load.ipynb", ROWS, BY_ACCOUNT, params=PARAMS)
    work.write("fail_north_2024-01-01", "")  # before any sibling has shown what it would have saved
    failed = work.run("load.ipynb", status=1)
    (work / "fail_north_2024-01-01").unlink()
    work.run("load.ipynb", "-p", "to", "data/demo")
    work.run("load.ipynb", "-p", "account", "south")
    assert states() == {"north 2024-01-01": "failed"}

    # With no sibling at all, the earlier runs say what it owes.
    work.write("fail_west_2024-02-01", "")
    work.run("load.ipynb", "-p", "account", "west", "-p", "first", "2024-02-01", "-p", "last", "2024-02-01", status=1)
    assert states() == {"north 2024-01-01": "failed", "west 2024-02-01": "failed"}
    assert states("data/demo") == {}

    work.resume(failed["id"])
    work.nbflow("clean", "--older-than", "0s")
    assert states() == {"west 2024-02-01": "failed"}


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_owes_the_dates_and_accounts_that_it_never_began(work, states, how):
    nested = """
        def load(account):
            def fetch(day):
                nbflow.save(rows(account, day), "data/orders", partition={"account": account, "date": day})
            nbflow.loop(fetch, nbflow.dates("2024-01-01", "2024-01-04"), reuse=True)
        nbflow.loop(load, ["north", "south"], reuse=True)
    """
    work.notebook("load.ipynb", ROWS, nested)
    work.write("hang_north_2024-01-03", "")
    process = work.start("run", "load.ipynb")
    wait_until(lambda: (work / "hanging").exists() and _is_owed(states, "south 2024-01-04"))
    wait_until(lambda: not _is_owed(states, "north 2024-01-02"))  # a kill loses what is not committed yet
    os.kill(process.pid, how)
    process.wait()
    owed = ["north 2024-01-03", "north 2024-01-04", *(f"south 2024-01-0{day}" for day in range(1, 5))]
    assert states() == dict.fromkeys(owed, "owed")
    work.resume()
    assert states() == {}


def test_items_that_ended_before_the_loops_first_save_are_not_owed(work, states):
    loop = """
        def fetch(day):
            if day.day > 1:
                nbflow.save(rows(day), "data/orders", partition={"date": day})
        nbflow.loop(fetch, nbflow.dates("2024-01-01", "2024-01-04"), on_error="stop")
    """
    work.notebook("load.ipynb", ROWS, loop)
    work.write("fail_2024-01-03", "")
    work.run("load.ipynb", status=1)
    assert states() == {"2024-01-03": "failed", "2024-01-04": "owed"}


def _is_owed(states, partition):
    try:
        return partition in states()
    except ValueError:  # the data set is not known yet
        return False


def test_partitions_that_follow_from_an_item_in_other_ways(work, states):
    work.notebook("day.ipynb", ROWS, 'nbflow.save(rows(day), "data/subtasks", partition={"d": day})', params="day = ''")
    loops = """
        days = nbflow.dates("2024-01-08", "2024-01-10")
        names = {1: "north", 2: "south"}
        def spelled(day):
            nbflow.save(rows(day), "data/spelled", partition={"shop": "main", "day": f"{day:%Y%m%d}"})
        def pairs(item):
            nbflow.save(rows(item["day"]), "data/pairs", partition={"account": item["who"], "date": item["day"]})
        def inner(day):
            for account in ("a", "b"):
                nbflow.save(rows(account, day), "data/inner", partition={"account": account, "date": day})
        def looked_up(id):
            nbflow.save(rows(id), "data/looked_up", partition={"account": names[id]})
        def holidays(day):
            if day.day != 9:
                nbflow.save([{"id": 1}], "data/holidays", partition={"date": day})
        for body, items in [
            (spelled, days), (pairs, [{"who": "a", "day": day} for day in days]), (inner, days), (looked_up, [1, 2]),
            (holidays, days), (lambda day: nbflow.invoke("day.ipynb", day=str(day)), days[:2]),
        ]:
            nbflow.loop(body, items, on_error="ignore")
    """
    work.notebook("load.ipynb", ROWS, loops)
    for name in ("2024-01-09", "b_2024-01-10", "2"):
        work.write(f"fail_{name}", "")
    work.run("load.ipynb")
    assert states("data/spelled") == {"20240109 main": "failed"}
    assert states("data/pairs") == {"a 2024-01-09": "failed"}
    assert states("data/inner") == {"b 2024-01-10": "failed"}
    assert states("data/subtasks") == {"2024-01-09": "failed"}
    assert states("data/looked_up") == {}  # nothing says which account item 2 is, so north is not blamed
    assert states("data/holidays") == {}


def test_a_nightly_notebook_with_no_loop_owes_the_day_before_its_logical_date(work, states):
    save = 'nbflow.save(rows(day), "data/orders", partition={"date": day})'
    work.notebook("load.ipynb", ROWS, save, params='day = "${yyyy-mm-dd-1}"')
    work.write("fail_2024-12-29", "")
    work.run("load.ipynb", "--date", "2024-12-27")
    work.run("load.ipynb", "--date", "2024-12-30", status=1)
    assert states() == {"2024-12-27": "missing", "2024-12-28": "missing", "2024-12-29": "failed"}


def test_a_refused_save_and_a_mapped_task_name_their_partitions(work, states):
    flow = """
        import nbflow

        @nbflow.task
        def fetch(day):
            assert day != "2024-01-01"
            nbflow.save([{"id": 1}], "data/orders", partition={"date": day})

        @nbflow.task
        def check():
            nbflow.save([{"id": None}], "data/checked", partition={"shop": "a"}, expect=nbflow.Expect(not_null=["id"]))

        @nbflow.flow
        def load():
            fetch.map(["2024-01-01", "2024-01-02"])
            check()
    """
    work.write("load.py", flow)
    work.run("load.py", status=1)
    assert (states(), states("data/checked")) == ({"2024-01-01": "failed"}, {"a": "failed"})
