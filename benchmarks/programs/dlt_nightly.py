"""Loads the days after its last one into Parquet, with dlt's incremental state."""

import sys
from datetime import date, timedelta
from pathlib import Path

import dlt
from dlt.sources.helpers.rest_client import RESTClient
from dlt.sources.helpers.rest_client.paginators import JSONResponseCursorPaginator

url, first, last = sys.argv[1:]
dlt.config["extract.workers"] = 16
client = RESTClient(url, data_selector="data")
cursor = dlt.sources.incremental(
    "date", initial_value=str(date.fromisoformat(first) - timedelta(1)), range_start="open"
)


@dlt.resource(selected=False)
def dates(cursor=cursor):
    day = date.fromisoformat(cursor.start_value)
    while (day := day + timedelta(1)) <= date.fromisoformat(last):
        yield {"date": str(day)}


@dlt.transformer(parallelized=True, write_disposition="append")
def orders(params):
    paginator = JSONResponseCursorPaginator(cursor_path="next", cursor_param="cursor")
    return [row for page in client.paginate("/orders", params=params, paginator=paginator) for row in page]


destination = dlt.destinations.filesystem(Path("data").absolute().as_uri())
dlt.pipeline("orders", pipelines_dir="state", destination=destination).run(dates | orders, loader_file_format="parquet")
