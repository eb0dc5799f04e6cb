import json
import traceback
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
import sqlalchemy as sa

from nbflow import NbflowError, save
from nbflow.client import scope
from nbflow.model.receipts import DataSet
from nbflow.saving.database import stamps

ONE, TWO = {"date": "2024-01-01"}, {"date": "2024-01-02"}
NOON = datetime(2024, 1, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
PRICE = Decimal("12345678901234567890.123456789")


@pytest.mark.parametrize("spellings", [("2024-01-01", date(2024, 1, 1)), (date(2024, 1, 1), "2024-01-01")])
def test_a_partition_is_replaced_however_its_date_is_spelled(database, spellings):
    assert save([{"id": 1, **ONE}, {"id": 2}], database.url, {"date": spellings[0]}, "orders") == 2
    save(pd.DataFrame({"id": [3]}), database.url, TWO, "orders")
    save([{"id": 4}], database.url, {"date": spellings[1]}, "orders")
    assert database("select id, cast(date as text) from orders order by id") == [(3, "2024-01-02"), (4, "2024-01-01")]


def test_no_rows_replace_some_only_when_allowed(database):
    assert save([], database.url, table="orders") == 0
    assert save([], database.url, TWO, "orders") == 0
    save([{"id": 1}], database.url, ONE, "orders", key="id")
    with pytest.raises(NbflowError, match="allow_empty=True"):
        save([], database.url, ONE, "orders")
    assert database("select id from orders") == [(1,)]
    save([], database.url, ONE, "orders", allow_empty=True)
    assert database("select id from orders") == []


def test_an_existing_table_keeps_its_definition_and_a_failed_save_changes_nothing(database):
    database("create table orders (id integer primary key, status text default 'new')")
    database("insert into orders values (1, 'old')")
    with pytest.raises(NbflowError, match=r"(?i)table orders.*unique"):
        save([{"id": 2, "extra": 1}, {"id": 2}], database.url, table="orders")
    assert database("select * from orders") == [(1, "old")]
    save([{"ID": 2}], database.url, table="orders")
    assert database("select * from orders") == [(2, "new")]


def test_forgetting_the_partition_does_not_wipe_the_table(database):
    save([{"id": 1}], database.url, ONE | {"account": 7}, "orders")
    for partition in (None, ONE):
        with pytest.raises(NbflowError, match="would wipe other partitions"):
            save([{"id": 2}], database.url, partition, "orders")
    assert database("select id, account from orders") == [(1, 7)]


def test_upsert_updates_adds_and_keeps(database):
    options = {"table": "orders", "key": "id"}
    save([{"id": 1, "n": 1, "note": "a"}, {"id": 2, "n": 2, "note": "b"}], database.url, ONE, **options)
    save([{"id": 2, "n": 7, "note": "c"}], database.url, TWO, **options)
    assert save([{"id": 2, "n": 0}, {"id": 3, "n": 3}, {"id": 2, "n": 2.5}], database.url, ONE, **options) == 2
    expected = [(1, 1, "a"), (2, 2.5, "b"), (2, 7, "c"), (3, 3, None)]
    assert database("select id, n, note from orders order by id, n") == expected


@pytest.mark.parametrize(("constraint", "added"), [("", 1), ("primary key", 0), ("unique", 0)])
def test_an_upsert_indexes_its_key_once_if_nothing_does(database, constraint, added):
    database(f"create table t (id bigint {constraint})")
    for _ in range(2):
        save([{"ID": 1}], database.url, table="t", key="ID")
    assert sum(index["name"].startswith("nbflow") for index in sa.inspect(database.engine).get_indexes("t")) == added
    assert database("select id from t") == [(1,)]


def test_an_upsert_needs_no_more_than_the_right_to_change_rows(postgres):
    postgres("create table t (id bigint, n bigint)")
    postgres("create role loader login password 'loader-word'")
    postgres("grant select, insert, update on t to loader")
    save([{"id": 1, "n": 2}], postgres.url.replace("saver:s3cr%40t", "loader:loader"), table="t", key="id")
    assert postgres("select * from t") == [(1, 2)]


def test_keys_match_by_meaning(database):
    options = {"table": "t", "key": ["at", "price"]}
    save([{"at": NOON, "price": Decimal("1.5"), "v": {"a": 1}, "n": 1}], database.url, **options)
    save([{"at": NOON.astimezone(UTC), "price": Decimal("1.500"), "v": [], "n": 2}], database.url, **options)
    assert database("select n, cast(v as text) from t") == [(2, "[]")]


def test_columns_are_added_and_a_null_column_gets_its_type_later(database):
    save([{"id": 1, "n": None, "zip": None}], database.url, ONE, "orders")
    save([{"id": 2, "n": 5, "zip": "007"}, {"id": 3, "late": "x"}], database.url, TWO, "orders")
    expected = [(None, None, None), (5, "007", None), (None, None, "x")]
    assert database("select n, zip, late from orders order by id") == expected


ROW = {"price": PRICE, "at": NOON, "local": datetime(2024, 1, 1, 9), "v": {"a": [1, "x", {}]}, "ok": True, "b": b"\0"}


@pytest.mark.parametrize("key", [None, "price"])
def test_postgres_gets_its_own_types(postgres, key):
    postgres("create schema sales")
    row = ROW | {"day": date(2024, 1, 1), "took": timedelta(1, 2), "ratio": 0.1 + 0.2}
    save([row, dict.fromkeys(row) | {"price": 1}], postgres.url, table="sales.orders", key=key)
    assert postgres("select * from sales.orders order by 1 desc") == [tuple(row.values()), (1, *[None] * 8)]


def test_sqlite_gets_exact_text_for_the_types_it_lacks(sqlite):
    save([ROW], sqlite.url, table="orders")
    [(price, at, local, nested, ok, blob)] = sqlite("select * from orders")
    moments = map(datetime.fromisoformat, (at, local))
    assert [Decimal(price), *moments, json.loads(nested), ok, blob] == list(ROW.values())


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("numeric(6,2)", Decimal("0.125")),
        ("integer", "007"),
        ("integer", "x"),
        ("double precision", 2**60 + 1),
        ("date", datetime(2024, 1, 1, 9)),
    ],
)
def test_a_value_that_the_column_would_change_is_refused(database, kind, value):
    database(f"create table t (v {kind})")
    with pytest.raises(NbflowError, match=r"Column 'v'.*can't hold"):
        save([{"v": value}], database.url, table="t")


