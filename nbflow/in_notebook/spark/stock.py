"""Sessions made through pyspark's public API alone, which suits any version."""

import atexit
import os
import shlex
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

import pyspark
from pyspark.errors import PySparkException, PySparkRuntimeError
from pyspark.sql import SparkSession

from nbflow.compat.versions import minor
from nbflow.in_notebook.runtime import runtime
from nbflow.model.errors import NbflowError
from nbflow.model.settings import SparkSettings
from nbflow.spark_server import remote
from nbflow.spark_server.config import ServerConfig, master_hint, properties, spelled

_CONNECT_PORT = 15002


def existing_session() -> SparkSession | None:
    connect = sys.modules.get("pyspark.sql.connect.session")
    for kind in [SparkSession, connect.SparkSession] if connect else [SparkSession]:
        with suppress(PySparkRuntimeError):
            return kind.active()
    return None


def open_session() -> SparkSession:
    settings = runtime().settings().spark
    address = remote(settings)
    session = _open_remote(address) if address else _open_classic(settings)
    configure(session, settings)
    return session


def configure(session: SparkSession, settings: SparkSettings) -> None:
    """Sets `spark.conf` on a session, but for what is fixed at its start, such as `spark.driver.memory`."""
    for name, value in spelled(settings).items():
        try:
            session.conf.set(name, value)
        except PySparkException as error:
            if "Cannot modify the value" not in str(error):
                raise


def mismatch(server_version: str) -> str:
    """Returns a sentence that names both versions if a server's is not pyspark's, else ""."""
    theirs = minor(server_version)
    if theirs == minor(pyspark.__version__):
        return ""
    return (
        f"The server runs Spark {server_version}, and this is pyspark {pyspark.__version__}."
        f" To match it, install 'pyspark[connect]=={'.'.join(map(str, theirs))}.*'."
    )


def _open_remote(address: str) -> SparkSession:
    _check_reachable(address)
    session = SparkSession.Builder().remote(address).getOrCreate()
    if minor(version := session.version) < minor(pyspark.__version__):
        session.stop()
        raise NbflowError(f"The Spark server is older than its client. {mismatch(version)}")
    return session


def _check_reachable(address: str) -> None:
    """pyspark would call a dead server for ten minutes."""
    url = urlsplit(address)
    if url.scheme != "sc" or os.environ.keys() & {"grpc_proxy", "https_proxy", "http_proxy"}:
        return
    host, port = url.hostname, url.port or _CONNECT_PORT
    try:
        socket.create_connection((host, port), timeout=20).close()
    except OSError as error:
        raise NbflowError(
            f"Can't use the Spark server at {host}:{port}: {error.strerror or error}."
            " Check that it runs, and the address in spark.remote."
        ) from None


def _open_classic(settings: SparkSettings) -> SparkSession:
    config = ServerConfig.of(Path.cwd(), settings, for_connect=False)
    defaults = config.conf_folder() / "spark-defaults.conf"
    # In a file, since a builder puts its options on Java's command line, where anyone can read a password.
    with NamedTemporaryFile() as file:
        file.write(defaults.read_bytes() + b"\n" if defaults.exists() else b"")  # Spark reads only one file
        file.write(properties(config.conf))
        file.flush()
        others = os.environ.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")
        arguments = f"--properties-file {shlex.quote(file.name)} {others}"
        with _variables(config.environment() | {"PYSPARK_SUBMIT_ARGS": arguments}):
            try:
                session = SparkSession.Builder().getOrCreate()
            except Exception as error:
                cause = " ".join(str(error).partition("\n\tat ")[0].split()).rstrip(".")
                raise NbflowError(f"Spark did not start: {cause}.{master_hint(config.conf['spark.master'])}") from error
    atexit.register(_stop, session)
    return session


def _stop(session: SparkSession) -> None:
    """Has Spark remove its scratch files and leave its cluster, before its Java is killed."""
    with suppress(Exception):
        session.stop()


@contextmanager
def _variables(wanted: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for the block alone, so that subtasks don't take them for the notebook's own."""
    before = {name: os.environ.get(name) for name, value in wanted.items() if os.environ.get(name) != value}
    os.environ.update({name: wanted[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
