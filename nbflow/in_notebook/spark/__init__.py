"""Spark from inside a notebook. pyspark is imported only once a session is asked for."""

from typing import TYPE_CHECKING

from nbflow.in_notebook.spark.binding import bind

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["share", "spark", "sql"]


def spark() -> "SparkSession":
    """This notebook's SparkSession: the one that it has made itself, else its own session on the warm server.

    nbflow.spark().read.parquet("data/orders").count()
    """
    from nbflow.in_notebook.spark import session

    return session.current()


def sql(text: str, /, **values: object) -> "DataFrame":
    """Runs the `text` as Spark SQL, and returns a Spark DataFrame.

    `${name}` stands for one of the `values`, else a notebook variable, else a date token. It is bound as a value, so
    it needs no escaping, and a list fits after `in`.

        nbflow.sql("select * from orders where day = '${yyyy-mm-dd-1}' and region in ${regions}", regions=["eu"])
    """
    from nbflow.in_notebook.spark import session

    query = bind(text, values)
    if query.escaped:
        session.require_escapes()
    return session.current().sql(query.text)


def share() -> None:
    """Make `SparkSession.builder.getOrCreate()` use the warm server."""
    from nbflow.in_notebook.spark import session

    session.share()
