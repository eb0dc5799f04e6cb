"""The executor for a Dask cluster. Dask picks the worker; the job itself goes there directly."""

import asyncio
import itertools
import logging
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NoReturn

from distributed import Client, KilledWorker
from distributed.comm.addressing import get_address_host

from nbflow.cluster.listener import Listener
from nbflow.cluster.project_sync import ProjectSync
from nbflow.cluster.remote_job import RemoteJob
from nbflow.engine.processes import abandon
from nbflow.model.errors import NbflowError, WorkerLost, describe
from nbflow.model.jobs import Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.model.tasks import Run
from nbflow.project.folder import Project

CONNECT_TIMEOUT = 4.0
WORKER_TIMEOUT = 300.0
"""Seconds that a task waits on a cluster with no workers: long enough for one that adapts to start some."""

# Source, where a function would need nbflow on the scheduler too, or the very same Python on the worker.
_WORK = "__import__('importlib').import_module('nbflow.cluster.dask_worker').work(credentials)"


@asynccontextmanager
async def connect(address: str, project: Project, run: Run) -> AsyncIterator["Dask"]:
    project_sync = ProjectSync(project, run)
    project_sync.stamps()  # a project that is too large is refused before anything runs
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # its troubles are reported as the task's
    async with AsyncExitStack() as stack:
        try:
            host = get_address_host(address)
            client = Client(address, asynchronous=True, timeout=CONNECT_TIMEOUT, set_as_default=False, name="nbflow")
            stack.push_async_callback(client.close)
            await client
        except Exception as error:
            wanted = "the address looks like tcp://HOST:8786"
            if address.startswith("tls://"):
                wanted = "Dask's configuration names the certificates"
            raise NbflowError(
                f"Can't reach a Dask scheduler at {address}: {str(error).rstrip('.')}."
                f" Check that it is running, and that {wanted}."
            ) from None
        async with Listener(host) as listener:
            yield Dask(address, client, listener, project_sync=project_sync)


class Dask:
    def __init__(self, address: str, client: Any, listener: Listener, *, project_sync: ProjectSync) -> None:
        self._address = address
        self._client = client
        self._listener = listener
        self._project_sync = project_sync
        # Keys of one group wait in the scheduler's queue for whichever worker is free first.
        self._keys = zip(itertools.repeat(f"nbflow-{uuid.uuid4().hex}"), itertools.count())

    async def run(self, job: Job, secrets: Secrets) -> Outcome:
        with self._listener.expect_agent() as (credentials, connected):
            if self._client.status != "running":
                raise self._gone()
            # If its worker dies, Dask runs this again elsewhere. Credentials that were used are then refused.
            future = self._client.submit(eval, _WORK, {"credentials": credentials}, key=next(self._keys))
            failing: asyncio.Future[Any] = asyncio.ensure_future(self._failure(future))
            try:
                await asyncio.wait([connected, failing], return_when=asyncio.FIRST_COMPLETED)
                if not connected.done():
                    failing.result()
                failing.cancel()
                return await RemoteJob(connected.result(), job, secrets, project_sync=self._project_sync).run()
            finally:
                abandon(failing)
                future.release()

    async def _failure(self, future: Any) -> NoReturn:
        """Waits until it is clear that no agent will connect, and raises the reason."""
        last_worker_seen = time.monotonic()
        while not future.done():
            await asyncio.sleep(0.5)
            try:
                workers = await self._client.nthreads()
            except (OSError, RuntimeError, AttributeError):  # the last, once the client has closed itself
                raise self._gone() from None
            if workers:
                last_worker_seen = time.monotonic()
            elif time.monotonic() - last_worker_seen > WORKER_TIMEOUT:
                raise NbflowError(
                    f"The Dask scheduler at {self._address} has had no workers for {WORKER_TIMEOUT:.0f}s."
                )
        if future.status not in ("error", "finished"):
            raise self._gone()
        match error := await future.exception():
            case None | KilledWorker():
                raise WorkerLost("The Dask worker ended before it could start this task.")
            case NbflowError():
                raise error
            case ImportError():
                raise NbflowError(
                    f"A Dask worker can't import nbflow ({error}). Install this version of nbflow, with its 'dask'"
                    " extra, on every worker."
                )
        raise NbflowError(f"A Dask worker could not start this task: {describe(error)}")

    def _gone(self) -> NbflowError:
        return NbflowError(f"The Dask scheduler at {self._address} has gone. Once it is back, use `nbflow resume`.")
