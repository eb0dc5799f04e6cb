"""`resume` and `redo`."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nbflow.cli.options import Pairs, json_option, notify_option, params_option, typed_params
from nbflow.cli.run import start_launcher
from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.model.reuse import Resume
    from nbflow.model.tasks import Run, Task
    from nbflow.project.folder import Project
    from nbflow.store import Store

_CHANGED = "Its schedule now has other parameters or files"

force_option = click.option("--force", is_flag=True, help="Save over what later runs have saved.")


@click.command()
@click.argument("target", metavar="[RUN|FILE]", required=False)
@click.option("--redo", multiple=True, metavar="NAME", help="Run this task or date again, though it finished.")
@click.option("--drop", multiple=True, metavar="ITEM", help="Give up this failed item, which its loop no longer has.")
@click.option("--keep", multiple=True, metavar="NAME", help="Skip this finished subtask, where the resume asks.")
@click.option("--replay", is_flag=True, help="Give failed items the replies that they had, instead of fetching anew.")
@force_option
@params_option
@notify_option
@json_option
def resume(
    target: str | None,
    redo: tuple[str, ...],
    drop: tuple[str, ...],
    keep: tuple[str, ...],
    replay: bool,
    force: bool,
    pairs: Pairs,
    notify: tuple[str, ...],
    as_json: bool,
) -> None:
    """Finish a run that failed, was cancelled or was killed.

    Only secret parameters, which are not stored, can be given with -p.
    """
    from msgspec.structs import replace

    from nbflow.model.reuse import Resume
    from nbflow.project.folder import Project
    from nbflow.store import Store

    file = Path(target) if target and Path(target).is_file() else None
    project = Project.find(file)
    with Store(project) as store:
        run = store.runs.find(target) if target and not file else _latest_to_resume(store, file, bool(redo))
        _check_not_by_hand(run)
        if not redo and not store.tasks.not_ok(run.id, limit=1):
            import asyncio

            from nbflow.cli.foreground import report
            from nbflow.notifications.delivery import deliver

            asyncio.run(deliver(project, notify, hurry=True))
            click.echo(f"Run {run.id} has finished. `nbflow redo NAME` runs a task or a date of it again.", err=True)
            return report(store, store.runs.root(run), as_json)
        if run.schedule and _replacement_run(store, run, take=False):
            command = project.command("schedules", "--fill", run.schedule)
            click.echo(f"{_CHANGED}, and a resume keeps the old ones. For the new ones: {command}", err=True)
    run, asked = replace(run, replay_failed=replay), Resume(redo=redo, drop=drop, keep=keep, force=force)
    sys.exit(_resume_run(project, run, asked, pairs=pairs, notify=notify, as_json=as_json))


@click.command()
@click.argument("name")
@click.option("--run", "run_id", metavar="RUN", help="Default: the latest run that has it.")
@force_option
@params_option
@notify_option
@json_option
def redo(name: str, run_id: str | None, force: bool, pairs: Pairs, notify: tuple[str, ...], as_json: bool) -> None:
    """Run one date, item or task again, and what follows from it, but no other item."""
    from msgspec.structs import replace

    from nbflow.driver.resuming.reopening import latest_with, named
    from nbflow.model.reuse import Resume
    from nbflow.project.folder import Project
    from nbflow.store import Store

    project, began = Project.find(), time.time()
    with Store(project) as store:
        run = store.runs.find(run_id) if run_id else latest_with(store, name)
        _check_not_by_hand(run)
        ids = [task.id for task in named(store, run, name)]
        replacement = _replacement_run(store, run, take=True) if run.schedule else None
    if replacement:
        click.echo(f"{_CHANGED}, so the slot gets a new run.", err=True)
        replacement = replace(replacement, as_of=None) if force else replacement
        sys.exit(_resume_run(project, replacement, Resume(), pairs=(), notify=notify, as_json=as_json))
    asked = Resume(redo=(name,), alone=True, force=force)
    status = _resume_run(project, run, asked, pairs=pairs, notify=notify, as_json=as_json)
    if status == 1:
        with Store(project) as store:
            if _redo_succeeded(store, run, [store.tasks.get(id) for id in ids], began=began):
                click.echo(f"{name} was redone. The run's other unfinished items were left as they were.", err=True)
                status = 0
    sys.exit(status)


def _replacement_run(store: "Store", run: "Run", *, take: bool) -> "Run | None":
    from nbflow.scheduler.slot_runs import replacement_run

    return replacement_run(store, run, take=take)


def _redo_succeeded(store: "Store", run: "Run", redone: "list[Task | None]", *, began: float) -> bool:
    from nbflow.model.tasks import Kind
    from nbflow.views.text import causes

    if not all(task and task.status.ok and not task.evidence.reopened for task in redone):
        return False
    new = [task for task in causes(store.tasks.not_ok(run.id)) if (task.ended or 0) > began]
    return all(task.kind == Kind.LOOP and task.error and not task.error.decisive for task in new)


def _resume_run(
    project: "Project", run: "Run", asked: "Resume", *, pairs: Pairs, notify: tuple[str, ...], as_json: bool
) -> int:
    sources = [project.folder / source for source in (run.source, *run.chain)]
    cwd = project.folder / run.cwd if run.cwd else None
    with start_launcher(sources, cwd=cwd, cluster=run.cluster, project=project) as (_, launcher):
        from nbflow.cli.foreground import follow
        from nbflow.driver.resuming.withheld import restore

        run = restore(project, run, typed_params(pairs), notify=notify)
        return follow(project, launcher, run, as_json=as_json, resume=asked)


def _check_not_by_hand(run: "Run") -> None:
    if run.by_hand:
        raise NbflowError(f"Run {run.id} was run by hand. Run its cells again, or: nbflow run {run.source}")


def _latest_to_resume(store: "Store", file: Path | None, redo: bool) -> "Run":
    latest = partial(store.runs.newest, source=store.project.relative(file) if file else None, by_hand=False, limit=1)
    # A run that is still going is refused, but only if nothing else is left to finish.
    found = latest() if redo else latest(unfinished=True, active=False) or latest(unfinished=True)
    if found:
        return found[0]
    raise NbflowError(f"There is no unfinished run{f' of {file}' if file else ''} to resume.")
