import json
import socket
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
import sqlalchemy as sa

from nbflow import NbflowError, save
from nbflow.in_notebook import ledger
from nbflow.in_notebook.runtime import runtime
from nbflow.in_notebook.saving.sql import stamps
from nbflow.model.receipts import DataSet

ONE, TWO = {"date": "2024-01-01"}, {"date": "2024-01-02"}
NOON = datetime(2024, 1, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
PRICE = Decimal("12345678901234567890.123456789")


@pytest.mark.parametrize("spellings", [("2024-01-01", date(2024, 1, 1)), (date(2024, 1, 1), "2024-01-01")])
def test_a_partition_is_replaced_however_its_date_is_spelled(database, spellings):
    assert save([{"id": 1, **ONE}, {"id": 2}], database.url, {"date": spellings[0]}, "orders") == 2
    save(pd.DataFrame({"id": [3]}), database.url, TWO, "orders")
    save([{"id": 4}], database.url, {"date": spellings[1]}, "orders")
    assert [(id, str(day)) for id, day in database("select id, date from orders order by id")] == [
        (3, "2024-01-02"),
        (4, "2024-01-01"),
    ]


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
    with pytest.raises(NbflowError, match=r"(?i)table orders.*(unique|duplicate)"):
        save([{"id": 2, "extra": 1}, {"id": 2}], database.url, table="orders", replace=True)
    extra = (None,) if database.name == "mariadb" else ()  # its ALTER can't be rolled back
    assert database("select * from orders") == [(1, "old", *extra)]
    save([{"ID": 1}], database.url, table="orders", replace=True)
    assert database("select * from orders") == [(1, "new", *extra)]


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
    indexes = {
        "sqlite": "select name from sqlite_master",
        "postgres": "select indexname from pg_indexes",
        "mariadb": "select index_name from information_schema.statistics where table_schema = database()",
    }
    if database.name in indexes:
        assert sum(name.startswith("nbflow") for (name,) in database(indexes[database.name])) == added
    assert database("select id from t") == [(1,)]


def test_an_index_on_part_of_the_key_is_not_enough(sqlite):
    sqlite("create table t (account bigint, at datetime, id bigint)")
    sqlite("create index by_account on t (account)")
    for key in (["account", "id"], ["account", "at"]) * 2:
        save([{"account": 1, "id": 1, "at": NOON}], sqlite.url, table="t", key=key)
    assert sqlite("select count(*) from sqlite_master where name like 'nbflow_key%'") == [(2,)]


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
    assert database("select n, v from t") in ([(2, "[]")], [(2, [])])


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
    table, odd = 'Or"ders 100%; --', ["select", 'a"b', "%s %(x)s", "a :b ?", "é.x`", "Mixed"]
    for extra in ({}, {"new%'": None}, {"new%'": 1}):
        save([dict.fromkeys(odd, "'; --") | extra], database.url, {"who": "o'x%\\"}, table, key)
    assert database('select * from "Or""ders 100%; --"') == [("'; --",) * 6 + ("o'x%\\", 1)]
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute('select * from "Or""ders 100%; --"')
        assert [column[0] for column in cursor.description] == [*odd, "who", "new%'"]


def test_a_password_is_concealed_and_stays_out_of_errors(postgres, monkeypatch):
    concealed = set()
    monkeypatch.setattr(runtime(), "conceal", lambda name, value: concealed.add(value))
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


def test_an_upsert_reports_what_it_found_and_is_refused_only_if_a_key_exists(database, monkeypatch):
    receipts = []
    monkeypatch.setattr(ledger, "saved", lambda written, url="": receipts.extend(written.receipts))
    for rows in ([], [{"id": 1}]):
        save(rows, database.url, ONE, "t", "id")
    monkeypatch.setattr(ledger, "claim", lambda *_, **__: nullcontext("a later run saved it"))
    with pytest.raises(NbflowError, match="a later run saved it"):
        save([{"id": 2}, {"id": 1}], database.url, ONE, "t", "id")
    save([{"id": 2}, {"id": 2}], database.url, ONE, "t", "id")
    assert database("select id from t order by id") == [(1,), (2,)]
    assert [(r.rows, bool(r.stamp), r.into_empty) for r in receipts] == [
        (0, False, True),
        (1, True, True),
        (1, True, False),
    ]


def test_stamps_find_a_partition_however_the_column_spells_it(database):
    database("create table t (id bigint, day timestamp(6) null, share numeric(5,2), shop char(4))")
    partition = {"day": "2024-01-01 00:00:00+00:00" if database.name == "mariadb" else "2024-01-01"}
    partition |= {"share": "1.5", "shop": "US"}
    for _ in range(2):
        save([{"id": 1}], database.url, partition, "t")
    wanted = [partition, partition | {"shop": "us"}, partition | {"share": "N/A"}]
    assert stamps(DataSet(database.url, "sql", "t"), wanted) == ["1", "", ""]


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_server_that_is_down_is_an_error_at_once(scheme):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"{scheme}://saver@127.0.0.1:{unused.getsockname()[1]}/shop"
        with pytest.raises(NbflowError, match=r"Could not read.*refused"):
            stamps(DataSet(url, "sql", "t"), [{}])


def test_a_connection_that_the_server_closed_is_replaced(postgres):
    save([{"id": 1}], postgres.url, table="t")
    postgres(
        "select pg_terminate_backend(pid, 5000) from pg_stat_activity"
        " where datname = current_database() and pid <> pg_backend_pid()"
    )
    save([{"id": 2}], postgres.url, table="t")
    assert postgres("select id from t") == [(2,)]


def test_a_table_is_found_in_either_case(database):
    save([{"id": 1}], database.url, ONE, "orders")
    save([{"id": 2}], database.url, TWO, "ORDERS")
    assert database("select id from orders order by id") == [(1,), (2,)]


@pytest.mark.parametrize("columns", ["id bigint, name text", "id integer primary key, name varchar(9)"])
def test_a_table_that_save_did_not_create_is_replaced_only_when_asked(database, columns):
    database(f"create table t ({columns})")
    save([{"id": 1}], database.url, table="t", key="id")
    for _ in range(2):
        with pytest.raises(NbflowError, match="replace=True"):
            save([{"id": 2}], database.url, table="t")
        save([{"id": 3}, {"id": 4}], database.url, table="t", replace=True)
    assert database("select id from t order by id") == [(3,), (4,)]


@pytest.mark.parametrize("method", [None, "multi"])
@pytest.mark.parametrize("name", ["sqlite", "postgres"])
def test_a_table_that_pandas_made_is_not_taken_for_one_of_saves(request, name, method):
    database = request.getfixturevalue(name)
    engine = sa.create_engine(database.url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
    pd.DataFrame({"id": [1], "name": ["a"]}).to_sql("t", engine, index=False, method=method)
    with pytest.raises(NbflowError, match="replace=True"):
        save([{"id": 2}], database.url, table="t")


CREATE = 'create table "t" ("id" BIGINT, "name" TEXT, "empty" {empty})'
INSERTS = ["delete from t", "insert into t values (1, 'a', null)", "insert into t values (2, 'b', null)"]
RELEASED = {
    "once": [[CREATE, *INSERTS]],
    "twice": [[CREATE, *INSERTS], INSERTS],
    "extended": [
        [CREATE, *INSERTS],
        ['alter table "t" add "n" BIGINT', "delete from t", "insert into t (id) values (1)"],
    ],
    "upserted": [[CREATE, 'create index nbflow_key_0a1b2c3d on "t" ("id")', *INSERTS[1:]]],
}
"""The transactions with which nbflow 0.1 wrote tables that have no partitions."""


@pytest.mark.parametrize("history", RELEASED)
@pytest.mark.parametrize("name", ["sqlite", "postgres"])
def test_a_table_from_the_first_release_counts_as_created_by_save(request, name, history):
    database = request.getfixturevalue(name)
    with closing(database.connect()) as connection:
        for statements in RELEASED[history]:
            for statement in ["begin", *statements, "commit"]:
                connection.execute(statement.format(empty="" if name == "sqlite" else "TEXT"))
    for number in (8, 9):
        save([{"id": number}, {"id": number}], database.url, table="t")
    assert database("select id from t") == [(9,), (9,)]


def test_a_postgres_table_that_the_first_release_widened_counts_as_created_by_save(postgres):
    postgres(CREATE.format(empty="TEXT"))
    postgres("; ".join(['alter table "t" alter "id" type DOUBLE PRECISION', *INSERTS]))
    save([{"id": 0.5}], postgres.url, table="t")
    assert postgres("select id from t") == [(0.5,)]


def test_a_mariadb_table_from_the_first_release_keeps_cases_and_microseconds(mariadb):
    mariadb("create table t (id BIGINT, at DATETIME, shop TEXT)")
    mariadb("create index nbflow_partition_0a1b2c3d on t (shop)")
    mariadb("insert into t values (1, '2024-01-01 12:00:00', 'us')")
    save([{"id": 1.5, "at": datetime(2024, 1, 1, microsecond=7)}], mariadb.url, {"shop": "US"}, "t")
    expected = [(1, datetime(2024, 1, 1, 12), "us"), (1.5, datetime(2024, 1, 1, microsecond=7), "US")]
    assert mariadb("select * from t order by id") == expected


def test_text_is_compared_exactly_whatever_the_collation(database):
    loose = {"sqlite": "text collate nocase", "postgres": "citext", "mariadb": "varchar(9)"}
    kind = loose.get(database.name, "varchar collate nocase")
    if database.name == "postgres":
        database("create extension citext")
    database(f"create table t (code {kind}, shop {kind}, n bigint, gone boolean)")
    for shop in ("us", "US", "us ", "US"):
        save([{"code": "a", "n": 1}], database.url, {"shop": shop}, "t")
    changes = [{"code": "A", "n": 2}, {"code": "a ", "n": 3}, {"code": "b"}, {"code": "B", "n": 4}]
    save(changes, database.url, {"shop": "us"}, "t", "code")
    save([{"code": "b", "gone": True}], database.url, {"shop": "us"}, "t", "code", delete="gone")
    others = [("A", "us", 2), ("B", "us", 4), ("a ", "us", 3)]
    expected = [("a", shop, 1) for shop in ("US", "us", "us ")] + others
    assert sorted(database("select code, shop, n from t")) == sorted(expected)


@pytest.mark.parametrize("spelling", ["2024-01-01 00:00:00.000000", "2024-01-01T00:00:00", "2024-01-01"])
@pytest.mark.parametrize("kind", ["DATETIME", "TIMESTAMP", "DATE"])
def test_sqlite_matches_times_that_other_programs_spelled(sqlite, spelling, kind):
    sqlite(f"create table t (day {kind}, n bigint)")
    for options in ({"partition": {"day": date(2024, 1, 1)}}, {"key": "day"}):
        sqlite("delete from t")
        sqlite(f"insert into t values ('{spelling}', 1), ('2024-01-01 00:00:00.000001', 2)")
        save([{"day": datetime(2024, 1, 1), "n": 3}], sqlite.url, table="t", **options)
        assert sqlite("select n from t order by n") == [(2,), (3,)]


def test_an_absent_field_keeps_its_value_or_gets_the_default(database):
    database("create table t (id integer primary key, qty integer not null default 1, city varchar(9))")
    database("insert into t values (1, 5, 'Lima'), (2, 6, 'Oslo')")
    rows = [{"id": 1, "qty": 7}, {"id": 2, "city": None}, {"id": 3, "city": "Pune"}, {"id": 4, "qty": 2}]
    save(rows, database.url, table="t", key="id")
    assert database("select * from t order by id") == [(1, 7, "Lima"), (2, 6, None), (3, 1, "Pune"), (4, 2, None)]


def test_two_spellings_of_a_key_are_one_row(database):
    database("create table t (id numeric(5,2), n bigint)")
    assert save([{"id": "1.5", "n": 1}, {"id": "1.50", "n": 2}], database.url, table="t", key="id") == 1
    assert database("select n from t") == [(2,)]


def test_newest_compares_times_by_meaning_and_a_deleted_key_stays_deleted(database):
    def merge(at, gone=False):
        save([{"id": 1, "seen": at, "gone": gone}], database.url, table="t", key="id", newest="seen", delete="gone")
        return database("select seen from t")

    assert merge("2024-01-01T12:00:00+05:00") == [("2024-01-01T12:00:00+05:00",)]
    assert merge("2024-01-01T08:00:00Z") == merge("2024-01-01T09:00:00+02:00", True) == [("2024-01-01T08:00:00Z",)]
    assert merge("2024-01-02T00:00:00Z", True) == merge("2024-01-01T23:00:00Z") == []
    database("drop table t")
    assert merge("2024-01-01T23:00:00Z") == [("2024-01-01T23:00:00Z",)]


def test_rows_that_name_their_partitions_replace_them_only_when_asked(database):
    save([{"id": n, "day": date(2024, 1, 1 + n % 2)} for n in range(4)], database.url, ["day"], "t")
    late = [{"id": 8, "day": date(2024, 1, 3)}, {"id": 9, "day": date(2024, 1, 1)}]
    with pytest.raises(NbflowError, match=r"day=2024-01-01.*replace=True"):
        save(late, database.url, ["day"], "t")
    assert database("select count(*) from t") == [(4,)]
    save(late, database.url, ["day"], "t", replace=True)
    assert database("select id from t order by id") == [(1,), (3,), (8,), (9,)]


@pytest.mark.parametrize("key", [None, "id"])
def test_a_long_stream_is_stored_all_or_nothing(database, key, monkeypatch):
    monkeypatch.setattr("nbflow.in_notebook.saving.sql.upsert._MOST_KEYS_IN_MEMORY", 10)
    monkeypatch.setattr("nbflow.in_notebook.saving.rows.BATCH_BYTES", 10_000)
    monkeypatch.setattr("nbflow.in_notebook.saving.rows.MOST_IN_MEMORY", 10_000)
    monkeypatch.setattr("nbflow.in_notebook.saving.chunks.FIRST_RECORDS", 100)
    monkeypatch.setattr("nbflow.in_notebook.saving.chunks.MOST_RECORDS", 100)
    database("create table t (id integer, n smallint, body text)")

    def rows(last):
        yield from ({"id": n % 900, "n": str(n), "body": "x" * 400} for n in range(999))
        yield {"id": 900, "n": last}

    with pytest.raises(NbflowError, match="can't hold 'N/A', in row 1,000,"):
        save(rows("N/A"), database.url, table="t", key=key)
    assert database("select count(*) from t") == [(0,)]
    assert save(rows("0"), database.url, table="t", key=key) == (901 if key else 1000)
    assert database("select max(n), count(*) from t where id = 0") == [(900, 1 if key else 2)]


def test_workers_upsert_the_same_keys_in_any_order(database):
    def work(worker):
        rows = [{"id": (n * (worker + 1)) % 101, "shop": 0, "version": worker} for n in range(101)]
        rows += [{"id": 0, "shop": shop, "version": worker} for shop in sorted(range(1, 5), reverse=worker % 2)]
        save(rows, database.url, ["shop"], "t", key="id", newest="version")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))
    assert database("select count(*), min(version) from t") == [(105, 15)]


