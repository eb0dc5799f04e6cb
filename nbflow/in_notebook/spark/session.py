"""This process's one SparkSession."""

import os
import threading
import warnings
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from nbflow.in_notebook import scope
from nbflow.in_notebook.process.environment import changed_variables
from nbflow.in_notebook.runtime import runtime
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import UsedSpark
from nbflow.model.tasks import SparkUse
from nbflow.spark_server import registry, remote
from nbflow.spark_server.config import ServerConfig, spelled
from nbflow.spark_server.server import SparkServer

_PANDAS_WARNING = "PySpark does not yet fully support pandas"

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", _PANDAS_WARNING)
    from pyspark.logger import PySparkLogger
    from pyspark.sql import SparkSession
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    from nbflow.compat import pyspark as compat
    from nbflow.in_notebook.spark.clients import RemoteClient, SparkClient, WarmClient

_opening = threading.Lock()
_client: SparkClient | None = None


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
        if compat.has_classic_context():
            return compat.get_or_create(SparkSession.Builder())  # classic and Connect sessions can't share a process
        session = compat.existing_session() or _open(options or {})
        return cast(SparkSession, session)


def share() -> None:
    def get_or_create(builder: SparkSession.Builder) -> SparkSession:
        options = compat.options_of(builder)
        if "spark.remote" in options or compat.has_classic_context():
            return compat.get_or_create(builder)
        session = current({name: value for name, value in options.items() if name != "spark.app.name"})
        compat.apply_options(cast(ConnectSession, session), options)
        return session

    compat.replace_get_or_create(get_or_create)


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
        session = compat.session_of(RemoteClient(address))
        for name, value in spelled(settings).items():
            session.conf.set(name, value)
    else:
        recipe = ServerConfig.of(Path.cwd(), replace(settings, conf=settings.conf | options))
        session = compat.session_of(WarmClient(*registry.join(recipe, _clear)))
        _report_use(options)
    _client = cast(SparkClient, session.client)
    compat.make_default(session)
    share()  # from here on a builder could make no classic session
    return session


def _report_use(options: dict[str, str]) -> None:
    if not runtime().is_interactive:
        use = SparkUse(str(Path.cwd()), {name: str(value) for name, value in options.items()}, changed_variables())
        runtime().connection().tell(UsedSpark(runtime().task_id(), use))


def _clear(server: SparkServer) -> None:
    session = compat.session_of(WarmClient(server))
    session.catalog.clearCache()
    views = session.conf.get("spark.sql.globalTempDatabase")
    for view in session.sql("show views in identifier(?)", [views]).collect():
        session.catalog.dropGlobalTempView(view.viewName)
    session.stop()
