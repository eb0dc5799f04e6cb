"""The private driver of a notebook that someone runs by hand. It ends when that notebook's kernel does."""

import asyncio
import socket
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from nbflow.compat.nbformat import skip_format_checkers
from nbflow.driver.cell_tracker import CellTracker
from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.withheld import known_secrets
from nbflow.driver.runs import new_run, open_session
from nbflow.driver.server import TaskConnection
from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Kind, Status, StepTask
from nbflow.project.folder import Project
from nbflow.store import Store


async def serve(kernel: socket.socket, notebook: Path, dated_as: str = "") -> None:
    """For an output notebook, `dated_as` is the run whose logical date its subtasks get."""
    project = Project.find()
    run = new_run(project, notebook, {}, by_hand=True)
    if dated_as:
        with suppress(NbflowError), Store(project) as store:  # it may have been cleaned away
            original = store.runs.find(dated_as)
            run = new_run(project, notebook, {}, by_hand=True, logical_date=original.moment, interval=original.interval)
    with Launcher() as launcher:
        settings, secrets = project.settings(), known_secrets(project)
        async with open_session(project, launcher, run, settings=settings, secrets=secrets) as session:
            state = session.state
            state.store.runs.add(replace(run, params={}, origins={}))
            task = StepTask(
                run.id, run.id, None, kind=Kind.NOTEBOOK, name=notebook.name, status=Status.RUNNING, started=time.time()
            )
            root = state.tree.open(AttemptNode(task, None, Path.cwd()))
            cells = CellTracker(state, session.handler, root, links_from=notebook.parent)
            state.tree.observers.append(cells)
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_unix_connection(partial(TaskConnection, state, cells.answer), sock=kernel)
            await connection.closed
            await asyncio.gather(*root.cancel_children(), return_exceptions=True)
            cells.close()


if __name__ == "__main__":
    skip_format_checkers()
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), *sys.argv[3:]))