def test_postgres_loads_one_partition_while_another_is_held(postgres):
    for partition in (ONE, TWO):
        save([{"id": 1}], postgres.url, partition, "t")
    with ThreadPoolExecutor(1) as pool, postgres.connect() as holder, holder.transaction():
        holder.execute("select from t where date = '2024-01-01' for update")
        held = pool.submit(save, [{"id": 2}], postgres.url, ONE, "t")
        while not postgres("select 1 from pg_locks where not granted"):
            time.sleep(0.01)
        save([{"id": 3}], postgres.url, TWO, "t")
        assert not held.done()
    assert postgres("select id from t order by id") == [(2,), (3,)]


def test_postgres_saves_through_row_level_security_and_views(postgres):
    postgres("create table t (id bigint, date varchar(10)); create view v as select * from t")
    postgres("alter table t enable row level security; create policy own on t using (id < 10)")
    postgres("create role tenant login password 'tenant-word'; grant all on t to tenant")
    save([{"id": 1}], postgres.url.replace("saver:s3cr%40t", "tenant:tenant"), ONE, "t")
    save([{"id": 2}], postgres.url, TWO, "v")
    assert postgres("select id from t order by id") == [(1,), (2,)]


def test_a_mariadb_table_without_transactions_is_refused(mariadb):
    mariadb("create table t (id bigint) engine = MyISAM")
    with pytest.raises(NbflowError, match="InnoDB"):
        save([{"id": 1}], mariadb.url, table="t")


