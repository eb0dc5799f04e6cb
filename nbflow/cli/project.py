"""`init`, `check` and `clean`: the commands that look after a project's folder."""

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
    for remark in checker.remarks:
        click.echo(remark, err=True)
    if checker.problems:
        raise NbflowError("\n".join(checker.problems))
    if not checker.checked:
        raise NbflowError("There is no nbflow.toml here. Name a notebook or a flow file to check.")
    click.echo(f"No mistakes found in {', '.join(checker.checked)}.")


@click.command()
@click.option("--older-than", metavar="30d", help="Default: `retention` in nbflow.toml.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def clean(older_than: str | None, dry_run: bool) -> None:
    """Remove old runs, with their output notebooks and logs.

    Running runs, saved data and the record of which slots have run all stay.
    """
    from nbflow.project.folder import Project
    from nbflow.scheduler.schedules import retention
    from nbflow.store import Store
    from nbflow.store.cleaning import age, remove_old_runs
    from nbflow.views.text import plural

    project = Project.find()
    limit = retention(project.settings()) if older_than is None else age(older_than)
    if limit is None:
        raise NbflowError('Say which runs to remove: --older-than 30d, or retention = "30d" in nbflow.toml.')
    count = size = 0
    with Store(project) as store:
        try:
            for removed in remove_old_runs(store, limit, dry_run):
                count, size = count + 1, size + removed.size
                click.echo(f"{removed.run.id}  {removed.run.source}")
                for path in removed.kept:
                    click.echo(f"  kept {path}: nbflow did not write it")
        except OSError as error:
            raise click.ClickException(f"Can't remove {error.filename}: {error.strerror}.") from None
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {count} {plural('run', count)}, {size / 1e6:,.1f} MB.")
