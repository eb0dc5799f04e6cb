"""Messages over a TLS connection, with a heartbeat so that each end notices when the other has vanished."""

import asyncio

import msgspec

from nbflow.cluster.messages import Heartbeat, Message

SILENCE = 60.0
_HEARTBEAT_INTERVAL = 5.0
_CHUNK = 1 << 18
_HEADER_BYTES = 4

# JSON, because a job holds integers of any size, which MessagePack does not.
_decode = msgspec.json.Decoder(Message).decode


class Disconnected(Exception):
    """The other end has gone, or is not one of ours."""


class MessageChannel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._heartbeat_timer = asyncio.get_running_loop().call_later(_HEARTBEAT_INTERVAL, self._send_heartbeat)

    def send(self, message: Message) -> None:
        if not self._writer.is_closing():
            content = msgspec.json.encode(message)
            self._writer.write(len(content).to_bytes(_HEADER_BYTES) + content)

    async def drain(self) -> None:
        await self._writer.drain()

    async def receive(self, largest: int = 1 << 31) -> Message:
        try:
            while True:
                size = int.from_bytes(await self._read(_HEADER_BYTES))
                if size > largest:
                    raise Disconnected("it sent too much")
                message: Message = _decode(await self._read(size))
                if not isinstance(message, Heartbeat):
                    return message
        except TimeoutError:
            raise Disconnected(f"it gave no sign of life for {SILENCE:.0f}s") from None
        except (OSError, EOFError):
            raise Disconnected("its connection ended") from None
        except msgspec.DecodeError as error:
            raise Disconnected(f"it sent what this version of nbflow can't read ({error})") from None

    def close(self) -> None:
        self._heartbeat_timer.cancel()
        self._writer.transport.abort()

    async def _read(self, size: int) -> bytearray:
        """Reads in pieces, so that a large message on a slow line is not taken for silence."""
        content = bytearray()
        while len(content) < size:
            async with asyncio.timeout(SILENCE):
                content += await self._reader.readexactly(min(size - len(content), _CHUNK))
        return content

    def _send_heartbeat(self) -> None:
        self.send(Heartbeat())
        self._heartbeat_timer = asyncio.get_running_loop().call_later(_HEARTBEAT_INTERVAL, self._send_heartbeat)
