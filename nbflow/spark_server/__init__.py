"""The warm Spark Connect server that notebooks share. Nothing here imports pyspark."""

import os
from contextlib import suppress
from pathlib import Path

from nbflow.compat.versions import is_tested
from nbflow.model.errors import NbflowError
from nbflow.model.settings import SparkSettings

# All that a kernel's first query would import.
CLIENT_MODULES = ("nbflow.in_notebook.spark", "nbflow.in_notebook.spark.session", "grpc._channel")


def remote(settings: SparkSettings) -> str | None:
    """The address of someone else's server, if one is to be used."""
    return settings.remote or os.environ.get("SPARK_REMOTE")


def uses_warm_server(settings: SparkSettings) -> bool:
    return is_tested("pyspark") and not remote(settings)


def prestart(folder: Path, settings: SparkSettings) -> None:
    """Begin to start the server that a notebook in `folder` will ask for. That notebook reports any problem."""
    from nbflow.spark_server.config import ServerConfig
    from nbflow.spark_server.registry import provide

    if uses_warm_server(settings):
        with suppress(NbflowError, OSError):
            provide(ServerConfig.of(folder, settings))