def test_another_process_can_open_a_duckdb_file_between_saves(duckdb):
    save([{"id": 1}], duckdb.url, table="shop")
    code = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('insert into shop values (2)')"
    subprocess.run([sys.executable, "-c", code, duckdb.url.partition(":///")[2]], check=True)
    with duckdb.connect() as own:
        save([{"id": 3}], duckdb.url, table="shop", key="id")
        assert own.sql("select sum(id) from shop").fetchall() == [(6,)]


def test_any_other_database_takes_rows_only_in_a_table_that_exists(sqlite):
    sa.dialects.registry.register("otherdb", "sqlalchemy.dialects.sqlite.pysqlite", "dialect")
    url = sqlite.url.replace("sqlite:", "otherdb:")
    with pytest.raises(NbflowError, match="needs a table that exists"):
        save([{"id": 1}], url, table="t")
    sqlite("create table t (id integer, n integer, name varchar(3) collate nocase, date date)")
    for _ in range(2):
        save([{"id": 1, "n": 5, "name": "a"}, {"id": 2, "n": 5}], url, ONE, "t")
    save([{"id": 1, "n": 6}, {"id": 2, "n": 4, "name": "b"}, {"id": 3, "n": 1}], url, ONE, "t", "id", newest="n")
    assert sqlite("select id, n, name from t order by id") == [(1, 6, "a"), (2, 5, None), (3, 1, None)]
    assert stamps(DataSet(url, "sql", "t"), [ONE, TWO]) == ["3", ""]
    for row, message in [({"new": 1}, "adds no columns"), ({"id": 1.5}, "can't hold")]:
        with pytest.raises(NbflowError, match=message):
            save([row], url, TWO, "t")
    with pytest.raises(NbflowError, match="can't tell 'A' from 'a'"):
        save([{"id": 4}], url, {"name": "A"}, "t")
