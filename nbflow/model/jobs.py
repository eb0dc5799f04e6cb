"""The seam that decides where a task runs: an `Executor` turns a `Job` into an `Outcome`."""

import asyncio
from typing import Any, Protocol

from msgspec import Struct

from nbflow.model.masking import Secrets
from nbflow.model.protocol import ADDRESS_VARIABLE, REPORT_VARIABLE, TASK_VARIABLE, AnyCall
from nbflow.model.tasks import Failure, Values


class Job(Struct, frozen=True):
    """One attempt of one task."""

    call: AnyCall
    task: str
    project: str  # the project's folder
    folder: str  # its working directory
    source: str  # the notebook or flow file, if it has one
    document: dict[str, Any] | None  # the notebook
    params: Values  # to inject
    shown: Values  # the same, masked
    output: str  # where its output notebook goes; the log goes beside it
    driver: str  # the address of the driver's socket
    share_spark: bool = False
    reports_dependencies: bool = False  # it, or a task around it, has `inputs=`

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tie the task's process to its driver."""
        variables = {ADDRESS_VARIABLE: self.driver, TASK_VARIABLE: self.task}
        if self.reports_dependencies:
            variables[REPORT_VARIABLE] = "1"
        return variables


class Outcome(Struct, frozen=True):
    outputs: Values = {}
    error: Failure | None = None
    stopped_at: int | None = None  # the cell that ended the notebook early, with no error
    waiting: bool = False  # a sensor's poll found nothing yet
    refused: bool = False  # the error is a mistake in a flow's graph, of which no task ran
    warnings: tuple[str, ...] = ()  # sentences on what went wrong without failing it


class Interrupted(asyncio.CancelledError):
    """The cancellation of a job, with the cell that it had reached."""

    def __init__(self, cell: int | None, traceback: str) -> None:
        self.cell = cell
        self.traceback = traceback


class Executor(Protocol):
    async def run(self, job: Job, secrets: Secrets) -> Outcome:
        """Write the job's output notebook and log, masked with `secrets`, which may grow meanwhile.

        Cancelling interrupts the job, and returns once its processes have ended.
        """
