"""A fork server's child, as its driver sees it."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nbflow.engine.forkserver import kill_group
from nbflow.engine.launcher import Launcher, request
from nbflow.engine.preload import KERNEL, TASK_MAIN, Preload
from nbflow.in_notebook.process.environment import BASELINE_VARIABLE, Changes, apply_changes, checksums
from nbflow.model.errors import NbflowError

GRACE = 5.0
"""Seconds that `finally` blocks and exit handlers get before a kill."""


class Entry(NamedTuple):
    """What a fresh process runs, and the fork server that it comes from."""

    function: str  # as `module:function`
    arguments: Sequence[str]
    preload: Preload

    @classmethod
    def of_program(cls, command: Sequence[str]) -> "Entry":
        return cls("nbflow.engine.forkserver:execute", command, Preload("programs", ()))


class Process:
    def __init__(self, pid: int, output: Path, reader: asyncio.StreamReader) -> None:
        self.pid = pid
        self.output = output  # its standard output and error
        self.ended = asyncio.ensure_future(self._wait(reader))

    async def _wait(self, reader: asyncio.StreamReader) -> int:
        if status := await reader.readline():
            return int(status)
        kill_group(self.pid)  # its server, which would have killed it, is gone
        return -signal.SIGKILL

    def interrupt(self) -> None:
        if not self.ended.done():
            kill_group(self.pid, signal.SIGINT)

    def describe_exit(self) -> str:
        """Returns how the process ended, to finish the sentence "The kernel ..."."""
        status = self.ended.result()
        if status >= 0:
            return f"exited with status {status}"
        hint = " The system does this when memory runs out." if status == -signal.SIGKILL else ""
        return f"was killed by signal {-status} ({signal.Signals(-status).name}).{hint}".removesuffix(".")


def task_environment(variables: Mapping[str, str], changes: Changes) -> dict[str, str]:
    """The driver's environment, then the caller's `changes`, then the `variables` of the task and its interpreter."""
    environment = apply_changes(os.environ, changes) | dict(variables)
    for name in variables.keys() & changes.keys() & {"PATH", "PYTHONPATH"}:
        # An interpreter puts its folder before the driver's search path, and so before the caller's.
        own = variables[name].removesuffix(os.environ.get(name, "")).rstrip(os.pathsep)
        environment[name] = os.pathsep.join(filter(None, [own, changes[name]]))
    return environment | {BASELINE_VARIABLE: checksums({**os.environ, **variables})}


def server_with(launcher: Launcher, usual: Preload, changes: Changes) -> Preload:
    """Returns the server for a task with `changes`. Libraries read the environment on import, so it may differ."""
    if not changes or usual.server.startswith("bare"):
        return usual
    if variant := launcher.variant(usual.server, apply_changes(os.environ, changes)):
        return Preload(variant, usual.modules)
    essential = tuple(module for module in usual.modules if module in (KERNEL, TASK_MAIN))
    return Preload(usual.server.replace("warm", "bare"), essential)


@asynccontextmanager
async def spawn(
    launcher: Launcher, entry: Entry, *, folder: Path, variables: Mapping[str, str], changes: Changes
) -> AsyncIterator[Process]:
    """Starts a fresh process. When the block ends, it and its descendants have ended."""
    output = launcher.scratch()
    reader, writer = await asyncio.open_unix_connection(launcher.address(entry.preload.server))
    try:
        environment = task_environment({"PWD": str(folder), **variables}, changes)
        call = {"entry": entry.function, "arguments": entry.arguments, "preload": entry.preload.modules}
        writer.write(request(**call, folder=str(folder), variables=environment, output=str(output)))
        pid = await reader.readline()
        if not pid:
            raise NbflowError("The fork server died before it could start this task.")
        process = Process(int(pid), output, reader)
        try:
            yield process
        finally:
            if not process.ended.done():
                kill_group(process.pid)
                await asyncio.wait([process.ended], timeout=GRACE)
            process.ended.cancel()
    finally:
        writer.close()
        output.unlink(missing_ok=True)


def abandon(work: asyncio.Future[Any]) -> None:
    """Cancels work whose result is no longer wanted, and keeps asyncio from logging its error."""
    work.cancel()
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
