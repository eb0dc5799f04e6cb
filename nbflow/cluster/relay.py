"""Relays a remote task's requests to the driver, and syncs files around them.

What the task wrote goes to the driver before an item is recorded or a subtask starts. What a subtask wrote comes
back before the task hears that it has ended.
"""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import msgspec

from nbflow.cluster.channel import MessageChannel
from nbflow.cluster.folders import replace_path
from nbflow.cluster.messages import ProjectReply, ProjectRequest, Pull, Push, StreamData
from nbflow.cluster.working_copy import WorkingCopy
from nbflow.in_notebook.connection import ProjectCopy, RemoteSave
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import AddFollower, BeginFlow, BeginLoop, DriverReply, RecordItem, Request, StartTask

_INSPECTED = re.compile(rb'\[\d+,\{"type":"(?:StartTask|AddFollower|BeginFlow|BeginLoop|RecordItem|RemoteSave)"')
_decode = msgspec.json.Decoder(tuple[int, Request | RemoteSave]).decode


class Relay:
    def __init__(
        self, channel: MessageChannel, copy: WorkingCopy, paths: ProjectCopy, *, on_wait: Callable[[], None]
    ) -> None:
        """`on_wait` is called whenever the task starts a subtask."""
        self._channel = channel
        self._copy = copy
        self._paths = paths
        self._on_wait = on_wait
        self._numbers = itertools.count()
        self._answers: dict[int, asyncio.Future[ProjectReply]] = {}
        self._replies: dict[int, asyncio.StreamReader] = {}
        self.streams: set[asyncio.Task[None]] = set()
        self.broken: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def ask(self, request: Pull | Push | RemoteSave) -> ProjectReply:
        number = next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        self._channel.send(ProjectRequest(number, request))
        if (answer := await self._answers[number]).error:
            raise NbflowError(answer.error)
        return answer

    def deliver(self, message: ProjectReply | StreamData) -> None:
        if isinstance(message, StreamData):
            if replies := self._replies.get(message.stream):
                replies.feed_data(message.content)
        elif not (waiting := self._answers.pop(message.number)).done():
            waiting.set_result(message)

    def connected(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.streams.add(serving := asyncio.create_task(self._serve(reader, writer)))
        serving.add_done_callback(self.streams.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stream = next(self._numbers)
        replies = self._replies[stream] = asyncio.StreamReader()
        subtasks: set[int] = set()  # the numbers of the requests that started them
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._pass_back(replies, writer, subtasks))
                async for lines in _batches(reader):
                    passed, push = [], False
                    for line in lines:
                        number, request = _decode(line) if _INSPECTED.match(line) else (0, None)
                        match request:
                            case RemoteSave():
                                group.create_task(self._save(number, request, writer))
                                continue
                            case RecordItem():
                                push |= not request.item.status.active
                            case StartTask():
                                push = True
                                subtasks.add(number)
                                self._on_wait()
                        # Paths in what names a task must be the same on every worker, or it would not be reused.
                        if isinstance(request, StartTask | AddFollower | BeginFlow | BeginLoop):
                            line = replace_path(line, self._paths.copy, self._paths.project)
                        passed.append(line + b"\n")
                    if push:
                        await self._copy.push(self.ask)
                    if passed:
                        self._channel.send(StreamData(stream, b"".join(passed)))
                del self._replies[stream]
                replies.feed_eof()
        except ExceptionGroup as errors:
            if not self.broken.done():
                self.broken.set_result(errors.exceptions[0])
        finally:
            self._channel.send(StreamData(stream, b""))
            writer.close()

    async def _pass_back(self, replies: asyncio.StreamReader, writer: asyncio.StreamWriter, subtasks: set[int]) -> None:
        async for lines in _batches(replies):
            if subtasks and (ended := subtasks.intersection(int(line[1 : line.index(b",")]) for line in lines)):
                subtasks -= ended
                await self._copy.pull(self.ask)
            _write(writer, b"\n".join(lines))

    async def _save(self, number: int, request: RemoteSave, writer: asyncio.StreamWriter) -> None:
        try:
            reply = DriverReply(number, (await self.ask(request)).written)
        except NbflowError as error:
            reply = DriverReply(number, error=str(error))
        if request.one_file:  # the copy may hold its earlier version
            await self._copy.pull(self.ask)
        _write(writer, msgspec.json.encode(reply))


async def _batches(reader: asyncio.StreamReader) -> AsyncIterator[list[bytes]]:
    """Yields the complete lines that have arrived, in batches, so that many items share one scan of the files."""
    partial: list[bytes] = []
    with suppress(ConnectionError):
        while data := await reader.read(1 << 20):
            whole, newline, rest = data.rpartition(b"\n")
            if newline:
                yield b"".join([*partial, whole]).split(b"\n")
                partial = []
            partial.append(rest)


def _write(writer: asyncio.StreamWriter, line: bytes) -> None:
    if not writer.is_closing():
        writer.write(line + b"\n")
