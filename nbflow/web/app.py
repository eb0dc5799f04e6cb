"""The review page's routes, and the server that runs them on one event loop with the schedules."""

import asyncio
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError
from nbflow.project.folder import Project
from nbflow.scheduler.scheduler import run_scheduler
from nbflow.web import auth, calendar_page, notebook_page, replies, runs_page, schedules_page, start_page, task_page
from nbflow.web.access import Access
from nbflow.web.handlers import page, with_store
from nbflow.web.started_runs import StartedRuns
from nbflow.web.templating import STATIC

PAGES = (
    runs_page,
    task_page,
    notebook_page,
    start_page,
    calendar_page,
    replies,
    schedules_page,
    auth,
)
"""The modules that have `ROUTES`."""


def application(project: Project, started: StartedRuns, access: Access) -> ASGIApp:
    routes: list[Route | Mount] = [route for module in PAGES for route in module.ROUTES]
    routes += [Route("/healthz", _health), Mount("/static", StaticFiles(directory=STATIC))]
    if access.prefix and any(f"{route.path}/".startswith(f"{access.prefix}/") for route in routes):
        raise NbflowError(f"The public URL can't end in {access.prefix}, which is one of the page's own paths.")
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys((NbflowError, HTTPException, OSError), _explain))
    app.router.redirect_slashes = False  # such a redirect would lead past the proxy
    app.state.project, app.state.started, app.state.access = project, started, access
    return auth.TokenAuthMiddleware(app, access)


async def _health(request: Request) -> Response:
    """Answers a probe. Anyone may ask, so the answer names nothing."""
    try:
        await with_store(request, lambda _, store: store.runs.newest(limit=1))
    except (NbflowError, OSError, sqlite3.Error):
        return PlainTextResponse("The store can't be read.\n", 503)
    return PlainTextResponse("ok\n")


async def _explain(request: Request, error: Exception) -> Response:
    code, problem = (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, str(error))
    return page(request, "problem.html", code, missing=code == 404, problem=problem)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to `nbflow serve`, which has runs to wind down too."""
        yield


async def serve_project(
    project: Project, launcher: Launcher, listener: socket.socket, *, access: Access, echo: Callable[[str], None]
) -> None:
    """Serves the page and the schedules until cancelled. The runs that they started then end as cancelled."""
    started = StartedRuns(project, launcher, echo)
    app = application(project, started, access)
    # No access log: a URL may hold the token.
    server = _Server(
        uvicorn.Config(
            app, log_level="error", access_log=False, lifespan="off", ws="none", proxy_headers=False,
            server_header=False, timeout_graceful_shutdown=1,
        )
    )  # fmt: skip
    serving = asyncio.create_task(server.serve([listener]))
    schedules = asyncio.create_task(run_scheduler(project, launcher, echo))
    with suppress(asyncio.CancelledError):
        await asyncio.wait([serving, schedules], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    schedules.cancel()
    ending = [serving, schedules, *started.cancel_all()]
    while not all(task.done() for task in ending):
        with suppress(asyncio.CancelledError):  # a repeated SIGTERM must not cut the runs' grace period short
            await asyncio.wait(ending)
    for task in (serving, schedules):
        if not task.cancelled():
            task.result()
