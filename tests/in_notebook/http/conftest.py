"""Real servers on loopback: scripted ones, the demo API, and Datasette over Seattle's weather."""

import csv
import json
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from urllib.parse import parse_qsl, urlsplit

import pytest

from nbflow import Api
from nbflow.in_notebook.http import concealing, outages, pagination


class Exchange(BaseHTTPRequestHandler):
    """What a script is called with. It returns a document, or (status, body, headers), or bytes to send as they are."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        call = Call(
            self.command,
            self.path,
            self.headers,
            self.rfile.read(int(self.headers.get("Content-Length", 0))),
            self.client_address[1],
            time.monotonic(),
        )
        with self.server.lock:
            self.server.calls.append(call)
            call.number = len(self.server.calls)
        reply = self.server.script(call)
        with suppress(ConnectionError):
            if isinstance(reply, bytes):
                self.close_connection = True
                self.wfile.write(reply)
            else:
                self.reply(*(reply if isinstance(reply, tuple) else (200, reply)))

    do_GET = do_POST = do_PUT = answer

    def reply(self, status, body="", headers=None):
        if not isinstance(body, str | bytes):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@dataclass
class Call:
    method: str
    target: str
    headers: object
    body: bytes
    connection: int
    arrived: float
    number: int = 0

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def everything(self):
        return f"{self.target}\n{self.headers}\n{self.body.decode()}"


class Scripted(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script, tls):
        super().__init__(("127.0.0.1", 0), Exchange)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script, self.calls, self.lock = script, [], threading.Lock()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    def api(self, **options):
        return Api(self.url, **{"retry_delay": 0.001, **options})


@pytest.fixture
def serve():
    """Starts a server that answers by a function of the call, or with the replies in turn, the last for good."""
    with ExitStack() as servers:

        def start(*replies, tls=None):
            script = replies[0] if callable(replies[0]) else lambda call: replies[min(call.number, len(replies)) - 1]
            server = servers.enter_context(Scripted(script, tls))
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            servers.callback(server.shutdown)
            return server

        yield start


@pytest.fixture(autouse=True)
def fresh_secrets():
    yield
    concealing.known.clear()


@pytest.fixture(autouse=True)
def fresh_hosts():
    yield
    outages._hosts.clear()
    pagination._numbered_from_one.clear()


@pytest.fixture
def demo_server():
    """Starts `python -m nbflow.demo` with the given options, and returns its URL."""
    with ExitStack() as servers:

        def start(*options):
            command = [sys.executable, "-m", "nbflow.demo", *options]
            server = servers.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            servers.callback(server.kill)
            return server.stdout.readline().strip()

        yield start


@dataclass
class Weather:
    url: str  # Datasette's; the table is at /seattle/weather.json
    rows: list[dict]


@pytest.fixture(scope="session")
def weather(tmp_path_factory):
    """Datasette over four years of NOAA's daily weather for Seattle, from the vega_datasets package."""
    source = distribution("vega_datasets").locate_file("vega_datasets/_data/seattle-weather.csv")
    rows = []
    for row in csv.DictReader(source.read_text().splitlines()):
        day, kind = row.pop("date").replace("/", "-"), row.pop("weather")
        rows.append({"date": day, **{name: float(value) for name, value in row.items()}, "weather": kind})
    path = tmp_path_factory.mktemp("datasette") / "seattle.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "create table weather"
            " (date text primary key, precipitation real, temp_max real, temp_min real, wind real, weather text)"
        )
        database.executemany("insert into weather values (?, ?, ?, ?, ?, ?)", [tuple(row.values()) for row in rows])
    command = [sys.executable, "-m", "datasette", "-i", path, "--port", "0", "--setting", "suggest_facets", "off"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(word for line in server.stderr for word in line.split() if word.startswith("http://"))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            yield Weather(url, rows)
        finally:
            server.kill()
