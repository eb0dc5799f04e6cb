"""This process's connection to its driver."""

import itertools
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.model.protocol import ADDRESS_VARIABLE, DriverReply, Hello, Request, TaskContext

_GONE = "The nbflow driver has gone. By hand, restart the kernel; otherwise use `nbflow resume`."


class ProjectCopy(msgspec.Struct, frozen=True):
    """On a Dask worker or in a pod, a task runs in a copy of the project."""

    copy: str
    project: str  # on the driver's machine

    def announce(self, address: str) -> None:
        """Writes this record beside the socket that the task will connect to, for `find` to read."""
        Path(f"{address}.home").write_bytes(msgspec.json.encode(self))

    @classmethod
    def find(cls) -> "ProjectCopy | None":
        """Returns this task's copy, or None on the driver's own machine."""
        return _announced_copy(os.environ[ADDRESS_VARIABLE]) if ADDRESS_VARIABLE in os.environ else None

    def path(self, path: str) -> str | None:
        """Translates an absolute path in either folder into the project's. Returns None for any other."""
        for root in (self.copy, self.project):
            if Path(path).is_relative_to(root):
                return str(self.project / Path(path).relative_to(root))
        return None

    def in_copy(self, path: str) -> str:
        return os.path.normpath(Path(self.copy, os.path.relpath(path, self.project)))


@cache
def _announced_copy(address: str) -> ProjectCopy | None:
    with suppress(FileNotFoundError):
        return msgspec.json.decode(Path(f"{address}.home").read_bytes(), type=ProjectCopy)
    return None


class RemoteSave(msgspec.Struct, frozen=True, tag=True):
    """From a copy: write rows in the project itself. Answered with the receipts once they are safe."""

    destination: bytes  # the Destination and the ledger's refusal, as JSON
    rows: bytes  # from Rows.serialize
    one_file: bool


class DriverConnection:
    """Safe to share between threads."""

    def __init__(self, connection: socket.socket, task: str) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._numbers = itertools.count(1)
        self._waiting: dict[int, Callable[[DriverReply], None]] = {}
        self._open = True
        self._held_back = b""
        threading.Thread(target=self._receive, name="nbflow-link", daemon=True).start()
        self.task_context = msgspec.convert(self.ask(Hello(task)), TaskContext)

    def tell(self, request: Request) -> None:
        """Once this returns, the message reaches the driver even if this process is killed."""
        self._send(0, request)

    def tell_with_next(self, request: Request) -> None:
        """Holds the message back until the next one is sent, which spares both sides a system call."""
        line = msgspec.json.encode((0, request)) + b"\n"
        with self._sending:
            self._held_back += line

    def submit(self, request: Request | RemoteSave) -> Future[Any]:
        answer: Future[Any] = Future()

        def settle(reply: DriverReply) -> None:
            if reply.error is None:
                answer.set_result(reply.value)
            else:
                answer.set_exception(NbflowError(reply.error))

        self._send_question(request, settle)
        return answer

    def ask(self, request: Request | RemoteSave) -> Any:
        replies: SimpleQueue[DriverReply] = SimpleQueue()  # far quicker to wait for than a Future
        self._send_question(request, replies.put)
        reply = replies.get()
        if reply.error is not None:
            raise NbflowError(reply.error)
        return reply.value

    def close(self) -> None:
        self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def _send_question(self, request: Request | RemoteSave, on_reply: Callable[[DriverReply], None]) -> None:
        number = next(self._numbers)
        self._waiting[number] = on_reply
        self._send(number, request)

    def _send(self, number: int, request: Request | RemoteSave) -> None:
        line = msgspec.json.encode((number, request)) + b"\n"
        with self._sending:
            if not self._open:
                raise NbflowError(_GONE)
            lines, self._held_back = self._held_back + line, b""
            self._connection.sendall(lines)

    def _receive(self) -> None:
        try:
            for line in self._connection.makefile("rb"):
                reply = msgspec.json.decode(line, type=DriverReply)
                self._waiting.pop(reply.number)(reply)
        finally:
            with self._sending:
                self._open = False
            for number, on_reply in list(self._waiting.items()):
                on_reply(DriverReply(number, error=_GONE))
