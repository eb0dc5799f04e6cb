"""The review page's routes, and the server that runs them on one event loop with the schedules."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError
from nbflow.project.folder import Project
from nbflow.scheduler.scheduler import run_scheduler
from nbflow.store import Store
from nbflow.web import actions, pages
from nbflow.web.auth import TokenAuthMiddleware
from nbflow.web.started_runs import StartedRuns
from nbflow.web.templating import STATIC


def application(project: Project, started: StartedRuns, token: str) -> ASGIApp:
    app = Starlette(
        routes=[
            _threaded("/", pages.runs),
            _threaded("/runs/{id}", pages.task),
            _threaded("/tasks/{id}", pages.task),
            _threaded("/tasks/{id}/notebook", pages.notebook),
            _threaded("/tasks/{id}/download", pages.download),
            _threaded("/tasks/{id}/log", pages.log),
            _threaded("/runs/{id}/notifications", pages.notifications),
            _threaded("/calendar", pages.calendar),
            _threaded("/schedules", pages.schedules),
            _threaded("/start", pages.start),
            _threaded("/tasks/{id}/cancel", actions.cancel, "POST"),
            Route("/tasks/{id}/resume", actions.resume, methods=["POST"]),
            Route("/start", actions.start, methods=["POST"]),
            Route("/schedules", actions.pause, methods=["POST"]),
            Mount("/static", StaticFiles(directory=STATIC)),
        ],
        exception_handlers=dict.fromkeys((NbflowError, HTTPException, OSError), _explain),
    )
    app.state.project, app.state.started = project, started
    return TokenAuthMiddleware(app, token)


def _threaded(path: str, answer: Callable[[Request, Store], Response], method: str = "GET") -> Route:
    async def endpoint(request: Request) -> Response:
        return await actions.with_store(request, answer)

    return Route(path, endpoint, methods=[method])


async def _explain(request: Request, error: Exception) -> Response:
    code, problem = (error.status_code, error.detail) if isinstance(error, HTTPException) else (400, str(error))
    return pages.page(request, "problem.html", code, missing=code == 404, problem=problem)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals to `nbflow serve`, which has runs to wind down too."""
        yield


async def serve_project(
    project: Project, launcher: Launcher, listener: socket.socket, *, token: str, remark: Callable[[str], None]
) -> None:
    """Serves the page and the schedules until cancelled. The runs that they started then end as cancelled."""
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
