"""`missing`, `latest` and `expect=` with a ledger: across runs, resumes and cells."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.workspace import EXAMPLES, of_kind, today

JOB = """
    import os, nbflow
    place = {"table": "orders"} if "sqlite" in to else {}

    def fetch(day):
        print("fetching", day)
        rows = [] if day.day == 1 else [{"id": day.day}]
        nbflow.save(rows, to, partition={"date": day}, **place)
        assert not os.path.exists(f"break-{day.day}")
        return {"day": day.day}

    days = nbflow.dates("2024-01-01", end)
    results = nbflow.loop(fetch, nbflow.missing(to, **place, date=days))
    nbflow.output(fetched=[each["day"] for each in results], left=nbflow.missing(to, **place, date=days))
"""


@pytest.mark.parametrize("to", ["data", "sqlite:///shop.db"])
def test_a_job_fetches_its_gaps_and_a_resume_goes_on_as_it_began(work, to):
    work.notebook("job.ipynb", JOB, params=f"to = {to!r}\nend = '2024-01-04'")
    work.write("break-3", "")
    first = work.run("job.ipynb", status=1)
    (work / "break-3").unlink()
    # The empty day counts, and so does the one that saved before it failed.
    assert work.run("job.ipynb", "-p", "end", "2024-01-05")["outputs"] == {"fetched": [5], "left": []}

    resumed = work.resume(first["id"])
    assert resumed["outputs"] == {"fetched": [1, 2, 3, 4], "left": []}
    assert [item["attempt"] for item in of_kind(resumed, "item")] == [1, 1, 2, 1]

    if to == "data":
        shutil.rmtree(work / "data/date=2024-01-02")
    else:
        with closing(sqlite3.connect(work / "shop.db")) as connection, connection:
            connection.execute("delete from orders where date = '2024-01-02'")
    work.nbflow("clean", "--older-than", "0s")
    assert work.run("job.ipynb")["outputs"]["fetched"] == [2]

    shutil.rmtree(work / "data") if to == "data" else (work / "shop.db").unlink()
    assert work.run("job.ipynb")["outputs"]["fetched"] == [1, 2, 3, 4]


def test_a_day_ends_in_the_zone_of_the_logical_date(work):
    # Wherever this runs, the first zone's yesterday is over, and has not yet ended or begun in the second.
    day = today(ZoneInfo("Etc/GMT-14")) - timedelta(1)
    work.notebook(
        "job.ipynb",
        f"""
        import nbflow
        nbflow.save([{{"id": 1}}], "data", partition={{"date": "{day}"}})
        nbflow.output(found=[nbflow.missing("data", date="{day}", refresh=refresh) for refresh in (None, "1d")])
        """,
    )
    assert work.run("job.ipynb", "--date", "2024-01-01T00:00+14:00")["outputs"]["found"] == [[], [str(day)]]
    assert work.run("job.ipynb", "--date", "2024-01-01T00:00-12:00")["outputs"]["found"] == [[str(day)]] * 2


def test_a_half_day_is_not_frozen_by_a_copy_or_by_another_machine(work):
    days = [today() - timedelta(back) for back in (4, 3, 2)]
    with closing(sqlite3.connect(work / "shop.db")) as connection, connection:
        connection.execute("create table orders (date text, id integer)")
        connection.executemany("insert into orders values (?, 1)", [(str(day),) for day in days])
    work.write(
        "job.py",
        f"""
        import glob, os, time, nbflow
        days, shop = {list(map(str, days))}, "sqlite:///shop.db"
        print(*nbflow.missing(shop, "orders", date=days))
        nbflow.save([{{"id": 1}}], shop, table="orders", partition={{"date": days[-1]}})
        print(*nbflow.missing(shop, "orders", date=days))

        hour = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() - 7200))
        nbflow.save([{{"id": 1}}], "data", partition={{"hour": hour}})
        wait = time.time() - time.mktime(time.strptime(hour, "%Y-%m-%d %H:%M:%S")) - 3600 + 0.1
        time.sleep(0.2)
        os.utime(*glob.glob("data/*/*.parquet"))  # as a copy would
        print(len(nbflow.missing("data", hour=hour, refresh=f"{{wait:.3f}}s")))
        """,
    )
    (work / "nbflow-runs").mkdir()
    assert work.nbflow("job.py", program="python").stdout.splitlines() == [str(days[-1]), "", "1"]


WATERMARK = """
    import os, nbflow
    to, place = "sqlite:///shop.db", {"table": "orders"}

    def fetch(n):
        assert not os.path.exists(f"break-{n}")
        return nbflow.save([{"id": n, "version": n}], to, key="id", newest="version", **place)

    since = nbflow.latest(to, "version", **place, default=0)
    nbflow.output(since=since)
    nbflow.loop(fetch, range(since + 1, end + 1))
    nbflow.output(after=nbflow.latest(to, "version", **place))
