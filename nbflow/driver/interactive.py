"""The private driver of a notebook that someone runs by hand. It ends when that notebook's kernel does."""

import asyncio
import socket
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from nbflow.driver.node import Node
from nbflow.driver.resuming.withheld import known_secrets
from nbflow.driver.runs import new_run, session
from nbflow.engine.launcher import Launcher
from nbflow.engine.lean import skip_format_checkers
from nbflow.model.tasks import Failure, Kind, Status, StepTask
from nbflow.project.folder import Project


async def serve(kernel: socket.socket, notebook: Path) -> None:
    project = Project.find(notebook)
    run = new_run(project, notebook, {}, by_hand=True)
    with Launcher() as launcher:
        async with session(project, launcher, run, project.settings(), known_secrets(project), ()) as (
            store,
            tree,
            _,
            server,
        ):
            store.runs.add(replace(run, params={}, origins={}))
            task = StepTask(run.id, run.id, None, Kind.NOTEBOOK, notebook.name, Status.RUNNING, started=time.time())
            root = tree.open(Node(task, None, notebook.parent))
            _, connection = await asyncio.get_running_loop().create_unix_connection(server.connection, sock=kernel)
            await connection.closed
            await asyncio.gather(*root.abandon(), return_exceptions=True)
            # Cells are run and mended in any order, so what was tried last decides.
            tried = store.tasks.children(run.id)
            if tried and (error := tried[-1].error):
                tree.close(root, Status.FAILED, Failure(error.passed_up(tried[-1].name)))
            else:
                tree.close(root, Status.SUCCEEDED)


if __name__ == "__main__":
    skip_format_checkers()
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2])))
