"""A run in the foreground: signals, progress, the closing report and the exit status."""

import asyncio
import errno
import os
import shlex
import signal
import sys
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import click

from nbflow.cli.show import print_json, print_run
from nbflow.driver.runs import drive
from nbflow.engine.launcher import Launcher
from nbflow.model.errors import DiskError
from nbflow.model.reuse import Resume
from nbflow.model.tasks import Kind, Observer, Run, Status, Task, day_of
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.replies import Transcripts
from nbflow.views import text

T = TypeVar("T")


class LineProgress(Observer):
    """Progress for a log file: a line as each task starts and ends. Items are listed in the closing report."""

    def __init__(self) -> None:
        self._shown: dict[str, Status] = {}
        self._failed: dict[str | None, list[Task]] = defaultdict(list)  # by parent
        self._disk_full = False

    def changed(self, task: Task, parent: Task | None) -> None:
        if task.status == Status.PENDING or (task.kind == Kind.ITEM and task.status != Status.FAILED):
            return
        if task.error and os.strerror(errno.ENOSPC) in task.error.message:
            if self._disk_full and task.kind == Kind.ITEM:  # every item fails alike
                return
            self._disk_full = True
        if self._shown.get(task.id) != task.status:
            if not parent and not self._shown:
                self.echo(f"Run {task.run}")
            started = f"{text.MARKS[task.status]} {task.name}  started"
            self.echo(started if task.status.active else text.line(task, self._failed.pop(task.id, ())))
            if task.error:
                self._failed[task.parent].append(task)
        self._shown[task.id] = task.status
        if parent and not task.status.active:
            del self._shown[task.id]

    def echo(self, text: str) -> None:
        try:
            click.echo(text, err=True)
        except OSError:  # a closed terminal or pipe must not fail the run
            sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115


def until_signalled(work: Coroutine[Any, Any, T]) -> tuple[T, int | None]:
    """Runs the work until a signal cancels it, and returns its result and the signal. A second Ctrl-C exits at once."""
    received: list[int] = []

    async def main() -> T:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            if received and number == signal.SIGINT:
                os._exit(128 + number)
            received.append(number)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    return asyncio.run(main()), received[0] if received else None


def _progress() -> AbstractContextManager[Observer]:
    if not sys.stderr.isatty():
        return nullcontext(LineProgress())
    from nbflow.cli.live import LiveTree

    return LiveTree()


def follow(project: Project, launcher: Launcher, run: Run, *, as_json: bool, resume: Resume | None = None) -> int:
    """Drive the run and report on it. Returns the exit status."""
    try:
        with _progress() as progress:
            root, signalled = until_signalled(drive(project, launcher, run, observers=[progress], resume=resume))
    except DiskError as error:
        from nbflow.notifications.refusals import notify_failure

        cause = str(error)
        if (project.runs / run.id).exists():
            cause += f" The run was stopped. To finish it: {project.command('resume', run.id)}"
        click.echo(cause, err=True)
        notify_failure(project.folder / run.source, cause, urls=run.notify, params=run.params)
        return 1
    with Store(project) as store:
        report(store, root, as_json)
    if root.status.ok:
        return 0
    return 128 + signalled if signalled else 1


def report(store: Store, root: Task, as_json: bool) -> None:
    if as_json:
        print_json(store, root)
    else:
        print_run(store, root)
    for failure in text.failures(store, root.run):
        click.echo(f"\n{failure}", err=True)
    if unfinished := store.tasks.not_ok(root.run, limit=100):
        kept = Transcripts(store.project, root.run).paths()
        if item := next((task for task in unfinished if task.id in kept), None):
            click.echo(f"\nTo read its replies: {store.project.command('replies', day_of(item) or item.id)}", err=True)
        move = "" if Project.find() == store.project else f"cd {shlex.quote(str(store.project.folder))} && "
        click.echo(f"\nTo finish it: {move}{store.project.command('resume', root.run)}", err=True)
