"""Spark Connect clients that fail quickly, in words that a notebook's author can act on."""

import dataclasses
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, BinaryIO, NoReturn

import grpc
from pyspark.errors import IllegalArgumentException
from pyspark.sql.connect.client import DefaultChannelBuilder, SparkConnectClient
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.proto import ExecutePlanRequest

from nbflow.in_notebook.spark import marks
from nbflow.in_notebook.spark.sequence import wrong_way
from nbflow.model.errors import NbflowError
from nbflow.spark_server.server import Mark, Server

_BOUNDARIES = re.compile(r"Illegal sequence boundaries: (-?\d+) to (-?\d+)")


class SparkClient(SparkConnectClient):
    loss: str | None = None  # why its server can't be used any more

    def __init__(self, channel: DefaultChannelBuilder) -> None:
        super().__init__(channel)
        self.set_retry_policies([])  # pyspark's own would call a dead server for ten minutes
        self.owner = os.getpid()

    def _lost(self, error: grpc.RpcError) -> str:
        raise NotImplementedError

    def _handle_rpc_error(self, rpc_error: grpc.RpcError) -> NoReturn:
        if rpc_error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.UNAUTHENTICATED):
            self.loss = self._lost(rpc_error)
            self._closed = True
            raise NbflowError(self.loss) from None
        super()._handle_rpc_error(rpc_error)

    def _execute_and_fetch_as_iterator(self, req: ExecutePlanRequest, *args: Any, **kwargs: Any) -> Iterator[Any]:
        try:
            yield from super()._execute_and_fetch_as_iterator(req, *args, **kwargs)
        except IllegalArgumentException as error:
            # Spark names the bounds of a sequence by number, whether they are dates or not.
            bounds = _BOUNDARIES.search(str(error))
            if bounds and b"interval" in req.plan.SerializeToString().lower():
                raise wrong_way(_moment(int(bounds[1])), _moment(int(bounds[2]))) from None
            raise

    def to_pandas(self, *args: Any, **kwargs: Any) -> Any:
        frame, execution = super().to_pandas(*args, **kwargs)
        frame.attrs.clear()  # pyspark puts metrics there, which make the frame's to_parquet fail
        return frame, execution

    def _on_exit(self) -> None:
        """Releasing the session also frees what pyspark's own exit would, with one small request."""
        if not self.is_closed and os.getpid() == self.owner:
            self.set_retry_policies([])
            self._rpc_deadlines = dataclasses.replace(self._rpc_deadlines, release_session=2)
            with suppress(Exception):
                self.release_session()


class RemoteClient(SparkClient):
    """For someone else's server."""

    def __init__(self, address: str) -> None:
        self._channel_builder = DefaultChannelBuilder(address)
        super().__init__(self._channel_builder)
        self._analyze("spark_version")
        # Only a server that has answered once gets time to come back: about 17 seconds.
        self.set_retry_policies([DefaultPolicy(max_retries=5)])

    def _lost(self, error: grpc.RpcError) -> str:
        return (
            f"Can't use the Spark server at {self._channel_builder.endpoint}: {error.details().rstrip('.')}."
            " Check that it runs, and the address and token in spark.remote."
        )


class WarmClient(SparkClient):
    """For our own server, which it keeps up through `use` and marks before leaving anything on it."""

    def __init__(self, server: Server, use: BinaryIO | None = None) -> None:
        self._server, self._use = server, use
        super().__init__(_Loopback(server.await_port(), server.record().token))
        # Both guard against a slow or broken network, at the price of extra requests. Without
        # reattachment the server also cancels a query as soon as its kernel is gone.
        self.disable_reattachable_execute()
        self._plan_compression_threshold, self._plan_compression_algorithm = -1, "NONE"

    def newSession(self) -> "WarmClient":
        return WarmClient(self._server, self._server.hold("users"))

    def close(self) -> None:
        super().close()
        if self._use:
            self._use.close()

    def _execute_and_fetch_as_iterator(self, req: ExecutePlanRequest, *args: Any, **kwargs: Any) -> Iterator[Any]:
        plan = req.plan
        if mark := marks.of_command(plan.command) if plan.HasField("command") else marks.of_relation(plan.root):
            self._server.mark(mark)
        return super()._execute_and_fetch_as_iterator(req, *args, **kwargs)

    def _analyze(self, method: str, **kwargs: Any) -> Any:
        if method == "persist":
            self._server.mark(Mark.CACHED)
        return super()._analyze(method, **kwargs)

    def _lost(self, error: grpc.RpcError) -> str:
        self._server.mark(Mark.SPENT)
        cause = self._server.await_end() or f"{error.details()}."
        self.close()
        return f"The Spark server has gone: {cause} The next run starts a new one."


class _Loopback(DefaultChannelBuilder):
    """pyspark sends a token only to `localhost`, which may also mean an IPv6 port that isn't ours."""

    def __init__(self, port: int, token: str) -> None:
        super().__init__(f"sc://127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self._authorization = ("authorization", f"Bearer {token}")

    def toChannel(self) -> grpc.Channel:
        return self._insecure_channel(self.endpoint)

    def metadata(self) -> list[tuple[str, str]]:
        return [*super().metadata(), self._authorization]


def _moment(number: int) -> date:
    """From Spark's days since 1970, or its microseconds, which it uses for timestamps and for steps of months."""
    if abs(number) < 3_000_000:
        return date(1970, 1, 1) + timedelta(number)
    moment = datetime.fromtimestamp(number / 1e6)
    return moment if moment.time() != time() else moment.date()
