"""Accepts agents' connections on the driver: TLS with a certificate for this run, and a token for each attempt."""

import asyncio
import os
import secrets
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple, Self
from urllib.parse import urlsplit

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from nbflow.cluster.channel import Disconnected, MessageChannel
from nbflow.cluster.messages import AgentCredentials, AgentHello
from nbflow.model.errors import NbflowError

LISTEN, ADVERTISE = "NBFLOW_LISTEN", "NBFLOW_ADVERTISE"
_HELLO_TIMEOUT = 10.0  # seconds that an agent has to send its token


class ConnectedAgent(NamedTuple):
    agent: AgentHello
    channel: MessageChannel


class Listener:
    """Listens on the one interface that leads to `peer`, unless the environment names another."""

    def __init__(self, peer: str) -> None:
        host, port = _configured(LISTEN) or (_interface_towards(peer), 0)
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            raise NbflowError(f"Can't listen on {host}:{port}: {error.strerror}. Check {LISTEN}.") from None
        if host in ("0.0.0.0", "::"):
            host = _interface_towards(peer)
        self._host, port = _configured(ADVERTISE) or (host, 0)
        self._port = port or self._socket.getsockname()[1]
        self._context, self._certificate = _self_signed_context()
        self._expected: dict[str, asyncio.Future[ConnectedAgent]] = {}

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(
            self._accept, sock=self._socket, backlog=1024, ssl=self._context, ssl_handshake_timeout=_HELLO_TIMEOUT
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()

    @contextmanager
    def expect_agent(self) -> Iterator[tuple[str, asyncio.Future[ConnectedAgent]]]:
        """Yields credentials, and a future for the agent that uses them. Both are valid only within the block."""
        token = secrets.token_hex()
        connected = self._expected[token] = asyncio.get_running_loop().create_future()
        try:
            credentials = AgentCredentials(self._host, self._port, certificate=self._certificate, token=token)
            yield msgspec.json.encode(credentials).decode(), connected
        finally:
            self._expected.pop(token, None)
            if connected.done():
                connected.result().channel.close()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        channel = MessageChannel(reader, writer)
        with suppress(Disconnected, TimeoutError, asyncio.CancelledError):
            async with asyncio.timeout(_HELLO_TIMEOUT):
                agent = await channel.receive(largest=4096)
            if isinstance(agent, AgentHello) and (connected := self._expected.pop(agent.token, None)):
                connected.set_result(ConnectedAgent(agent, channel))
                return
        channel.close()


def _configured(variable: str) -> tuple[str, int] | None:
    if not (text := os.environ.get(variable)):
        return None
    with suppress(ValueError):
        if (address := urlsplit(f"//{text}")).hostname and not address.path:
            return address.hostname, address.port or 0
    raise NbflowError(f"{variable} must be HOST or HOST:PORT, not {text!r}.")


def _interface_towards(peer: str) -> str:
    """This machine's address on the route to a peer. Connecting a datagram socket finds it, and sends nothing."""
    try:
        found = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)
        family, kind, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.socket(family, kind) as probe:
            probe.connect(address)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise NbflowError(f"This machine has no route to {peer}: {error.strerror}.") from None


def _self_signed_context() -> tuple[ssl.SSLContext, str]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "nbflow driver")])
    # Its key dies with the run, so dates would only let a wrong clock fail a task.
    always = (datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *always)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
    with tempfile.NamedTemporaryFile(buffering=0) as file:  # ssl reads keys only from files
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate)
        context.load_cert_chain(file.name)
    return context, certificate.decode()
