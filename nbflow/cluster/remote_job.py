"""The driver's side of one job on another machine, from the agent's connection to the outcome."""

import asyncio
import os
import socket
from contextlib import suppress
from pathlib import Path

from nbflow.cluster import messages
from nbflow.cluster.channel import Disconnected
from nbflow.cluster.listener import ConnectedAgent
from nbflow.cluster.messages import AssignJob, JobFinished, OutputFile, ProjectReply, StreamData
from nbflow.cluster.project_sync import ProjectSync
from nbflow.engine.processes import GRACE, abandon
from nbflow.in_notebook.connection import RemoteSave
from nbflow.model.errors import NbflowError, WorkerLost, describe
from nbflow.model.jobs import Interrupted, Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.project import files


class RemoteJob:
    def __init__(self, connected: ConnectedAgent, job: Job, secrets: Secrets, *, project_sync: ProjectSync) -> None:
        self._agent, self._channel = connected
        self._job = job
        self._secrets = secrets
        self._project_sync = project_sync
        self._sent_secrets: dict[str, str] = {}  # the secrets that the agent has
        self._streams: dict[int, asyncio.StreamWriter] = {}
        self._background: set[asyncio.Task[None]] = set()

    async def run(self) -> Outcome:
        self._check()
        self._send(AssignJob(self._job, socket.gethostname()))
        listening = asyncio.ensure_future(self._listen())
        try:
            while not listening.done():
                await asyncio.wait([listening], timeout=0.2)
                self._share_secrets()
            finished = listening.result()
        except asyncio.CancelledError:
            self._send(messages.CancelJob())
            await asyncio.wait([listening], timeout=2 * GRACE)
            if listening.done() and not listening.exception() and (stopped := listening.result().stopped):
                raise Interrupted(*stopped) from None
            raise
        except Disconnected as cause:
            raise WorkerLost(f"The worker on {self._agent.host} was lost: {cause}.") from None
        finally:
            abandon(listening)
            for stream in self._streams.values():
                stream.close()
            if self._background:  # a save that is under way must not overtake the next attempt's
                await asyncio.wait(self._background)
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

    async def _listen(self) -> JobFinished:
        while True:
            match message := await self._channel.receive():
                case StreamData():
                    await self._pass_on(message)
                case messages.ProjectRequest():
                    self._track(asyncio.create_task(self._answer(message)))
                case OutputFile():
                    self._store(message)
                case JobFinished():
                    return message

    def _send(self, message: messages.Message) -> None:
        self._share_secrets()  # first, so that the agent can mask a secret by the time that its task has it
        self._channel.send(message)

    def _share_secrets(self) -> None:
        if self._sent_secrets != self._secrets.known:
            self._channel.send(messages.AddSecrets(dict(self._secrets.known.items() - self._sent_secrets.items())))
            self._sent_secrets = dict(self._secrets.known)

    def _track(self, task: asyncio.Task[None]) -> None:
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _pass_on(self, data: StreamData) -> None:
        if data.stream not in self._streams:
            reader, self._streams[data.stream] = await asyncio.open_unix_connection(self._job.driver)
            self._track(asyncio.create_task(self._pass_back(data.stream, reader)))
        if data.content:
            self._streams[data.stream].write(data.content)
        else:
            self._streams.pop(data.stream).close()

    async def _pass_back(self, stream: int, reader: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while content := await reader.read(1 << 20):
                self._send(StreamData(stream, content))

    async def _answer(self, message: messages.ProjectRequest) -> None:
        answer = ProjectReply(message.number)
        try:
            match message.request:
                case messages.Pull():
                    answer = ProjectReply(message.number, self._project_sync.changes(message.request.held))
                case messages.Push():
                    self._project_sync.accept(message.request)
                case RemoteSave():
                    written = await asyncio.to_thread(self._project_sync.save, message.request)
                    answer = ProjectReply(message.number, written=written)
        except Exception as error:
            answer = ProjectReply(message.number, error=describe(error))
        self._send(answer)

    def _store(self, output: OutputFile) -> None:
        notebook = Path(self._job.output)
        path = notebook.with_name(output.name)
        if path == notebook.with_suffix(".log"):
            with path.open("ab") as log:
                log.write(output.content)
        elif path == notebook or path.name.startswith("value-"):
            files.replace(path, output.content)
