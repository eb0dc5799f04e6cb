"""The private driver of a notebook that someone runs by hand. It ends when that notebook's kernel does."""

import asyncio
import socket
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from nbflow.compat.nbformat import skip_format_checkers
from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.withheld import known_secrets
from nbflow.driver.runs import new_run, open_session
from nbflow.engine.launcher import Launcher
from nbflow.model.tasks import Failure, Kind, Status, StepTask
from nbflow.project.folder import Project


async def serve(kernel: socket.socket, notebook: Path) -> None:
    project = Project.find(notebook)
    run = new_run(project, notebook, {}, by_hand=True)
    with Launcher() as launcher:
        settings, secrets = project.settings(), known_secrets(project)
        async with open_session(project, launcher, run, settings=settings, secrets=secrets) as session:
            store, tree = session.state.store, session.state.tree
            store.runs.add(replace(run, params={}, origins={}))
            task = StepTask(run.id, run.id, None, Kind.NOTEBOOK, notebook.name, Status.RUNNING, started=time.time())
            root = tree.open(AttemptNode(task, None, notebook.parent))
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_unix_connection(session.new_connection, sock=kernel)
            await connection.closed
            await asyncio.gather(*root.cancel_children(), return_exceptions=True)
            # Cells are run and mended in any order, so what was tried last decides.
            tried = store.tasks.children(run.id)
            if tried and (error := tried[-1].error):
                tree.close(root, Status.FAILED, Failure(error.passed_up(tried[-1].name)))
            else:
                tree.close(root, Status.SUCCEEDED)


if __name__ == "__main__":
    skip_format_checkers()
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])))
