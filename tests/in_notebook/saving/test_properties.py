"""Generated rows and sequences of saves, read back with DuckDB."""

import itertools
import json
import math
import tempfile
from contextlib import contextmanager
from datetime import UTC, date
from decimal import Decimal
from pathlib import Path
from unittest.mock import Mock, patch

import duckdb
import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nbflow import NbflowError, save
from nbflow.in_notebook import ledger
from nbflow.in_notebook.saving import chunks, columns, intake, jsonpages, rows
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.inference import infer
from nbflow.model import exactjson
from tests.in_notebook.saving import model

DUCKDB = duckdb.connect(config={"threads": 1})


@contextmanager
def small_chunks(size):
    """Chunk borders, spilling and Arrow's JSON reader, with a handful of rows."""
    with (
        patch.multiple(chunks, FIRST_RECORDS=size, MOST_RECORDS=size, LEAST_RECORDS=1, CHUNK_BYTES=40 * size),
        patch.object(rows, "MOST_IN_MEMORY", 30 * size),
        patch.object(jsonpages, "SAMPLE", 1),
        tempfile.TemporaryDirectory() as folder,
    ):
        yield Path(folder)


def read(folder, format):
    if not list(folder.rglob(f"*.{format}")):
        return []
    options = {"csv": "all_varchar=true, allow_quoted_nulls=false, header=true, delim=',', quote='\"', escape='\"'"}
    reader = {"jsonl": "json"}.get(format, format)
    query = f"from read_{reader}('{folder}/*/*.{format}', {options.get(format, 'hive_partitioning=true')})"
    return pa.table(DUCKDB.sql(query)).to_pylist()


FIELDS = {
    "qty": st.integers(-9, 9) | st.just(0.5),
    "city": st.text('ab,"\né', max_size=3),
    "tags": st.lists(st.just(1)),
}


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
@settings(max_examples=50)
@given(model.saves(FIELDS), st.sampled_from([1, 3, 100]))
def test_a_sequence_of_saves_leaves_what_the_model_does(format, saves, size):
    with small_chunks(size) as folder:
        for some, options in saves:
            assert save(iter(some), folder, format=format, **options) == len({(row["day"], row["id"]) for row in some})
        found = read(folder, format)
    if format == "csv":
        for row in found:
            row.update({name: json.loads(str(cell)) for name, cell in row.items() if name != "city" and cell})
    columns = ["at", *FIELDS]
    assert sorted(tuple(map(row.get, ["day", "id", *columns])) for row in found) == model.expected(saves, columns)


LEAVES = st.sampled_from(
    [
        st.booleans(),
        st.integers(-5, 5),
        st.integers() | st.sampled_from([2**53 + 1, 2**63, 10**37]),
        st.floats(allow_nan=False),
        st.decimals(allow_nan=False, allow_infinity=False)
        | st.sampled_from([Decimal("1500.25"), Decimal(1) / (3 * 10**9)]),
        st.text(max_size=3),
        st.dates(),
        st.datetimes(),
        st.datetimes(timezones=st.just(UTC)),
    ]
)
WRAPPINGS = st.sampled_from([lambda v: v, lambda v: [v, None], lambda v: {"a": v}, lambda v: [{"a": {"b": v}}]])


@settings(max_examples=120)
@given(st.lists(LEAVES, min_size=1, max_size=2), WRAPPINGS, st.sampled_from([1, 100]), st.data())
def test_a_value_is_stored_exactly_or_refused_and_older_rows_stay_equal(leaves, wrap, size, data):
    kept = {}
    with small_chunks(size) as folder:
        for day in range(3):
            values = data.draw(st.lists(st.one_of(leaves).map(wrap) | st.none(), min_size=1, max_size=3))
            try:
                save([{"n": n, "v": value} for n, value in enumerate(values)], folder, {"day": day})
                kept |= {(day, n): value for n, value in enumerate(values)}
            except NbflowError as error:
                assert "'v" in str(error)
            assert {(row["day"], row["n"]): row["v"] for row in read(folder, "parquet")} == kept


JSON_LEAVES = [st.none(), st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(-1e300, 1e300), st.text()]


@settings(max_examples=150)
@given(st.sampled_from(JSON_LEAVES), WRAPPINGS, st.sampled_from([1, 50, 10**6]), st.data())
def test_columns_are_the_same_whether_or_not_pandas_is_loaded(leaf, wrap, largest, data):
    values = data.draw(st.lists(leaf.map(wrap) | st.none(), max_size=8))
    typed = {"v": infer("v", values, {}), "n": infer("n", list(range(len(values))), {})}
    with patch.object(columns, "sys", Mock(modules={})), patch.object(columns, "_DOCUMENT_BYTES", largest):
        table = pa.table(columns.build(typed))
    table.validate(full=True)
    assert table.schema.types == [column.kind for column in typed.values()]
    assert repr(table["v"].to_pylist()) == repr(values)


class Pages:
    def __init__(self, pages):
        self.pages = pages

    def json_pages(self):
        return ([msgspec.Raw(text) for text in page] for page in self.pages)


def outcome(source, path, **options):
    """All that a save stores and reports, or that it was refused."""
    with patch.object(ledger, "saved") as saved:
        try:
            save(source, path, **options)
        except NbflowError:
            return "refused"
    [receipt] = saved.call_args.args[0].receipts
    if path.suffix != ".parquet":
        return path.read_bytes(), receipt.fingerprint, receipt.nulls
    table = pq.read_table(path)
    return table.schema, repr(table.to_pylist()), receipt.fingerprint, receipt.nulls


