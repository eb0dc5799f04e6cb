"""A running kernel: forked when it would be this Python's own, otherwise started from its kernelspec."""

import asyncio
import inspect
import os
import secrets
import sys
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from pathlib import Path
from queue import Empty
from string import Template
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

from jupyter_client.connect import write_connection_file
from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, KernelSpec, KernelSpecManager
from jupyter_core.paths import jupyter_path

from nbflow.engine import preload
from nbflow.engine.kernel_client import KernelClient
from nbflow.engine.launcher import Launcher
from nbflow.engine.processes import GRACE, Entry, Process, abandon, server_with, spawn
from nbflow.in_notebook.process import task_hooks
from nbflow.in_notebook.process.environment import Changes, apply_changes
from nbflow.model.errors import NbflowError, last_line, suggestion

T = TypeVar("T")

START_TIMEOUT = 60.0
SILENCE = 20.0
"""ipykernel's heartbeat needs no interpreter lock, so even a busy one answers within this many seconds."""

_PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
_MAIN = "nbflow.in_notebook.process.kernel_main:main"
_LAUNCHER = ("-m", "ipykernel_launcher", "-f", "{connection_file}")
_own_language: dict[str, Any] = {}  # as the first forked kernel described it


class KernelDied(NbflowError):
    pass


class Spec(NamedTuple):
    command: tuple[str, ...]
    variables: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of_python(cls, interpreter: str) -> "Spec":
        return cls((interpreter, *_LAUNCHER))

    @property
    def is_ipykernel(self) -> bool:
        return "ipykernel_launcher" in self.command

    def expanded(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Its variables, with each `${NAME}` in them filled in."""
        return {name: Template(value).safe_substitute(environment) for name, value in self.variables}


OWN_SPEC = Spec.of_python(sys.executable)


@cache
def find_spec(name: str) -> Spec:
    # The usual folders. Left to find them itself, it would import IPython.
    ipython = Path(os.environ.get("IPYTHONDIR") or "~/.ipython").expanduser()
    folders = [*jupyter_path("kernels"), str(ipython / "kernels")]
    # Asked about the native kernel, it would import ipykernel, and with some versions a debugger.
    specs = KernelSpecManager(kernel_dirs=folders, ensure_native_kernel=False).find_kernel_specs()
    if name.lower() not in specs:
        if name.lower() == NATIVE_KERNEL_NAME:
            return OWN_SPEC
        raise NbflowError(
            f"This machine has no Jupyter kernel {name!r}.{suggestion(name, sorted({NATIVE_KERNEL_NAME, *specs}))}"
            " Install it, or pick another in the notebook."
        )
    found = KernelSpec.from_resource_dir(specs[name.lower()])
    program, *arguments = (
        part.replace("{resource_dir}", found.resource_dir).replace("{prefix}", sys.prefix) for part in found.argv
    )
    arguments = [argument for argument in arguments if argument != "-Xfrozen_modules=off"]
    return Spec((sys.executable if _is_this_python(program) else program, *arguments), tuple(found.env.items()))


def _is_this_python(program: str) -> bool:
    major, minor = sys.version_info[:2]
    if program in ("python", f"python{major}", f"python{major}.{minor}"):  # as Jupyter reads these names
        return True
    path, own = Path(program), Path(sys.executable)
    return path.parent == own.parent and path.resolve() == own.resolve()


class Kernel:
    def __init__(self, process: Process, client: KernelClient, is_ipykernel: bool) -> None:
        self._is_ipykernel = is_ipykernel
        self.process = process
        self.client = client
        self.language_info: dict[str, Any] = {}
        self.silent = asyncio.ensure_future(self._wait_for_silence())

    async def watch(self, work: Awaitable[T]) -> T:
        """Await work that needs the kernel. If cancelled, interrupt it and give its `finally` blocks a moment."""
        doing = asyncio.ensure_future(work)
        outcomes: list[asyncio.Future[Any]] = [doing, self.process.ended, self.silent]
        try:
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
            if not doing.done():
                await asyncio.wait([doing], timeout=0.05)  # for the last that it printed
            if doing.done():
                return doing.result()
            if self.process.ended.done():
                raise KernelDied(f"The kernel {self.process.describe_exit()}.")
            raise KernelDied(f"The kernel gave no sign of life for {SILENCE:.0f}s.")
        except asyncio.CancelledError:
            self.process.interrupt()
            if self.language_info:  # one that has not started has nothing to finish
                await asyncio.wait(outcomes, timeout=GRACE, return_when=asyncio.FIRST_COMPLETED)
            raise
        finally:
            abandon(doing)

    async def wait_for_ready(self, known: dict[str, Any] | None) -> None:
        """Waits until a published message arrives, since all are lost until the subscription is up.

        A kernel whose language is `known` is one of our own, and nearly always welcomes a subscriber unasked.
        """
        if known:
            with suppress(Empty):
                await self.client.iopub_channel.get_msg(timeout=0.5)
                self.language_info = known
        while not self.language_info:
            self.client.shell_channel.request("kernel_info_request")
            reply = await self.client.shell_channel.get_msg()
            with suppress(Empty):
                await self.client.iopub_channel.get_msg(timeout=0.1)
                self.language_info = reply["content"].get("language_info") or {"name": "unknown"}

    async def finish_background_work(self) -> tuple[str, list[str]]:
        """Wait for what the notebook has left in pools and threads. Returns an error or "", and warnings."""
        if not self._is_ipykernel:
            return "", []
        shell = self.client.shell_channel
        request = self.client.execute("__import__('IPython').get_ipython().finish_background_work()", silent=True)
        reply = await shell.get_msg()
        while reply["parent_header"].get("msg_id") != request:
            reply = await shell.get_msg()
        if reply["content"]["status"] == "aborted":  # as requests are, for a moment after a cell's `sys.exit()`
            return await self.finish_background_work()
        for payload in reply["content"].get("payload", ()):
            if payload["source"] == "nbflow.background":
                return payload["error"], payload["warnings"]
        cause = reply["content"].get("evalue")
        return "", [f"nbflow could not wait for the notebook's threads: {cause}."]

    async def _wait_for_silence(self) -> None:
        if not self._is_ipykernel:  # others, such as IRkernel, give no heartbeat while they are busy
            await asyncio.Event().wait()
        await asyncio.sleep(2)
        heart, missed = self.client.open("hb"), 0
        while missed < SILENCE:
            heart.socket.send_multipart([b"", b"ping"])
            await asyncio.sleep(1)
            if self.language_info:  # until it has started, it may be silent
                missed += 1
            while heart.readable():
                heart.socket.recv_multipart()
                missed = 0


@asynccontextmanager
async def start_kernel(
    launcher: Launcher, spec: Spec, code: str, *, folder: Path, variables: Mapping[str, str], changes: Changes
) -> AsyncIterator[Kernel]:
    """Starts a kernel for the block. `code`, which it is going to run, decides what is imported before the fork."""
    forked = preload.FORKS_KERNELS and preload.can_fork(changes) and spec == OWN_SPEC
    with TemporaryDirectory(dir=launcher.folder, ignore_cleanup_errors=True) as home:
        connection: Any = {"transport": "ipc", "ip": f"{home}/k", "key": b"", **_PORTS}
        if forked:
            entry = Entry(_MAIN, [connection["ip"]], server_with(launcher, preload.choose(code, folder), changes))
        else:
            if not spec.is_ipykernel:  # not every kernel can use socket files
                connection = {"ip": "127.0.0.1", "key": secrets.token_hex().encode()}
            file, connection = write_connection_file(f"{home}/connection.json", **connection)
            entry = Entry.of_program([part.replace("{connection_file}", file) for part in spec.command])
            variables = spec.expanded(apply_changes(os.environ, changes)) | dict(variables)
        async with spawn(launcher, entry, folder=folder, variables=variables, changes=changes) as process:
            kernel = Kernel(process, KernelClient(connection), spec.is_ipykernel)
            try:
                await _await_start(kernel, forked)
                if spec.is_ipykernel and not forked:
                    kernel.client.execute(_startup_code(), silent=True)
                yield kernel
            finally:
                await _stop(kernel, forked)


@cache
def _startup_code() -> str:
    source = inspect.getsource(task_hooks) + "\ninstall(shell)"
    return f"exec({source!r}, {{'shell': get_ipython()}})"


async def _await_start(kernel: Kernel, forked: bool) -> None:
    try:
        await kernel.watch(asyncio.wait_for(kernel.wait_for_ready(_own_language if forked else None), START_TIMEOUT))
    except (KernelDied, TimeoutError) as error:
        printed = last_line(kernel.process.output.read_text(errors="replace"))
        cause = str(error) or f"It gave no answer in {START_TIMEOUT:.0f}s."
        raise KernelDied(f"The kernel did not start. {cause} {printed}".strip()) from None
    if forked:
        _own_language.update(kernel.language_info)
    kernel.process.output.unlink()  # from here on it would only echo, unmasked, what the notebook prints


async def _stop(kernel: Kernel, forked: bool) -> None:
    """Asks a live kernel to exit, so that files left open are written out."""
    client = kernel.client
    try:
        if kernel.language_info and not (kernel.process.ended.done() or kernel.silent.done()):
            if forked:
                client.shell_channel.request("exit_request")
            else:
                client.open("control").request("shutdown_request", restart=False)
            cancelled = (task := asyncio.current_task()) and task.cancelling()
            await asyncio.wait([kernel.process.ended], timeout=1 if cancelled else GRACE)
    finally:
        kernel.silent.cancel()
        client.close()
