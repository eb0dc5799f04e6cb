"""Sessions on nbflow's own Spark Connect clients: of the warm server, or of a remote one."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

from msgspec.structs import replace
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession
from pyspark.sql.connect.session import SparkSession as ConnectSession

from nbflow.compat import pyspark_connect as compat
from nbflow.in_notebook import scope
from nbflow.in_notebook.process.environment import changed_variables
from nbflow.in_notebook.runtime import runtime
from nbflow.in_notebook.spark.clients import RemoteClient, SparkClient, WarmClient
from nbflow.in_notebook.spark.stock import configure
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import UsedSpark
from nbflow.model.tasks import SparkUse
from nbflow.spark_server import registry, remote
from nbflow.spark_server.config import ServerConfig
from nbflow.spark_server.server import SparkServer

_client: SparkClient | None = None


def existing_session() -> SparkSession | None:
    if _client and _client.loss and (scope.item.get() or not runtime().is_interactive):
        raise NbflowError(_client.loss)  # a new session would go on without what earlier cells have set
    if compat.has_classic_context():
        return compat.get_or_create(SparkSession.Builder())  # classic and Connect sessions can't share a process
    return cast(SparkSession | None, compat.existing_session())


def open_session(options: dict[str, str]) -> SparkSession:
    global _client
    settings = runtime().settings().spark
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True  # they print each error once more, as JSON
    if address := remote(settings):
        session = compat.session_of(RemoteClient(address))
        configure(cast(SparkSession, session), settings)
    else:
        recipe = ServerConfig.of(Path.cwd(), replace(settings, conf=settings.conf | options))
        session = compat.session_of(WarmClient(*registry.join(recipe, _clear)))
        _report_use(options)
    _client = cast(SparkClient, session.client)
    compat.make_default(session)
    return cast(SparkSession, session)


def redirect_builders(current: Callable[[dict[str, str]], SparkSession]) -> None:
    """Has `SparkSession.builder.getOrCreate()` return the session that `current` gives for the builder's options."""

    def get_or_create(builder: SparkSession.Builder) -> SparkSession:
        options = compat.options_of(builder)
        if "spark.remote" in options or compat.has_classic_context():
            return compat.get_or_create(builder)
        session = current({name: value for name, value in options.items() if name != "spark.app.name"})
        compat.apply_options(cast(ConnectSession, session), options)
        return session

    compat.replace_get_or_create(get_or_create)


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