ODD = [
    "null",
    "{}",
    "{ }",
    "[]",
    "[null]",
    "-0",
    "1.0",
    "1e2",
    "1e999",
    "9007199254740993",
    "9223372036854775808",
    '"1"',
]
TEXTS = [
    ["1", "-7"],
    ["0.5", "2", "0.10000000000000001", "5e-324"],
    ["true", "false"],
    ['"2024-01-01"', '"2024-01-01T00:00:00Z"', '"\\u00e9\\n"', '"é"', '""'],
]


def objects(values):
    fields = st.lists(st.sampled_from(sorted(values)), min_size=1, max_size=4)
    pairs = fields.flatmap(lambda names: st.tuples(*(values[name].map(f'"{name}":\n '.__add__) for name in set(names))))
    return pairs.map(lambda found: "{" + ",".join(found) + "}")


def shapes(inner):
    lists = inner.map(lambda shape: st.lists(shape, max_size=3).map(lambda found: f"[{','.join(found)}]"))
    return lists | st.dictionaries(st.sampled_from("xy"), inner, min_size=1).map(objects)


SCALARS = st.builds(
    lambda usual, odd: st.sampled_from([*usual, *usual, *usual, odd]), *map(st.sampled_from, (TEXTS, ODD))
)
RECORDS = st.dictionaries(st.sampled_from("abc"), st.recursive(SCALARS, shapes, max_leaves=3), min_size=1).map(objects)
PAGES = RECORDS.flatmap(lambda record: st.lists(st.lists(record, min_size=1, max_size=6), min_size=1, max_size=4))
SCHEMAS = st.sampled_from([None, None, None, {"a": "string"}, {"a": "json"}, {"a.x": "decimal(30,20)"}, {"b": float}])


@settings(max_examples=150)
@given(PAGES, SCHEMAS, st.sampled_from([1, 2, 100]), st.sampled_from(["parquet"] * 4 + ["csv", "jsonl"]))
@example([['{"a":0.5}', '{"a":1}', '{"a":9007199254740993}']], None, 1, "parquet")
@example([['{"a":0.5}', '{"a":1}', '{"a":-0}']], None, 1, "parquet")
@example([['{"a":{"x":1}}', '{"a":{}}', '{"a":{"x":null}}']], None, 1, "parquet")
@example([['{"a":1}', "null", '{"a":1}']], None, 1, "parquet")
def test_json_pages_and_dicts_store_the_same_in_any_chunks(pages, schema, size, format):
    with small_chunks(1000) as folder:
        dicts = [exactjson.loads(text) for page in pages for text in page]
        whole = outcome(dicts, folder / f"a.{format}", schema=schema)
    with small_chunks(size) as folder:
        assert outcome(Pages(pages), folder / f"b.{format}", schema=schema) == whole
        assert outcome(dicts, folder / f"c.{format}", schema=schema) == whole


def for_a_table(source, **options):
    """What a database would be given."""
    with rows.Rows(Destination.parse("sqlite:///unused.db", table="t", **options)) as kept:
        try:
            intake.collect(source, kept, {})
        except NbflowError:
            return "refused"
        return kept.schema, [row for batch in kept for row in batch.table.to_pylist()], kept.summary(())


@settings(max_examples=120)
@given(PAGES, st.sampled_from([1, 2, 100]), st.sampled_from([None, "a"]))
@example([['{"a":["\\u00e9"],"b":[1.50],"c":[1E2],"d":[-0]}'] * 3], 1, None)
@example([['{"a":0.5}'], ['{"a":0.10000000000000001}']], 1, None)
def test_json_pages_and_dicts_give_a_table_the_same(pages, size, key):
    whole = for_a_table([exactjson.loads(text) for page in pages for text in page], key=key)
    with small_chunks(size):
        assert for_a_table(Pages(pages), key=key) == whole


def test_usual_pages_become_dicts_only_for_a_sample(tmp_path):
    page = [json.dumps({"id": n, "at": "2024-01-01", "user": {"tags": [n / 2]}}) for n in range(20_000)]
    with patch.object(exactjson, "loads", wraps=exactjson.loads) as loads:
        assert save(Pages([page, page]), tmp_path / "a.parquet") == 40_000
    assert sum(len(call.args[0]) for call in loads.call_args_list) < 10_000
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == list(map(json.loads, page * 2))


@given(st.lists(st.none() | st.lists(st.none() | st.text("ab", max_size=2), max_size=2), max_size=3), st.data())
def test_rows_that_differ_have_different_fingerprints(values, data):
    others = data.draw(st.permutations([*values, []]))
    with small_chunks(100) as folder:
        one, other = (outcome([{"v": v} for v in some], folder / "a.parquet")[2] for some in ([*values, []], others))
    assert (one == other) == ([*values, []] == others)


@pytest.mark.parametrize("field", ["text", "number", "count", "nothing", "fields", "list"])
def test_many_dicts_store_the_same_by_way_of_json_whatever_one_of_them_holds(field, tmp_path):
    usual = {"text": "a", "number": 0.5, "count": 1, "nothing": None, "fields": {"n": 0.5}, "list": ["a"]}
    odd = [date(2024, 1, 1), Decimal("1.5"), b"a", True, 2.0, -0.0, 2**53 + 1, 2**64, math.inf, math.nan, "\ud800"]
    odd += [{}, {"n": math.nan}, {"n": math.inf}, {1: 2}, {"m": 1}, [date(2024, 1, 1)], ("b",), exactjson.loads("1e23")]
    for number, (value, place) in enumerate(itertools.product(odd, (0, 150, 1100))):
        records = [usual] * place + [usual | {field: value}] + [usual] * (1200 - place)
        quick = outcome(records, tmp_path / f"a{number}.parquet")
        with patch.object(jsonpages, "SAMPLE", 10_000):
            assert repr(outcome(records, tmp_path / f"b{number}.parquet")) == repr(quick), (value, place)
