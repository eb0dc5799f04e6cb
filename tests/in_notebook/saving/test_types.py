import json
import subprocess
import sys
import uuid
from collections import namedtuple
from dataclasses import make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow import NbflowError, save
from nbflow.in_notebook.saving import columns
from nbflow.in_notebook.saving.columns import cast
from nbflow.in_notebook.saving.inference import infer
from nbflow.in_notebook.saving.widening import widen
from nbflow.model import exactjson

NOON = datetime(2024, 1, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))

SPARK = """
import json, sys, nbflow
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False)
spark = spark.config("spark.driver.host", "127.0.0.1").config("spark.sql.session.timeZone", "UTC").getOrCreate()
frame = spark.read.parquet("set")
nbflow.save(frame, "copy.parquet")
nbflow.save(frame.select("id", "user").collect(), "collected.parquet")
open("seen.json", "w").write(json.dumps(frame.selectExpr("to_json(struct(*))").toPandas().iloc[:, 0].tolist()))
"""


def test_spark_pandas_and_duckdb_read_a_drifting_data_set_as_one_table(tmp_path):
    first = {"id": 1, "amount": 1, "note": None, "never": None, "price": Decimal("1.5"), "user": {}, "tags": []}
    second = {"id": 2, "amount": 2.5, "note": "a", "price": Decimal("0.125"), "user": {"name": "b"}, "at": NOON}
    third = pd.DataFrame({"id": [3], "user": [{"age": 4}], "tags": [["x"]], "at": [pd.Timestamp(NOON).as_unit("ns")]})
    for day, rows in enumerate([[], [first], [second], third, []], 1):
        save(rows, tmp_path / "set", {"who": "é/ x", "date": date(2024, 1, day)})
    save([{"id": 4, "raw": [1, "a"]}], tmp_path / "set", {"who": "b", "date": "2024-01-01"}, schema={"raw": "json"})
    expected = {
        "amount": [1.0, 2.5, None, None],
        "note": [None, "a", None, None],
        "never": [None] * 4,
        "price": [Decimal("1.5"), Decimal("0.125"), None, None],
        "user": [None, {"name": "b", "age": None}, {"name": None, "age": 4}, None],
        "at": [None, NOON, NOON, None],
        "raw": [None, None, None, '[1,"a"]'],
        "who": ["é/ x"] * 3 + ["b"],
    }

    frame = pd.read_parquet(tmp_path / "set").sort_values("id").astype(object)
    assert frame.where(frame.notna(), None)[list(expected)].to_dict("list") == expected
    found = duckdb.connect().sql(f"from read_parquet('{tmp_path}/set/**/*.parquet') order by id")
    assert pa.table(found).select(list(expected)).to_pydict() == expected

    subprocess.run([sys.executable, "-c", SPARK], cwd=tmp_path, check=True)
    seen = sorted(map(json.loads, json.loads((tmp_path / "seen.json").read_text())), key=lambda row: row["id"])
    assert [(row["date"], row.get("tags")) for row in seen[:3]] == [
        ("2024-01-02", []),
        ("2024-01-03", None),
        ("2024-01-04", ["x"]),
    ]
    assert pq.read_table(tmp_path / "copy.parquet").sort_by("id").select(list(expected)).to_pydict() == expected
    assert pq.read_table(tmp_path / "collected.parquet").sort_by("id")["user"].to_pylist() == expected["user"]


