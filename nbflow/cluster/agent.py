"""Runs jobs for a driver on another machine, each in a copy of the project. As a program, it is a pod's command."""

import asyncio
import os
import shutil
import signal
import socket
import ssl
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.cluster import folders, messages
from nbflow.cluster.channel import Disconnected, MessageChannel
from nbflow.cluster.messages import AgentCredentials, AssignJob, JobFinished, OutputFile, ProjectReply, StreamData
from nbflow.cluster.relay import Relay
from nbflow.cluster.working_copy import WorkingCopy
from nbflow.engine.launcher import Launcher
from nbflow.engine.local import LocalExecutor
from nbflow.in_notebook.connection import ProjectCopy
from nbflow.model.errors import NbflowError, describe
from nbflow.model.jobs import Executor, Interrupted, Job
from nbflow.model.masking import Secrets

_CONNECT_TIMEOUT = 15.0
_LOG_CHUNK = 1 << 20


class Agent:
    """Serves jobs. It keeps its fork servers, and its working copies in `folder`, from one job to the next."""

    def __init__(self, launcher: Launcher, folder: Path) -> None:
        self._launcher = launcher
        # One for each run, because it remembers environments, and a later run may have other requirements.
        self._executor_for = lru_cache(maxsize=32)(lambda run: LocalExecutor(launcher))
        self._folder = folder.resolve()
        self._idle: dict[tuple[str, str], list[WorkingCopy]] = defaultdict(list)

    async def serve(self, credentials: str, on_wait: Callable[[], None] = lambda: None) -> None:
        """Runs one job. Returns when it ends, or when the driver disconnects."""
        channel = await connect_to_driver(msgspec.json.decode(credentials, type=AgentCredentials))
        with closing(channel), suppress(Disconnected):
            secrets = Secrets()
            while not isinstance(message := await channel.receive(), AssignJob):
                _add_secrets(secrets, message)
            job, scratch = message.job, self._launcher.scratch()
            idle = self._idle[message.driver_host, job.project]
            if not idle:
                idle.append(WorkingCopy(Path(tempfile.mkdtemp(dir=self._folder), Path(job.project).name)))
            copy = idle.pop()
            try:
                runner = _JobRunner(channel, job, secrets, copy=copy, scratch=scratch, on_wait=on_wait)
                await runner.run(self._executor_for((message.driver_host, job.driver)))
            finally:
                idle.append(copy)


async def connect_to_driver(credentials: AgentCredentials) -> MessageChannel:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # one certificate is trusted, under whatever name the driver is reached
    context.load_verify_locations(cadata=credentials.certificate)
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            channel = MessageChannel(*await asyncio.open_connection(credentials.host, credentials.port, ssl=context))
    except OSError as error:
        raise NbflowError(
            f"{socket.gethostname()} can't reach the driver at {credentials.host}:{credentials.port}"
            f" ({str(error) or 'no answer'}). Where the driver runs, set NBFLOW_LISTEN or NBFLOW_ADVERTISE to an"
            " address that it can reach."
        ) from None
    channel.send(messages.AgentHello(credentials.token, messages.version(), socket.gethostname()))
    return channel


def _add_secrets(secrets: Secrets, message: object) -> None:
    if isinstance(message, messages.AddSecrets):
        for value, name in message.secrets.items():
            secrets.add(name, value)


