"""Loads the page server's rows with dlt, in the fastest of its documented ways for each destination."""

import csv
import io
import sys
from pathlib import Path

import dlt
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.paginators import JSONResponseCursorPaginator

url, reply_format, destination, to, body, workers, *days = sys.argv[1:]
dlt.config["extract.workers"] = int(workers)
dlt.config["data_writer.disable_compression"] = True
dlt.config["data_writer.buffer_max_items"] = 20_000
if destination != "parquet":
    # Both cores normalize and load, which takes several files.
    dlt.config["normalize.workers"] = 2
    dlt.config["data_writer.file_max_items"] = 20_000
client = RESTClient(url, data_selector="data")


def json_pages(day):
    paginator = JSONResponseCursorPaginator(cursor_path="next", cursor_param="cursor")
    return client.paginate("/rows", params={"date": day}, paginator=paginator)


def csv_pages(day):
    reply = client.get("/rows", params={"date": day})
    yield csv.DictReader(io.StringIO(reply.text))
    while "next" in reply.links:
        reply = client.get(reply.links["next"]["url"])
        yield csv.DictReader(io.StringIO(reply.text))


@dlt.resource(selected=False)
def dates():
    yield from days


@dlt.transformer(parallelized=int(workers) > 1, max_table_nesting=0)
def orders(day):
    rows = [row for page in (json_pages if reply_format == "json" else csv_pages)(day) for row in page]
    if body == "changed":
        rows = [{**row, "status": row["status"].upper(), "cents": round(row["amount"] * 100)} for row in rows]
    if body == "frames":
        import pandas

        return pandas.DataFrame(rows)
    if destination == "parquet":
        import pyarrow

        return pyarrow.Table.from_pylist(rows)
    return rows


def main():
    dataset, file_format = "shop", destination
    if destination == "postgres":
        target, dataset, file_format = dlt.destinations.postgres(to), "public", "csv"
    elif destination == "sqlite":
        target, dataset, file_format = dlt.destinations.sqlalchemy(to), "main", None
    elif destination == "mariadb":
        target, file_format = dlt.destinations.sqlalchemy(to.replace("mysql:", "mysql+pymysql:")), None
    else:
        target = dlt.destinations.filesystem(Path(to).as_uri())
    if body == "upsert":
        orders.apply_hints(write_disposition="merge", primary_key="id")
    else:
        orders.apply_hints(write_disposition="replace")
    pipeline = dlt.pipeline("orders", pipelines_dir="state", destination=target, dataset_name=dataset)
    source = dlt.source(lambda: dates | orders, name="orders")()
    source.schema.remove_type_detection("iso_timestamp")  # text stays text, as on the other sides, and it is faster
    pipeline.run(source, loader_file_format=file_format)


if __name__ == "__main__":
    main()
