"""Spark Connect clients that fail quickly, in words that a notebook's author can act on."""

import re
from datetime import date, datetime, time, timedelta
from typing import BinaryIO

import grpc
from pyspark.errors import IllegalArgumentException
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.client.retries import DefaultPolicy
from pyspark.sql.connect.proto import Plan

from nbflow.compat.pyspark_connect import ConnectClient, LoopbackChannel
from nbflow.in_notebook.dates import wrong_way
from nbflow.in_notebook.spark import marks
from nbflow.in_notebook.spark.stock import mismatch
from nbflow.model.errors import NbflowError
from nbflow.spark_server.server import Mark, SparkServer

_BOUNDARIES = re.compile(r"Illegal sequence boundaries: (-?\d+) to (-?\d+)")


class SparkClient(ConnectClient):
    loss: str | None = None  # why its server can't be used any more

    def explain(self, error: IllegalArgumentException, plan: Plan) -> Exception | None:
        # Spark names the bounds of a sequence by number, whether they are dates or not.
        bounds = _BOUNDARIES.search(str(error))
        if bounds and b"interval" in plan.SerializeToString().lower():
            return wrong_way(_moment(int(bounds[1])), _moment(int(bounds[2])))
        return None

    def on_loss(self, error: grpc.RpcError) -> Exception:
        self.loss = self.describe_loss(error)
        return NbflowError(self.loss)

    def describe_loss(self, error: grpc.RpcError) -> str:
        raise NotImplementedError


class RemoteClient(SparkClient):
    """A client of someone else's server."""

    def __init__(self, address: str) -> None:
        self._channel_builder = DefaultChannelBuilder(address)
        super().__init__(self._channel_builder)
        self.error_note = mismatch(self.server_version())
        # Only a server that has answered once gets time to come back: about 17 seconds.
        self.set_retry_policies([DefaultPolicy(max_retries=5)])

    def describe_loss(self, error: grpc.RpcError) -> str:
        return (
            f"Can't use the Spark server at {self._channel_builder.endpoint}: {error.details().rstrip('.')}."
            " Check that it runs, and the address and token in spark.remote."
        )


class WarmClient(SparkClient):
    """A client of our own server. It keeps the server up by holding `use`, and marks it before leaving state on it."""

    def __init__(self, server: SparkServer, use: BinaryIO | None = None) -> None:
        self._server, self._use = server, use
        super().__init__(LoopbackChannel(server.await_port(), server.record().token))
        # Both guard against a slow or broken network, at the price of extra requests. Without
        # reattachment the server also cancels a query as soon as its kernel is gone.
        self.disable_reattachable_execute()
        self.disable_plan_compression()

    def newSession(self) -> "WarmClient":
        return WarmClient(self._server, self._server.hold("users"))

    def close(self) -> None:
        super().close()
        if self._use:
            self._use.close()

    def before_execute(self, plan: Plan) -> None:
        if mark := marks.of_command(plan.command) if plan.HasField("command") else marks.of_relation(plan.root):
            self._server.mark(mark)

    def before_persist(self) -> None:
        self._server.mark(Mark.CACHED)

    def describe_loss(self, error: grpc.RpcError) -> str:
        self._server.mark(Mark.SPENT)
        cause = self._server.await_end() or f"{error.details()}."
        self.close()
        return f"The Spark server has gone: {cause} The next run starts a new one."


def _moment(number: int) -> date:
    """From Spark's days since 1970, or its microseconds, which it uses for timestamps and for steps of months."""
    if abs(number) < 3_000_000:
        return date(1970, 1, 1) + timedelta(number)
    moment = datetime.fromtimestamp(number / 1e6)
    return moment if moment.time() != time() else moment.date()
