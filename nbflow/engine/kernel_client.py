"""The Jupyter protocol from the driver's side: what nbclient needs of a kernel client, at less cost a message."""

import asyncio
import json
from functools import cache
from hmac import compare_digest
from queue import Empty
from typing import Any

import zmq
from jupyter_client.session import DELIM, Session

_PARTS = ("header", "parent_header", "metadata", "content")
_EVENTS, _READABLE, _AT_ONCE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK)


@cache
def _context() -> "zmq.Context[Any]":
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, 1 << 14)
    # Connect as soon as a new kernel listens, and never drop what it publishes.
    context.sockopts.update({zmq.RECONNECT_IVL: 2, zmq.RECONNECT_IVL_MAX: 0, zmq.RCVHWM: 0, zmq.LINGER: 0})
    return context


@cache
def _unsigned() -> Session:
    return Session(key=b"")


class KernelChannel:
    def __init__(self, session: Session, kind: int, address: str) -> None:
        self.socket = _context().socket(kind)
        self.socket.connect(address)
        self._session = session
        self._has_message = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self.socket.fileno(), self.readable)

    def readable(self) -> bool:
        """Whether a message waits. Call it after each use of the socket, which may consume ZeroMQ's one signal."""
        if readable := bool(self.socket.get(_EVENTS) & _READABLE):
            self._has_message.set()
        return readable

    def send(self, message: dict[str, Any]) -> None:
        self.socket.send_multipart(self._session.serialize(message))
        self.readable()

    def request(self, kind: str, **content: Any) -> str:
        self.send(message := self._session.msg(kind, content))
        return str(message["msg_id"])

    async def get_msg(self, timeout: float | None = None) -> dict[str, Any]:
        try:
            async with asyncio.timeout(timeout):
                await asyncio.sleep(0)  # a kernel that floods must not starve the rest of the run
                while not self.readable():
                    self._has_message.clear()
                    await self._has_message.wait()
        except TimeoutError:
            raise Empty from None
        received: list[bytes] = self.socket.recv_multipart(_AT_ONCE)
        signature, *frames = received[received.index(DELIM) + 1 :]
        if not compare_digest(signature, self._session.sign(frames[:4])):
            return await self.get_msg(timeout)
        parts = (json.loads(frame.decode(errors="replace")) for frame in frames[:4])
        message = dict(zip(_PARTS, parts, strict=True))
        return message | {"msg_type": message["header"]["msg_type"], "buffers": frames[4:]}

    def close(self) -> None:
        self._loop.remove_reader(self.socket.fileno())
        self.socket.close()


class KernelClient:
    def __init__(self, connection: dict[str, Any]) -> None:
        self._connection = connection
        self._channels: list[KernelChannel] = []
        key = connection["key"]
        self.session = Session(key=key.encode() if isinstance(key, str) else key) if key else _unsigned()
        self.shell_channel = self.open("shell", zmq.DEALER)
        self.iopub_channel = self.open("iopub", zmq.SUB)
        self.iopub_channel.socket.subscribe(b"")

    def open(self, name: str, kind: int = zmq.DEALER) -> KernelChannel:
        transport, host, port = (self._connection[part] for part in ("transport", "ip", f"{name}_port"))
        separator = "-" if transport == "ipc" else ":"
        self._channels.append(KernelChannel(self.session, kind, f"{transport}://{host}{separator}{port}"))
        return self._channels[-1]

    def execute(self, code: str, silent: bool = False, store_history: bool = True, stop_on_error: bool = True) -> str:
        options = {"silent": silent, "store_history": store_history and not silent, "stop_on_error": stop_on_error}
        unused = {"user_expressions": {}, "allow_stdin": False}
        return self.shell_channel.request("execute_request", code=code, **options, **unused)

    def is_alive(self) -> bool:
        return not self.shell_channel.socket.closed

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
