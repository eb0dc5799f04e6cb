"""Waits for a turn in a host's rate budget, which all of a project's runs share."""

import math
import time

from nbflow.in_notebook.runtime import runtime

_ASKING = 0.02  # seconds that an answer may take

_open_until: dict[str, float] = {}  # hosts that need no asking for now
_paused_until: dict[str, float] = {}


def take_turn(host: str, rate: float | None) -> None:
    """Returns when the next request to the host may go."""
    now = time.monotonic()
    if not rate and now > _paused_until.get(host, -math.inf):
        open_until = _open_until.get(host, -math.inf)
        if now < open_until:
            return
        if now < open_until + _ASKING:
            _open_until[host] = now + _ASKING  # one worker asks, while the others go on
    while (wait := runtime().reserve_request(host, rate)) > 0:
        _open_until.pop(host, None)
        time.sleep(wait)
    _open_until[host] = time.monotonic() - wait


def pause(host: str, seconds: float) -> None:
    """Lets no request go to the host for that long."""
    _paused_until[host] = time.monotonic() + seconds
    runtime().pause_host(host, seconds)