@pytest.fixture
def stored(tmp_path):
    def round_trip(rows, **options):
        save(rows, tmp_path / "a.parquet", **options)
        return pq.read_table(tmp_path / "a.parquet").to_pylist()

    return round_trip


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**70, 1], [Decimal(2**70), 1]),
        ([Decimal("12345678901234567890.123456789"), 2], [Decimal("12345678901234567890.123456789"), 2]),
        ([NOON, NOON.astimezone(UTC)], [NOON, NOON]),
        ([float("inf"), 1], [float("inf"), 1]),
        (["a", float("nan"), pd.NA, pd.NaT], ["a", None, None, None]),
        ([np.int32(1), np.float64(1.5)], [1, 1.5]),
        ([np.datetime64("2024-01-01T01:00:00.000000000")], [datetime(2024, 1, 1, 1)]),
        ([uuid.UUID(int=1), time(9, 30)], [str(uuid.UUID(int=1)), "09:30:00"]),
        ([(1, 2), np.array([3]), []], [[1, 2], [3], []]),
        ([{1: "a"}, {"b": [{"c": None}]}], [{"1": "a", "b": None}, {"1": None, "b": [{"c": None}]}]),
        ([b"\0", None], [b"\0", None]),
        ([timedelta(1, 2)], [timedelta(1, 2)]),
    ],
)
def test_values_keep_their_meaning(stored, values, expected):
    assert stored({"v": value} for value in values) == [{"v": value} for value in expected]


@pytest.mark.parametrize(
    "values",
    [
        [date(2024, 1, 1), datetime(2024, 1, 1, 5)],
        [datetime(2024, 1, 1), NOON],
        [1.5, True],
        ["a", b"b"],
        [0.5, 2**60 + 1],
        [{"a": 1}, {"a": "x"}],
        [Decimal("1e-30"), Decimal("1e30")],
    ],
)
def test_a_mix_that_would_change_a_value_is_refused(stored, values):
    with pytest.raises(NbflowError, match=r"Column 'v.*schema="):
        stored({"v": value} for value in values)


def test_declared_types_parse_text_and_add_missing_columns(stored):
    schema = {"price": "decimal(6,2)", "day": date, "at": "timestamp", "n": pa.int32(), "zip": str, "gone": bool}
    row = {"price": 0.1, "day": "2024-01-01", "at": "2024-01-01T11:00:00Z", "n": "7", "zip": 7, "other": 1}
    assert stored([row], schema=schema) == [
        {"price": Decimal("0.10"), "day": date(2024, 1, 1), "at": NOON, "n": 7, "zip": "7", "other": 1, "gone": None}
    ]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (1.5, int),
        (2**60 + 1, float),
        (Decimal("0.125"), "decimal(6,2)"),
        (Decimal("1500.25"), "decimal(38,37)"),
        ("1e-50", "decimal(6,2)"),
        ("1e999999999", int),
        ("0x10", int),
        (2**31, pa.int32()),
        (16777217, pa.float32()),
        ("0.12345678901234567890123", float),
        ("2024-01-01T00:00:00.000000001Z", "timestamp"),
        (NOON, date),
        (NOON, "timestamp_ntz"),
        ("2024-01-01 10:00", "timestamp"),
        ([1.5], pa.list_(pa.int64())),
        ({"a": 1, "b": 2}, pa.struct({"a": pa.int64()})),
    ],
)
def test_a_declared_type_never_rounds_or_drops(stored, value, kind):
    with pytest.raises(NbflowError, match="Column 'v'"):
        stored([{"v": value}], schema={"v": kind})


def test_nested_values_that_differ_in_shape_can_be_declared_as_json_later(tmp_path):
    save([{"v": {"a": 1}}], tmp_path, {"day": 1})
    save([{"v": {"a": "x", "b": {}}}], tmp_path, {"day": 2}, schema={"v": "json"})
    assert [json.loads(cell) for cell in pd.read_parquet(tmp_path).v] == [{"a": 1}, {"a": "x", "b": {}}]


def test_pandas_keeps_a_named_index_and_its_zone(stored):
    frame = pd.DataFrame({"id": [1, 2], "kind": pd.Categorical(["a", None]), "n": [1.5, None], "at": [NOON, None]})
    rows = stored(frame.set_index("id"))
    assert rows == [{"id": 1, "kind": "a", "n": 1.5, "at": NOON}, {"id": 2, "kind": None, "n": None, "at": None}]
    assert rows[0]["at"].hour == 12
    assert stored(frame[frame.id > 1][["id"]]) == [{"id": 2}]
    with pytest.raises(NbflowError, match="Column 'at'"):
        stored(pd.DataFrame({"at": [pd.Timestamp("2024-01-01 00:00:00.000000001")]}))


