"""`clean`."""

import click

from nbflow.model.errors import NbflowError


@click.command()
@click.option("--older-than", metavar="30d", help="Default: `retention` in nbflow.toml.")
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
def clean(older_than: str | None, dry_run: bool) -> None:
    """Remove old runs, with their output notebooks and logs.

    Running runs, saved data and the record of which slots have run all stay.
    """
    from nbflow.model.wording import plural
    from nbflow.project.folder import Project
    from nbflow.scheduler.schedules import retention
    from nbflow.store import Store
    from nbflow.store.cleaning import age, remove_old_runs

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
