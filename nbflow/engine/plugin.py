"""`papermill --engine nbflow`: forked kernels and saves on a timer, under papermill's own command and API.

papermill loads this module while it is itself half imported, so everything here waits for its first use.
"""

import atexit
import sys
from functools import cache
from pathlib import Path
from typing import Any


class NbflowEngine:
    @classmethod
    def nb_kernel_name(cls, nb: Any, name: str | None = None) -> str:
        return str(name or nb.metadata.get("kernelspec", {}).get("name") or "python3")

    @classmethod
    def nb_language(cls, nb: Any, language: str | None = None) -> str:
        from nbflow.sources.notebooks import Notebook

        return language or Notebook(Path(), nb).language

    @classmethod
    def execute_notebook(cls, nb: Any, kernel_name: str, **options: Any) -> Any:
        from jupyter_core.utils import run_sync

        run_sync(_execute)(nb, kernel_name, options)
        return nb


@cache
def _launcher() -> Any:
    from nbflow.engine.launcher import Launcher

    atexit.register((launcher := Launcher()).close)
    return launcher


async def _execute(document: Any, kernel_name: str, options: dict[str, Any]) -> None:
    import asyncio

    from papermill.engines import NotebookExecutionManager
    from papermill.iorw import write_ipynb
    from papermill.log import logger

    from nbflow.engine.cells import CellRunner
    from nbflow.engine.kernels import find_spec, start_kernel
    from nbflow.sources.notebooks import Notebook

    async def autosave(path: str, every: float) -> None:
        while True:
            await asyncio.sleep(every)
            write_ipynb(document, path)

    manager = NotebookExecutionManager(
        document, log_output=options["log_output"], progress_bar=options["progress_bar"], autosave_cell_every=0
    )
    passed = {name: options[name] for name in ("log_output", "stdout_file", "stderr_file") if options.get(name)}
    path = options["output_path"]
    timer = path and asyncio.ensure_future(autosave(path, options.get("autosave_cell_every") or sys.maxsize))
    manager.notebook_start()
    try:
        code = Notebook(Path(), document).text
        async with start_kernel(
            _launcher(), find_spec(kernel_name), code, folder=Path.cwd(), variables={}, changes={}
        ) as kernel:
            cells = CellRunner(manager, kernel, None, log=logger, timeout=options.get("execution_timeout"), **passed)
            await cells.run({})
    except BaseException:
        manager.output_path = path  # papermill writes the notebook only when its engine returns
        raise
    finally:
        if timer:
            timer.cancel()
        manager.notebook_complete()
