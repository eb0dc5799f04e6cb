"""The fork server: a process that has done the slow imports once, and forks a fresh child for each task.

Each child belongs to one connection. The server answers on it with the child's process id and, later, its exit
status. When the connection closes, or the server's standard input does, the child's process group is killed: nothing
outlives its driver. No thread, event loop, ZeroMQ socket or gRPC channel may be created here.
"""

import gc
import importlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn


class ForkServer:
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._children: dict[int, socket.socket] = {}
        self._loaded: set[str] = set()
        self._named: Counter[str] = Counter()
        self._when_idle: list[str] = []  # modules that no task has asked for yet
        self._wake, self._waker = socket.socketpair()

    def load(self, names: list[str]) -> None:
        """Import each `module`, or call each `module:function`, once.

        A `?module` waits until a second task names it, and a `??module` until a third does.
        """
        for marked in names:
            name = marked.lstrip("?")
            self._named[marked] += 1
            if name in self._loaded or self._named[marked] <= marked.count("?"):
                continue
            self._loaded.add(name)
            gc.disable()
            # A module that can't be imported is reported where the task imports it.
            with suppress(Exception):
                if ":" in name:
                    _resolve(name)()
                else:
                    importlib.import_module(name)
            gc.freeze()  # or each child's collector would copy these pages
            gc.enable()

    def serve(self) -> None:
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            poller = select.poll()
            for watched in (sys.stdin, self._listener, self._wake, *self._children.values()):
                poller.register(watched, select.POLLIN)
            ready = {descriptor for descriptor, _ in poller.poll(0 if self._when_idle else None)}
            if not ready:
                self.load([self._when_idle.pop(0)])
            for pid, connection in self._children.items():
                if connection.fileno() in ready or sys.stdin.fileno() in ready:
                    kill_group(pid)
            if sys.stdin.fileno() in ready:
                return
            if self._wake.fileno() in ready:
                self._wake.recv(4096)
                self._reap()
            if self._listener.fileno() in ready:
                self._launch(self._listener.accept()[0])

    def _reap(self) -> None:
        while self._children and (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            kill_group(ended.si_pid)  # before the wait, while no other process can have this id
            _, status = os.waitpid(ended.si_pid, 0)
            with suppress(OSError, KeyError), self._children.pop(ended.si_pid) as connection:
                connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))

    def _launch(self, connection: socket.socket) -> None:
        with connection.makefile("rb") as reader:
            line = reader.readline()
        request = json.loads(line) if line.endswith(b"\n") else {}
        if "entry" not in request:
            self._when_idle += request.get("preload", [])
            connection.close()
            return
        self.load(request["preload"])
        with warnings.catch_warnings(action="ignore"):  # about the idle threads of BLAS and Arrow, which expect forks
            pid = os.fork()
        if not pid:
            self._become_child(connection, request)
        self._children[pid] = connection
        with suppress(OSError):
            connection.sendall(b"%d\n" % pid)

    def _become_child(self, connection: socket.socket, request: dict[str, Any]) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for inherited in (connection, self._listener, self._wake, self._waker, *self._children.values()):
                inherited.close()
            for target, path in enumerate((os.devnull, request["output"], request["output"])):
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
                os.dup2(descriptor, target)
                os.close(descriptor)
            os.chdir(request["folder"])
            for name in os.environ.keys() - request["variables"].keys():
                del os.environ[name]
            os.environ.update(request["variables"])
            time.tzset()
            if "numpy.random" in sys.modules:  # Python reseeds its own generator after a fork
                sys.modules["numpy.random"].seed()
            _resolve(request["entry"])(*request["arguments"])
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)


def kill_group(pid: int, number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError, PermissionError):
        try:
            os.killpg(pid, number)
        except ProcessLookupError:  # so new that it has no group yet
            os.kill(pid, number)


def execute(*command: str) -> NoReturn:
    """The entry of a child that is another program."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(command[0], command)


def _resolve(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def main() -> NoReturn:
    listener = socket.socket(fileno=int(sys.argv[1]))
    server = ForkServer(listener)
    server.load(sys.argv[2:])
    server.serve()
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)
    os._exit(0)
