"""`missing`, `latest` and `load` with no ledger: the destination alone answers."""

import os
import shutil
import socket
import subprocess
import sys
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbflow
from nbflow import NbflowError, latest, load, missing, save
from nbflow.in_notebook.saving.sql import writer
from tests.workspace import today

DAYS = nbflow.dates("2024-01-01", "2024-01-05")


@pytest.fixture(autouse=True)
def outside_any_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["parquet", "csv", "jsonl", "bucket", "sqlite", "postgres", "mariadb", "duckdb"])
def place(request):
    """The source, the options for reading it, and those for saving to it."""
    if request.param in ("parquet", "csv", "jsonl"):
        return "data/orders", {}, {"format": request.param}
    if request.param == "bucket":
        return f"memory://{uuid.uuid4().hex}/orders", {}, {}
    return request.getfixturevalue(request.param).url, {"table": "orders"}, {"table": "orders"}


def test_every_destination_tells_what_it_lacks_and_gives_back_what_it_has(place):
    source, reading, saving = place
    unended = today()
    assert missing(source, **reading, account=7, date=DAYS[:1]) == [{"account": 7, "date": DAYS[0]}]
    assert latest(source, "id", **reading, default=-1) == -1
    with pytest.raises(NbflowError, match="orders does not exist"):
        load(source, **reading)

    for account, day, id in [(7, DAYS[0], 9), (7, DAYS[2], 10), (10, DAYS[0], 2**60 + 1), (7, unended, 1)]:
        rows = [{"id": id, "zip": "007", "total": 1.5}, {"id": None, "zip": "=1", "total": 2}]
        save(rows, source, partition={"account": account, "date": day}, **saving)

    found = missing(source, **reading, date=["2024-01-01", *DAYS[:3], unended], account=[7, 10])
    assert [(each["account"], each["date"]) for each in found] == [
        (7, DAYS[1]), (10, DAYS[1]), (10, DAYS[2]), (7, unended), (10, unended),
    ]  # fmt: skip
    assert latest(source, "id", **reading) == 2**60 + 1
    assert latest(source, "id", **reading, account=7) == 10
    assert latest(source, "date", **reading, account=[10, 11]) == DAYS[0]
    assert latest(source, "id", **reading, account=11, default=0) == 0

    frame = load(source, **reading, date=DAYS[0]).sort_values(["account", "total"])
    assert frame.astype(object).where(frame.notna(), None).to_dict("list") == {
        "id": [9, None, 2**60 + 1, None],
        "zip": ["007", "=1"] * 2,
        "total": [1.5, 2.0] * 2,
        "account": [7, 7, 10, 10],
        "date": [DAYS[0]] * 4,
    }
    assert len(load(source, **reading)) == 8
    assert len(load(source, **reading, account=7, date=nbflow.dates("2023-01-01", "2024-12-31"))) == 4
    for nothing in ([], 11):
        frame = load(source, **reading, account=nothing)
        assert (len(frame), set(frame.columns)) == (0, {"id", "zip", "total", "account", "date"})

    for call, message in [
        (lambda: missing(source, **reading, account=7, dat=DAYS), "not partitioned by 'dat'.*Did you mean 'date'"),
        (lambda: missing(source, **reading, date=DAYS), "needs the values of account too"),
        (lambda: load(source, **reading, zip="007"), "not partitioned by 'zip'"),
        (lambda: latest(source, "id", **reading, region="eu"), "not partitioned by 'region'"),
        (lambda: latest(source, "totl", **reading, account=11), "no column 'totl'. Did you mean 'total'"),
    ]:
        with pytest.raises(NbflowError, match=message):
            call()


ROW = {
    "big": 2**63 - 1,
    "price": Decimal("12345678.123456789012"),
    "ok": True,
    "day": date(2024, 1, 31),
    "at": datetime(2024, 1, 31, 23, 59, 59, 999999, UTC),
    "naive": datetime(2024, 1, 31, 1, 2, 3),
    "nested": {"ids": [2**60 + 1, None], "text": "7"},
    "raw": b"\0\1",
}


def check_types(source, row=ROW, **options):
    save([row, dict.fromkeys(row)], source, **options)
    frame = load(source, **options)
    assert frame.dropna().astype(object).to_dict("records") == [row]
    assert [str(frame[name].dtype) for name in ("big", "ok", "at")] == ["Int64", "boolean", "datetime64[us, UTC]"]
    for name in ("big", "price", "day", "at", "naive"):
        assert repr(latest(source, name, **options)).startswith(repr(row[name])[:15])
        assert latest(source, name, **options) == row[name]
    with pytest.raises(NbflowError, match="nested"):
        latest(source, "nested", **options)


def test_parquet_gives_exact_types():
    check_types("one.parquet", ROW | {"took": timedelta(days=1, microseconds=1)})


