"""A load from the page server into a destination: nbflow's notebook for it, and the check of what any side stored."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import msgspec
import pyarrow.dataset
import sqlalchemy as sa

from benchmarks import servers
from benchmarks.checks import expect

WORKERS = 8
DESTINATIONS = ("parquet", "csv", "jsonl", "postgres", "sqlite", "mariadb", "duckdb")
BODIES = {
    "plain": "rows",
    "upsert": "rows",
    "changed": "({**row, 'status': row['status'].upper(), 'cents': round(row['amount'] * 100)} for row in rows)",
    "frames": "pandas.DataFrame(list(rows))",
}
"""What a body saves, given the `rows` that it fetched."""


def cells(api, destination, to, body):
    """The code with which nbflow does the load."""
    paginator = (
        "nbflow.Cursor('next', param='cursor'), select='data'" if api.format == "json" else "nbflow.LinkHeader()"
    )
    options = "table='orders'" if "://" in to else f"format={destination!r}"
    options += ", key='id'" if body == "upsert" else ", partition={'date': day}"
    return [
        f"import nbflow{', pandas' if body == 'frames' else ''}\napi = nbflow.Api({api.url!r})\ndays = {api.days}",
        "def fetch(day):\n"
        f"    rows = api.rows('/rows', params={{'date': day}}, paginate={paginator})\n"
        f"    return nbflow.save({BODIES[body]}, {to!r}, {options})",
        f"results = nbflow.loop(fetch, days, workers={WORKERS})",
    ]


@contextmanager
def empty_places(destination):
    """Yields a function that gives a new, empty path or database URL for a run in some folder."""
    if destination in ("sqlite", "duckdb"):
        yield lambda folder: f"{destination}:///{folder}/shop.db"
    elif destination in ("postgres", "mariadb"):
        with getattr(servers, destination)() as url:
            yield lambda folder: _new_database(url)
    else:
        yield lambda folder: str(folder / "data")


def _new_database(server):
    """The one before is dropped, so that its upkeep slows nobody."""
    with _connect(f"{server}/{'postgres' if server.startswith('postgres') else 'mysql'}") as connection:
        connection.exec_driver_sql("drop database if exists shop")
        connection.exec_driver_sql("create database shop")
    return f"{server}/shop"


def _connect(url):
    url = url.replace("postgresql:", "postgresql+psycopg:").replace("mysql:", "mysql+pymysql:")
    return sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect()


def check_stored(api, destination, to, body):
    """Every value of every row is the source's, whatever types the side chose for it."""
    wanted = eval(BODIES[body], {"rows": api.rows}) if body == "changed" else api.rows
    wanted = list(wanted)
    names = list(wanted[0])
    found = sorted(_read(destination, to, names), key=lambda row: int(row[0]))
    expect("rows", len(found), len(wanted))
    for name, column in zip(names, zip(*found, strict=True), strict=True):
        values = [row[name] for row in wanted]
        if list(column) != values:
            expect(name, list(map(_in_type_of, values, column)), values)


def _in_type_of(original, value):
    if value is None or original is None:
        return value or None
    if isinstance(value, datetime):
        return f"{value.astimezone(UTC) if value.tzinfo else value:%Y-%m-%dT%H:%M:%SZ}"
    if isinstance(value, str) and not isinstance(original, str):
        return msgspec.json.decode(value.lower() if isinstance(original, bool) else value)
    return value


def _read(destination, to, names):
    if destination == "parquet":
        table = pyarrow.dataset.dataset(_files(to, "parquet")).to_table(names)
        return zip(*table.to_pydict().values(), strict=True)
    if destination == "jsonl":
        rows = (json.loads(line) for path in _files(to, "jsonl") for line in Path(path).read_bytes().splitlines())
        return ([row.get(name) for name in names] for row in rows)
    columns = ", ".join(names)
    if destination == "csv":
        query = f"select {columns} from read_csv(?, all_varchar = true, quote = '\"', escape = '\"')"
        return duckdb.connect().execute(query, [_files(to, "csv")]).fetchall()
    if destination == "duckdb":
        with duckdb.connect(to.removeprefix("duckdb:///")) as connection:
            return connection.execute(f"select {columns} from orders").fetchall()
    with _connect(to) as connection:
        return connection.exec_driver_sql(f"select {columns} from orders").fetchall()


def _files(folder, suffix):
    """Without those that dlt keeps about itself."""
    return [str(path) for path in Path(folder).rglob(f"[!._]*.{suffix}") if not path.parent.name.startswith("_dlt")]
