"""This process's one SparkSession: through nbflow's own client beside a tested pyspark, else from pyspark's builder."""

import os
import threading
import warnings

from nbflow.compat.versions import is_tested
from nbflow.in_notebook.runtime import runtime
from nbflow.model.dependencies import DependencyKind
from nbflow.model.errors import NbflowError

_PANDAS_WARNING = "PySpark does not yet fully support pandas"

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", _PANDAS_WARNING)
    from pyspark.sql import SparkSession

    from nbflow.in_notebook.spark import stock

    if is_tested("pyspark"):
        from nbflow.in_notebook.spark import connect

_opening = threading.Lock()
_owner: int | None = None  # the process that first asked for a session


def current(options: dict[str, str] | None = None) -> SparkSession:
    """`options` are a builder's: they go over the project's settings if a session has to be opened."""
    global _owner
    runtime().depends_on(DependencyKind.UNSEEN_READS, "it uses Spark")
    if _owner is None:
        _owner = os.getpid()
        warnings.filterwarnings("ignore", _PANDAS_WARNING)
    if _owner != os.getpid():
        raise NbflowError(
            "Spark can't be used in a process forked after its first use. Use threads, as nbflow.loop does,"
            ' or multiprocessing.get_context("spawn").'
        )
    with _opening:
        if not is_tested("pyspark"):
            return stock.existing_session() or stock.open_session()
        if session := connect.existing_session():
            return session
        session = connect.open_session(options or {})
        share()  # from here on a builder could make no classic session
        return session


def share() -> None:
    if is_tested("pyspark"):
        connect.redirect_builders(current)


def require_escapes() -> None:
    if current().conf.get("spark.sql.parser.escapedStringLiterals") == "true":
        raise NbflowError(
            "A value holds a quote, a backslash or a $, which SQL can't carry while"
            " spark.sql.parser.escapedStringLiterals is on. Turn that setting off."
        )
