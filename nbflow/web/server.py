"""One event loop for the page, the schedules and the runs that either starts."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn

from nbflow.engine.launcher import Launcher
from nbflow.project.folder import Project
from nbflow.scheduler.scheduler import run_scheduler
from nbflow.web.app import application
from nbflow.web.started_runs import StartedRuns


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's, which has runs to wind down too."""
        yield


async def serve_project(
    project: Project, launcher: Launcher, listener: socket.socket, token: str, remark: Callable[[str], None]
) -> None:
    """Until cancelled. The runs that it drives then end as cancelled."""
    started = StartedRuns(project, launcher, remark)
    app = application(project, started, token)
    # No access log: a URL may hold the token.
    server = _Server(
        uvicorn.Config(
            app, log_level="error", access_log=False, lifespan="off", ws="none", proxy_headers=False,
            server_header=False, timeout_graceful_shutdown=1,
        )
    )  # fmt: skip
    page = asyncio.create_task(server.serve([listener]))
    schedules = asyncio.create_task(run_scheduler(project, launcher, remark))
    with suppress(asyncio.CancelledError):
        await asyncio.wait([page, schedules], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    schedules.cancel()
    ending = [page, schedules, *started.cancel_all()]
    while not all(task.done() for task in ending):
        with suppress(asyncio.CancelledError):  # a repeated SIGTERM must not cut the runs' grace period short
            await asyncio.wait(ending)
    for task in (page, schedules):
        if not task.cancelled():
            task.result()
