"""`logs`: prints what a run's tasks printed."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nbflow.cli.options import open_store
from nbflow.model.errors import NbflowError, closest

if TYPE_CHECKING:
    from nbflow.model.tasks import Task
    from nbflow.store import Store


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run ends.")
@click.option("--task", "name", metavar="NAME", help="Only the tasks with this name or id.")
def logs(run_id: str | None, follow: bool, name: str | None) -> None:
    """Print what a run's tasks printed. Default: the latest run."""

    with open_store() as store:
        run, printer = store.runs.find(run_id), _Printer(store)
        while True:
            store.runs.fail_abandoned()
            root = store.runs.root(run)  # read before the logs, so that their last lines are not missed
            tasks = [task for task in store.tasks.steps(run.id) if task.notebook]
            chosen = [task for task in tasks if name in (None, task.id, task.name, Path(task.name).stem)]
            for task in chosen:
                printer.print_new(task)
            if not follow or not (root.status.active or root.retrying):
                break
            time.sleep(0.2)
    if name and not chosen:
        raise NbflowError(f"Run {run.id} has no task {name!r}.{closest(name, (task.name for task in tasks))}")
    if not printer.printed:
        click.echo(f"Run {run.id}: {root.status}. Nothing was printed.", err=True)
    elif follow:
        click.echo(f"Run {run.id}: {root.status}.", err=True)


class _Printer:
    """Prints what is new in each attempt's log, under a heading whenever the log changes."""

    def __init__(self, store: "Store") -> None:
        self._store = store
        self.printed: dict[Path, int] = {}
        self._ended: set[tuple[str, int]] = set()
        self._current: Path | None = None

    def print_new(self, task: "Task") -> None:
        if (task.id, task.attempt) in self._ended:
            return
        for attempt in [*self._store.tasks.attempts(task.id), task]:
            path = self._store.log(attempt)
            if path and path.exists() and path.stat().st_size > self.printed.get(path, 0):
                self._print(attempt, path)
        if not task.status.active:
            self._ended.add((task.id, task.attempt))

    def _print(self, task: "Task", path: Path) -> None:
        if path != self._current:
            title = f"{task.name} ({task.id[:10]})" if task.parent else task.name
            if task.attempt > 1:
                title += f", attempt {task.attempt}"
            gap = "\n" if self._current else ""
            click.secho(f"{gap}==> {title} <==", bold=True)
            self._current = path
        with path.open("rb") as log:
            log.seek(self.printed.get(path, 0))
            while chunk := log.read(1 << 16):
                click.echo(chunk, nl=False)
            self.printed[path] = log.tell()
