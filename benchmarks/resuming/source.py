"""An HTTP server that gives rows, takes mail, counts both, and can stop its client at a chosen point."""

import json
import threading
import zlib
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

ROWS = 3  # for each label: two on the first page, and one on the second


class Source(ThreadingHTTPServer):
    """Serves `GET /rows?label=`, `POST /mail?label=` and `GET /stop?point=`.

    `traps` maps a point to a function of the client's port, which is called once. That request then fails.
    The point of a label's second page is `LABEL.page`.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fetched, self.mailed = Counter(), Counter()
        self.traps = {}
        self.corrections = Counter()  # added to the values of a label
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def rows(self, label):
        base = zlib.crc32(label.encode()) % 1000 + self.corrections[label]
        return [{"id": number, "label": label, "value": base + number} for number in range(ROWS)]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = self._query()
        if "point" in query:
            self._reply(query["point"], {})
        elif "cursor" in query:
            self._reply(f"{query['label']}.page", {"data": self.server.rows(query["label"])[2:], "next": None})
        else:
            self.server.fetched[query["label"]] += 1
            self._reply(None, {"data": self.server.rows(query["label"])[:2], "next": "more"})

    def do_POST(self):
        self.server.mailed[self._query()["label"]] += 1
        self._reply(None, {})

    def _query(self):
        return dict(parse_qsl(urlsplit(self.path).query))

    def _reply(self, point, document):
        trap = self.server.traps.pop(point, None)
        if trap:
            trap(self.client_address[1])
        body = json.dumps(document).encode()
        with suppress(ConnectionError):  # the client was killed
            self.send_response(400 if trap else 200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
