"""Spark from inside a notebook. pyspark is imported only once a session is asked for."""

from typing import TYPE_CHECKING

from nbflow.in_notebook.spark.binding import bind
from nbflow.in_notebook.spark.sequence import dates

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

__all__ = ["dates", "share", "spark", "sql"]


def spark() -> "SparkSession":
    """This notebook's SparkSession: the one that it has made itself, else its own session on the warm server."""
    from nbflow.in_notebook.spark import session

    return session.current()


def sql(text: str, /, **values: object) -> "DataFrame":
    """Run Spark SQL. `${name}` stands for a keyword's value, else a notebook variable, else a date token."""
    from nbflow.in_notebook.spark import session

    query = bind(text, values)
    if query.escaped:
        session.require_escapes()
    return session.current().sql(query.text)


def share() -> None:
    """Make `SparkSession.builder.getOrCreate()` use the warm server."""
    from nbflow.in_notebook.spark import session

    session.share()
