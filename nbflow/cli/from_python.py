"""The command's end of `nbflow.run`, whose process writes the parameters to standard input and then holds it open."""

import json
import os
import signal
import sys
import threading

from nbflow.model.tasks import Values


def receive_params() -> Values:
    """Returns the caller's parameters. From then on, the caller's death cancels the run."""
    params: Values = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_caller, daemon=True).start()
    return params


def _end_with_caller() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
