import itertools
import os
import shutil
import signal
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nbflow import NbflowError, save
from nbflow.in_notebook.saving import rows, stamps
from nbflow.model.receipts import DataSet

every_format = pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
MERGE = {"key": "id", "newest": "at", "delete": "gone"}


def query(folder, select, format="parquet"):
    return duckdb.connect().sql(f"select {select} from '{folder}/**/*.{format}' order by all").fetchall()


@every_format
def test_an_absent_field_keeps_its_value_and_none_clears_it(tmp_path, format):
    save([{"id": n, "qty": n, "city": "Lima"} for n in (1, 2, 3)], tmp_path, key="id", format=format)
    changes = [{"id": 1, "qty": 7}, {"id": 2, "city": "Pune"}, {"id": 3, "city": None}]
    save(changes, tmp_path, key="id", format=format, schema={"qty": int, "later": str})
    assert query(tmp_path, "id, qty, city", format) == [(1, 7, "Lima"), (2, 2, "Pune"), (3, 3, None)]


@every_format
@pytest.mark.parametrize(
    ("older", "newer"),
    [
        (9, 10),
        ("9", "10"),
        ("2024-01-01T10:00:00+02:00", "2024-01-01T09:00:00Z"),
        ("2024-01-01T10:00:00Z", "2024-01-01T10:00:00.5Z"),
        ("2024-01-01T10:00:00.000000001Z", "2024-01-01T10:00:00.000000002Z"),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, 5)),
    ],
)
def test_an_older_row_neither_replaces_a_newer_nor_undoes_its_deletion(tmp_path, format, older, newer):
    save([{"id": 1, "at": newer, "n": 1}, {"id": 2, "at": newer, "gone": True}], tmp_path, format=format, **MERGE)
    late = [{"id": key, "at": older, "n": 0} for key in (1, 2, 3)]
    save(late, tmp_path, key="id", newest="at", format=format)
    assert query(tmp_path, "id, n", format) == [(1, 1), (3, 0)]


def test_deleting_the_file_forgets_its_deleted_keys(tmp_path):
    save([{"id": 1, "at": 2, "gone": "TRUE"}], tmp_path / "a.csv", **MERGE)
    (tmp_path / "a.csv").unlink()
    for key in (2, 1):
        save([{"id": key, "at": 1}], tmp_path / "a.csv", **MERGE)
    assert pd.read_csv(tmp_path / "a.csv").id.tolist() == [2, 1]


