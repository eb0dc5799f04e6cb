"""`runs`, `show` and `report`: the commands that describe past runs."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nbflow.cli.options import json_option, open_store
from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.model.tasks import Task
    from nbflow.store import Store

COLOURS: dict[Any, str | None] = {
    None: None,
    "pending": None,
    "running": "cyan",
    "succeeded": "green",
    "failed": "red",
    "skipped": "yellow",
    "cancelled": "yellow",
}


@click.command()
@click.option("-n", "--limit", type=click.IntRange(1), default=20, show_default=True, help="How many to list.")
@click.option(
    "--status", type=click.Choice([status for status in COLOURS if status]), help="Only runs with this status."
)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def runs(limit: int, status: str | None, as_json: bool) -> None:
    """List the latest runs."""
    import msgspec

    from nbflow.model.times import spell
    from nbflow.views.facts import facts
    from nbflow.views.run_json import summary

    with open_store() as store:
        found = [(run, store.runs.root(run)) for run in store.runs.newest(status=status, limit=limit)]
        if as_json:
            return click.echo(msgspec.json.encode([summary(store, run, root) for run, root in found]))
        known = {run.id: facts(store, root) for run, root in found}
    if not found:
        return click.echo("No runs yet. Start one with: nbflow run NOTEBOOK" if not status else f"No run is {status}.")
    width = max(9, *(len(each.state) for each in known.values())) + 2
    click.echo(f"{'RUN':24}{'STATUS':{width}}{'STARTED':18}{'TOOK':8}NOTEBOOK")
    for run, root in found:
        took = spell(seconds) if (seconds := known[run.id].seconds) else ""
        if run.by_hand:
            how = " (by hand)"
        else:
            how = f" ({run.schedule}, for {run.moment:%Y-%m-%d %H:%M})" if run.schedule else ""
        state = click.style(f"{known[run.id].state:{width}}", fg=COLOURS[root.status])
        click.echo(f"{run.id:24}{state}{datetime.fromtimestamp(run.created):%Y-%m-%d %H:%M}  {took:8}{run.source}{how}")
    return None


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@json_option
def show(run_id: str | None, as_json: bool) -> None:
    """Show a run's tasks, parameters and outputs. Default: the latest."""
    from nbflow.views.text import failures, notifications

    with open_store() as store:
        run = store.runs.find(run_id)
        if as_json:
            return print_json(store, store.runs.root(run))
        print_run(store, store.runs.root(run), details=True)
        if lines := list(notifications(store, run.id)):
            click.echo("\n  ".join(["\nNotifications:", *lines]))
        for failure in failures(store, run.id):
            click.echo(f"\n{failure}")
    return None


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: a file here.",
)
@click.option("--no-code", is_flag=True, help="Write a report for readers: one notebook's text and results.")
@click.option("--notebook", metavar="PATH", help="The notebook for readers. Implies --no-code. Default: the run's own.")
def report(run_id: str | None, output: Path | None, no_code: bool, notebook: str | None) -> None:
    """Write a run as one self-contained HTML file. Default: the latest."""
    from nbflow.rendering.reader_report import ReaderReport, find_notebook
    from nbflow.web.report import render_report

    with open_store() as store:
        run = store.runs.find(run_id)
        if no_code or notebook:
            if notebook and Path(notebook).is_file():
                notebook = store.project.relative(Path(notebook).resolve())
            for_readers = ReaderReport.of(store, run, find_notebook(store, run, notebook or run.source))
            page, name = for_readers.to_html(store.project.folder), for_readers.filename
        else:
            page, name = render_report(store, run), f"{run.id}.html"
    output = output or Path(name)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        raise NbflowError(f"Can't write {output}: {error.strerror}.") from None
    click.echo(output)


def print_json(store: "Store", root: "Task") -> None:
    import msgspec

    from nbflow.views.run_json import tree

    click.echo(msgspec.json.encode(tree(store, root)))


def print_run(store: "Store", root: "Task", details: bool = False) -> None:
    from nbflow.views import text
    from nbflow.views.facts import facts

    lines = [click.style(line, fg=COLOURS[status]) for status, line in text.outline(store, root, details)]
    if paths := [f"  {path}" for path in text.notebooks(store, root)]:
        lines += ["", "Output notebooks:", *paths]
    if saved := text.saved(store, root):
        lines += ["", *saved]
    click.echo("\n".join(["", f"Run {root.run} {facts(store, root).state}", *lines]))