@pytest.mark.parametrize("gaps", [pd.DataFrame({"v": []}), pd.DataFrame({"v": [np.nan]}), [{"v": np.nan}]])
def test_the_type_that_pandas_gives_an_empty_column_does_not_count(tmp_path, gaps):
    for day, rows in enumerate([gaps, [{"v": "a"}], gaps]):
        save(rows, tmp_path, {"day": day})
    assert pd.read_parquet(tmp_path).v.dropna().tolist() == ["a"]


def test_integers_widen_to_a_decimal_of_many_places(tmp_path):
    save([{"v": 7}], tmp_path, {"day": 1})
    save([{"v": Decimal(1) / 3}], tmp_path, {"day": 2})
    assert pd.read_parquet(tmp_path).v.tolist() == [7, Decimal(1) / 3]


def test_arrow_types_that_readers_lack_are_stored_as_ones_they_have(stored):
    ids = pa.array([uuid.UUID(int=1).bytes], pa.uuid())
    table = pa.table({"u": pa.array([2**64 - 1], pa.uint64()), "t": [time(9)], "id": ids})
    assert stored(table.to_reader()) == [{"u": 2**64 - 1, "t": "09:00:00", "id": str(uuid.UUID(int=1))}]


def test_rows_may_be_named_tuples_dataclasses_or_one_reused_dict(stored):
    def rows():
        yield namedtuple("Row", "id")(0)
        yield make_dataclass("Row", ["id"])(1)
        row = {}
        for row["id"] in (2, 3):
            yield row

    assert stored(rows()) == [{"id": number} for number in range(4)]


def _nested(inner):
    return inner.map(lambda s: st.lists(st.none() | s, max_size=3)) | st.dictionaries(
        st.sampled_from("abc"), inner.map(lambda s: st.none() | s), min_size=1
    ).map(st.fixed_dictionaries)


LEAVES = [st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text(), st.dates()]
SHAPES = st.recursive(st.sampled_from(LEAVES), _nested, max_leaves=4)
COLUMNS = SHAPES.flatmap(lambda shape: st.lists(st.none() | shape, max_size=20))


def build(values):
    """Both ways of building must agree. The one through JSON is taken while pandas is not loaded."""
    built = columns.build({"v": infer("v", values, {})})["v"]
    with patch.object(columns, "sys", SimpleNamespace(modules={})):
        assert columns.build({"v": infer("v", values, {})})["v"].equals(built)
    return built


@given(COLUMNS)
def test_arrays_are_valid_and_hold_their_values(values):
    built = build(values)
    built.validate(full=True)
    assert built.to_pylist() == values


@given(COLUMNS, st.integers(0, 20))
def test_widening_two_saves_gives_what_one_save_of_both_would(values, cut):
    parts = [build(part) for part in (values[:cut], values[cut:])]
    kind = widen(parts[0].type, parts[1].type, ("v",))
    widened = pa.chunked_array([chunk for part in parts for chunk in cast("v", part, kind).chunks], kind)
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"v": widened}), sink)
    assert pq.read_table(sink.getvalue())["v"].to_pylist() == values


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: [{"a": value}]])
@pytest.mark.parametrize("order", [1, -1])
def test_more_decimal_places_never_overflow_the_other_rows(tmp_path, wrap, order):
    first, second = [Decimal("1500.25"), Decimal(1) / 3_000_000_000][::order]
    save([{"v": wrap(first)}], tmp_path, {"day": 1})
    with pytest.raises(NbflowError, match="Column 'v'"):
        save([{"v": wrap(second)}], tmp_path, {"day": 2})
    assert pq.read_table(tmp_path)["v"].to_pylist() == [wrap(first)]


