"""The demo server behind `Api("demo")`: a process of its own, so that it takes no turns from the workers."""

import atexit
import subprocess
import sys
import threading
from functools import cache

from nbflow.model.errors import NbflowError

_starting = threading.Lock()


def demo_url() -> str:
    """Starts the server at the first call. It ends with this process, which holds its standard input."""
    with _starting:
        return _start()


@cache
def _start() -> str:
    server = subprocess.Popen(
        [sys.executable, "-P", "-m", "nbflow.demo", "--until-eof"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,  # interrupting a kernel must not end it
    )
    atexit.register(_stop, server)
    assert server.stdout
    if not (url := server.stdout.readline().strip()):
        raise NbflowError("The demo API did not start. Run `python -m nbflow.demo` to see why.")
    return url


def _stop(server: subprocess.Popen[str]) -> None:
    with server:
        server.kill()
