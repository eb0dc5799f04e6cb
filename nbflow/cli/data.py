"""`nbflow data`: what each data set holds, what it lacks, and what looks wrong in it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from nbflow.cli.options import open_store
from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.store import Store
    from nbflow.store.partitions import DataSetRecord, KnownPartition
    from nbflow.store.series import Finding
    from nbflow.views.data_sets import DataSetSummary

_LISTED, _LISTED_FOR_ONE = 8, 1000
_COLOURS = {"failed": "red", "owed": "magenta", "missing": "magenta", "unusual": "yellow"}
_PARTITION = "Give a date, or NAME=VALUE parts joined by /."


@click.command()
@click.argument("source", required=False)
@click.option("--table", metavar="NAME", help="The table, if SOURCE is a database URL.")
@click.option("--json", "as_json", is_flag=True, help="Print the data sets as JSON.")
@click.option("--fine", multiple=True, metavar="PARTITION", help=f"Mark this as fine. {_PARTITION}")
@click.option("--not-fine", multiple=True, metavar="PARTITION", help="Take that back.")
@click.option("--forget", is_flag=True, help="Stop listing SOURCE. Its data stays.")
def data(
    source: str | None,
    *,
    table: str | None,
    as_json: bool,
    fine: tuple[str, ...],
    not_fine: tuple[str, ...],
    forget: bool,
) -> None:
    """Show each data set's rows, span, gaps, and failed and unusual partitions. SOURCE is a path, URL or table."""
    import msgspec

    from nbflow.driver.data_sets.reconciler import Reconciler
    from nbflow.views import data_sets

    if source is None and (table or fine or not_fine or forget):
        raise NbflowError("Name the data set too, as in: nbflow data data/orders --fine 2024-12-25")
    with open_store() as store:
        reconciler = Reconciler(store)
        records = store.partitions.data_sets() if source is None else reconciler.find(source, table)
        if len(records) > 1 and (fine or not_fine or forget):
            raise NbflowError(f"That names several data sets: {', '.join(each.name for each in records)}. Add --table.")
        if forget:
            store.partitions.forget(records[0].key)
            return click.echo(f"{data_sets.shown(records[0].name)} is no longer listed. Its data was not touched.")
        documents: list[dict[str, Any]] = []
        problems = []
        for record in records:
            try:
                reconciler.compare(record)
            except NbflowError as problem:
                problems.append(str(problem))
                continue
            _mark(store, record, fine=fine, not_fine=not_fine)
            summary = data_sets.summarize(store, record)
            if as_json:
                documents.append(data_sets.as_json(store, summary))
            else:
                click.echo("\n".join(_lines(store, summary, _LISTED if source is None else _LISTED_FOR_ONE)))
    if as_json and (documents or not problems):
        click.echo(msgspec.json.encode(documents))
    elif not records:
        click.echo("No run has saved or read a data set yet. `nbflow data SOURCE` shows any folder, file or table.")
    if problems:
        raise NbflowError("\n".join(problems))
    return None


def _mark(store: "Store", record: "DataSetRecord", *, fine: tuple[str, ...], not_fine: tuple[str, ...]) -> None:
    from nbflow.model.wording import counted
    from nbflow.views import data_sets

    if not fine and not not_fine:
        return
    data_sets.summarize(store, record)
    known = store.partitions.of_data_set(record.key)
    asked = [
        (text, is_fine, _named(record, known, text))
        for is_fine, texts in ((True, fine), (False, not_fine))
        for text in texts
    ]
    for text, is_fine, partitions in asked:
        count = data_sets.mark_fine(store, record.key, partitions, fine=is_fine)
        done = "marked as fine" if is_fine else "no longer marked as fine"
        click.echo(f"{text}: {counted(count, 'partition')} {done}.", err=True)


def _named(record: "DataSetRecord", known: list["KnownPartition"], text: str) -> list["KnownPartition"]:
    """The partitions that have every part of a text like `2024-12-25` or `account=north/date=2024-12-25`."""
    import re

    from nbflow.model.data_sets.listings import check_axes
    from nbflow.model.times import day_in
    from nbflow.views.data_sets import shown

    found, names = known, sorted({name for each in known for name in each.partition})
    for part in re.split(r"\s*[/,]\s*(?=[^/,=]+=)", text.strip()):
        name, equals, value = part.partition("=")
        if equals:
            check_axes(record.data_set, [name], names)
            found = [each for each in found if shown(each.partition.get(name, "")) == value]
        else:
            day = day_in(part) if len(part) <= len("2024-12-25") else ""
            found = [each for each in found if part in each.partition.values() or (day and each.moment.startswith(day))]
    if not found:
        raise NbflowError(f"{shown(record.name)} has no partition {text!r}, so nothing was marked. {_PARTITION}")
    return found


def _lines(store: "Store", summary: "DataSetSummary", most: int) -> Iterator[str]:
    from nbflow.store.series import SeriesStore
    from nbflow.views import data_sets

    yield click.style(summary.name, bold=True)
    yield f"  {data_sets.headline(summary)}"
    for verb, sources in (("Written", summary.written_by), ("Read", summary.read_by)):
        if sources:
            yield f"  {verb} by {', '.join(sources)}."
    findings = SeriesStore(store.database).findings(summary.record.key, limit=most + 1)
    command = store.project.command("data", summary.name)
    for finding in findings[:most]:
        count = f" ({finding.size:,})" if finding.size > 1 else ""
        where = " ".join(filter(None, [data_sets.series_title(finding.series), data_sets.span(finding)]))
        state = click.style(f"{data_sets.WORDS.get(finding.state, finding.state):8}", fg=_COLOURS[finding.state])
        yield f"  {state} {where}{count}: {data_sets.explain(store, finding)}"
    if len(findings) > most:
        yield f"  … and more, which `{command}{' --json' if most == _LISTED_FOR_ONE else ''}` lists."
    advice = [_advice(store, each) for each in findings[:most]]
    if any(each.state == "unusual" for each in findings[:most]):
        advice.append(f"To accept an unusual day: {command} --fine DATE")
    yield from (f"  {line}" for line in dict.fromkeys(advice) if line)


def _advice(store: "Store", finding: "Finding") -> str:
    from nbflow.model.tasks import day_of

    run = store.runs.get(finding.run)
    if finding.state == "missing" or not run or run.by_hand or store.runs.root(run).status.active:
        return ""
    if finding.state != "unusual":
        return f"To finish run {run.id}: {store.project.command('resume', run.id)}"
    task = store.tasks.get(finding.task)
    if day := task and day_of(task):
        return f"To fetch {day} again: {store.project.command('redo', day, '--run', run.id)}"
    return ""
