"""The heavy load as one would write it by hand for speed: fixed columns, no checks, no retries and no resume."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import requests

url, _, destination, to, body, workers, *days = sys.argv[1:]
session = requests.Session()
COLUMNS = (
    "id bigint, created_at text, customer text, status text, amount float8, quantity bigint, gift bool, note text,"
    " address jsonb, items jsonb, date text"
)


def get(day, cursor):
    reply = session.get(f"{url}/rows", params={"date": day, "cursor": cursor}, timeout=30)
    reply.raise_for_status()
    return reply.content


def rows(day):
    cursor = "0"
    while cursor:
        page = msgspec.json.decode(get(day, cursor))
        yield from page["data"]
        cursor = page["next"]


def arrow_pages(day):
    cursor = "0"
    while cursor:
        reply = get(day, cursor)
        page = pyarrow.json.read_json(io.BytesIO(reply), pyarrow.json.ReadOptions(block_size=len(reply) + 1))
        yield pyarrow.Table.from_struct_array(page["data"].chunk(0).flatten())
        cursor = page["next"][0].as_py()


def into_parquet(day):
    if body == "changed":
        changed = [{**row, "status": row["status"].upper(), "cents": round(row["amount"] * 100)} for row in rows(day)]
        table = pyarrow.Table.from_pylist(changed)
    else:
        table = pyarrow.concat_tables(arrow_pages(day))
    folder = Path(to, f"date={day}")
    folder.mkdir(parents=True)
    pyarrow.parquet.write_table(table, folder / "part.parquet")


def into_postgres(day):
    with psycopg.connect(to) as connection:
        if body == "upsert":
            connection.execute("create temp table fresh (like orders)")
        else:
            connection.execute("delete from orders where date = %s", [day])
        with connection.cursor().copy(f"copy {'fresh' if body == 'upsert' else 'orders'} from stdin") as copy:
            for row in rows(day):
                *flat, address, items = row.values()
                copy.write_row((*flat, msgspec.json.encode(address).decode(), msgspec.json.encode(items).decode(), day))
        if body == "upsert":
            updates = ", ".join(f"{name} = excluded.{name}" for name in COLUMNS.split()[2::2])
            connection.execute(f"insert into orders select * from fresh on conflict (id) do update set {updates}")


if destination == "postgres":
    import psycopg

    with psycopg.connect(to) as connection:
        connection.execute(f"create table orders ({COLUMNS})")
        connection.execute(
            "create unique index on orders (id)" if body == "upsert" else "create index on orders (date)"
        )
else:
    import pyarrow.json
    import pyarrow.parquet

with ThreadPoolExecutor(int(workers)) as pool:
    list(pool.map(into_postgres if destination == "postgres" else into_parquet, days))
