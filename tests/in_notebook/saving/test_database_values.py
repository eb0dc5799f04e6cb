"""A value is stored exactly or refused: whatever the column, and through any sequence of saves."""

import itertools
import json
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nbflow import NbflowError, save
from nbflow.model import exactjson
from tests.in_notebook.saving import model
from tests.in_notebook.saving.test_properties import PAGES, SCHEMAS, Pages, small_chunks

LATE = datetime(2024, 1, 1, 23, 59, 59, 700_000)
_tables = (f"t{number}" for number in itertools.count())


def generated(count):
    """Each example has a table of its own, so they can share a database."""
    return settings(max_examples=count, suppress_health_check=[HealthCheck.function_scoped_fixture])


REFUSED = {
    "sqlite postgres mariadb duckdb": [
        ("numeric(6,2)", Decimal("0.125")),
        ("numeric(6,2)", 10_000),
        ("numeric(6,2)", "007"),
        ("integer", "007"),
        ("integer", "+15550100"),
        ("integer", "N/A"),
        ("double precision", 2**60 + 1),
        ("double precision", Decimal("0.12345678901234567890")),
        ("date", datetime(2024, 1, 1, 9)),
        ("date", 20240101),
        ("timestamp(6) null", "2024-01-01T00:00:00.1234567"),
        ("boolean", 0.5),
        ("text", b"bytes"),
    ],
    "postgres mariadb duckdb": [
        ("float4", 16777217),
        ("integer", 1.5),
        ("smallint", 70_000),
        ("time", "12:00:00+01:00"),
    ],
    "postgres duckdb": [("timestamp(0)", LATE), ("timestamptz", LATE), ("integer[]", [1.5]), ("text[]", "a")],
    "postgres mariadb": [("varchar(2)", "ab "), ("char(4)", "a "), ("time(0)", LATE.time())],
    "postgres": [("interval day", timedelta(hours=1)), ("money", 0.125), ("numeric(4,-2)", 150)],
    "mariadb": [("datetime", LATE), ("enum('a')", "A"), ("year", 24), ("binary(3)", b"a"), ("double", float("inf"))],
    "sqlite": [("string", "007"), ("string", "1e5"), ("json", 10**22 + 1), ("bigint", 2**63 + 1)],
    "duckdb": [("float", 0.1), ("struct(a integer)", {"a": 1.5})],
}


def test_a_value_that_the_column_would_change_is_refused(database):
    for kind, value in (case for names, cases in REFUSED.items() if database.name in names for case in cases):
        table = next(_tables)
        database(f"create table {table} (v {kind})")
        with pytest.raises(NbflowError, match=r"Column 'v'.*can't hold .*, in row 2,"):
            save([{"v": None}, {"v": value}], database.url, table=table)
            pytest.fail(f"{kind} took {value!r}")


def test_postgres_fills_columns_of_types_that_save_would_not_choose(postgres):
    postgres("create type mood as enum ('ok'); create domain price as numeric(6,2)")
    postgres(
        "create table t (id varchar(5), tags text[], grid integer[], mood mood, price price, u uuid, r real,"
        " documents jsonb[], shop varchar(5))"
    )
    row = {"id": "007", "tags": ['a"b', "NULL", None, "c,\\{"], "grid": [[1, 2], [3, 4]], "mood": "ok", "price": "1.50"}
    row |= {"u": "A" * 32, "r": 0.1, "documents": [{"a": 1}, [2]]}
    for key in (None, "id", "u"):
        save([row], postgres.url, {"shop": "a"}, "t", key)
    [stored] = postgres(
        "select id, tags, grid, mood, price::text, upper(replace(u::text, '-', '')), r, documents from t"
    )
    assert stored == tuple(row.values())
    with pytest.raises(NbflowError, match="can't hold"):
        save([{"price": 1.005}], postgres.url, {"shop": "a"}, "t")


def test_duckdb_fills_a_list_column(duckdb):
    duckdb("create table t (tags varchar[], counts integer[])")
    save([{"tags": ["a, b", None], "counts": [1]}, {"tags": [], "counts": None}], duckdb.url, table="t")
    assert duckdb("select * from t") == [(["a, b", None], [1]), ([], None)]


