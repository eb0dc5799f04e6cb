"""The executor that gives each task a Kubernetes pod."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from nbflow.cluster.kubernetes_api import KubeApi, KubePod, TransientError
from nbflow.cluster.listener import ConnectedAgent, Listener
from nbflow.cluster.project_sync import ProjectSync
from nbflow.cluster.remote_job import RemoteJob
from nbflow.in_notebook.pod import Pod
from nbflow.model.errors import NbflowError, WorkerLost, last_line
from nbflow.model.jobs import Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.model.tasks import Run
from nbflow.model.times import seconds, spell
from nbflow.project.folder import Project

_POLL = 0.5
_DIAGNOSIS_TIMEOUT = 15.0  # seconds that Kubernetes gets to say why a pod fell silent
_BAD_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_FAILED_PULL = ("ErrImagePull", "ImagePullBackOff")  # the kubelet tries again by itself

ApiCall = Callable[[], Awaitable[Any]]


@asynccontextmanager
async def connect(project: Project, run: Run) -> AsyncIterator["Kubernetes"]:
    api = await asyncio.to_thread(KubeApi)
    async with Listener(api.host) as listener:
        yield Kubernetes(api, listener, project_sync=ProjectSync(project, run), run=run.id)


class Kubernetes:
    def __init__(self, api: KubeApi, listener: Listener, *, project_sync: ProjectSync, run: str) -> None:
        self._api = api
        self._listener = listener
        self._project_sync = project_sync
        self._run = run

    async def run(self, job: Job, secrets: Secrets) -> Outcome:
        pod = Pod(**job.call.env["pod"])
        stem = re.sub(r"[^a-z0-9]+", "-", Path(job.output).stem.lower())[:40]
        kube_pod = KubePod(self._api, f"nbflow-{stem}-{os.urandom(4).hex()}", pod, run=self._run)
        # One thread, so that a pod cancelled while it is being created is deleted afterwards.
        thread = ThreadPoolExecutor(1)
        in_thread = partial(asyncio.get_running_loop().run_in_executor, thread)
        get_status = partial(in_thread, kube_pod.status)
        try:
            with self._listener.expect_agent() as (credentials, connected):
                create = partial(in_thread, kube_pod.create, credentials)
                await _await_agent(connected, pod, create=create, get_status=get_status)
                try:
                    return await RemoteJob(connected.result(), job, secrets, project_sync=self._project_sync).run()
                except WorkerLost:
                    await _explain_loss(get_status, pod)
                    raise
        finally:
            deleting = in_thread(_delete, kube_pod, job)
            thread.shutdown(wait=False)
            await asyncio.shield(deleting)


def _delete(kube_pod: KubePod, job: Job) -> None:
    try:
        kube_pod.delete()
    except NbflowError as error:  # its agent has ended, and the task's own result matters more
        with Path(job.output).with_suffix(".log").open("a", encoding="utf-8") as log:
            print(f"The pod or secret {kube_pod.name} may be left over. {error}", file=log)


async def _await_agent(
    connected: asyncio.Future[ConnectedAgent], pod: Pod, *, create: ApiCall, get_status: ApiCall
) -> None:
    timeout, reason, failed_pull = seconds(pod.start_timeout), "", None
    deadline, created = time.monotonic() + timeout, False
    while not connected.done():
        try:
            if not created:
                await create()
                created, reason = True, "it did not call the driver"
            status = await get_status()
            if connected.done():
                return
            _raise_if_ended(status, pod)
            reason = _pending_reason(status) or reason
            waiting, _ = _states(status)
            if not waiting or waiting.reason not in _FAILED_PULL:
                failed_pull = None
            elif not failed_pull or waiting.reason == "ErrImagePull":  # a back-off's message may leave the cause out
                failed_pull = waiting
        except TransientError as error:
            reason = str(error)
        if time.monotonic() > deadline:
            if failed_pull:
                raise _pull_error(pod, failed_pull)
            raise NbflowError(
                f"The pod did not start in {spell(timeout)}: {reason.rstrip('.')}."
                " Ask for less cpu or memory, or allow a longer start_timeout."
            )
        await asyncio.wait([connected], timeout=_POLL)


async def _explain_loss(get_status: ApiCall, pod: Pod) -> None:
    deadline = time.monotonic() + _DIAGNOSIS_TIMEOUT
    while time.monotonic() < deadline:
        with suppress(TransientError):
            _raise_if_ended(await get_status(), pod, has_connected=True)
        await asyncio.sleep(_POLL)


def _raise_if_ended(status: Any, pod: Pod, has_connected: bool = False) -> None:
    if status is None:
        raise WorkerLost("The pod was deleted.")
    waiting, ended = _states(status)
    if waiting and waiting.reason in _BAD_IMAGE:
        raise _pull_error(pod, waiting)
    if waiting and "runAsNonRoot" in (waiting.message or ""):
        raise NbflowError(
            f"The namespace runs no container as root, and the image {pod.image} names no other user by number."
            " End its Dockerfile with a line like `USER 1000`."
        )
    if ended and ended.reason == "OOMKilled":
        limit = f"its {pod.memory} of" if pod.memory else "its node's"
        raise NbflowError(f"The pod ran out of {limit} memory, and was killed. Ask for more with Pod(memory=).")
    disruption = _condition(status, "DisruptionTarget", "True")
    if disruption or (status.phase == "Failed" and status.reason):
        cause = disruption or status
        raise WorkerLost(f"Kubernetes took the pod away ({cause.reason}): {cause.message}")
    if ended and has_connected:
        raise WorkerLost(f"The pod ended with status {ended.exit_code}.")
    if ended:
        printed = last_line(ended.message or ended.reason or "").rstrip(".")
        hint = "" if "NBFLOW_" in printed else f" The image {pod.image} needs `python` on its path, with nbflow."
        raise NbflowError(f"The pod ended with status {ended.exit_code} before its task began: {printed}.{hint}")


def _pull_error(pod: Pod, waiting: Any) -> NbflowError:
    return NbflowError(
        f"The image {pod.image} can't be pulled: {(waiting.message or waiting.reason).rstrip('.')}."
        " Check its name, and that the cluster may read its registry."
    )


def _pending_reason(status: Any) -> str:
    if unscheduled := _condition(status, "PodScheduled", "False"):
        return f"it can't be scheduled: {unscheduled.message or unscheduled.reason}"
    waiting, _ = _states(status)
    return f"it is waiting: {waiting.message or waiting.reason}" if waiting else ""


def _states(status: Any) -> tuple[Any, Any]:
    """Returns the waiting and terminated states of the task's container: a cluster may add others to the pod."""
    state = next((each.state for each in status.container_statuses or () if each.name == "task"), None)
    return (state.waiting, state.terminated) if state else (None, None)


def _condition(status: Any, kind: str, value: str) -> Any:
    return next((each for each in status.conditions or () if (each.type, each.status) == (kind, value)), None)
