import csv
import io
import json
import subprocess
import sys
import uuid
from datetime import date, datetime
from decimal import Decimal

import duckdb
import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow import NbflowError, save
from nbflow.in_notebook.saving import columns
from nbflow.in_notebook.saving.formats import FORMATS

ONE, TWO = {"date": "2024-01-01"}, {"date": "2024-01-02"}
every_format = pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])


def query(folder, select="id", format="parquet"):
    return duckdb.connect().sql(f"select {select} from '{folder}/**/*.{format}' order by all").fetchall()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("part-*")}


@every_format
def test_a_partition_is_replaced_and_the_others_stay(tmp_path, format):
    assert save([{"id": 1}, {"id": 2}], tmp_path, ONE, format=format) == 2
    save([{"id": 3}], tmp_path, TWO, format=format)
    save([{"id": 4}], tmp_path, {"date": date(2024, 1, 1)}, format=format)
    assert query(tmp_path, "id, date", format) == [(3, date(2024, 1, 2)), (4, date(2024, 1, 1))]


@every_format
def test_an_empty_date_a_null_column_and_a_new_column_read_as_one_table(tmp_path, format):
    days = [[], [{"id": 1, "note": None}], [{"id": 2}, {"id": 3, "note": "a", "late": True}], []]
    for number, rows in enumerate(days):
        assert save(rows, tmp_path, {"day": number}, format=format) == len(rows)
    assert query(tmp_path, "id, late::bool, day", format) == [(1, None, 1), (2, None, 2), (3, True, 2)]


def test_a_generator_that_fails_half_way_leaves_the_old_rows(tmp_path):
    def rows():
        yield {"id": 2}
        raise ConnectionError

    save([{"id": 1}], tmp_path, ONE)
    with pytest.raises(ConnectionError):
        save(rows(), tmp_path, ONE)
    assert query(tmp_path) == [(1,)]


@every_format
def test_no_rows_replace_some_only_when_allowed(tmp_path, format):
    save([{"id": 1}], tmp_path, ONE, format=format)
    save([{"id": 2}], tmp_path, TWO, format=format)
    with pytest.raises(NbflowError, match="allow_empty=True"):
        save([], tmp_path, ONE, format=format)
    assert query(tmp_path, format=format) == [(1,), (2,)]
    assert save([], tmp_path, ONE, format=format, allow_empty=True) == 0
    assert save([], tmp_path, ONE, format=format) == 0
    assert query(tmp_path, "id::int", format) == [(2,)]


def test_rows_may_hold_their_own_date_in_any_spelling(tmp_path):
    spellings = ["2024-01-01", date(2024, 1, 1), pd.Timestamp("2024-01-01"), None]
    save([{"id": 1, "date": day} for day in spellings], tmp_path, ONE)
    assert pd.read_parquet(tmp_path).to_dict("records") == [{"id": 1, "date": "2024-01-01"}] * 4


@pytest.mark.parametrize("own", ["2024-01-02", date(2024, 1, 2), datetime(2024, 1, 1, 9)])
@pytest.mark.parametrize("shape", [list, pd.DataFrame, pa.Table.from_pylist])
def test_rows_that_contradict_their_partition_are_refused(tmp_path, own, shape):
    save([{"id": 1}], tmp_path, ONE)
    with pytest.raises(NbflowError, match="being saved to the partition date=2024-01-01"):
        save(shape([{"id": 2, "date": own}]), tmp_path, ONE)
    assert query(tmp_path) == [(1,)]


def test_partition_values_stay_text_inside_the_data_set(tmp_path):
    values = sorted(["../../up", "a/b", "a%2Fb", "x=y", "..", "é 中", "a\nb", "*?[", "back\\slash", "1+1"])
    for value in values:
        save([{"id": 1}], tmp_path / "set", {"who": value})
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    assert sorted(pd.read_parquet(tmp_path / "set").who) == values
    assert query(tmp_path / "set", "who") == [(value,) for value in values]


@pytest.mark.parametrize(
    "arguments",
    [{}, {"key": "id"}, {"partition": {"day": 1}}, {"partition": ONE | {"x": 1}}, {"partition": ONE, "format": "csv"}],
)
def test_a_data_set_is_not_wiped_or_mixed_by_a_save_of_another_layout(tmp_path, arguments):
    save([{"id": 1}], tmp_path, ONE)
    before = snapshot(tmp_path)
    with pytest.raises(NbflowError, match=r"(?i)nothing was saved"):
        save([{"id": 2}], tmp_path, **arguments)
    assert snapshot(tmp_path) == before


def test_a_partitioned_folder_with_a_suffix_is_not_replaced_by_a_file(tmp_path):
    save([{"id": 1}], tmp_path / "orders.parquet", ONE)
    with pytest.raises(NbflowError, match="is a folder"):
        save([{"id": 2}], tmp_path / "orders.parquet")


