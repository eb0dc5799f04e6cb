"""`init` and `check`: the commands that start a project, and find its mistakes."""

from pathlib import Path

import click

from nbflow.cli.options import FILE, Pairs, params_option, parse_renames, typed_params
from nbflow.model.errors import NbflowError


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Copy the example notebooks into a folder. Files that are there stay as they are."""
    from importlib.resources import files

    folder.mkdir(parents=True, exist_ok=True)
    for example in sorted(files("nbflow_examples").iterdir(), key=lambda example: example.name):
        target = folder / example.name
        if target.exists():
            click.echo(f"kept    {target}")
        elif example.is_file():
            target.write_bytes(example.read_bytes())
            click.echo(f"created {target}")
    click.echo(f"\nNext: nbflow run {folder / 'parent.ipynb'}")


@click.command()
@click.argument("file", type=FILE, required=False)
@params_option
@click.option("--then", "chain", type=FILE, multiple=True, help="Check the hand-over to this notebook too.")
@click.option("--pass", "renames", multiple=True, metavar="PARAM=OUTPUT", help="As for `run`.")
def check(file: Path | None, pairs: Pairs, chain: tuple[Path, ...], renames: tuple[str, ...]) -> None:
    """Find mistakes without running a task.

    Checks FILE with all that it calls, and nbflow.toml. With no FILE, checks the files of all schedules.
    """
    from nbflow.checking.checker import Checker
    from nbflow.project.folder import Project

    passed = parse_renames(renames)
    checker = Checker(Project.find(file))
    checker.schedules(follow=not file)
    if file:
        checker.run([file, *chain], typed_params(pairs), passed)
    for sentence in checker.unchecked:
        click.echo(sentence, err=True)
    if checker.problems:
        raise NbflowError("\n".join(checker.problems))
    if not checker.checked:
        raise NbflowError("There is no nbflow.toml here. Name a notebook or a flow file to check.")
    click.echo(f"No mistakes found in {', '.join(checker.checked)}.")
