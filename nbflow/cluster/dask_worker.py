"""What a Dask worker runs. All its nbflow tasks share one agent, on a thread of its own."""

import asyncio
import atexit
import threading
from functools import cache
from pathlib import Path

from distributed import Status, get_worker, secede

from nbflow.cluster.agent import Agent
from nbflow.engine.launcher import Launcher
from nbflow.engine.local import import_notebook_engine

_starting = threading.Lock()


def work(credentials: str) -> None:
    worker = get_worker()
    with _starting:
        agent, loop = _agent(worker.local_directory)
    waits, ended = threading.Event(), threading.Event()
    serving = asyncio.run_coroutine_threadsafe(agent.serve(credentials, on_wait=waits.set), loop)
    serving.add_done_callback(lambda _: ended.set())
    serving.add_done_callback(lambda _: waits.set())

    def wait_for(event: threading.Event) -> None:
        while not event.wait(0.2):
            if worker.status in (Status.closing, Status.closed):
                serving.cancel()

    wait_for(waits)
    if not ended.is_set():
        secede()  # its subtask may need this very thread
        wait_for(ended)
    if not serving.cancelled():
        serving.result()


@cache
def _agent(folder: str) -> tuple[Agent, asyncio.AbstractEventLoop]:
    import_notebook_engine()
    launcher, loop = Launcher(), asyncio.new_event_loop()
    atexit.register(launcher.close)
    threading.Thread(target=loop.run_forever, name="nbflow-agent", daemon=True).start()
    return Agent(launcher, Path(folder)), loop