@pytest.mark.parametrize("shape", [list, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist])
def test_rows_name_their_own_partitions(tmp_path, shape):
    orders = [{"id": n, "shop": "a/b"[: n % 2 * 2 + 1], "day": date(2024, 1, 1 + n // 2), "n": 0} for n in range(4)]
    assert save(shape(orders), tmp_path, ["shop", "day"]) == 4
    save([{"id": 1, "n": 1}], tmp_path, {"shop": "a/b", "day": "2024-01-01"}, key="id")
    save(shape([{"id": 9, "shop": "a", "day": "2024-01-02", "n": 9}]), tmp_path, ["shop", "day"], key="id")
    assert query(tmp_path, "id, shop, day(day), n") == [
        (0, "a", 1, 0),
        (1, "a/b", 1, 1),
        (2, "a", 2, 0),
        (3, "a/b", 2, 0),
        (9, "a", 2, 9),
    ]


@every_format
def test_a_late_row_does_not_wipe_its_day_unasked(tmp_path, format):
    save([{"id": 1, "day": 1}, {"id": 2, "day": 2}], tmp_path, ["day"], format=format)
    late = [{"id": 3, "day": 3}, {"id": 4, "day": 1}]
    with pytest.raises(NbflowError, match=r"day=1 has rows.*replace=True"):
        save(late, tmp_path, ["day"], format=format)
    assert save([], tmp_path, ["day"], format=format) == 0
    assert query(tmp_path, "id", format) == [(1,), (2,)]
    save(late, tmp_path, ["day"], format=format, replace=True)
    assert query(tmp_path, "id", format) == [(2,), (3,), (4,)]


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([{"id": 1}], {"newest": "at"}, "needs key="),
        ([{"id": 1}], {"key": "id", "replace": True}, "one of the two"),
        ([{"id": 1}], {"key": "id", "newest": "id"}, "part of the key"),
        ([{"id": 1, "time": 1}], {"key": "id", "newest": "tmie"}, "Did you mean 'time'"),
        ([{"id": 1, "deleted": True}], {"key": "id", "delete": "delted"}, "Did you mean 'deleted'"),
        ([{"id": 1, "at": 1}, {"id": 2}], MERGE, "Row 2 has no value for newest="),
        ([{"id": 1, "at": "1/2/2024"}], MERGE, "ISO times"),
        ([{"id": 1, "at": "2024-01-01T00:00Z"}, {"id": 1, "at": "2024-01-01T01:00"}], MERGE, "can't tell whether"),
        ([{"id": 1, "at": 1, "gone": "maybe"}], MERGE, r"true or false.*'maybe' \(row 1\)"),
        ([{"id": 1, "day": 1}, {"id": 2, "day": None}], {"partition": ["day"]}, "Row 2 has no value for the partition"),
        ([{"id": 1, "day": 1}], {"partition": ["days"]}, "Did you mean 'day'"),
        ([{"id": 1, "day": 1}], {"partition": ["day", "day"]}, "apart"),
        ([{"id": n, "n": n} for n in range(4)], {"partition": ["id"]}, "at most 3 partitions"),
    ],
)
def test_a_merge_that_is_unclear_is_refused(tmp_path, monkeypatch, given, options, message):
    monkeypatch.setattr(rows, "MOST_PARTITIONS", 3)
    with pytest.raises(NbflowError, match=message):
        save(given, tmp_path, **options)
    assert not list(tmp_path.iterdir())


CUT_OFF = """
import os, sys, nbflow
steps, replace = int(sys.argv[1]), os.replace
def dying(*paths):
    global steps
    if (steps := steps - 1) < 0:
        os.kill(os.getpid(), 9)
    replace(*paths)
os.replace = dying
nbflow.save([{"id": day, "day": day} for day in (1, 2, 3)], ".", ["day"])
"""


def test_a_save_to_several_partitions_that_is_cut_off_counts_for_none_and_can_be_repeated(tmp_path):
    days = [{"day": str(day)} for day in range(4)]
    for step in itertools.count():
        folder = tmp_path / str(step)
        save([{"id": 0}], folder, {"day": 0})
        status = subprocess.run([sys.executable, "-c", CUT_OFF, str(step)], cwd=folder).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        data_set = DataSet(os.path.realpath(folder), "parquet")
        assert list(map(bool, stamps.read(data_set, days))) == [True, False, False, False]
        save([{"id": 3}], folder, {"day": 3})
        assert list(map(bool, stamps.read(data_set, days))) == [True, False, False, True]
        save([{"id": day, "day": day} for day in (1, 2)], folder, ["day"])
        assert all(stamps.read(data_set, days))
        assert query(folder, "id") == [(0,), (1,), (2,), (3,)]
        assert [path.name for path in folder.rglob(".*")] == [".nbflow"]
    assert step == 4


@every_format
def test_a_data_set_that_the_first_release_wrote_takes_further_saves(tmp_path, format):
    folder = shutil.copytree(Path(__file__).with_name("written_by_6494d34") / format, tmp_path / "set")
    before = query(folder, "id, price::decimal(9,2), note, user", format)
    fitting = {"id": 4, "price": Decimal("4.75"), "note": "d", "user": {"name": "d"}}
    save([fitting], folder, {"day": 3}, format=format)
    save([{"id": 2, "day": 1, "new": 5}], folder, ["day"], key="id", format=format)
    assert query(folder, "id, price::decimal(9,2), note, user", format)[:3] == before
    assert query(folder, "id, new", format) == [(1, None), (2, 5), (3, None), (4, None)]
