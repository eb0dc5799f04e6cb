"""The runs that were started from the page."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any

from nbflow.driver.runs import drive
from nbflow.engine.launcher import Launcher
from nbflow.engine.warming import warm_up
from nbflow.model.errors import NbflowError, describe
from nbflow.model.reuse import Resume
from nbflow.model.tasks import Observer, Run, Task
from nbflow.project.folder import Project

_REMEMBERED = 1000


class _StartObserver(Observer):
    def __init__(self) -> None:
        self.begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def changed(self, task: Task, parent: Task | None) -> None:
        if not parent and task.status.active and not self.begun.done():
            self.begun.set_result(None)


class StartedRuns:
    def __init__(self, project: Project, launcher: Launcher, echo: Callable[[str], None]) -> None:
        self._project = project
        self._launcher = launcher
        self._echo = echo
        self._driving: dict[asyncio.Task[None], str] = {}  # to the id of its run
        self._closed = False
        self._requests: OrderedDict[Hashable, asyncio.Task[str]] = OrderedDict()

    async def once(self, key: Hashable, begin: Callable[[], Coroutine[Any, Any, str]], *, lasting: bool) -> str:
        """Calls `begin`, which starts a run and returns its id, once for requests with one key, as of a double click.

        Unless it is `lasting`, a key counts as new again when its run has ended.
        """
        earlier = self._requests.get(key)
        if earlier and earlier.done():
            refused = earlier.cancelled() or earlier.exception()
            if refused or not (lasting or earlier.result() in self._driving.values()):
                del self._requests[key]
        if key not in self._requests:
            self._requests[key] = asyncio.create_task(begin())
            if len(self._requests) > _REMEMBERED:
                self._requests.popitem(last=False)
        return await asyncio.shield(self._requests[key])

    async def start(self, run: Run, resume: Resume | None = None) -> str:
        """Returns the run's id once it is under way. Raises NbflowError if it is refused."""
        if self._closed:
            raise NbflowError("The server is stopping, so it starts no more runs.")
        with suppress(NbflowError, OSError):  # the run reports it
            warm_up(self._launcher, self._project.settings(), [self._project.folder / run.source])
        observer = _StartObserver()
        work = asyncio.create_task(self._drive(run, resume, observer))
        self._driving[work] = run.id
        work.add_done_callback(self._driving.pop)
        await asyncio.wait([work, observer.begun], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            work.result()
        return run.id

    async def _drive(self, run: Run, resume: Resume | None, observer: _StartObserver) -> None:
        try:
            root = await drive(self._project, self._launcher, run, observers=[observer], resume=resume)
        except Exception as error:
            if not observer.begun.done():
                raise
            self._echo(f"Run {run.id} of {run.source} broke off: {describe(error)}")
        else:
            self._echo(f"Run {run.id} of {run.source} {root.status}.")

    def cancel_all(self) -> list[asyncio.Task[None]]:
        """Cancels the runs, and returns the asyncio tasks to wait for."""
        self._closed = True
        for work in self._driving:
            work.cancel()
        return list(self._driving)
