"""The demo's HTTP server. It reads requests itself, since http.server costs more than the clients measured on it."""

import json
import math
import random
import socketserver
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from datetime import date
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

PAGES = 2
_CURRENCIES = ("EUR", "USD", "GBP", "JPY")
_COUNTRIES = ("DE", "US", "GB", "JP")
_LONGEST_LINE = 65536
_CURSORS = {"": 1} | {f"page-{page}": page for page in range(2, PAGES + 1)}


class DemoServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 512

    def __init__(
        self, port: int = 0, *, latency: float = 0, rate: float | None = None, faults: float = 0, seed: int = 0
    ) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._latency, self._rate, self._faults, self._seed = latency, rate, faults, seed
        self._lock = threading.Lock()
        self._admitted: deque[float] = deque()
        self._counts = {"requests": 0, "throttled": 0, "faults": 0}
        self._dates: Counter[str] = Counter()
        self._tries: Counter[str] = Counter()

    def answer(self, target: str) -> tuple[bytes, bool]:
        """What to send, and whether the connection stays open afterwards."""
        path, _, query = target.partition("?")
        if path == "/stats":
            with self._lock:
                return _reply(200, {**self._counts, "dates": self._dates}), True
        if path != "/orders":
            return _reply(404, {"error": "Try /orders?date=2024-01-31 or /stats."}), True
        params = dict(parse_qsl(query))
        with self._lock:
            self._counts["requests"] += 1
            self._dates[params.get("date", "")] += 1
            if wait := self._throttle():
                return _reply(429, {"error": "Too many requests."}, f"Retry-After: {math.ceil(wait)}\r\n"), True
            fault = self._fault(target)
        if self._latency:
            time.sleep(self._latency)
        if fault == "error":
            return _reply(500, {"error": "A fault, as asked for."}), True
        reply = _page(params)
        return {None: reply, "cut": reply[:-10], "drop": b""}[fault], fault is None

    def _throttle(self) -> float:
        if not self._rate:
            return 0
        allowed = math.ceil(self._rate)
        now = time.monotonic()
        while self._admitted and self._admitted[0] <= now:
            self._admitted.popleft()
        if len(self._admitted) >= allowed:
            self._counts["throttled"] += 1
            return self._admitted[0] - now
        self._admitted.append(now + allowed / self._rate)
        return 0

    def _fault(self, target: str) -> str | None:
        if not self._faults:
            return None
        # Seeded by the request and not by its place in line, so that the timing of workers changes nothing.
        self._tries[target] += 1
        dice = random.Random(f"{self._seed}/{target}/{self._tries[target]}")
        if dice.random() >= self._faults:
            return None
        self._counts["faults"] += 1
        return dice.choice(("error", "cut", "drop"))


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    server: DemoServer

    def handle(self) -> None:
        with suppress(ConnectionError):
            while self._exchange():
                pass

    def _exchange(self) -> bool:
        words = self.rfile.readline(_LONGEST_LINE).decode("latin-1").split()
        if not words:
            return False
        wanted_open = words[-1] == "HTTP/1.1"
        while header := self.rfile.readline(_LONGEST_LINE).strip():
            wanted_open &= header.lower() != b"connection: close"
        if len(words) == 3 and words[0] == "GET":
            reply, stays_open = self.server.answer(words[1])
        else:
            reply, stays_open = _reply(405, {"error": "Only GET is served."}, "Connection: close\r\n"), False
        self.connection.sendall(reply)
        return wanted_open and stays_open


def _page(params: dict[str, str]) -> bytes:
    try:
        day, page = date.fromisoformat(params["date"]), _CURSORS[params.get("cursor", "")]
    except (KeyError, ValueError):
        return _reply(400, {"error": "Give date=YYYY-MM-DD, and as cursor only the last reply's next."})
    rows = orders(day, params.get("account", "main"), page)
    return _reply(200, {"data": rows, "next": f"page-{page + 1}" if page < PAGES else None})


def _reply(status: int, document: object, headers: str = "") -> bytes:
    body = json.dumps(document, separators=(",", ":"))
    return (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n{headers}\r\n{body}"
    ).encode()


def orders(day: date, account: str, page: int) -> list[dict[str, Any]]:
    """Returns a page of synthetic orders, the same every time: twenty on page 1, and five to twenty on the last."""
    draw = random.Random(f"{day}/{account}/{page}").random
    text = day.isoformat()
    rows = []
    first = (page - 1) * 20
    for number in range(first, first + (20 if page < PAGES else 5 + int(draw() * 16))):
        market, minute = int(draw() * len(_COUNTRIES)), int((number + draw()) * 36)
        rows.append(
            {
                "id": f"{account}-{text}-{number + 1:02}",
                "date": text,
                "account": account,
                "customer": f"customer-{int(draw() * 500):03}",
                "amount": int(100 + draw() * 49_900) / 100,
                "currency": _CURRENCIES[market],
                "created_at": f"{text}T{minute // 60:02}:{minute % 60:02}:00Z",
                "shipping": {"country": _COUNTRIES[market], "express": draw() < 0.2},
            }
        )
    return rows
