import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.slots import SlotStore
from tests.workspace import wait_until

NOTEBOOK = """
    import os, pathlib, time
    import nbflow

    def mark(file):
        with open(file, "a") as log:
            log.write(f"{label}{day}\\n")

    mark("started")
    while os.path.exists("hold"):
        time.sleep(0.02)
    assert not os.path.exists(f"break-{day}"), "the API is down"
    nbflow.output(day=day, label=label, interval=[moment.isoformat() for moment in nbflow.context.data_interval])
    mark("finished")
"""


@pytest.fixture
def work(work):
    """With job.ipynb, which logs its start and end, waits while `hold` exists, and fails if `break-DAY` does."""
    work.notebook("job.ipynb", NOTEBOOK, params='day = "${yyyy-mm-dd}"\nlabel = ""')
    return work


@pytest.fixture
def records(work):
    """A schedule's slots, oldest first."""

    def read(name="job"):
        with Store(Project(work.folder)) as store:
            return SlotStore(store).between(name, -(2**62), 2**62)

    return read


@pytest.fixture
def backfill(work):
    def run(name, first, last, *options, status=0):
        result = work.nbflow("backfill", name, "--from", first, "--to", last, *options, "--json", status=status)
        return json.loads(result.stdout)

    return run


@pytest.fixture
def serve(work):
    """Starts a server, and returns once it has read the settings. `.said()` is what it has printed."""

    def start(awaited="Read "):
        log = work / f"serve-{time.monotonic_ns()}.txt"
        with log.open("w") as file:
            server = work.start("serve", "--port", 0, stdout=file, stderr=file)
        server.said = log.read_text
        wait_until(lambda: awaited in server.said() or server.poll() is not None)
        assert server.poll() is None, server.said()
        return server

    return start


@pytest.fixture
def inbox():
    """A webhook. `.setting` subscribes a schedule to it, and `.text()` is all that it has received."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield SimpleNamespace(
            setting=f'notify = ["json://127.0.0.1:{server.server_port}/"]\n', text=lambda: "\n".join(bodies)
        )
        server.shutdown()