def test_long_numbers_in_json_keep_every_digit(database):
    save([{"v": 10**22 + 1}, {"v": {"n": 10**22 + 1}}], database.url, table="t", schema={"v": "json"})
    assert [_in_type_of([], value) for (value,) in database("select v from t")] == [10**22 + 1, {"n": 10**22 + 1}]


def test_older_rows_are_equal_after_a_widening(database):
    values = [Decimal("1500.25"), Decimal(1) / 3_000_000_000, Decimal(7)]
    values[1] = round(values[1], 30)
    for day, value in enumerate(values):
        save([{"v": value, "n": 2**53 if day == 0 else 0.5}], database.url, {"day": day}, "t")
    stored = database("select v, n from t order by day")
    assert [(Decimal(v), n) for v, n in stored] == list(zip(values, [2**53, 0.5, 0.5], strict=True))


TEXTS = st.text(max_size=6) | st.sampled_from(
    ["007", "1e5", "", " ", "\\.", "\\N", "NULL", 'a"b', "a\r\nb", "a\tb", "%s", "😀"]
)
INTEGERS = st.integers(-9, 9) | st.integers(-(2**63), 2**63 - 1) | st.sampled_from([2**53 + 1, 2**63, -(10**30)])
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30))])
PLAIN_TEXTS = TEXTS.filter(lambda text: "\0" not in text)
JSONS = st.recursive(
    st.none() | st.booleans() | INTEGERS | PLAIN_TEXTS | st.floats(-1e15, 1e15),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(PLAIN_TEXTS, inner, max_size=2),
    max_leaves=4,
)
KINDS = {
    "bool": st.booleans(),
    "int": INTEGERS,
    "float": st.floats(allow_nan=False),
    "decimal": st.builds(
        lambda n, places: Decimal(f"{n}e-{places}"), st.integers(-(10**20), 10**20), st.integers(0, 30)
    ),
    "text": TEXTS,
    "bytes": st.binary(max_size=4),
    "date": st.dates(),
    "naive": st.datetimes(),
    "zoned": st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES),
    "duration": st.timedeltas(timedelta(-40_000), timedelta(40_000)),
    "json": st.lists(JSONS, max_size=2) | st.dictionaries(PLAIN_TEXTS, JSONS, max_size=2),
}
FAMILIES = [["int", "float", "decimal"], ["date", "naive", "zoned"], *([kind] for kind in KINDS)]


