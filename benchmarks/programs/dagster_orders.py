"""Materializes the daily partitions that Dagster's instance lacks, in this process, which is its quickest way."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dagster as dg
import pyarrow.parquet
import requests

url, first, last, runs = sys.argv[1:]
daily = dg.DailyPartitionsDefinition(start_date=first)
session = requests.Session()
session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=16))


def fetch(day):
    rows, page = [], {"next": None}
    while not rows or page["next"]:
        reply = session.get(f"{url}/orders", params={"date": day, "cursor": page["next"]}, timeout=30)
        reply.raise_for_status()
        page = reply.json()
        rows += page["data"]
    folder = Path(f"data/orders/date={day}")
    folder.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "part.parquet")


@dg.asset(partitions_def=daily, backfill_policy=dg.BackfillPolicy.single_run())
def orders(context: dg.AssetExecutionContext) -> None:
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fetch, context.partition_keys))


Path("home").mkdir(exist_ok=True)
Path("home/dagster.yaml").write_text("telemetry:\n  enabled: false\n")
quiet = {"loggers": {"console": {"config": {"log_level": "WARNING"}}}}
with dg.DagsterInstance.from_config("home") as instance:
    present = instance.get_materialized_partitions(orders.key)
    days = [day for day in daily.get_partition_keys() if day <= last and day not in present]
    if runs == "one":
        span = {"dagster/asset_partition_range_start": days[0], "dagster/asset_partition_range_end": days[-1]}
        dg.materialize([orders], instance=instance, tags=span, run_config=quiet)
    else:
        for day in days:
            dg.materialize([orders], instance=instance, partition_key=day, run_config=quiet)
