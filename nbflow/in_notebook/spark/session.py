"""This process's one SparkSession."""

import os
import threading
import warnings
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from nbflow.in_notebook import scope
from nbflow.in_notebook.runtime import runtime
from nbflow.model.errors import NbflowError
from nbflow.spark_server import registry, remote
from nbflow.spark_server.recipe import Recipe, spelled
from nbflow.spark_server.server import Server

_PANDAS_WARNING = "PySpark does not yet fully support pandas"

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", _PANDAS_WARNING)
    from pyspark import SparkContext
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    from nbflow.in_notebook.spark.clients import RemoteClient, SparkClient, WarmClient

_opening = threading.Lock()
_client: SparkClient | None = None
_get_or_create = SparkSession.Builder.getOrCreate


def current(options: dict[str, str] | None = None) -> SparkSession:
    """`options` are a builder's: they go over the project's settings if a session has to be opened."""
    if _client and _client.owner != os.getpid():
        raise NbflowError(
            "Spark can't be used in a process forked after its first use. Use threads, as nbflow.loop does,"
            ' or multiprocessing.get_context("spawn").'
        )
    if _client and _client.loss and (scope.item.get() or not runtime().is_interactive):
        raise NbflowError(_client.loss)  # a new session would go on without what earlier cells have set
    with _opening:
        if SparkContext._active_spark_context:
            return _get_or_create(SparkSession.Builder())  # classic and Connect sessions can't share a process
        session = ConnectSession.getActiveSession() or ConnectSession._get_default_session() or _open(options or {})
        return cast(SparkSession, session)


def share() -> None:
    def get_or_create(builder: SparkSession.Builder) -> SparkSession:
        if "spark.remote" in builder._options or SparkContext._active_spark_context:
            return _get_or_create(builder)
        options = {name: value for name, value in builder._options.items() if name != "spark.app.name"}
        session = current(options)
        ConnectSession.Builder().config(map=builder._options)._apply_options(cast(ConnectSession, session))
        return session

    SparkSession.Builder.getOrCreate = get_or_create  # type: ignore[method-assign, assignment]


def require_escapes() -> None:
    if current().conf.get("spark.sql.parser.escapedStringLiterals") == "true":
        raise NbflowError(
            "A value holds a quote, a backslash or a $, which SQL can't carry while"
            " spark.sql.parser.escapedStringLiterals is on. Turn that setting off."
        )


def _open(options: dict[str, str]) -> ConnectSession:
    global _client
    settings = runtime().settings().spark
    warnings.filterwarnings("ignore", _PANDAS_WARNING)
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True  # they print each error once more, as JSON
    if address := remote(settings):
        session = _wrap(RemoteClient(address))
        for name, value in spelled(settings).items():
            session.conf.set(name, value)
    else:
        recipe = Recipe.of(Path.cwd(), replace(settings, conf=settings.conf | options))
        session = _wrap(WarmClient(*registry.join(recipe, _clear)))
    _client = cast(SparkClient, session.client)
    ConnectSession._default_session = ConnectSession._active_session.session = session
    # pyspark.sql.functions looks here to choose Connect. Programs that this one starts are not to inherit it.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    os.unsetenv("SPARK_CONNECT_MODE_ENABLED")
    share()  # from here on a builder could make no classic session
    return session


def _wrap(client: SparkClient) -> ConnectSession:
    """The constructor would make a client of its own; pyspark's `newSession` goes round it in the same way."""
    session: Any = object.__new__(ConnectSession)
    session._client, session._session_id, session.release_session_on_close = client, client._session_id, True
    return cast(ConnectSession, session)


def _clear(server: Server) -> None:
    session = _wrap(WarmClient(server))
    session.catalog.clearCache()
    views = session.conf.get("spark.sql.globalTempDatabase")
    for view in session.sql("show views in identifier(?)", [views]).collect():
        session.catalog.dropGlobalTempView(view.viewName)
    session.stop()