def test_a_declared_decimal_keeps_every_digit_that_the_api_sent(stored):
    rows = exactjson.loads('[{"v": 12345678.123456789012, "items": [{"price": 12345678.123456789012, "n": 1}]}]')
    exact = Decimal("12345678.123456789012")
    schema = {"v": "decimal(30,12)", "items.price": "decimal(30,12)"}
    assert stored(rows, schema=schema) == [{"v": exact, "items": [{"price": exact, "n": 1}]}]


def test_a_nested_field_can_be_declared_as_text_or_json_later(tmp_path):
    save([{"v": {"a": 1.0, "b": [1]}}], tmp_path, {"day": 1})
    save([{"v": {"a": "x", "b": {"c": {}}}}], tmp_path, {"day": 2}, schema={"v.a": "string", "v.b": "json"})
    assert pq.read_table(tmp_path)["v"].to_pylist() == [{"a": "1.0", "b": "[1]"}, {"a": "x", "b": '{"c":{}}'}]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_nested_declaration_holds_in_text_formats(tmp_path, name):
    save([{"items": [{"price": 1.5, "n": 1}]}], tmp_path / name, schema={"items.price": "decimal(5,2)"})
    assert '[{"price":"1.50","n":1}]' in (tmp_path / name).read_text().replace('""', '"')


@pytest.mark.parametrize(
    ("typo", "meant"), [("amuont", "amount"), ("item.price", "items.price"), ("items.prise", "items.price")]
)
def test_a_mistyped_name_in_the_schema_is_pointed_out(stored, typo, meant):
    with pytest.raises(NbflowError, match=f"Did you mean '{meant}'"):
        stored([{"amount": 1, "items": [{"price": 1}]}], schema={typo: "decimal(9,2)"})


def test_a_declared_column_that_rows_lack_is_no_typo(stored):
    schema = {"line2": str, "total": int, "totals": int, "items.price": float}
    assert stored([{"line1": "a", "total": 1}], schema=schema) == [
        {"line1": "a", "total": 1, "line2": None, "totals": None}
    ]


@pytest.mark.parametrize("shape", [list, pd.DataFrame])
@pytest.mark.parametrize("schema", [None, {"v": int}])
def test_the_error_for_a_stray_value_shows_it_and_its_row(stored, shape, schema):
    with pytest.raises(NbflowError) as error:
        stored(shape([{"v": 1}, {"v": 2}, {"v": "N/A"}, {"v": 4}]), schema=schema)
    assert "'N/A'" in str(error.value)
    assert "row 3" in str(error.value)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.jsonl"])
def test_a_polars_frame_is_stored_as_its_rows_are(tmp_path, name):
    row = {"n": 2**53 + 1, "s": "é", "d": Decimal("1.50"), "at": NOON.astimezone(UTC), "t": time(9), "w": timedelta(1)}
    rows = [row | {"kind": "a", "u": {"tags": ["x"]}, "no": None}, dict.fromkeys(row)]
    save(pl.DataFrame(rows).cast({"kind": pl.Categorical}), tmp_path / name)
    save(rows, tmp_path / f"rows-{name}")
    read = pq.read_table if name == "a.parquet" else Path.read_text
    assert read(tmp_path / name) == read(tmp_path / f"rows-{name}")


def test_pandas_periods_and_intervals_are_stored_as_text(stored):
    frame = pd.DataFrame({"month": pd.PeriodIndex(["2024-01", None], freq="M"), "band": pd.cut([1, 9], [0.5, 5.5])})
    assert stored(frame) == [{"month": "2024-01", "band": "(0.5, 5.5]"}, {"month": None, "band": None}]


def test_duckdb_reads_a_timedelta_as_microseconds(tmp_path):
    save([{"v": timedelta(seconds=2)}], tmp_path / "a.parquet")
    assert duckdb.connect().sql(f"from '{tmp_path}/a.parquet'").fetchall() == [(2_000_000,)]
