"""Runs a task's own code once, in its place, and sees that nothing it started is left."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from nbflow.driver import plans
from nbflow.driver.node import Node
from nbflow.driver.plans import Plan
from nbflow.driver.tree import Tree
from nbflow.model.jobs import Executor, Interrupted, Job, Outcome
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Status
from nbflow.project.folder import Project


class AttemptRunner:
    def __init__(
        self,
        run: Run,
        project: Project,
        settings: Settings,
        tree: Tree,
        place: Executor,
        address: str,
        heard: Callable[[str], Awaitable[None]],
    ) -> None:
        """`heard` waits until all that a task's ended process has sent has been handled."""
        self._run = run
        self._project = project
        self._settings = settings
        self._tree = tree
        self._place = place
        self._address = address
        self._heard = heard

    async def run(self, node: Node, plan: Plan) -> Outcome:
        outcome = await self._execute(node, self._job(node, plan))
        node.task = replace(node.task, outputs=node.glued | outcome.outputs, warnings=outcome.warnings)
        plan.call.conceal(node.task.outputs, self._tree.secrets)
        if outcome.error or outcome.waiting or (node.leave and node.leave.status == Status.SKIPPED):
            return outcome
        if outcome.stopped_at and not node.leave and plan.notebook:
            plans.check_early_exit(plan.notebook, outcome.stopped_at, node.thens, node.task.outputs | node.params)
        for then in node.thens:  # before this attempt's outputs count as final
            plans.passed_by(then, node.task.name, node.task.outputs, node.params)
        node.task = replace(node.task, then=tuple(node.thens))
        return outcome

    async def _execute(self, node: Node, job: Job) -> Outcome:
        work = asyncio.ensure_future(self._place.run(job, self._tree.secrets))
        try:
            await asyncio.wait([work])
            await self._heard(job.task)
        finally:
            # All are interrupted together, so that the grace periods of nested tasks don't add up.
            node.closing = True
            work.cancel()
            pending = {work, *node.abandon()}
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

    def _job(self, node: Node, plan: Plan) -> Job:
        run, binding = self._run, plan.binding
        return Job(
            call=plan.call,
            task=node.task.id,
            project=str(self._project.folder),
            folder=str(self._project.folder / run.cwd if run.cwd else node.folder),
            source=str(plan.path or ""),
            document=plan.notebook.document if plan.notebook else None,
            params=binding.injected,
            shown=binding.masked(self._tree.secrets, binding.injected),
            output=str(self._project.runs / run.id / str(node.step.notebook)),
            driver=self._address,
            share_spark=self._settings.spark.share and plan.notebook is not None and "pyspark" in plan.notebook.text,
        )


def _interruption(work: asyncio.Future[Outcome]) -> Interrupted | None:
    try:
        work.exception()
    except asyncio.CancelledError as cancelled:
        return cancelled if isinstance(cancelled, Interrupted) else None
    return None