def _in_type_of(given, stored):
    """What a driver returned, in the type that was given, by the spellings in docs/databases.md."""
    if given is None or stored is None:
        return stored
    if isinstance(given, dict | list):
        return json.loads(stored) if isinstance(stored, str) else stored
    if isinstance(given, float):
        return float(stored) if isinstance(stored, str | Decimal) else stored
    if isinstance(given, int | Decimal):
        return Decimal(repr(stored)) if isinstance(stored, float) and not stored.is_integer() else Decimal(stored)
    if isinstance(given, timedelta):
        if hasattr(stored, "nanoseconds"):
            return timedelta(stored.days, microseconds=stored.nanoseconds // 1000)
        return msgspec.convert(stored, timedelta)
    if isinstance(given, date):
        moment = datetime.fromisoformat(str(stored))
        if not isinstance(given, datetime):
            return moment.date() if moment.time() == datetime.min.time() else moment
        return moment.replace(tzinfo=UTC) if given.tzinfo and not moment.tzinfo else moment
    return stored


@st.composite
def batches(draw):
    """Several saves of one column, whose type may change between them."""
    family = draw(st.sampled_from(FAMILIES[:2]) | st.sampled_from(FAMILIES))
    kinds = draw(st.lists(st.sampled_from(family), min_size=1, max_size=4))
    return [draw(st.lists(st.none() | KINDS[kind] | KINDS[kind], min_size=1, max_size=3)) for kind in kinds]


@generated(25)
@given(batches(), st.sampled_from([None, "id"]))
def test_generated_values_are_stored_exactly_or_refused(database, batches, key):
    table, kept = next(_tables), []
    for day, values in enumerate(batches):
        rows = [{"id": len(kept) + place, "v": value} for place, value in enumerate(values)]
        try:
            save(rows, database.url, {"day": day}, table, key)
            kept += values
        except NbflowError:
            # With no type to keep to yet, only what the database has no way to hold may be refused.
            unholdable = "\\x00" in repr(values) or "inf" in repr(values) or Decimal in map(type, values)
            assert unholdable or any(value is not None for value in kept)
    if kept:
        stored = [value for (value,) in database(f"select v from {table} order by id")]
        assert [_in_type_of(*pair) for pair in zip(kept, stored, strict=True)] == kept


@generated(20)
@given(model.saves({"qty": st.integers(0, 3) | st.just(0.5), "city": st.text("aA ", max_size=2)}), st.booleans())
def test_a_sequence_of_saves_leaves_what_the_model_does(database, monkeypatch, saves, row_by_row):
    table = next(_tables)
    first = [{"day": 0, "id": 0, "at": 0, "qty": None, "city": None}], {"partition": ["day"]}
    for rows, options in [first, *saves]:
        with monkeypatch.context() as patch:
            if row_by_row:
                patch.setattr("nbflow.in_notebook.saving.rows.coalesced", _single_rows)
            assert save(rows, database.url, table=table, **options) == len({(row["day"], row["id"]) for row in rows})
    stored = database(f'select day, id, "at", qty, city from {table} order by day, id')
    assert stored == model.expected([first, *saves], ["at", "qty", "city"])


def _single_rows(tables, size):
    return (table[row : row + 1] for table in tables for row in range(len(table)))


@generated(30)
@given(PAGES, SCHEMAS, st.sampled_from([None, "id"]))
def test_json_pages_and_dicts_store_the_same(sqlite, pages, schema, key):
    def stored(source):
        table = next(_tables)
        try:
            save([{"id": 0, "a": None, "b": None, "c": None, "old": 1}], sqlite.url, table=table)
            sqlite(f"update {table} set a = 'old'")
            save(source, sqlite.url, table=table, key=key, schema=schema)
        except NbflowError:
            return None
        return [[_parsed(cell) for cell in row] for row in sqlite(f"select * from {table} order by id")]

    numbers = itertools.count()
    pages = [[f'{{"id": {next(numbers)}, {text[1:]}' for text in page * 2] for page in pages]
    with small_chunks(1000):
        assert stored(Pages(pages)) == stored([exactjson.loads(text) for page in pages for text in page])


def _parsed(cell):
    with suppress(TypeError, ValueError):
        return json.loads(cell)
    return cell


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("number", ["12345678.123456789012", "1e23"])
def test_a_long_json_number_keeps_its_digits_except_in_a_float_column(database, key, number):
    database("create table t (id bigint, exact decimal(38,12), near double precision)")
    page = [f'{{"id": {n}, "exact": 0.5, "near": 0.5}}' for n in range(1000)]
    last = [*page[:200], f'{{"id": 1000, "exact": {number}, "near": {number}}}']
    for source in (Pages([page, last]), [exactjson.loads(text) for text in page + last]):
        if database.name == "sqlite":  # it has no decimals
            with pytest.raises(NbflowError, match=f"can't hold {number}"):
                save(source, database.url, table="t", key=key)
        else:
            database("delete from t")
            save(source, database.url, table="t", key=key)
            assert database("select exact, near from t where id = 1000") == [(Decimal(number), float(number))]


def test_a_long_json_number_is_refused_by_a_short_decimal_and_widens_an_integer(database):
    database("create table t (price decimal(6,2))")
    with pytest.raises(NbflowError, match=r"can't hold 1\.10000000000000000001"):
        save(exactjson.loads('[{"price": 1.10000000000000000001}]'), database.url, table="t")
    for number in ("1", "0.10000000000000001"):
        save(exactjson.loads(f'[{{"n": {number}}}]'), database.url, table="u")
    assert database("select n from u") == [(0.1,)]


def test_text_that_a_limit_in_bytes_would_cut_is_refused(postgres, mariadb):
    for database, kind, fitting in ((postgres, "name", "é" * 31 + "a"), (mariadb, "tinytext", "a" * 255)):
        database(f"create table t (v {kind})")
        with pytest.raises(NbflowError, match="can't hold"):
            save([{"v": fitting + " "}], database.url, table="t")
        save([{"v": fitting}], database.url, table="t")
        assert database("select v from t") == [(fitting,)]
