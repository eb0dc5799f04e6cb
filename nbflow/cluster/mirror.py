"""Sends a task's output notebook, log and value files to the driver as they change. They are masked already."""

from pathlib import Path

from nbflow.cluster import folders
from nbflow.cluster.channel import Channel
from nbflow.cluster.messages import Output
from nbflow.model.jobs import Job

_PIECE = 1 << 20


class Mirror:
    def __init__(self, channel: Channel, here: Job, there: Job) -> None:
        self._channel = channel
        self._notebook = Path(here.output)
        self._sent: dict[str, folders.Stamp] = {}
        self._logged = 0
        # An output notebook names its source, itself and its value files. It will be read on the driver.
        self._moves = [(str(self._notebook.parent), str(Path(there.output).parent)), (here.source, there.source)]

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
                while piece := log.read(_PIECE):
                    self._channel.send(Output(path.name, piece))
                    self._logged += len(piece)
                    await self._channel.drain()
            return
        content = path.read_bytes()
        for here, there in self._moves if path == self._notebook else ():
            content = folders.moved(content, here, there)
        self._channel.send(Output(path.name, content))
        await self._channel.drain()
