"""`schedules` and `backfill`."""

import sys
from collections import Counter
from typing import TYPE_CHECKING

import click

from nbflow.cli.options import Pairs, open_store, params_option, typed_params
from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.scheduler.backfill import SlotResult
    from nbflow.scheduler.status import ScheduleStatus


@click.command()
@click.option("--pause", "to_pause", multiple=True, metavar="NAME", help="Start no more runs of this schedule.")
@click.option("--unpause", "to_unpause", multiple=True, metavar="NAME", help="Go on from its next slot.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def schedules(to_pause: tuple[str, ...], to_unpause: tuple[str, ...], as_json: bool) -> None:
    """List the schedules, with their next and last runs."""
    import msgspec

    from nbflow.scheduler.status import overview, pause

    for name in (*to_pause, *to_unpause):
        with open_store() as store:
            pause(store, name, name in to_pause)
    with open_store() as store:
        found = overview(store)
    if as_json:
        click.echo(msgspec.json.encode(found.schedules))
    elif found.schedules:
        rows = [("SCHEDULE", "NOTEBOOK", "WHEN", "NEXT", "LAST", "MISSED"), *map(_row, found.schedules)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
        for schedule in found.schedules:
            if schedule.last and schedule.last.note:
                click.echo(f"\n{schedule.name}: {schedule.last.note}")
        if not found.serving:
            click.echo("\nNo scheduler is running. Start one with: nbflow serve", err=True)
    elif not found.error:
        click.echo('No schedules. Add [schedules.NAME] to nbflow.toml, with run = "NOTEBOOK" and cron = "0 6 * * *".')
    if found.error:
        note = "\nThe schedules shown are the last good ones." if found.schedules else ""
        raise NbflowError(found.error + note)


def _row(schedule: "ScheduleStatus") -> tuple[str, ...]:
    from nbflow.scheduler.timetable import label

    last = schedule.last
    return (
        schedule.name,
        schedule.source,
        f"{schedule.cron} {schedule.timezone}" if schedule.cron else f"after {schedule.after}",
        "paused" if schedule.paused else label(schedule.next) if schedule.next else "",
        f"{label(last.time)} {last.status} {last.run or ''}".rstrip() if last else "",
        str(schedule.missed or ""),
    )


@click.command()
@click.argument("name")
@click.option("--from", "first", required=True, metavar="DAY", help="The first day, or a time on it.")
@click.option("--to", "last", required=True, metavar="DAY", help="The last day, or a time on it. Inclusive.")
@params_option
@click.option("--workers", type=click.IntRange(1, 256), default=4, show_default=True, help="Slots to run at once.")
@click.option("--redo", is_flag=True, help="Run every slot anew, also the finished ones.")
@click.option("--json", "as_json", is_flag=True, help="Print only the list of slots, as JSON.")
def backfill(name: str, first: str, last: str, pairs: Pairs, workers: int, redo: bool, as_json: bool) -> None:
    """Run the slots that are missing or failed.

    NAME is a schedule, or a notebook to run once for each day.
    """
    from nbflow.engine import preload
    from nbflow.engine.launcher import Launcher

    with Launcher() as launcher:
        if preload.FORKS:
            launcher.address("warm", [preload.KERNEL])
        import msgspec

        from nbflow.cli.foreground import LineProgress, until_signalled
        from nbflow.scheduler.backfill import Backfill
        from nbflow.scheduler.backfill_range import read_range
        from nbflow.store import Store

        remark, given = LineProgress().remark, typed_params(pairs)
        asked = read_range(name, first, last, given)
        if asked.ignores_dates(given):
            remark(f"{name} seems not to use its day. To pass it: -p PARAMETER '${{yyyy-mm-dd}}'")
        with Store(asked.project, create=True) as store:
            results, signalled = until_signalled(
                Backfill(store, asked, given, redo=redo, remark=remark).run(launcher, workers)
            )
    click.echo(msgspec.json.encode(results) if as_json else _summary(results))
    if all(result.status.ok for result in results) and not signalled:
        return
    how = "again without --redo" if redo else "again"
    remark(f"To finish the slots that have not succeeded, run this command {how}.")
    if redo and (left := [result for result in results if result.status.ok and not result.ran]):
        remark(f"Slots from {left[0].logical_date.isoformat()} on were not redone. For those, give that as --from.")
    sys.exit(128 + signalled if signalled else 1)


def _summary(results: list["SlotResult"]) -> str:
    counts = Counter("done before" if result.status.ok and not result.ran else result.status for result in results)
    parts = ", ".join(f"{count} {status}" for status, count in counts.items())
    slots = "slot" if len(results) == 1 else "slots"
    return f"{len(results)} {slots}: {parts or 'nothing is due in that time'}."
