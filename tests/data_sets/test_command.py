"""`nbflow data`, and the warnings of a run."""

import shutil
import sqlite3

import pyarrow as pa
import pyarrow.parquet

LOAD = """
import nbflow

def fetch(item):
    day, count = str(item["date"]), 30 if item["date"].weekday() >= 5 else 100
    assert day != broken, "no answer"
    count = {halved: count // 2, "2024-02-04": 0}.get(day, count) if item["account"] == "north" else count // 2
    rows = [{"id": n, "price": None if day == nulled else 1.5} for n in range(count)]
    nbflow.save(rows, "data/orders", partition=item)

days = nbflow.dates(first, last)
nbflow.loop(fetch, nbflow.missing("data/orders", account=["north", "south"], date=days), workers=4)
"""
PARAMS = 'first = "2024-01-01"\nlast = "2024-02-11"\nbroken = halved = nulled = ""'.replace(
    "broken = halved = ", 'broken = ""\nhalved = ""\n'
)


def days(partitions):
    return [f"{each['account']} {each['date']}" for each in partitions]


def test_a_data_set_through_backfills_faults_deletions_and_cleaning(work, data):
    work.notebook("load.ipynb", LOAD, params=PARAMS)
    work.notebook("report.ipynb", "import nbflow\nnbflow.load('data/orders')")

    # Nothing has shown yet what this loop saves, but `missing` has said what it is for.
    work.run(
        "load.ipynb", "-p", "first", "2024-01-09", "-p", "last", "2024-01-09", "-p", "broken", "2024-01-09", status=1
    )
    assert days(data()["data/orders"]["failed"]) == ["north 2024-01-09", "south 2024-01-09"]

    # A halved day that comes first is known to be unusual only once the others are there.
    alone = work.run(
        "load.ipynb", "-p", "first", "2024-01-17", "-p", "last", "2024-01-17", "-p", "halved", "2024-01-17"
    )
    assert alone["warnings"] == []
    report = work.nbflow("run", "load.ipynb", "-p", "nulled", "2024-01-30").stdout
    assert "Unusual: data/orders account=north/date=2024-01-17: 50 rows, where a Wednesday usually has 100." in report
    assert "account=south/date=2024-01-30: column price is 100% null, where it usually is 0%." in report
    assert f"To fetch 2024-01-17 again: nbflow redo 2024-01-17 --run {alone['id']}\n" in work.nbflow("data").stdout

    shutil.rmtree(work / "data/orders/account=south/date=2024-02-11")
    (work / "data/orders/account=north/date=2024-02-14").mkdir()
    copied = pa.table({"id": range(100), "price": [1.5] * 100})
    pyarrow.parquet.write_table(copied, work / "data/orders/account=north/date=2024-02-14/part-0.parquet")
    work.run("report.ipynb")
    work.nbflow("clean", "--older-than", "0s")
    orders = data("data/orders/")["data/orders"]
    assert (orders["rows"], orders["partitions"]) == (pyarrow.parquet.read_table(work / "data/orders").num_rows, 84)
    assert days(orders["missing"]) == ["north 2024-02-12", "north 2024-02-13", "south 2024-02-11"]
    assert days(orders["unusual"]) == ["north 2024-01-17", "north 2024-01-30", "north 2024-02-04", "south 2024-01-30"]
    assert (days(orders["empty"]), orders["failed"]) == (["north 2024-02-04"], [])
    assert (orders["written_by"], orders["read_by"]) == (["load.ipynb"], ["load.ipynb", "report.ipynb"])

    shown = work.nbflow("data", "data/orders", "--fine", "2024-01-30", "--fine", "account=north/date=2024-02-04").stdout
    assert "2024-01-01 to 2024-02-14, for 2 values of account. 3 missing, 1 unusual." in shown
    assert "missing  account=north 2024-02-12 to 2024-02-13 (2): Never saved" in shown
    assert "missing  account=south 2024-02-11: Saved once, but no longer there" in shown
    assert len(data("data/orders", "--not-fine", "2024-01-30")["data/orders"]["unusual"]) == 3

    assert "not partitioned by 'day'" in work.nbflow("data", "data/orders", "--fine", "day=2024-01-30", status=2).stderr
    assert "no partition '2023-01-01'" in work.nbflow("data", "data/orders", "--fine", "2023-01-01", status=2).stderr
    assert "Did you mean 'data/orders'" in work.nbflow("data", "data/ordrs", status=2).stderr
    work.nbflow("data", "data/orders", "--forget")
    assert data() == {}
    assert data("data/orders")["data/orders"]["rows"] == orders["rows"]  # as for any folder that no run has used


def test_tables_upserts_secrets_and_a_source_that_cannot_be_reached(work, data):
    work.notebook(
        "load.ipynb",
        """
        import nbflow
        for day in nbflow.dates("2024-01-01", "2024-01-03"):
            nbflow.save([{"id": 1}, {"id": 2}], "sqlite:///shop.db", table="orders", partition={"date": day})
        for ids in ([1, 2, 3], [3, 4]):
            nbflow.save([{"id": id} for id in ids], "sqlite:///shop.db", table="users", key="id")
            nbflow.save([{"id": id} for id in ids], "data/users", key="id", partition={"tenant": token})
        """,
        params="token = ''",
    )
    work.run("load.ipynb", "-p", "token", "hunter2hunter2")
    with sqlite3.connect(work / "shop.db") as connection:
        connection.execute("DELETE FROM orders WHERE date = '2024-01-03'")
    assert {name: (each["rows"], each["missing"]) for name, each in data().items()} == {
        "data/users": (4, []),
        "sqlite:///shop.db table orders": (4, [{"date": "2024-01-03"}]),
        "sqlite:///shop.db table users": (4, []),
    }
    assert len(data("sqlite:///shop.db")) == 2
    assert data("orders") == data("sqlite:///shop.db", "--table", "orders")
    assert not any(b"hunter2" in path.read_bytes() for path in (work / "nbflow-runs").glob("nbflow.db*"))

    work.write("shop.db", "This is not a database. " * 100)
    broken = work.nbflow("data", status=2)
    assert "data/users" in broken.stdout
    assert "missing" not in broken.stdout
    assert "Could not read sqlite:///" in broken.stderr


def test_a_parameter_is_not_taken_for_the_date_of_the_items_that_missing_returned(work, data):
    latest_first = """
        import nbflow
        gaps = nbflow.missing("data/orders", account=["north", "south"], date=nbflow.dates(first, last))
        nbflow.loop(lambda item: 1 / 0, gaps[::-1])
    """
    work.notebook("load.ipynb", latest_first, params='first = "2024-01-01"\nlast = "2024-01-03"')
    work.run("load.ipynb", status=1)
    assert len(data()["data/orders"]["failed"]) == 6
