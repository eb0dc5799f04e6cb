"""Spark Connect's private parts, in the versions that `versions.py` lists. tests/in_notebook/spark exercises them.

Spark Connect has no public way to give a session a client of one's own, or to see a client's requests and errors.
The warm server needs both: it must know what a notebook leaves on it, and its loss must be reported at once.
A notebook that builds its own session before it calls nbflow uses none of the client below.
"""

import atexit
import dataclasses
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NoReturn, cast

import grpc
from pyspark import SparkContext
from pyspark.errors import IllegalArgumentException, PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.connect.client import DefaultChannelBuilder, SparkConnectClient
from pyspark.sql.connect.proto import ExecutePlanRequest, Plan
from pyspark.sql.connect.session import SparkSession as ConnectSession

get_or_create = SparkSession.Builder.getOrCreate
"""pyspark's own, from before `replace_get_or_create`."""


class ConnectClient(SparkConnectClient):
    """Turns the client's private methods into four hooks for subclasses."""

    error_note = ""  # added to each error of the server's

    def __init__(self, channel: DefaultChannelBuilder) -> None:
        super().__init__(channel)
        self.set_retry_policies([])  # pyspark's own would call a dead server for ten minutes
        self._owner = os.getpid()
        if not hasattr(SparkConnectClient, "_on_exit"):  # before 4.2
            atexit.register(self._on_exit)

    def before_execute(self, plan: Plan) -> None:
        """Called before each query or command is sent."""

    def before_persist(self) -> None:
        """Called before a DataFrame is cached."""

    def explain(self, error: IllegalArgumentException, plan: Plan) -> Exception | None:
        """Returns a clearer error to raise in this one's place, if there is one."""
        raise NotImplementedError

    def on_loss(self, error: grpc.RpcError) -> Exception:
        """Returns the error to raise when the server has gone, or refuses the token."""
        raise NotImplementedError

    def server_version(self) -> str:
        return str(self._analyze("spark_version").spark_version)

    def disable_plan_compression(self) -> None:
        self._plan_compression_threshold, self._plan_compression_algorithm = -1, "NONE"

    def to_pandas(self, *args: Any, **kwargs: Any) -> Any:
        frame, execution = super().to_pandas(*args, **kwargs)
        frame.attrs.clear()  # pyspark puts metrics there, which make the frame's to_parquet fail
        return frame, execution

    def _handle_rpc_error(self, rpc_error: grpc.RpcError) -> NoReturn:
        if rpc_error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED):
            error = self.on_loss(rpc_error)
            self._closed = True
            raise error from None
        try:
            super()._handle_rpc_error(rpc_error)
        except PySparkException as error:
            if self.error_note:
                error._message += f"\n{self.error_note}"
            raise

    def _execute_and_fetch_as_iterator(self, req: ExecutePlanRequest, *args: Any, **kwargs: Any) -> Iterator[Any]:
        self.before_execute(req.plan)
        return self._explaining(super()._execute_and_fetch_as_iterator(req, *args, **kwargs), req.plan)

    def _explaining(self, replies: Iterator[Any], plan: Plan) -> Iterator[Any]:
        try:
            yield from replies
        except IllegalArgumentException as error:
            if clearer := self.explain(error, plan):
                raise clearer from None
            raise

    def _analyze(self, method: str, **kwargs: Any) -> Any:
        if method == "persist":
            self.before_persist()
        return super()._analyze(method, **kwargs)

    def _on_exit(self) -> None:
        """Releasing the session also frees what pyspark's own exit would, with one small request."""
        if not self.is_closed and os.getpid() == self._owner:
            self.set_retry_policies([])
            if hasattr(self, "_rpc_deadlines"):
                self._rpc_deadlines = dataclasses.replace(self._rpc_deadlines, release_session=2)
            with suppress(Exception):
                self.release_session()


class LoopbackChannel(DefaultChannelBuilder):
    """pyspark sends a token only to `localhost`, which may also mean an IPv6 port that isn't ours."""

    def __init__(self, port: int, token: str) -> None:
        super().__init__(f"sc://127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self._authorization = ("authorization", f"Bearer {token}")

    def toChannel(self) -> grpc.Channel:
        return self._insecure_channel(self.endpoint)

    def metadata(self) -> list[tuple[str, str]]:
        return [*super().metadata(), self._authorization]


def session_of(client: ConnectClient) -> ConnectSession:
    """The constructor would make a client of its own; pyspark's `newSession` goes round it in the same way."""
    session: Any = object.__new__(ConnectSession)
    session._client, session._session_id, session.release_session_on_close = client, client._session_id, True
    return cast(ConnectSession, session)


def existing_session() -> ConnectSession | None:
    return ConnectSession.getActiveSession() or ConnectSession._get_default_session()


def has_classic_context() -> bool:
    return bool(SparkContext._active_spark_context)


def make_default(session: ConnectSession) -> None:
    ConnectSession._default_session = ConnectSession._active_session.session = session
    # pyspark.sql.functions looks here to choose Connect. Programs that this one starts are not to inherit it.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    os.unsetenv("SPARK_CONNECT_MODE_ENABLED")


def options_of(builder: SparkSession.Builder) -> dict[str, Any]:
    return builder._options


def apply_options(session: ConnectSession, options: dict[str, Any]) -> None:
    ConnectSession.Builder().config(map=options)._apply_options(session)


def replace_get_or_create(function: Callable[[SparkSession.Builder], SparkSession]) -> None:
    SparkSession.Builder.getOrCreate = function  # type: ignore[method-assign, assignment]