def test_postgres_neither_drops_a_zone_nor_rounds_old_integers(postgres):
    save([{"at": datetime(2024, 1, 1), "n": 2**60 + 1}], postgres.url, ONE, "t")
    with pytest.raises(NbflowError, match="Column 'at'"):
        save([{"at": NOON}], postgres.url, TWO, "t")
    with pytest.raises(NbflowError, match="floats would round"):
        save([{"n": 0.5}], postgres.url, TWO, "t")
    with pytest.raises(NbflowError, match="too long"):
        save([{"n" * 64: 1}], postgres.url, TWO, "t")
    save([{"n": Decimal("0.5")}], postgres.url, TWO, "t")
    assert postgres("select n from t order by n") == [(Decimal("0.5"),), (2**60 + 1,)]


@pytest.mark.parametrize("key", [None, "select"])
def test_names_and_values_stay_text(database, key):
    table, odd = 'Or"ders 100%; --', ["select", 'a"b', "%s %(x)s", "a :b ?", "é.x", "Mixed"]
    for extra in ({}, {"new%'": None}, {"new%'": 1}):
        save([dict.fromkeys(odd, "'; --") | extra], database.url, {"who": "o'x%"}, table, key)
    assert database('select * from "Or""ders 100%; --"') == [("'; --",) * 6 + ("o'x%", 1)]
    assert [column["name"] for column in sa.inspect(database.engine).get_columns(table)] == [*odd, "who", "new%'"]


def test_a_password_is_concealed_and_stays_out_of_errors(postgres, monkeypatch):
    concealed = set()
    monkeypatch.setattr(scope, "conceal", lambda name, value: concealed.add(value))
    url = postgres.url.replace("-word", "-wrong")
    with pytest.raises(NbflowError, match="orders: password authentication failed") as caught:
        save([{"id": 1}], url, table="orders")
    assert "s3cr" not in "".join(traceback.format_exception(caught.value))
    assert concealed == {"s3cr%40t-wrong", "s3cr@t-wrong"}


def test_a_relative_sqlite_file_follows_the_working_directory(tmp_path, monkeypatch, sqlite):
    (tmp_path / "other").mkdir()
    for number, folder in enumerate([tmp_path, tmp_path / "other"]):
        monkeypatch.chdir(folder)
        save([{"id": number}], "sqlite:///shop.db", table="t")
    assert sqlite("select id from t") == [(0,)]


def test_stamps_are_counts_and_reading_them_creates_nothing(database, tmp_path):
    orders = DataSet(database.url, "sql", "orders")
    assert stamps(orders, [ONE, {}]) == ["", ""]
    assert not list(tmp_path.iterdir())
    save([{"id": 1}, {"id": 2}], database.url, {"date": date(2024, 1, 1)}, "orders")
    assert stamps(orders, [ONE, TWO, {}, {"other": "x"}]) == ["2", "", "2", ""]
