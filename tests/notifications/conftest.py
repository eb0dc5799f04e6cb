import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller


class Hook(ThreadingHTTPServer):
    """A webhook on loopback. `answer` gives each message's status, and may take its time."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.received, self.asked = [], []
        self.answer = lambda message: 200
        self.released = threading.Event()

    def bodies(self, kind):
        return [each["message"] for each in self.received if each["title"].startswith(f"[nbflow {kind}]")]

    def hang(self):
        self.answer = lambda message: self.released.wait() and 503

    def handle_error(self, request, client_address):
        """Senders are killed on purpose."""


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message |= {"path": self.path, "headers": dict(self.headers)}
        self.server.asked.append(message)
        if (status := self.server.answer(message)) == 200:
            self.server.received.append(message)
        self.send_response(status)
        self.send_header("Location", "/login")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def work(work):
    """Its runs wait for a channel that is slow to answer, as one on a busy machine is."""
    work.patch = "from nbflow.notifications import delivery; delivery.PATIENCE = delivery.LIMIT = 60"
    return work


@pytest.fixture
def hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


class Mailbox:
    def __init__(self, port):
        self.url = f"mailto://127.0.0.1:{port}?from=nbflow@example.com&to=team@example.com"
        self.received, self.refused = [], []
        self.refusing = False

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusing:
            self.refused.append(address)
            return "451 Try again later"
        if address.startswith("nobody"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox(port):
    controller = Controller(box := Mailbox(port), hostname="127.0.0.1", port=port, ready_timeout=60)
    controller.start()
    yield box
    controller.stop()


@pytest.fixture
def job(work):
    """Writes job.ipynb: a loop over January's first days, which fails on those that the file `broken` lists."""

    def write(arguments='notify="each"', days=3, before="", broken=""):
        work.write("broken", broken)
        work.notebook(
            "job.ipynb",
            """
            import nbflow, pathlib

            def fetch(day):
                if day in pathlib.Path("broken").read_text():
                    raise ValueError("no data")
                return 7
            """,
            before,
            f"nbflow.loop(fetch, [f'2024-01-{{day + 1:02}}' for day in range({days})], {arguments})",
        )
        return "job.ipynb"

    return write
