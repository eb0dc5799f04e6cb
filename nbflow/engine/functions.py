"""One attempt of a function, a command or a flow file: a fresh process, and a notebook written up from what it did."""

import asyncio
import codecs
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from nbflow.engine.environments import Interpreter
from nbflow.engine.launcher import Launcher
from nbflow.engine.output_writer import INTERVAL, OutputWriter
from nbflow.engine.preload import TASK_MAIN, Preload
from nbflow.engine.processes import GRACE, Entry, Process, spawn
from nbflow.model import values
from nbflow.model.cell_outputs import INJECTED, Excerpt, code_cell, error_output, to_scrap
from nbflow.model.errors import last_line
from nbflow.model.jobs import Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.model.protocol import AnyCall, FlowCall, FunctionCall
from nbflow.model.tasks import Failure
from nbflow.project import files

KEPT = 100_000
"""The characters that the notebook keeps from each end of what was printed. The log has it all."""

_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


async def run_function(job: Job, secrets: Secrets, *, launcher: Launcher, where: Preload | Interpreter) -> Outcome:
    job_file, outcome_file = launcher.scratch(), launcher.scratch()
    arguments = (str(job_file), str(outcome_file))
    if isinstance(where, Interpreter):
        entry = Entry.of_program([*where.command, "-P", "-m", TASK_MAIN, *arguments])
        variables = where.variables | job.variables
    else:
        entry, variables = Entry(f"{TASK_MAIN}:main", arguments, where), job.variables
    output_writer = OutputWriter(Path(job.output), secrets)
    notebook = _GeneratedNotebook(job, output_writer, secrets)
    with output_writer.autosaving(notebook.document):
        try:
            job_file.write_bytes(msgspec.json.encode(replace(job, shown={})))
            async with spawn(
                launcher, entry, folder=Path(job.folder), variables=variables, changes=job.call.variables
            ) as process:
                await _watch(process, outcome_file, notebook)
                notebook.outcome = _outcome(process, outcome_file, notebook)
                job.call.conceal(notebook.outcome.outputs, secrets)
        except asyncio.CancelledError:
            notebook.outcome = Outcome(error=Failure("It was stopped, by a cancel or its timeout."))
            raise
        finally:
            job_file.unlink(missing_ok=True)
            outcome_file.unlink(missing_ok=True)
            if error := notebook.outcome.error:
                output_writer.log(f"{error.traceback or error.message}\n")
    return notebook.outcome


async def _watch(process: Process, outcome_file: Path, notebook: "_GeneratedNotebook") -> None:
    process.output.touch(0o600)
    with process.output.open("rb") as printed:
        try:
            lingered = 0.0  # since its code ended: a thread that it left running must not hold up the run
            while not process.ended.done() and lingered < GRACE:
                await asyncio.wait([process.ended], timeout=INTERVAL)
                notebook.read(printed)
                if outcome_file.exists():
                    lingered += INTERVAL
        except asyncio.CancelledError:
            process.interrupt()
            await asyncio.wait([process.ended], timeout=GRACE)
            notebook.read(printed)
            raise


def _outcome(process: Process, outcome_file: Path, notebook: "_GeneratedNotebook") -> Outcome:
    with suppress(FileNotFoundError):
        return msgspec.json.decode(outcome_file.read_bytes(), type=Outcome)
    printed = last_line(str(notebook.printed))
    quoted = f" It last printed: {printed}" if 0 < len(printed) < 500 else ""
    return Outcome(error=Failure(f"The process {process.describe_exit()}.{quoted}"))


class _GeneratedNotebook:
    """The output notebook of a task that has no notebook: its code, what it printed, and its outcome."""

    def __init__(self, job: Job, output_writer: OutputWriter, secrets: Secrets) -> None:
        self.outcome = Outcome()
        self._job = job
        self._output_writer = output_writer
        self._secrets = secrets
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.printed = Excerpt(KEPT, KEPT)

    def read(self, printed: BinaryIO) -> None:
        text = self._decoder.decode(printed.read())
        self._output_writer.log(text)
        self.printed.add(text)

    def document(self) -> dict[str, Any]:
        job, call = self._job, self._job.call
        shown = {name: files.spill(value, Path(job.output).parent) for name, value in job.shown.items()}
        assignments = "".join(f"\n{name} = {values.source(value)}" for name, value in shown.items())
        title = f"# {call.name}\n\n{call.docs}".strip()
        cells: list[dict[str, Any]] = [{"cell_type": "markdown", "id": "docs", "metadata": {}, "source": title}]
        if shown:
            cells.append(code_cell("parameters", f"# Parameters{assignments}", [INJECTED]))
        cells.append(code_cell("code", source_text(call), []) | {"outputs": self._outputs()})
        parameters = {name: values.plain(value) for name, value in shown.items()}
        metadata = {"kernelspec": _KERNEL, "language_info": {"name": "python"}, "papermill": {"parameters": parameters}}
        return {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells}

    def _outputs(self) -> list[dict[str, Any]]:
        outputs: list[dict[str, Any]] = []
        if text := str(self.printed):
            outputs.append({"output_type": "stream", "name": "stdout", "text": text})
        for name, value in self.outcome.outputs.items():
            data, metadata = to_scrap(self._secrets.text(name), value)
            outputs.append({"output_type": "display_data", "data": data, "metadata": metadata})
        if error := self.outcome.error:
            outputs.append(error_output(error.message, (error.traceback or error.message).splitlines()))
        return outputs


def source_text(call: AnyCall) -> str:
    if isinstance(call, FunctionCall):
        return call.function.source
    return call.source if isinstance(call, FlowCall) else f"%%bash\n{call.target}"
