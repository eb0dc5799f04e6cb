"""A run from start to end. The command line, the scheduler and the review page all come through here."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from nbflow.driver.executors import executor_of
from nbflow.driver.failure_banner import FailureBanners
from nbflow.driver.identity import pending_task
from nbflow.driver.own_code import OwnCodeRunner
from nbflow.driver.plans import TaskPlan, plan_task
from nbflow.driver.request_handler import RequestHandler
from nbflow.driver.resuming import reopening
from nbflow.driver.resuming.withheld import known_secrets, withhold
from nbflow.driver.run_state import RunState
from nbflow.driver.runner import TaskRunner
from nbflow.driver.server import TaskConnection
from nbflow.driver.tree import TaskTree
from nbflow.engine.launcher import Launcher
from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.protocol import NotebookCall
from nbflow.model.retry import RetryPolicy
from nbflow.model.reuse import Resume
from nbflow.model.settings import Settings
from nbflow.model.tasks import Observer, Run, Status, Task, Values
from nbflow.model.values import encode_all
from nbflow.notifications.notifier import check_channels, notifying
from nbflow.project.folder import Project
from nbflow.sources.parameters import Origin, check_names
from nbflow.store import Store, locks


def new_run(
    project: Project,
    source: Path,
    params: Values,
    *,
    origin: Origin = Origin.COMMAND,
    logical_date: datetime | None = None,
    settings: Settings | None = None,
    **fields: Any,
) -> Run:
    """A run that is not stored yet. `fields` are those of `Run`; `interval` defaults to the day up to its date."""
    now = datetime.now().astimezone()
    moment = logical_date or now.replace(microsecond=0)
    shared = encode_all((settings or project.settings()).params, "parameter")
    return Run(
        id=f"{now:%Y%m%d-%H%M%S}-{os.urandom(3).hex()}",
        source=project.relative(source),
        created=time.time(),
        logical_date=moment,
        params=shared | params,
        origins=dict.fromkeys(shared, str(Origin.PROJECT)) | dict.fromkeys(params, str(origin)),
        **{"interval": (moment - timedelta(days=1), moment), **fields},
    )


class RunSession(NamedTuple):
    state: RunState
    runner: TaskRunner
    handler: RequestHandler


@asynccontextmanager
async def open_session(
    project: Project,
    launcher: Launcher,
    run: Run,
    *,
    settings: Settings,
    secrets: Secrets,
    observers: Sequence[Observer] = (),
) -> AsyncIterator[RunSession]:
    """Own the run, and answer its tasks' requests."""
    async with AsyncExitStack() as stack:
        executor = await stack.enter_async_context(executor_of(project, launcher, run, settings=settings))
        store = stack.enter_context(Store(project, create=True))
        stack.enter_context(locks.own(store.runs.folder(run.id)))
        tree, address = TaskTree(store, secrets, observers), launcher.scratch()
        state = RunState(run, store, settings=settings, tree=tree)
        runner = TaskRunner(state, OwnCodeRunner(state, executor, str(address)))
        handler = RequestHandler(state, runner)
        new_connection = partial(TaskConnection, state, handler.answer)
        stack.callback(handler.replies.close)
        listener = await asyncio.get_running_loop().create_unix_server(new_connection, str(address), backlog=1024)
        stack.callback(address.unlink, missing_ok=True)
        stack.callback(listener.close)
        notifier = notifying(store, run, secrets, echo=tree.echo, settings=settings)
        tree.observers.append(await stack.enter_async_context(notifier))
        # After the notifier: reading the store commits, and a failure must commit together with its notification.
        tree.observers.append(FailureBanners(store))
        tree.observers.append(state.owed)  # last: its queries commit, and a record must commit with its messages
        stack.callback(tree.commit)
        yield RunSession(state, runner, handler)


async def drive(
    project: Project,
    launcher: Launcher,
    run: Run,
    *,
    observers: Sequence[Observer] = (),
    resume: Resume | None = None,
    settings: Settings | None = None,
) -> Task:
    """Run a new run, or resume a stored one whose secrets `withheld.restore` has put back.

    Returns the root task, masked. Raises NbflowError only if nothing ran. Cancelling it ends the run as cancelled.
    """
    settings, secrets = settings or project.settings(), known_secrets(project)
    check_channels(project, run, secrets, settings=settings)
    plan, hidden = check_run(project, run, secrets)
    stored = withhold(project, run, hidden=hidden, secrets=secrets)
    async with open_session(project, launcher, run, settings=settings, secrets=secrets, observers=observers) as session:
        store, tree = session.state.store, session.state.tree
        pending = pending_task(session.state, plan)
        if store.tasks.get(run.id):
            reopening.reopen(store, tree, run, resume=resume or Resume())
        else:
            store.runs.add(stored)
            tree.write(pending, None)
            reopening.point_out_unfinished(store, tree, stored)
        work = asyncio.ensure_future(session.runner.run_root(plan, pending))
        failure = None  # of the store; work that can't be recorded must not go on
        while not work.done():
            try:
                await asyncio.wait([work], timeout=0.2)
                locks.note_alive(store.runs.folder(run.id))
                cancel = locks.asked_to_cancel(store.runs.folder(run.id))
            except asyncio.CancelledError:
                cancel = True
            failure = failure or store.database.failure
            if (cancel or failure) and not work.cancelling():
                work.cancel()
        with suppress(asyncio.CancelledError):
            work.result()
        if failure:
            raise failure
        root = store.runs.root(run)
        if root.status.active or root.retrying:  # cancelled before an attempt began
            tree.write(root := replace(root, status=Status.CANCELLED, retrying=False), None)
        return root


def check_run(project: Project, run: Run, secrets: Secrets) -> tuple[TaskPlan, set[str]]:
    """Refuses a run that can't start. Returns its root task's plan, and the parameters that are declared secret."""
    if run.cwd and not (project.folder / run.cwd).is_dir():
        raise NbflowError(f"There is no folder {(project.folder / run.cwd).resolve()}.")
    for name, value in run.params.items():
        secrets.find(name, value)
    call = NotebookCall(run.source, retry=RetryPolicy(run.retries), timeout=run.timeout)
    root, *chain = (
        plan_task(replace(call, target=source), project.folder, run=run, secrets=secrets, named=True)
        for source in (run.source, *run.chain)
    )
    if not chain and root.notebook:
        declared = root.notebook.parameters
    else:
        declared = {name: parameter for plan in (root, *chain) for name, parameter in plan.declared.items()}
    given = [name for name, origin in run.origins.items() if origin != Origin.PROJECT]
    check_names(" or ".join(plan.name for plan in (root, *chain)), declared, given)
    later = {name: parameter for plan in chain for name, parameter in plan.declared.items()}
    check_names(" or ".join(plan.name for plan in chain) or "--pass needs --then, and this run", later, run.renames)
    return root, {name for plan in (root, *chain) for name in plan.binding.secret}
