"""The driver's side of one job on another machine, from the agent's arrival to its outcome."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path

from nbflow.cluster import messages
from nbflow.cluster.channel import Hangup
from nbflow.cluster.listener import Arrival
from nbflow.cluster.messages import Answer, Ask, Assign, Data, Finished, Mask, Message, Output, Pull, Push, Stop
from nbflow.cluster.original import Original
from nbflow.engine.processes import GRACE
from nbflow.in_notebook.connection import RemoteSave
from nbflow.model.errors import NbflowError, WorkerLost, describe
from nbflow.model.jobs import Interrupted, Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.project import files


class Visit:
    def __init__(self, arrival: Arrival, job: Job, secrets: Secrets, original: Original) -> None:
        self._agent, self._channel = arrival
        self._job = job
        self._secrets = secrets
        self._original = original
        self._told: dict[str, str] = {}  # the secrets that the agent has
        self._streams: dict[int, asyncio.StreamWriter] = {}
        self._chores: set[asyncio.Task[None]] = set()

    async def run(self) -> Outcome:
        self._check()
        self._send(Assign(self._job, socket.gethostname()))
        listening = asyncio.ensure_future(self._listen())
        try:
            while not listening.done():
                await asyncio.wait([listening], timeout=0.2)
                self._share_secrets()
            finished = listening.result()
        except asyncio.CancelledError:
            self._send(Stop())
            await asyncio.wait([listening], timeout=2 * GRACE)
            if listening.done() and not listening.exception() and (stopped := listening.result().stopped):
                raise Interrupted(*stopped) from None
            raise
        except Hangup as cause:
            raise WorkerLost(f"The worker on {self._agent.host} was lost: {cause}.") from None
        finally:
            listening.cancel()
            listening.add_done_callback(lambda done: done.cancelled() or done.exception())
            for stream in self._streams.values():
                stream.close()
            if self._chores:  # a save that is under way must not overtake the next attempt's
                await asyncio.wait(self._chores)
        if finished.outcome is None:
            raise NbflowError(finished.refusal)
        return finished.outcome

    def _check(self) -> None:
        agent, job = self._agent, self._job
        if agent.nbflow != messages.version():
            raise NbflowError(
                f"{agent.host} has nbflow {agent.nbflow}, but this run uses {messages.version()}."
                " Install the same version on both."
            )
        if not Path(os.path.normpath(job.folder)).is_relative_to(job.project):
            raise NbflowError(
                f"It runs in {job.folder}, and only the project, {job.project}, is sent to other machines."
                " Put an nbflow.toml in a folder that holds both."
            )

    async def _listen(self) -> Finished:
        while True:
            match message := await self._channel.receive():
                case Data():
                    await self._pass_on(message)
                case Ask():
                    self._keep(asyncio.create_task(self._answer(message)))
                case Output():
                    self._store(message)
                case Finished():
                    return message

    def _send(self, message: Message) -> None:
        self._share_secrets()  # first, so that the agent can mask a secret by the time that its task has it
        self._channel.send(message)

    def _share_secrets(self) -> None:
        if self._told != self._secrets.known:
            self._channel.send(Mask(dict(self._secrets.known.items() - self._told.items())))
            self._told = dict(self._secrets.known)

    def _keep(self, chore: asyncio.Task[None]) -> None:
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _pass_on(self, data: Data) -> None:
        if data.stream not in self._streams:
            reader, self._streams[data.stream] = await asyncio.open_unix_connection(self._job.driver)
            self._keep(asyncio.create_task(self._pass_back(data.stream, reader)))
        if data.content:
            self._streams[data.stream].write(data.content)
        else:
            self._streams.pop(data.stream).close()

    async def _pass_back(self, stream: int, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while content := await reader.read(1 << 20):
                self._send(Data(stream, content))

    async def _answer(self, ask: Ask) -> None:
        answer = Answer(ask.number)
        try:
            match ask.request:
                case Pull():
                    answer = Answer(ask.number, self._original.changes(ask.request.held))
                case Push():
                    self._original.accept(ask.request)
                case RemoteSave():
                    from nbflow.cluster.landing import land

                    answer = Answer(ask.number, written=await asyncio.to_thread(land, ask.request, self._original))
        except Exception as error:
            answer = Answer(ask.number, error=describe(error))
        self._send(answer)

    def _store(self, output: Output) -> None:
        notebook = Path(self._job.output)
        path = notebook.with_name(output.name)
        if path == notebook.with_suffix(".log"):
            with path.open("ab") as log:
                log.write(output.content)
        elif path == notebook or path.name.startswith("value-"):
            files.replace(path, output.content)
