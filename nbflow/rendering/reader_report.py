"""A report for readers: one notebook's text and results, without its code or anything else meant for its author."""

import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct

from nbflow.model.cell_outputs import PREFIX
from nbflow.model.errors import NbflowError, closest
from nbflow.model.tasks import Kind, Run, StepTask
from nbflow.rendering import terminal
from nbflow.rendering.documents import read_notebook, render_for_readers, unreadable
from nbflow.rendering.outputs import MALFORMED, WIDGET, join_streams
from nbflow.rendering.sanitizing import Surroundings
from nbflow.store import Store

_LEFT_OUT = {"parameters", "injected-parameters", "papermill-error-cell-tag", "remove-cell", "remove-output"}
# Python's heading for a traceback, and IPython's.
_TRACEBACK = re.compile(r"^(?:-{20,}\n)?.*Traceback \(most recent call last\)", re.MULTILINE)
# What a cell's last call to matplotlib returns, beside the picture.
_PLOT_OBJECT = re.compile(r"(?:array)?[(\[]*(?:<(?:Axes|Figure size|BarContainer|matplotlib\.|seaborn\.)|Text\(-?\d)")


class ReaderReport(Struct, frozen=True):
    """All that a report shows. It outlives its run, while it waits in the outbox."""

    run: str
    source: str
    title: str
    about: str
    filename: str
    cells: list[dict[str, Any]]

    @classmethod
    def of(cls, store: Store, run: Run, task: StepTask) -> "ReaderReport":
        path = store.notebook(task)
        if not path or not path.is_file():
            raise NbflowError(f"{task.name} has no output notebook in run {run.id}.")
        try:
            cells = [kept for cell in read_notebook(path)["cells"] if (kept := _for_readers(cell))]
        except MALFORMED:
            raise unreadable(path.name) from None
        name, day = PurePosixPath(task.source).stem, run.moment.date()
        title = f"{name} for {day}"
        about = f"{title}, from run {run.id}."
        if not task.status.ok:
            about += " The notebook did not finish, so this is incomplete."
        elif store.tasks.not_ok(run.id, limit=1):
            about += " Some of the run's work did not succeed, so figures may be incomplete."
        return cls(run.id, task.source, title, about, filename=f"{name}-{day}.html", cells=cells)

    def to_html(self, project: Path) -> str:
        notebook = {"metadata": {}, "cells": self.cells}
        return render_for_readers(notebook, Surroundings(project, self.source), title=self.title, about=self.about)


class NotInRun(NbflowError):
    """The run did not run the notebook that was asked for."""


def find_notebook(store: Store, run: Run, source: str) -> StepTask:
    """The task that ran a notebook, named by its path in the project. Of several, the one that started last."""
    tasks = [task for task in store.tasks.steps(run.id) if task.kind == Kind.NOTEBOOK and task.notebook]
    if found := [task for task in tasks if task.source == os.path.normpath(source)]:
        return max(found, key=lambda task: task.started or 0)
    sources = sorted({task.source for task in tasks})
    others = closest(source, sources) or (f" Its notebooks are: {', '.join(sources[:20])}." if sources else "")
    raise NotInRun(f"Run {run.id} ran no notebook {source}.{others}")


def _for_readers(cell: Mapping[str, Any]) -> dict[str, Any] | None:
    if _LEFT_OUT.intersection(cell["metadata"].get("tags", ())):
        return None
    if cell["cell_type"] == "markdown":
        return {**cell, "metadata": {}}
    outputs = [kept for output in join_streams(cell.get("outputs", [])) if (kept := _result(output))]
    return {"cell_type": "code", "metadata": {}, "source": "", "outputs": outputs} if outputs else None


def _result(output: dict[str, Any]) -> dict[str, Any] | None:
    if output["output_type"] == "stream":
        text = terminal.redraw("".join(output["text"]))
        # A traceback's message may have any number of lines, so all that follows it goes too.
        return output | {"text": _TRACEBACK.split(text, 1)[0]} if output["name"] == "stdout" else None
    if output["output_type"] == "error" or any(kind == WIDGET or kind.startswith(PREFIX) for kind in output["data"]):
        return None
    if list(output["data"]) == ["text/plain"] and _PLOT_OBJECT.match("".join(output["data"]["text/plain"])):
        return None
    # nbflow's own displays, such as a loop's progress, quote errors and replies.
    return None if _is_nbflows(output) else output


def _is_nbflows(output: Mapping[str, Any]) -> bool:
    return "".join(output["data"].get("text/html", "")).startswith('<div class="nbflow">')
