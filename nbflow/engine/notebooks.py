"""One attempt of a notebook: papermill's translators and engine layer, on a document in memory."""

import asyncio
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from nbformat import NotebookNode, from_dict
from papermill import __version__ as papermill_version
from papermill.engines import NotebookExecutionManager
from papermill.execute import ERROR_ANCHOR_MSG, ERROR_MARKER_TAG, ERROR_MESSAGE_TEMPLATE
from papermill.translators import PythonTranslator, RTranslator, Translator, translate_parameters

from nbflow.engine.cells import CellRunner
from nbflow.engine.kernels import KernelDied, Spec, start_kernel
from nbflow.engine.launcher import Launcher
from nbflow.engine.output_writer import OutputWriter
from nbflow.in_notebook.process.task_hooks import CELLS_VARIABLE
from nbflow.model import values
from nbflow.model.cell_outputs import INJECTED, code_cell, error_output
from nbflow.model.errors import NbflowError
from nbflow.model.jobs import Interrupted, Job, Outcome
from nbflow.model.masking import MASK, Secrets
from nbflow.model.tasks import Failure, Values
from nbflow.project import files
from nbflow.sources.notebooks import Notebook

_SHARE_SPARK = "__import__('importlib').import_module('nbflow.in_notebook.spark').share()"


class _ExactTranslator(Translator):  # type: ignore[misc]
    """Keeps dates, tuples and decimals, which papermill's own translator would turn into text."""

    translate = staticmethod(values.source)
    comment = PythonTranslator.comment


class _RTranslator(RTranslator):  # type: ignore[misc]
    """papermill's own writes é as `\\xe9`, which R reads as a byte."""

    @classmethod
    def translate_str(cls, text: str) -> str:
        return '"' + re.sub(r'[^ -~]|["\\]', lambda match: f"\\U{ord(match[0]):08x}", text) + '"'


async def run_notebook(job: Job, secrets: Secrets, *, launcher: Launcher, spec: Spec) -> Outcome:
    assert job.document
    source = Notebook(Path(job.source), job.document)
    document, sources, numbers = _parameterized(source, job)
    manager = NotebookExecutionManager(document, progress_bar=False, autosave_cell_every=0)
    manager.notebook_start()
    output_writer = OutputWriter(Path(job.output), secrets)
    folder, cells, error = Path(job.folder), None, None
    executed = [number for number, cell in zip(numbers, document.cells, strict=True) if _is_executed(cell)]
    variables = {**job.variables, CELLS_VARIABLE: " ".join(map(str, executed))}
    warnings: list[str] = []
    with output_writer.autosaving(lambda: document):
        try:
            async with start_kernel(
                launcher, spec, source.text, folder=folder, variables=variables, changes=job.call.variables
            ) as kernel:
                if job.share_spark:
                    kernel.client.execute(_SHARE_SPARK, silent=True)
                cells = CellRunner(manager, kernel, output_writer.log)
                error = await cells.run(sources)
                warnings = [f"Cell {numbers[index]}: {text}" for index, text in cells.warnings]
                if not error and not cells.left_kernel_idle():
                    problem, left_running = await kernel.watch(kernel.finish_background_work())
                    error = Failure(problem) if problem else None
                    warnings += left_running
        except KernelDied as death:
            error = Failure(str(death))
        except asyncio.CancelledError:
            error = Failure("It was stopped here, by a cancel or its timeout.")
            raise Interrupted(_number(cells, numbers), cells.traceback() if cells else "") from None
        finally:
            manager.notebook_complete()
            number = _number(cells, numbers)
            if error and cells and cells.current is not None:
                _mark_error(document, cells.current, error)
    outputs = cells.outputs if cells else {}
    if error:
        return Outcome(outputs, replace(error, cell=number), warnings=tuple(warnings))
    return Outcome(outputs, stopped_at=number, warnings=tuple(warnings))


def _is_executed(cell: NotebookNode) -> bool:
    return cell.cell_type == "code" and bool(cell.source.strip()) and "skip-execution" not in cell.metadata.tags


def _number(cells: CellRunner | None, numbers: list[int]) -> int | None:
    """The current cell's number in the source notebook."""
    return None if not cells or cells.current is None else numbers[cells.current]


def _parameterized(source: Notebook, job: Job) -> tuple[NotebookNode, dict[int, str], list[int]]:
    """Injects the parameters.

    Returns the document, whose injected cells show masked values; the real code of those cells, by index; and each
    cell's number in the source notebook.
    """
    output = Path(job.output)
    shown = {name: files.spill(value, output.parent) for name, value in job.shown.items()}
    located = {
        name: {"$file": str(output.with_name(value["$file"]))} if values.tag(value) == "$file" else value
        for name, value in shown.items()
    }
    cells: list[dict[str, Any]] = []
    sources: dict[int, str] = {}
    numbers = []
    for number, cell in enumerate(source.document["cells"], 1):
        # In an output notebook that runs again, the new cells take the place of the old.
        if INJECTED in cell["metadata"]["tags"]:
            _check_unmasked(source, cell, job.params)
            if job.params:
                continue
        cells.append(cell)
        numbers.append(number)
        if number not in source.parameter_cells:
            continue
        # As in papermill, the first parameters cell is followed by every value. A later one has reset only its own.
        names = [name for name in job.params if not sources or name in source.parameter_cells[number]]
        if names:
            id = f"{INJECTED}-{number}" if sources else INJECTED
            text = _assignments(source, {name: located[name] for name in names})
            sources[len(cells)] = _assignments(source, {name: job.params[name] for name in names})
            cells.append(code_cell(id, text, [INJECTED]))
            numbers.append(number)
    document: Any = from_dict(source.document | {"cells": cells})
    document.metadata["papermill"] = {"input_path": job.source, "output_path": job.output, "version": papermill_version}
    document.metadata.papermill["parameters"] = {name: values.plain(value) for name, value in shown.items()}
    return document, sources, numbers


def _check_unmasked(source: Notebook, injected: dict[str, Any], params: Values) -> None:
    """Refuses to take a mask in an output notebook for a parameter's value."""
    for line in injected["source"].splitlines():
        if MASK.search(line) and (name := line.split()[0]) not in params:
            raise NbflowError(f"{source.path.name} has only a mask for {name!r}. Give its value: -p {name} VALUE")


def _assignments(source: Notebook, params: Values) -> str:
    if source.language == "python":
        return str(_ExactTranslator.codify(params))
    if source.language == "r":
        return str(_RTranslator.codify(values.plain(params)))
    return str(translate_parameters(None, source.language, values.plain(params)))


def _mark_error(document: NotebookNode, index: int, error: Failure) -> None:
    """Adds a banner that links to the failed cell, as papermill does."""
    cell = document.cells[index]
    if "outputs" in cell and not any(output["output_type"] == "error" for output in cell.outputs):
        cell.outputs.append(error_output(error.message, [error.message]))
    for at, text in ((index, ERROR_ANCHOR_MSG), (0, ERROR_MESSAGE_TEMPLATE % (cell.get("execution_count") or "*"))):
        marker = {"cell_type": "markdown", "id": f"error-{len(document.cells)}", "source": text}
        document.cells.insert(at, {**marker, "metadata": {"tags": [ERROR_MARKER_TAG]}})