class _JobRunner:
    """The agent's side of one job: syncs the working copy, runs the job in it, and reports the outcome."""

    def __init__(
        self,
        channel: MessageChannel,
        job: Job,
        secrets: Secrets,
        *,
        copy: WorkingCopy,
        scratch: Path,
        on_wait: Callable[[], None],
    ) -> None:
        self._channel, self._secrets, self._copy, self._scratch = channel, secrets, copy, scratch
        self._paths = ProjectCopy(str(copy.root), job.project)
        self._job = replace(
            job,
            project=str(copy.root),
            folder=self._paths.in_copy(job.folder),
            source=job.source and self._paths.in_copy(job.source),
            output=str(self._scratch / "output" / Path(job.output).name),
            driver=str(self._scratch / "driver"),
        )
        self._relay = Relay(channel, copy, self._paths, on_wait=on_wait)
        self._uploader = _OutputUploader(channel, self._job, job)
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, executor: Executor) -> None:
        working = asyncio.ensure_future(self._report(executor))
        try:
            while True:  # the driver disconnects once it has everything
                match message := await self._channel.receive():
                    case StreamData() | ProjectReply():
                        self._relay.deliver(message)
                    case messages.CancelJob():
                        self._stop.set_result(None)
                    case _:
                        _add_secrets(self._secrets, message)
        finally:
            self._channel.close()
            await _cancel_and_wait(working, *self._relay.streams)
            shutil.rmtree(self._scratch, ignore_errors=True)

    async def _report(self, executor: Executor) -> None:
        try:
            finished = await self._work(executor)
        except Exception as error:
            finished = JobFinished(refusal=describe(error))
        with suppress(OSError):
            await self._uploader.flush()
        self._channel.send(finished)

    async def _work(self, executor: Executor) -> JobFinished:
        job, relay = self._job, self._relay
        self._copy.reset()
        await self._copy.pull(relay.ask)
        for folder in (Path(job.folder), Path(job.output).parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._paths.announce(job.driver)
        with closing(await asyncio.start_unix_server(relay.connected, job.driver)):
            running = asyncio.ensure_future(self._attempt(executor))
            ends: list[asyncio.Future[Any]] = [running, self._stop, relay.broken]
            try:
                while not (await asyncio.wait(ends, timeout=0.5, return_when=asyncio.FIRST_COMPLETED))[0]:
                    await self._uploader.flush()
            finally:
                await _cancel_and_wait(running)
        if relay.streams:  # what the task said last is still on its way
            await asyncio.wait(relay.streams, timeout=30)
        if relay.broken.done():
            raise relay.broken.result()
        await self._copy.push(relay.ask)
        return JobFinished() if running.cancelled() else running.result()

    async def _attempt(self, executor: Executor) -> JobFinished:
        try:
            return JobFinished(await executor.run(self._job, self._secrets))
        except Interrupted as stop:
            return JobFinished(stopped=(stop.cell, stop.traceback))


class _OutputUploader:
    """Sends a task's output notebook, log and value files to the driver as they change. They are masked already."""

    def __init__(self, channel: MessageChannel, local: Job, on_driver: Job) -> None:
        self._channel = channel
        self._notebook = Path(local.output)
        self._sent: dict[str, folders.Stamp] = {}
        self._logged = 0
        # An output notebook names its source, itself and its value files. It will be read on the driver.
        self._moves = [
            (str(self._notebook.parent), str(Path(on_driver.output).parent)),
            (local.source, on_driver.source),
        ]

    async def flush(self) -> None:
        found = dict(folders.walk(self._notebook.parent))
        for name in sorted(found, key=lambda name: name == self._notebook.name):  # last, as it refers to the others
            if found[name] != self._sent.get(name):
                await self._send(self._notebook.with_name(name))
                self._sent[name] = found[name]

    async def _send(self, path: Path) -> None:
        if path.suffix == ".log":
            with path.open("rb") as log:
                log.seek(self._logged)
                while piece := log.read(_LOG_CHUNK):
                    self._channel.send(OutputFile(path.name, piece))
                    self._logged += len(piece)
                    await self._channel.drain()
            return
        content = path.read_bytes()
        if path == self._notebook:
            for old, new in self._moves:
                content = folders.replace_path(content, old, new)
        self._channel.send(OutputFile(path.name, content))
        await self._channel.drain()


async def _cancel_and_wait(*tasks: asyncio.Task[Any]) -> None:
    """Cancels the tasks and waits for them, even if cancelled itself: their processes still use the working copy."""
    for task in tasks:
        task.cancel()
    ending = asyncio.gather(*tasks, return_exceptions=True)
    try:
        await asyncio.shield(ending)
    finally:
        await ending


def main() -> None:
    # As a container's first process, it would otherwise ignore the signal.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    with Launcher() as launcher, tempfile.TemporaryDirectory(prefix="nbflow-") as folder:
        try:
            asyncio.run(Agent(launcher, Path(folder)).serve(os.environ.pop(messages.CREDENTIALS_VARIABLE)))
        except NbflowError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
