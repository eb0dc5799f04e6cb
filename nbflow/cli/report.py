"""`report`."""

from pathlib import Path

import click

from nbflow.model.errors import NbflowError


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: RUN.html, here.")
def report(run_id: str | None, output: Path | None) -> None:
    """Write a run as one self-contained HTML file. Default: the latest."""
    from nbflow.project.folder import Project
    from nbflow.store import Store
    from nbflow.web.report import render_report

    with Store(Project.find()) as store:
        run = store.runs.find(run_id)
        page = render_report(store, run)
    output = output or Path(f"{run.id}.html")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise NbflowError(f"Can't write {output}: {error.strerror}.") from None
    click.echo(output)
