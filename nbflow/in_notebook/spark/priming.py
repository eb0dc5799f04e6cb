"""A program that runs a few queries on a new server, whose first ones take seconds while Java loads Spark's code."""

import sys
import warnings
from pathlib import Path

from nbflow.compat import pyspark_connect as compat
from nbflow.in_notebook.spark.clients import WarmClient
from nbflow.spark_server.server import SparkServer

_SESSIONS = 3
_QUERIES = (
    "select explode(sequence(to_date('2024-01-01'), to_date('2024-01-31'), interval 1 day)) as day",
    "select explode(split('a,b', ',')) as part",
    "select id % 2 as part, count(*) as rows from range(0, 10, 1, 2) group by 1 order by 1",
)


def prime(server: SparkServer) -> None:
    for _ in range(_SESSIONS):
        session = compat.session_of(WarmClient(server))
        for query in _QUERIES:
            session.sql(query).collect()
        session.sql(_QUERIES[0]).toPandas()
        session.stop()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    prime(SparkServer(Path(sys.argv[1])))