def test_files_of_other_programs_are_neither_wiped_nor_doubled(tmp_path):
    save([{"id": 1}], tmp_path, ONE)
    pd.DataFrame({"id": [2], **TWO}).to_parquet(tmp_path, partition_cols=["date"])
    with pytest.raises(NbflowError, match="not part of a parquet data set that save wrote"):
        save([{"id": 2}], tmp_path, TWO)
    assert query(tmp_path) == [(1,), (2,)]


@pytest.mark.parametrize("name", ["orders", "orders.parquet"])
def test_without_a_partition_everything_is_replaced(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    save([{"id": 1, "old": 1}], f"new/{name}")
    save([{"id": "a"}], f"new/{name}")
    assert pd.read_parquet(tmp_path / "new" / name).to_dict("records") == [{"id": "a"}]


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a.csv").touch(0o600)
    save([{"id": 1}], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o600


@every_format
def test_upsert_updates_adds_and_keeps(tmp_path, format):
    options = {"key": ["date", "id"], "format": format}
    save([{"id": 1, "n": 1, "note": "a"}, {"id": 2, "n": 2, "note": "b"}], tmp_path, ONE, **options)
    save([{"id": 2, "n": 7, "note": "c"}], tmp_path, TWO, **options)
    assert save([{"id": 2, "n": 0}, {"id": 3, "n": 3}, {"id": 2, "n": 2.5}], tmp_path, ONE, **options) == 2
    assert save([], tmp_path, ONE, **options) == 0
    assert query(tmp_path, "id, n, note", format) == [(1, 1, "a"), (2, 2.5, "b"), (2, 7, "c"), (3, 3, None)]


def test_upsert_reads_a_csv_file_that_a_spreadsheet_saved(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes("\ufeffid,name\r\n007,é\r\n\r\n8,b\r\n".encode())
    save([{"id": 8, "name": "c"}], path, key="id")
    assert path.read_text("utf-8").split() == ["id,name", "007,é", "8,c"]
    path.write_text("id;name\n1;a\n")
    with pytest.raises(NbflowError, match=r"no column 'id'.*id;name"):
        save([{"id": 8, "name": "c"}], path, key="id")


def test_a_save_that_fits_touches_no_other_partition(tmp_path):
    save([{"id": 1, "amount": 1.5, "note": "a"}], tmp_path, ONE)
    other = tmp_path / "date=2024-01-01" / "part-0.parquet"
    other.write_text("reading this would fail")
    assert save([{"amount": 2, "id": 2}], tmp_path, TWO) == 1
    assert other.read_text() == "reading this would fail"
    with pytest.raises(NbflowError, match=r"date=2024-01-01.*can't be read as parquet"):
        save([{"new": 1}], tmp_path, TWO)


@pytest.mark.parametrize(("old", "new"), [(1, "a"), (2**60 + 1, 0.5), (0.5, 2**60 + 1), (Decimal("0.1"), 0.5)])
def test_types_that_cannot_share_a_column_are_refused_until_it_is_declared_as_text(tmp_path, old, new):
    save([{"id": old}], tmp_path, ONE)
    before = snapshot(tmp_path)
    with pytest.raises(NbflowError, match=r"Column 'id'.*schema="):
        save([{"id": new}], tmp_path, TWO)
    assert snapshot(tmp_path) == before
    assert not list(tmp_path.rglob("*.tmp"))
    save([{"id": new}], tmp_path, TWO, schema={"id": str})
    assert query(tmp_path, "date::text, id") == [("2024-01-01", str(old)), ("2024-01-02", str(new))]


def test_a_wrong_type_can_be_mended_by_saving_its_only_partition_again(tmp_path):
    save([{"id": "1"}], tmp_path, ONE)
    save([{"id": 1}], tmp_path, ONE)
    assert query(tmp_path) == [(1,)]


def test_csv_defuses_formulas_and_leaves_other_cells_alone(tmp_path):
    formulas = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "\t=A1", "-cmd|x", "'=1"]
    harmless = ["-5", "-1.5e-07", "+49 (30) 123-4", "-", "007", "'quoted'", 'a,"b"\nc']
    for _ in range(2):
        save([{"=id": cell} for cell in formulas + harmless], tmp_path / "a.csv", key="=id")
    with (tmp_path / "a.csv").open(newline="") as file:
        assert [cell for (cell,) in csv.reader(file)] == ["'=id", *(f"'{cell}" for cell in formulas), *harmless]


@given(st.lists(st.text() | st.text("'=+-@1 \r\n\",")))
def test_csv_cells_survive_being_read_back(cells):
    table, file = pa.table({"cell": columns.strings("cell", cells)}), io.BytesIO()
    FORMATS["csv"].write(table.schema, [table], file)
    assert pa.concat_tables(FORMATS["csv"].read(io.BytesIO(file.getvalue())))["cell"].to_pylist() == cells


def test_json_lines_keep_any_json_exactly(tmp_path):
    rows = [{"id": 1, "v": {"a": [1, "x", {}]}}, {"id": "2", "v": 2**70}, {"id": 3, "v": ""}]
    save(rows, tmp_path / "a.jsonl")
    save([{"id": 4, "v": Decimal("0.10")}], tmp_path / "a.jsonl", key="id")
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == [*rows, {"id": 4, "v": "0.10"}]


@pytest.mark.parametrize("scheme", ["memory", "file"])
def test_fsspec_urls(tmp_path, monkeypatch, scheme):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    url = f"{scheme}://{tmp_path}/{uuid.uuid4().hex}"
    save([{"id": 1}], f"{url}/set", ONE)
    save([{"id": 2}], f"{url}/set", ONE)
    save([{"id": 3, "new": "a"}], f"{url}/set", TWO, key="id")
    save([{"id": 4}], f"{url}/a.csv")
    with pytest.raises(NbflowError, match="partitioned by date"):
        save([{"id": 5}], f"{url}/set")
    system, root = fsspec.url_to_fs(url)
    found = pd.read_parquet(f"{root}/set", filesystem=system).fillna({"new": "-"})
    assert found.to_dict("list") == {"id": [2, 3], "new": ["-", "a"], "date": ["2024-01-01", "2024-01-02"]}
    assert system.cat_file(f"{root}/a.csv").split() == [b"id", b"4"]


def test_saving_json_records_locally_imports_nothing_heavy(tmp_path):
    code = """
import sys, nbflow
for day in "12":
    nbflow.save([{"id": 1, "a": {"b": [1.5, None]}, "ok": True, "c": "x", day: None, "day": day}], "data", {"day": day})
nbflow.save([{"id": 1.5}], "data", {"day": 3})
for name in ("many.parquet", "many.csv"):
    nbflow.save([{"id": number, "text": f"{number:02000}", "tags": [{"a": None}]} for number in range(1500)], name)
assert not {"pandas", "sqlalchemy", "fsspec"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": {"id": 1}}, r"pass \[row\]"),
        ({"rows": None}, "not a NoneType"),
        ({"rows": [1]}, "must be a dict"),
        ({"rows": [{1: 1}]}, "must be text"),
        ({"rows": [{"id": 1, "ID": 2}]}, "tell the columns"),
        ({"rows": [{"Date": 1}], "partition": ONE}, "tell the columns"),
        ({"rows": [ONE], "partition": ONE}, "no columns"),
        ({"rows": [{"id": object()}]}, "type object"),
        ({"rows": [{"id": "\ud800"}]}, "Column 'id'"),
        ({"rows": [{"id": dict.fromkeys(map(str, range(5001)))}]}, "5,000 different keys"),
        ({"rows": [{"id": json.loads("[" * 40 + "]" * 40)}]}, "32 levels"),
        ({"rows": [{"id": None}], "key": "id"}, "no value for the key"),
        ({"rows": [{"id": [1]}], "key": "id"}, "lists or dicts"),
        ({"key": "ids"}, "Did you mean 'id'"),
        ({"key": [1]}, "names of columns"),
        ({"schema": {1: int}}, "types of columns"),
        ({"rows": [{"\ud800": 1}]}, "must be text"),
        ({"rows": [{"id": 1}, {"id": 2}, {"id": [3]}]}, r"row 3 has \[3\]"),
        ({"key": []}, "names no column"),
        ({"to": ""}, "needs a path"),
        ({"to": "a.xlsx"}, "can't write .xlsx"),
        ({"to": "a.csv", "format": "parquet"}, "ends in .csv"),
        ({"to": "nosuchscheme://a"}, "Can't save to nosuchscheme"),
        ({"to": "sqlite:///a.db"}, "pass table="),
        ({"to": "sqlite://", "table": "t"}, "in-memory"),
        ({"table": "t"}, "database URL"),
        ({"format": "parqet"}, "Did you mean 'parquet'"),
        ({"partition": "date"}, "names with their values"),
        ({"partition": {"../a": 1}}, "can't name a partition"),
        ({"partition": {"_a": 1}}, "can't name a partition"),
        ({"partition": {"a": None}}, "can't be None"),
        ({"partition": {"a": ""}}, "can't be ''"),
        ({"partition": {"a": "x" * 300}}, "too long"),
        ({"schema": {"id": "integr"}}, "unknown type"),
        ({"schema": "public"}, "table='sales.orders'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NbflowError, match=message):
        save(**{"rows": [{"id": 1}], "to": "data"} | arguments)
    assert not list(tmp_path.iterdir())
