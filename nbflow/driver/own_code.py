"""Runs a task's own code once, on its executor, and stops whatever that code has left running."""

import asyncio

from msgspec.structs import replace

from nbflow.driver.followers import check_early_exit, passed_by
from nbflow.driver.node import AttemptNode
from nbflow.driver.plans import TaskPlan
from nbflow.driver.run_state import RunState
from nbflow.model.jobs import Executor, Interrupted, Job, Outcome
from nbflow.model.tasks import Status


class OwnCodeRunner:
    def __init__(self, state: RunState, executor: Executor, address: str) -> None:
        self._state = state
        self._executor = executor
        self._address = address  # of the driver's socket

    async def run(self, node: AttemptNode, plan: TaskPlan) -> Outcome:
        job = replace(self._job(node, plan), reports_dependencies=await self._state.cache.begin(node, plan))
        outcome = await self._execute(node, job)
        node.task = replace(node.task, outputs=node.outputs_so_far | outcome.outputs, warnings=outcome.warnings)
        plan.call.conceal(node.task.outputs, self._state.tree.secrets)
        if outcome.error or outcome.waiting or (node.early_exit and node.early_exit.status == Status.SKIPPED):
            return outcome
        if outcome.stopped_at and not node.early_exit and plan.notebook:
            check_early_exit(
                plan.notebook, outcome.stopped_at, node.followers, available=node.task.outputs | node.params
            )
        for then in node.followers:  # before this attempt's outputs count as final
            passed_by(then, node.task.name, node.task.outputs, params=node.params)
        node.task = replace(node.task, then=tuple(node.followers))
        return outcome

    async def _execute(self, node: AttemptNode, job: Job) -> Outcome:
        work = asyncio.ensure_future(self._executor.run(job, self._state.tree.secrets))
        try:
            await asyncio.wait([work])
            # The process has ended, but what it sent last is handled only once its connections have closed.
            if connections := self._state.connections.pop(job.task, None):
                await asyncio.wait(connections, timeout=2)
        finally:
            # All are interrupted together, so that the grace periods of nested tasks don't add up.
            node.closing = True
            work.cancel()
            pending = {work, *node.cancel_children()}
            interrupted = False
            while any(not task.done() for task in pending):
                try:
                    await asyncio.wait(pending)
                except asyncio.CancelledError:
                    interrupted = True
            node.interrupted = _interruption(work)
            if interrupted:
                raise asyncio.CancelledError
        return work.result()

    def _job(self, node: AttemptNode, plan: TaskPlan) -> Job:
        run, binding = self._state.run, plan.binding
        return Job(
            call=plan.call,
            task=node.task.id,
            project=str(self._state.project.folder),
            folder=str(self._state.project.folder / run.cwd if run.cwd else node.folder),
            source=str(plan.path or ""),
            document=plan.notebook.document if plan.notebook else None,
            params=binding.injected,
            shown=binding.masked(self._state.tree.secrets, binding.injected),
            output=str(self._state.project.runs / run.id / str(node.step.notebook)),
            driver=self._address,
            share_spark=self._state.settings.spark.share
            and plan.notebook is not None
            and "pyspark" in plan.notebook.text,
        )


def _interruption(work: asyncio.Future[Outcome]) -> Interrupted | None:
    try:
        work.exception()
    except asyncio.CancelledError as cancelled:
        return cancelled if isinstance(cancelled, Interrupted) else None
    return None
