"""`check`."""

from pathlib import Path

import click

from nbflow.cli.run import FILE, params_option, typed_params
from nbflow.model.errors import NbflowError


@click.command()
@click.argument("file", type=FILE, required=False)
@params_option
@click.option("--then", "chain", type=FILE, multiple=True, help="Check the hand-over to this notebook too.")
@click.option("--pass", "renames", multiple=True, metavar="PARAM=OUTPUT", help="As for `run`.")
def check(
    file: Path | None, pairs: tuple[tuple[str, str], ...], chain: tuple[Path, ...], renames: tuple[str, ...]
) -> None:
    """Find mistakes without running a task.

    Checks FILE with all that it calls, and nbflow.toml. With no FILE, checks the files of all schedules.
    """
    from nbflow.checking import Checker
    from nbflow.project.folder import Project

    if not all("=" in rename for rename in renames):
        raise NbflowError("--pass takes PARAM=OUTPUT.")
    checker = Checker(Project.find(file))
    checker.schedules(follow=not file)
    if file:
        checker.run([file, *chain], typed_params(pairs), dict(rename.split("=", 1) for rename in renames))
    for remark in checker.remarks:
        click.echo(remark, err=True)
    if checker.problems:
        raise NbflowError("\n".join(checker.problems))
    if not checker.checked:
        raise NbflowError("There is no nbflow.toml here. Name a notebook or a flow file to check.")
    click.echo(f"No mistakes found in {', '.join(checker.checked)}.")