"""


def test_the_watermark_waits_for_a_run_that_left_a_gap(work):
    work.notebook("job.ipynb", WATERMARK, params="end = 2")

    def run(end, status=0):
        return work.run("job.ipynb", "-p", "end", end, status=status)

    assert run(2)["outputs"] == {"since": 0, "after": 2}
    work.write("break-4", "")
    failed = run(5, status=1)
    assert run(6, status=1)["outputs"] == {"since": 2}
    (work / "break-4").unlink()
    assert run(7)["outputs"] == {"since": 2, "after": 7}
    assert work.resume(failed["id"])["outputs"] == {"since": 2, "after": 7}

    work.write("break-9", "")
    assert run(10, status=1)["outputs"] == {"since": 7}
    (work / "break-9").unlink()
    work.nbflow("clean", "--older-than", "0s")
    assert run(10)["outputs"] == {"since": 7, "after": 10}
    assert run(10)["outputs"] == {"since": 10, "after": 10}


def test_by_hand_a_failed_loop_holds_its_own_accounts_watermark_until_it_is_repeated(work):
    work.write(
        "job.py",
        """
        import nbflow

        def fill(account, days, broken=None):
            def fetch(day):
                assert day != broken
                nbflow.save([{"n": day}], "data", partition={"account": account, "day": day})
            nbflow.loop(fetch, days, on_error="ignore")

        fill("a", [1])
        fill("b", [1, 2])
        fill("a", [2, 3, 4], broken=3)
        fill("a", [5])
        print(*(nbflow.latest("data", "n", account=account) for account in "ab"))
        fill("a", [3])
        print(nbflow.latest("data", "n", account="a"))
        """,
    )
    result = work.nbflow("job.py", program="python")
    assert [line for line in result.stdout.splitlines() if line[:1].isdigit() and len(line) < 4] == ["1 2", "5"]
    assert "The latest n stays at 1, because run " in result.stderr


def test_failed_expectations_are_shown_but_not_sent_or_retried(work):
    work.notebook(
        "job.ipynb",
        """
        import nbflow, pandera.pandas as pandera
        expect = [nbflow.Expect(unique=["id"]), pandera.DataFrameSchema({"id": pandera.Column(int)})]

        def fetch(n):
            rows = [{"id": 1, "city": "Os" + "lo"}] * n
            return nbflow.save(rows, "data", partition={"n": n}, expect=expect)

        nbflow.loop(fetch, [1, 2], retries=2, notify="each")
        """,
    )
    result = work.nbflow("run", "job.ipynb", "--retries", "2", status=1)
    tree = work.show()
    assert [tree["attempt"], *(item["attempt"] for item in of_kind(tree, "item"))] == [1, 1, 1]
    assert "a resume will ask" not in result.text
    assert "Oslo" in result.text
    assert "Oslo" in Path(tree["notebook"]).read_text()
    with closing(sqlite3.connect(work / "nbflow-runs/nbflow.db")) as store:
        sent = json.dumps(store.execute("select * from notifications").fetchall(), default=str)
    assert "'id' repeats in 2 rows" in sent
    assert "Oslo" not in sent


def test_the_shipped_example_reports_only_when_the_orders_change(work):
    for name in ("complete.ipynb", "report.ipynb"):
        shutil.copy(EXAMPLES / name, work.folder)

    def run():
        tree = work.run("complete.ipynb", "-p", "start_date", "${yyyy-mm-dd-8}")
        report = of_kind(tree, "notebook")[1]
        assert report["outputs"]["days"] == 8
        return len(of_kind(tree, "item")), "skipped" in (report["reason"] or "")

    assert run() == (8, False)
    shutil.rmtree(min((work / "data/demo/orders").glob("date=*")))
    assert run() == (4, True)


def test_replayed_rows_keep_the_time_at_which_they_were_fetched(work):
    work.notebook(
        "job.ipynb",
        """
        import datetime, pathlib, nbflow
        mark = pathlib.Path("end")
        rows = nbflow.Api("demo").rows("/orders", params={"date": "2024-01-01"}, select="data", paginate=False)
        nbflow.save(rows, "data", partition={"date": "2024-01-01"})
        if not mark.exists():
            mark.write_text(f"{(datetime.datetime.now().timestamp() - datetime.datetime(2024, 1, 2).timestamp()):f}s")
        nbflow.output(left=len(nbflow.missing("data", date="2024-01-01", refresh=mark.read_text())))
        """,
    )
    runs = [("--record", "kept"), ("--replay", "kept"), ()]
    assert [work.run("job.ipynb", *options)["outputs"]["left"] for options in runs] == [1, 1, 0]