def test_tables_give_exact_types(database):
    check_types(
        database.url, ROW | {"took": timedelta(1, 2, 3)} if database.name in ("postgres", "duckdb") else ROW, table="t"
    )


@pytest.mark.parametrize(
    "values",
    [
        ["007", "10"],
        ["10115", "20095"],
        [9, 10],
        [False, True],
        [2.0, 2.5],
        [datetime(2024, 1, 1), datetime(2024, 1, 1, 5)],
    ],
)
def test_partition_values_come_back_with_their_type_and_in_order(values):
    for value in values:
        save([{"n": 1}], "data", partition={"part": value})
    save([{"n": 1, "wider": 1}], "data", partition={"part": values[-1]})
    assert load("data")["part"].tolist() == values


def test_csv_becomes_numbers_only_where_no_text_is_lost():
    rows = [{"n": 9, "x": 0.1, "price": Decimal("19.90"), "code": "007"}, {"n": 10, "x": 2, "price": 1, "code": "1"}]
    save(rows, "one.csv")
    assert load("one.csv").to_dict("records") == rows
    assert latest("one.csv", "n") == 10


TIMES = ["2024-01-01T23:00:00+09:00", "2024-01-01T12:00:00-05:00", "2024-01-01T16:30:00.5Z", "2024-01-01T16:59:59Z"]


def test_text_is_ordered_as_the_time_or_number_that_it_spells(place):
    source, reading, saving = place
    columns = {"at": TIMES, "n": ["9.50", "10.5", "-11", "2"], "loss": ["-3", "-2", "-10", "-4"], "id": list("adbc")}
    save([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], source, **saving)
    assert [str(latest(source, name, **reading)) for name in columns] == [TIMES[1], "10.5", "-2", "d"]


def test_a_stray_word_is_not_the_latest_time():
    save([{"at": "2024-01-01"}, {"at": "N/A"}], "one.parquet")
    with pytest.raises(NbflowError, match="'at' has no greatest value"):
        latest("one.parquet", "at")


def fetched_at(day, moment):
    os.utime(f"data/date={day}/part-0.parquet", (moment.timestamp(),) * 2)


def test_a_files_time_says_whether_its_day_was_over_even_after_it_was_widened():
    for day in DAYS:
        save([{"id": 1}], "data", partition={"date": day})
        fetched_at(day, datetime(2024, 1, 5, 12))
    shutil.rmtree(f"data/date={DAYS[0]}")
    for column in ("new", "newer"):
        save([{column: 1}], "data", partition={"date": "2023-01-01"})
        assert missing("data", date=DAYS) == [DAYS[0], DAYS[4]]
        assert missing("data", date=DAYS, refresh="2d") == [DAYS[0], *DAYS[2:]]
    save([{"id": 1}], "data", partition={"date": DAYS[4]})
    assert missing("data", date=DAYS) == [DAYS[0]]


def test_other_programs_partitions_count(tmp_path):
    table = pa.table({"id": pa.array([1, 2, 3], pa.int32()), "date": DAYS[:3]})
    for _ in range(2):
        pq.write_to_dataset(table, "data", partition_cols=["date"])
    (tmp_path / "data/_SUCCESS").touch()
    (tmp_path / "data/date=2024-01-04").mkdir()
    assert missing("data", date=DAYS) == DAYS[3:]
    assert load("data", date=DAYS[2]).to_dict("list") == {"id": [3, 3], "date": [DAYS[2]] * 2}
    (tmp_path / "data/.nbflow-unfinished").write_text('{"date=2024-01-01": true}')
    assert missing("data", date=DAYS) == [DAYS[0], *DAYS[3:]]


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
def test_the_first_releases_partitions_count(format):
    folder = Path(__file__).with_name("written_by_6494d34") / format
    assert missing(folder, day=[1, 2, 3]) == [3]
    assert load(folder)["id"].tolist() == [1, 2, 3]
    assert latest(folder, "day") == 2


def test_a_database_that_only_sqlalchemy_knows(sqlite, monkeypatch):
    monkeypatch.setattr(writer, "_TABLES", {})
    sqlite("create table sales (day date, n integer)")
    save([{"day": day, "n": day.day} for day in DAYS[:2]], sqlite.url, ["day"], "sales")
    assert missing(sqlite.url, "sales", day=DAYS) == DAYS[2:]
    assert load(sqlite.url, "sales", day=DAYS[1:]).to_dict("list") == {"day": [DAYS[1]], "n": [2]}
    assert latest(sqlite.url, "n", "sales") == 2


