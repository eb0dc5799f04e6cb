"""The demo API in a process of its own, and what it should give."""

import json
import socket
import subprocess
import sys
from datetime import date, timedelta
from urllib.request import urlopen

from benchmarks.checks import expect, saved_orders
from nbflow.demo.server import PAGES, orders

FIRST_DAY = date(2024, 1, 1)


def days(count, first=FIRST_DAY):
    return [str(first + timedelta(offset)) for offset in range(count)]


def source_orders(count, first=FIRST_DAY):
    """What `checks.saved_orders` should find after so many days were fetched."""
    pages = (orders(date.fromisoformat(day), "main", page + 1) for day in days(count, first) for page in range(PAGES))
    return sorted((row["id"], row["customer"], row["amount"], row["currency"]) for page in pages for row in page)


class DemoApi:
    def __init__(self, latency=0.0, rate=None):
        # Bound but not listening: while the server is down, nobody else is given its port.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        port = self._reservation.getsockname()[1]
        self._options = [f"--port={port}", f"--latency={latency}", *([f"--rate={rate}/s"] if rate else [])]
        self.start()

    def start(self):
        command = [sys.executable, "-m", "nbflow.demo", "--until-eof", *self._options]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().strip()
        assert self.url, "the demo API did not start"
        self._seen = 0

    def kill(self):
        with self._process:
            self._process.kill()

    def _new_requests(self):
        """How many were served since the last call."""
        with urlopen(f"{self.url}/stats") as reply:
            stats = json.load(reply)
        before, self._seen = self._seen, stats["requests"] - stats["throttled"]
        return self._seen - before

    def check_fetched(self, count, folder, *, held=0, first=FIRST_DAY):
        """Since the last check, each page of so many days was fetched once. The folder has them and `held` more."""
        expect("requests", self._new_requests(), count * PAGES)
        expect("saved orders", saved_orders(folder), source_orders(held + count, first))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._reservation.close()
