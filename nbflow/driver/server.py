"""The driver's end of the protocol: reads requests, and writes their answers."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from nbflow.driver.run_state import RunState
from nbflow.model.errors import NbflowError, describe
from nbflow.model.protocol import DriverReply, Hello, Request

_decode = msgspec.json.Decoder(tuple[int, Request]).decode


class TaskConnection(asyncio.Protocol):
    def __init__(self, state: RunState, answer: Callable[[Request], Any]) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._state = state
        self._answer = answer
        self._partial: list[bytes] = []

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        if not self.closed.done():
            self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            lines, self._partial = b"".join([*self._partial, whole]).split(b"\n"), []
            for line in lines:
                self._handle(*_decode(line))
        self._partial.append(rest)

    def _handle(self, number: int, request: Request) -> None:
        if isinstance(request, Hello):
            self._state.connections[request.task].add(self.closed)
        self._reply(number, lambda: self._answer(request))

    def _reply(self, number: int, answer: Callable[[], Any]) -> None:
        try:
            value = answer()
            if isinstance(value, asyncio.Task):
                value.add_done_callback(lambda done: self._reply(number, done.result))
                return
            reply = DriverReply(number, value) if number else None
        except asyncio.CancelledError:
            reply = DriverReply(number, error="The subtask was cancelled.")
        except Exception as error:
            if not isinstance(error, NbflowError | OSError):
                asyncio.get_running_loop().call_exception_handler({"message": "A request failed", "exception": error})
            reply = DriverReply(number, error=describe(error))
        if number and not self._transport.is_closing():
            self._transport.write(msgspec.json.encode(reply) + b"\n")