def test_any_column_of_a_table_of_ones_own_is_an_axis(database):
    database(f"create table sales (day {'datetime' if database.name == 'mariadb' else 'timestamp'}, n integer)")
    database("insert into sales values ('2024-01-02 00:00:00', 1), (null, 2)")
    assert missing(database.url, "SALES", Day=DAYS[:3]) == [DAYS[0], DAYS[2]]
    assert load(database.url, "sales", day=DAYS[1])["n"].tolist() == [1]
    assert len(load(database.url, "sales", day="x' or '1' = '1")) == 0
    with pytest.raises(NbflowError, match="no column 'date'"):
        missing(database.url, "sales", date=DAYS)
    with pytest.raises(NbflowError, match="can't hold any of the given values"):
        missing(database.url, "sales", n=DAYS)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("postgresql://etl:hunter2secret@127.0.0.1:{port}/shop", {"table": "t"}, "Could not read postgresql://127"),
        ("ftp://etl:hunter2secret@127.0.0.1:{port}/orders", {}, "Could not read ftp://127"),
        ("sqlite:///notes.txt", {"table": "t"}, "not a database"),
        ("sqlite:///shop.db", {}, "pass table="),
        ("nosuchscheme://a", {}, "nosuchscheme"),
        ("notes.txt", {}, "notes.txt is not a folder"),
        ("notes.txt/orders", {}, "Not a directory"),
        ("flat", {}, "not partitioned by 'date', nor by anything else"),
        ("stray", {}, "summary.parquet does not belong"),
        (None, {}, "must be the path or URL"),
    ],
)
def test_a_bad_source_is_an_error_that_names_it(tmp_path, source, options, message):
    (tmp_path / "notes.txt").write_text("These are notes, and not a database. " * 5)
    save([{"id": 1}], "flat")
    save([{"id": 1}], "stray", partition={"date": DAYS[0]})
    shutil.copy("flat/part-0.parquet", "stray/summary.parquet")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        source = source and source.format(port=deaf.getsockname()[1])
        for call in (missing, load, lambda source, **given: latest(source, "id", **given)):
            with pytest.raises(NbflowError, match=message) as raised:
                call(source, **options, date=DAYS)
            assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs the values that should be there"),
        ({"date": [None]}, "can't be None"),
        ({"date": DAYS, "refresh": 3}, "has no unit"),
        ({"date": DAYS, "refresh": "soon"}, "not a duration"),
        ({"account": [1], "refresh": "3d"}, "account are not dates"),
        ({"a": range(2000), "b": range(2000)}, "at most 2,000,000"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(NbflowError, match=message):
        missing("data", **arguments)


def test_missing_loads_neither_arrow_nor_pandas():
    save([{"id": 1}], "data", partition={"n": 1})
    code = (
        "import sys, nbflow; print(nbflow.missing('data', n=[1, 2]), {'pyarrow', 'pandas', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2] set()\n"
    assert not os.path.exists("nbflow-runs")  # noqa: PTH110


def test_days_that_pandas_spelled_as_midnights_are_there():
    import pandas

    pandas.DataFrame({"date": pandas.to_datetime(DAYS[:2]), "id": [1, 2]}).to_parquet("data", partition_cols=["date"])
    assert missing("data", date=DAYS[:3]) == [DAYS[2]]
    assert load("data", date=DAYS[1]).to_dict("records") == [{"id": 2, "date": DAYS[1]}]


@pytest.mark.parametrize(("source", "message"), [("data/*", "is a pattern"), ("disk/orders", "is a link to")])
def test_a_pattern_or_a_broken_link_is_not_a_new_data_set(source, message):
    Path("disk").symlink_to("unmounted")
    with pytest.raises(NbflowError, match=message):
        missing(source, date=DAYS)


def test_values_in_the_place_of_the_table_are_refused():
    with pytest.raises(NbflowError, match="as in date=days"):
        missing("data", DAYS)


def test_a_script_in_a_new_project_can_start_with_an_empty_day():
    Path("nbflow.toml").touch()
    script = """if True:
        from nbflow import latest, load, missing, save
        for source, table in ("data", None), ("sqlite:///shop.db", "orders"):
            save([], source, table=table, partition={"date": "2024-01-01"})
            assert missing(source, table, date="2024-01-01") == []
            assert latest(source, "id", table, default=-1) == -1
            assert load(source, table).to_dict("list") == {"date": []}
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("format", "ledger"), [("parquet", False), ("parquet", True), ("csv", True)])
def test_a_truncated_file_is_missing(work, format, ledger):
    script = f"""
        import os, nbflow
        days = ["2024-01-01", "2024-01-02", "2024-01-03"]
        for day in days:
            nbflow.save([{{"name": "abcdefgh"}}], "data", partition={{"date": day}}, format="{format}")
        for day, size in zip(days, (0, 9)):
            os.truncate(next(os.scandir(f"data/date={{day}}")), size)
        assert nbflow.missing("data", date=days) == days[:2]
    """
    work.write("job.py", script)
    if ledger:
        work.write("nbflow.toml", "")
    work.nbflow("job.py", program="python")
