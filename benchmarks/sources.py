"""Generated rows of several shapes, and an API that serves them from pages rendered beforehand."""

import csv
import io
import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import msgspec

from benchmarks.api import days

PAGES = 5
_WORDS = ["order", "late", "café", "paid", '"quoted"', "box,", "north", "refund", "line\nbreak", "北京", "ok", "a\\b"]


def _order(number, day, chance):
    return {
        "id": number,
        "created_at": f"{day}T{number % 24:02}:{number % 60:02}:{number % 59:02}Z",
        "customer": f"customer-{chance.randrange(50_000)}",
        "status": chance.choice(["new", "paid", "shipped", "returned"]),
        "amount": chance.randrange(1, 100_000) / 100,
        "quantity": chance.randrange(1, 20),
        "gift": number % 7 == 0,
        "note": None if number % 3 else "leave at the door",
        "address": {"city": chance.choice(["Pune", "Köln", "Lima"]), "zip": f"{chance.randrange(10**5):05}"},
        "items": [{"sku": f"S{chance.randrange(9999)}", "count": line + 1} for line in range(1 + number % 3)],
    }


def _flat(number, day, chance):
    return {name: value for name, value in _order(number, day, chance).items() if name not in ("address", "items")}


def _wide(number, day, chance):
    row = {"id": number}
    for group in range(100):
        value = chance.randrange(10**6)
        row |= {f"count_{group}": value, f"share_{group}": value / 8, f"label_{group}": f"v{value}"}
    return row


def _long_text(number, day, chance):
    return {"id": number, "title": f"Ticket {number}", "body": " ".join(chance.choices(_WORDS, k=200) * 15)}


def _deep(number, day, chance):
    tree = {"leaf": chance.randrange(1000)}
    for level in range(8):
        tree = {"level": level, "tags": [f"t{chance.randrange(99)}", "x"], "inner": [tree] if level % 2 else tree}
    return {"id": number, "tree": tree}


@dataclass(frozen=True)
class Source:
    row: Callable
    dates: int
    page_size: int
    format: str = "json"


SOURCES = {
    "heavy": Source(_order, 60, 2000),
    "flat": Source(_flat, 20, 1000),
    "csv": Source(_flat, 20, 1000, "csv"),
    "wide": Source(_wide, 20, 100),
    "text": Source(_long_text, 20, 50),
    "deep": Source(_deep, 20, 500),
}


class PageServer(ThreadingHTTPServer):
    """Serves `/rows?date=`. A JSON page names the next by a cursor, and a CSV page by a Link header."""

    request_queue_size = 64

    def __init__(self, source, scale):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.format = source.format
        self.days = days(max(1, round(source.dates * scale)))
        self.rows, self.replies = [], {}
        chance = random.Random(0)
        for day in self.days:
            for page in range(PAGES):
                rows = [source.row(len(self.rows) + place, day, chance) for place in range(source.page_size)]
                self.replies[day, str(page)] = self._render(rows, day, str(page + 1) if page + 1 < PAGES else None)
                self.rows += rows

    def _render(self, rows, day, cursor):
        if self.format == "json":
            headers, body = "Content-Type: application/json\r\n", msgspec.json.encode({"data": rows, "next": cursor})
        else:
            writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
            headers, body = "Content-Type: text/csv; charset=utf-8\r\n", text.getvalue().encode()
            if cursor:
                headers += f'Link: <{self.url}/rows?date={day}&cursor={cursor}>; rel="next"\r\n'
        return f"HTTP/1.1 200 OK\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.wfile.write(self.server.replies[query["date"], query.get("cursor", "0")])
