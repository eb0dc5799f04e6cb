"""`run` and `cancel`."""

import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nbflow.cli.options import (
    FILE,
    Pairs,
    json_option,
    notify_option,
    open_store,
    params_option,
    parse_renames,
    typed_params,
)
from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.engine.launcher import Launcher
    from nbflow.model.tasks import Values
    from nbflow.project.folder import Project


@click.command()
@click.argument("file", type=FILE)
@params_option
@click.option("-f", "--params-file", type=FILE, help="Read parameters from YAML or JSON.")
@click.option(
    "--then", "chain", type=FILE, multiple=True, help="Run this notebook next, with the outputs that it declares."
)
@click.option(
    "--pass", "renames", multiple=True, metavar="PARAM=OUTPUT", help="For --then, pass an output under another name."
)
@click.option("--date", "day", metavar="DAY", help="The logical date. Default: now.")
@click.option("--resume", is_flag=True, help="Finish the last run of this file, parameters and --date, if unfinished.")
@click.option("--from-python", is_flag=True, hidden=True)
@click.option("--timeout", metavar="30m", help="Fail if an attempt takes longer.")
@click.option("--retries", type=click.IntRange(0, 1000), default=0, help="Attempts after a failed one.")
@click.option("--cwd", type=FILE, help="Run every notebook in this folder, not in its own.")
@click.option("--env", metavar="ENV", help="Run in this virtual environment, Python, kernel or requirements.txt.")
@click.option("--only", metavar="TASK", help="Try one task of a flow, on the inputs that it last had.")
@click.option("--force", is_flag=True, help="Also run the tasks whose inputs= are unchanged.")
@click.option("--cluster", metavar="ADDRESS", help="Run the tasks on this Dask scheduler's workers.")
@click.option("--record", type=FILE, metavar="DIR", help="Keep every Api reply in this folder.")
@click.option("--replay", type=FILE, metavar="DIR", help="Answer every Api request from a --record folder.")
@notify_option
@json_option
def run(
    file: Path,
    pairs: Pairs,
    params_file: Path | None,
    chain: tuple[Path, ...],
    renames: tuple[str, ...],
    day: str | None,
    resume: bool,
    from_python: bool,
    timeout: str | None,
    retries: int,
    cwd: Path | None,
    env: str | None,
    only: str | None,
    force: bool,
    cluster: str | None,
    record: Path | None,
    replay: Path | None,
    notify: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run a notebook or a flow file."""
    with start_launcher([file, *chain], cwd=cwd, cluster=cluster) as (project, launcher):
        from nbflow.cli.foreground import follow
        from nbflow.driver.runs import new_run
        from nbflow.model.times import parse_moment, seconds

        passed = parse_renames(renames)
        _check_options(record=record, replay=replay, resume=resume, day=day, from_python=from_python)
        params = typed_params(pairs, params_file)
        if from_python:
            from nbflow.cli.from_python import receive_params

            params |= receive_params()
        moment = parse_moment(day) if day else None
        started = new_run(
            project,
            file,
            params,
            logical_date=moment and (moment if moment.tzinfo else moment.astimezone()),
            params_file=params_file and project.relative(params_file),
            chain=tuple(map(project.relative, chain)),
            renames=passed,
            cwd=cwd and project.relative(cwd),
            env={} if env is None else _read_env(env),
            timeout=None if timeout is None else seconds(timeout),
            retries=retries,
            only=only,
            force=force,
            cluster=cluster,
            record=record and project.relative(record),
            replay=replay and project.relative(replay),
            notify=notify,
        )
        if resume:
            from nbflow.driver.resuming.matching import as_resume

            started = as_resume(project, started)
        sys.exit(follow(project, launcher, started, as_json=as_json))


def _check_options(
    *, record: Path | None, replay: Path | None, resume: bool, day: str | None, from_python: bool
) -> None:
    """The errors name an option as its caller wrote it: `--date`, or `date=` for `nbflow.run`."""
    option = "{}=".format if from_python else "--{}".format
    if record and replay:
        both = f"{option('record')} and {option('replay')}"
        raise NbflowError(f"{both} can't be used together: a replayed run has no new replies.")
    if replay and not replay.is_dir():
        recording = f"A run with record={str(replay)!r}" if from_python else f"`nbflow run --record {replay}`"
        raise NbflowError(f"There is no folder {replay} to replay. {recording} makes one.")
    if resume and not day:
        raise NbflowError(
            f"{option('resume')} needs {option('date')}, to tell which run is the same. See also `nbflow resume FILE`."
        )


def _read_env(text: str) -> "Values":
    """Reads --env as `env=` is read. A path starts from the working directory, and its links stay unresolved."""
    from nbflow.engine.kernels import find_spec
    from nbflow.in_notebook.definitions import read_environment

    path = Path(text).expanduser().absolute()
    if text and path.exists():
        return read_environment(path)
    if re.match(r"\w+=(?!=)", text):
        name = text.partition("=")[0]
        raise NbflowError(f"--env picks a Python environment. To set a variable: {name}=... nbflow run, or use .env.")
    if not text or "kernel" not in (env := read_environment(text)):
        raise NbflowError(f"--env: there is no environment, Python or requirements file at {text!r}.")
    try:
        find_spec(text)
    except NbflowError as error:
        if text.startswith("python") and (program := shutil.which(text)):
            return read_environment(Path(program))
        raise NbflowError(f"--env: {error} For settings such as dev and prod, use --profile.") from None
    return env


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
def cancel(run_id: str | None) -> None:
    """End a running run. It can be resumed."""
    from nbflow.store import locks

    with open_store() as store:
        running = store.runs.under_way(by_hand=False)
        if not run_id and len(running) != 1:
            listed = ", ".join(run.id for run in running)
            raise NbflowError(f"Say which run to cancel: {listed}." if running else "No run is running.")
        chosen = store.runs.find(run_id) if run_id else running[0]
        folder = store.runs.folder(chosen.id)
        if chosen.by_hand or not locks.is_alive(folder):
            raise NbflowError(
                f"Run {chosen.id} {'is run by hand: stop its kernel' if chosen.by_hand else 'is not running'}."
            )
    locks.ask_to_cancel(folder)
    deadline = time.monotonic() + 60
    while locks.is_alive(folder):
        if time.monotonic() > deadline:
            raise click.ClickException(f"Run {chosen.id} was asked to stop, and has not after a minute.")
        time.sleep(0.05)
    click.echo(f"Cancelled {chosen.id}. To finish it: {store.project.command('resume', chosen.id)}")


@contextmanager
def start_launcher(
    files: Sequence[Path], *, cwd: Path | None, cluster: str | None, project: "Project | None" = None
) -> Iterator[tuple["Project", "Launcher"]]:
    """Starts the fork server and Spark before the driver's own imports, so that all three load side by side."""
    from nbflow.engine.launcher import Launcher

    with click.get_current_context().find_object(Launcher) or Launcher() as launcher:  # `__main__` may have one
        if files[0].suffix == ".ipynb" and not cluster:
            launcher.start_kernel_server()
        from nbflow.engine.warming import warm_up
        from nbflow.project.folder import Project

        project = project or Project.find(files[0])
        with suppress(NbflowError):  # the driver reports it
            if not cluster:
                warm_up(launcher, project.settings(), [file.resolve() for file in files], cwd)
        yield project, launcher
