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
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.cluster import messages
from nbflow.cluster.channel import Channel, Hangup
from nbflow.cluster.copies import Copy
from nbflow.cluster.messages import TICKET_VARIABLE, Answer, Arrive, Assign, Data, Finished, Mask, Stop, Ticket
from nbflow.cluster.mirror import Mirror
from nbflow.cluster.relay import Relay
from nbflow.engine.launcher import Launcher
from nbflow.engine.local import Local
from nbflow.in_notebook.connection import ProjectCopy
from nbflow.model.errors import NbflowError, describe
from nbflow.model.jobs import Executor, Interrupted, Job
from nbflow.model.masking import Secrets

_CONNECT = 15.0


class Agent:
    """Its fork servers and its copies, which live in `folder`, stay warm from one job to the next."""

    def __init__(self, launcher: Launcher, folder: Path) -> None:
        self._launcher = launcher
        # One for each run, because it remembers environments, and a later run may have other requirements.
        self._place_of = lru_cache(maxsize=32)(lambda run: Local(launcher))
        self._folder = folder.resolve()
        self._idle: dict[tuple[str, str], list[Copy]] = defaultdict(list)

    async def serve(self, ticket: str, on_wait: Callable[[], None] = lambda: None) -> None:
        """Ends when the job has, or when the driver has gone or no longer wants it."""
        with closing(await call(msgspec.json.decode(ticket, type=Ticket))) as channel, suppress(Hangup):
            secrets = Secrets()
            while not isinstance(message := await channel.receive(), Assign):
                _learn(secrets, message)
            with self._copy(message) as copy:
                place = self._place_of((message.driver_host, message.job.driver))
                await _Errand(channel, message.job, secrets, copy, self._launcher.scratch(), on_wait).run(place)

    @contextmanager
    def _copy(self, assigned: Assign) -> Iterator[Copy]:
        idle, name = self._idle[assigned.driver_host, assigned.job.project], Path(assigned.job.project).name
        copy = idle.pop() if idle else Copy(Path(tempfile.mkdtemp(dir=self._folder), name))
        try:
            yield copy
        finally:
            idle.append(copy)


async def call(ticket: Ticket) -> Channel:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # one certificate is trusted, under whatever name the driver is reached
    context.load_verify_locations(cadata=ticket.certificate)
    try:
        async with asyncio.timeout(_CONNECT):
            channel = Channel(*await asyncio.open_connection(ticket.host, ticket.port, ssl=context))
    except OSError as error:
        raise NbflowError(
            f"{socket.gethostname()} can't reach the driver at {ticket.host}:{ticket.port}"
            f" ({str(error) or 'no answer'}). Where the driver runs, set NBFLOW_LISTEN or NBFLOW_ADVERTISE to an"
            " address that it can reach."
        ) from None
    channel.send(Arrive(ticket.token, messages.version(), socket.gethostname()))
    return channel


def _learn(secrets: Secrets, message: object) -> None:
    for value, name in message.secrets.items() if isinstance(message, Mask) else ():
        secrets.add(name, value)


class _Errand:
    def __init__(
        self, channel: Channel, job: Job, secrets: Secrets, copy: Copy, scratch: Path, on_wait: Callable[[], None]
    ) -> None:
        self._channel, self._secrets, self._copy, self._scratch = channel, secrets, copy, scratch
        self._home = ProjectCopy(str(copy.root), job.project)
        self._job = replace(
            job,
            project=str(copy.root),
            folder=self._home.in_copy(job.folder),
            source=job.source and self._home.in_copy(job.source),
            output=str(self._scratch / "output" / Path(job.output).name),
            driver=str(self._scratch / "driver"),
        )
        self._relay = Relay(channel, copy, self._home, on_wait)
        self._mirror = Mirror(channel, self._job, job)
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, place: Executor) -> None:
        working = asyncio.ensure_future(self._report(place))
        try:
            while True:  # the driver hangs up once it has everything
                match message := await self._channel.receive():
                    case Data() | Answer():
                        self._relay.hear(message)
                    case Stop():
                        self._stop.set_result(None)
                    case _:
                        _learn(self._secrets, message)
        finally:
            self._channel.close()
            await _end(working, *self._relay.streams)
            shutil.rmtree(self._scratch, ignore_errors=True)

    async def _report(self, place: Executor) -> None:
        try:
            finished = await self._work(place)
        except Exception as error:
            finished = Finished(refusal=describe(error))
        with suppress(OSError):
            await self._mirror.flush()
        self._channel.send(finished)

    async def _work(self, place: Executor) -> Finished:
        job, relay = self._job, self._relay
        self._copy.reset()
        await self._copy.pull(relay.ask)
        for folder in (Path(job.folder), Path(job.output).parent):
            folder.mkdir(parents=True, exist_ok=True)
        self._home.announce(job.driver)
        with closing(await asyncio.start_unix_server(relay.connected, job.driver)):
            running = asyncio.ensure_future(self._attempt(place))
            ends: list[asyncio.Future[Any]] = [running, self._stop, relay.broken]
            try:
                while not (await asyncio.wait(ends, timeout=0.5, return_when=asyncio.FIRST_COMPLETED))[0]:
                    await self._mirror.flush()
            finally:
                await _end(running)
        if relay.streams:  # what the task said last is still on its way
            await asyncio.wait(relay.streams, timeout=30)
        if relay.broken.done():
            raise relay.broken.result()
        await self._copy.push(relay.ask)
        return Finished() if running.cancelled() else running.result()

    async def _attempt(self, place: Executor) -> Finished:
        try:
            return Finished(await place.run(self._job, self._secrets))
        except Interrupted as stop:
            return Finished(stopped=(stop.cell, stop.traceback))


async def _end(*tasks: asyncio.Task[Any]) -> None:
    """Cancel them once, and see them out even if cancelled meanwhile: their processes use the copy until then."""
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
            asyncio.run(Agent(launcher, Path(folder)).serve(os.environ.pop(TICKET_VARIABLE)))
        except NbflowError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
