import sqlite3
import uuid
from contextlib import closing

import duckdb
import psycopg
import pymysql
import pytest

from benchmarks import servers


@pytest.fixture(scope="session")
def postgres_server():
    with servers.postgres("fsync=off", "timezone=Asia/Tokyo") as url:
        yield url


@pytest.fixture(scope="session")
def mariadb_server():
    with servers.mariadb("innodb-flush-log-at-trx-commit=0", "debug-no-sync", "default-time-zone=+09:00") as url:
        yield url


class Database:
    """Runs a statement with the plain driver, and returns its rows."""

    def __init__(self, name, url):
        self.name, self.url = name, url

    def connect(self):
        if self.name == "postgres":
            return psycopg.connect(self.url, autocommit=True)
        if self.name == "mariadb":
            port, _, database = self.url.rpartition(":")[2].partition("/")
            login = {"host": "127.0.0.1", "port": int(port), "user": "saver", "password": servers.PASSWORD}
            return pymysql.connect(**login, database=database, autocommit=True, sql_mode="ANSI_QUOTES")
        path = self.url.partition(":///")[2]
        return duckdb.connect(path) if self.name == "duckdb" else sqlite3.connect(path, isolation_level=None)

    def __call__(self, statement):
        with closing(self.connect()) as connection:
            if self.name == "duckdb" and statement.startswith("select"):  # its fetchall would need pytz
                columns = connection.sql(statement).to_arrow_table().columns
                return list(zip(*(column.to_pylist() for column in columns), strict=True))
            cursor = connection.cursor()
            cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else None


def _new_database(name, server, administrative, force=""):
    database = f"test_{uuid.uuid4().hex}"
    run = Database(name, f"{server}/{administrative}")
    run(f"create database {database}")
    yield Database(name, f"{server}/{database}")
    run(f"drop database {database} {force}")


@pytest.fixture
def postgres(postgres_server):
    yield from _new_database("postgres", postgres_server, "postgres", "with (force)")


@pytest.fixture
def mariadb(mariadb_server):
    yield from _new_database("mariadb", mariadb_server, "mysql")


@pytest.fixture
def sqlite(tmp_path):
    return Database("sqlite", f"sqlite:///{tmp_path}/shop.db")


@pytest.fixture(name="duckdb")
def duckdb_file(tmp_path):
    return Database("duckdb", f"duckdb:///{tmp_path}/shop.duckdb")


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "duckdb"])
def database(request):
    return request.getfixturevalue(request.param)
