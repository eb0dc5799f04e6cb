"""Chooses where a run's tasks execute. A run that stays on this machine imports nothing of the cluster's."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from nbflow.engine.launcher import Launcher
from nbflow.engine.local import LocalExecutor
from nbflow.model.errors import NbflowError
from nbflow.model.jobs import Executor, Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.model.protocol import SensorCall
from nbflow.model.settings import Settings
from nbflow.model.tasks import Kind, Run
from nbflow.project.folder import Project


@asynccontextmanager
async def executor_of(project: Project, launcher: Launcher, run: Run, settings: Settings) -> AsyncIterator[Executor]:
    async with AsyncExitStack() as stack:
        here = LocalExecutor(launcher)
        usual: Executor = here
        if address := run.cluster or settings.cluster:
            with _needing("dask"):
                from nbflow.cluster import dask
            usual = await stack.enter_async_context(dask.connect(address, project, run))
        yield _ExecutorRouter(here, usual, project=project, run=run, stack=stack)


class _ExecutorRouter:
    """A task that asks for a pod gets one. Kubernetes is first contacted then."""

    def __init__(self, here: Executor, usual: Executor, *, project: Project, run: Run, stack: AsyncExitStack) -> None:
        self._here = here
        self._usual = usual
        self._project = project
        self._run = run
        self._stack = stack
        self._pods: Executor | None = None
        self._connecting = asyncio.Lock()

    async def run(self, job: Job, secrets: Secrets) -> Outcome:
        call = job.call
        if "pod" not in call.env:
            # A flow's own process only hands out work, and losing it would interrupt all of its tasks.
            stays = call.kind == Kind.FLOW or (isinstance(call, SensorCall) and call.stays)
            return await (self._here if stays else self._usual).run(job, secrets)
        async with self._connecting:
            if not self._pods:
                with _needing("kubernetes"):
                    from nbflow.cluster import kubernetes
                self._pods = await self._stack.enter_async_context(kubernetes.connect(self._project, self._run))
        return await self._pods.run(job, secrets)


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise NbflowError(f"Running on {extra.title()} needs nbflow's {extra!r} extra ({error}). Install it.") from None
