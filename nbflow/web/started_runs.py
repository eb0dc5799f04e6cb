"""The runs that were started from the page."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from nbflow.driver.runs import drive
from nbflow.engine.launcher import Launcher
from nbflow.engine.warming import warm_up
from nbflow.model.errors import NbflowError, describe
from nbflow.model.reuse import Resume
from nbflow.model.tasks import Observer, Run, Task
from nbflow.project.folder import Project


class _StartObserver(Observer):
    def __init__(self) -> None:
        self.begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def changed(self, task: Task, parent: Task | None) -> None:
        if not parent and task.status.active and not self.begun.done():
            self.begun.set_result(None)


class StartedRuns:
    def __init__(self, project: Project, launcher: Launcher, remark: Callable[[str], None]) -> None:
        self._project = project
        self._launcher = launcher
        self._remark = remark
        self._driving: set[asyncio.Task[None]] = set()
        self._closed = False

    async def start(self, run: Run, resume: Resume | None = None) -> None:
        """Returns once the run is under way. Raises NbflowError if it is refused."""
        if self._closed:
            raise NbflowError("The server is stopping, so it starts no more runs.")
        with suppress(NbflowError, OSError):  # the run reports it
            warm_up(self._launcher, self._project.settings(), [self._project.folder / run.source])
        observer = _StartObserver()
        work = asyncio.create_task(self._drive(run, resume, observer))
        self._driving.add(work)
        work.add_done_callback(self._driving.discard)
        await asyncio.wait([work, observer.begun], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            work.result()

    async def _drive(self, run: Run, resume: Resume | None, observer: _StartObserver) -> None:
        try:
            root = await drive(self._project, self._launcher, run, observers=[observer], resume=resume)
        except Exception as error:
            if not observer.begun.done():
                raise
            self._remark(f"Run {run.id} of {run.source} broke off: {describe(error)}")
        else:
            self._remark(f"Run {run.id} of {run.source} {root.status}.")

    def cancel_all(self) -> list[asyncio.Task[None]]:
        """Cancels the runs, and returns the asyncio tasks to wait for."""
        self._closed = True
        for work in self._driving:
            work.cancel()
        return list(self._driving)
