"""Shows, at the top of a failed task's output notebook, the subtasks that failed it, with links to theirs."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec

from nbflow.model.errors import DiskError
from nbflow.model.tasks import Observer, StepTask, Task
from nbflow.project import files
from nbflow.store import Store

_ID = "failed-subtasks"
_TAG = "papermill-error-cell-tag"  # papermill and nbflow both drop such cells when they run the notebook again


class FailureBanners(Observer):
    def __init__(self, store: Store) -> None:
        self._store = store

    def changed(self, task: Task, parent: Task | None) -> None:
        if not isinstance(task, StepTask) or task.status.active:
            return
        # A later attempt that runs only the `then` subtasks keeps the notebook, and with it the old banner.
        keeps_notebook = task.attempt > 1 and bool(task.then)
        if (task.error or keeps_notebook) and (path := self._store.notebook(task)):
            with suppress(OSError, DiskError):  # the run reports the error, and a full disk, all the same
                text = self._text(task) if task.error else ""
                if text or keeps_notebook:
                    _set_banner(path, text)

    def _text(self, task: Task) -> str:
        from nbflow.views.cell import failed_notebooks

        paragraphs = []
        for subtask in failed_notebooks(self._store, task):
            if subtask.id != task.id and subtask.error and (path := self._store.notebook(subtask)):
                where = f" in cell {subtask.error.cell}" if subtask.error.cell else ""
                name = re.sub(r"([^\w\s.-]|_)", r"\\\1", " ".join(subtask.name.split()))
                # Indented text is a code block, whatever it holds.
                message = "".join(f"    {line}\n" for line in subtask.error.message[:2000].splitlines())
                paragraphs.append(f"**The subtask [{name}]({quote(path.name)}) failed{where}:**\n\n{message}")
        return "\n".join(paragraphs)


def _set_banner(path: Path, text: str) -> None:
    document = msgspec.json.decode(path.read_bytes())
    banner = [{"cell_type": "markdown", "id": _ID, "metadata": {"tags": [_TAG]}, "source": text}] if text else []
    cells = banner + [cell for cell in document["cells"] if cell.get("id") != _ID]
    if cells != document["cells"]:
        files.replace(path, msgspec.json.format(msgspec.json.encode(document | {"cells": cells}), indent=1))
