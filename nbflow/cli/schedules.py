"""`schedules` and `backfill`."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from nbflow.cli.options import Pairs, open_store, params_option, typed_params
from nbflow.model.errors import NbflowError, suggestion

if TYPE_CHECKING:
    from nbflow.scheduler.backfill import SlotResult
    from nbflow.scheduler.status import ScheduleStatus


SLOTS_LISTED = 10


@click.command()
@click.argument("name", required=False)
@click.option("--pause", "to_pause", multiple=True, metavar="NAME", help="Start no more runs of this schedule.")
@click.option("--unpause", "to_unpause", multiple=True, metavar="NAME", help="Go on from its next slot.")
@click.option("--fill", "to_fill", metavar="NAME", help="Run this schedule's unfilled slots, oldest first.")
@click.option("--dismiss", "to_dismiss", metavar="NAME", help="Give up this schedule's unfilled slots.")
@click.option("--from", "first", metavar="DAY", help="For --fill and --dismiss: the first day, or a time on it.")
@click.option("--to", "last", metavar="DAY", help="Likewise the last. Inclusive.")
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
def schedules(
    name: str | None,
    to_pause: tuple[str, ...],
    to_unpause: tuple[str, ...],
    to_fill: str | None,
    to_dismiss: str | None,
    first: str | None,
    last: str | None,
    as_json: bool,
) -> None:
    """List the schedules, and the slots that failed or did not run.

    With NAME, lists all such slots of that schedule.
    """
    from nbflow.model.wording import counted
    from nbflow.scheduler.status import pause
    from nbflow.scheduler.unfilled import dismiss
    from nbflow.store.slots import SlotStore

    if to_fill and to_dismiss:
        raise NbflowError("Give --fill or --dismiss, not both.")
    if (first is not None or last is not None) and not (to_fill or to_dismiss):
        raise NbflowError("--from and --to go with --fill or --dismiss.")
    for each in (*to_pause, *to_unpause):
        with open_store() as store:
            pause(store, each, each in to_pause)
    with open_store() as store:
        SlotStore(store).record_versions()
        if to_dismiss:
            count = dismiss(store, to_dismiss, first=first, last=last)
            click.echo(f"Dismissed {counted(count, 'slot')} of {to_dismiss}.", err=True)
    if to_fill:
        _fill(to_fill, first, last, as_json=as_json)
    else:
        _list(name, as_json=as_json)


def _list(name: str | None, *, as_json: bool) -> None:
    import msgspec

    from nbflow.scheduler.problems import current_problems
    from nbflow.scheduler.status import overview

    with open_store() as store:
        problems = current_problems(store.project)
        found = overview(store, problems, listed=-1 if name or as_json else SLOTS_LISTED)
    shown = [schedule for schedule in found.schedules if name in (None, schedule.name)]
    if name and not shown and not problems.error:
        raise NbflowError(f"There is no schedule {name!r}.{suggestion(name, (each.name for each in found.schedules))}")
    if as_json:
        click.echo(msgspec.json.encode(shown))
    elif shown:
        _print_table([("SCHEDULE", "NOTEBOOK", "WHEN", "NEXT", "LAST", "UNFILLED"), *map(_row, shown)])
        for schedule in shown:
            _print_unfilled(schedule, partial(store.project.command, "schedules"))
        if not found.serving:
            click.echo(f"\nNo scheduler is running. Start one with: {store.project.command('serve')}", err=True)
            for schedule in shown:
                if schedule.waiting:
                    fill = store.project.command("schedules", "--fill", schedule.name)
                    click.echo(f"{schedule.name} has {schedule.waiting:,} waiting. To run without it: {fill}", err=True)
    elif not problems.error:
        click.echo('No schedules. Add [schedules.NAME] to nbflow.toml, with run = "NOTEBOOK" and cron = "0 6 * * *".')
    sentences = "\n".join(problems.sentences(store.project))
    if problems.error:
        raise NbflowError(sentences + ("\nThe schedules shown are the last good ones." if shown else ""))
    if sentences and not as_json:
        click.echo(f"\n{sentences}")


def _print_table(rows: Sequence[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def _print_unfilled(schedule: "ScheduleStatus", command: Callable[..., str]) -> None:
    from nbflow.scheduler.timetable import label

    if not schedule.slots:
        return
    name = schedule.name
    click.echo(f"\nUnfilled slots of {schedule.name}:")
    _print_table(
        [
            (f"  {label(slot.time)}", slot.state + (", queued" if slot.queued else ""), slot.run or "", slot.note)
            for slot in schedule.slots
        ]
    )
    if more := sum(schedule.unfilled.values()) - len(schedule.slots):
        click.echo(f"  … and {more:,} more: {command(name)}")
    click.echo(f"To run them: {command('--fill', name)}\nTo give them up: {command('--dismiss', name)}")


def _fill(name: str, first: str | None, last: str | None, *, as_json: bool) -> None:
    import msgspec

    from nbflow.cli.foreground import LineProgress, until_signalled
    from nbflow.engine.launcher import Launcher
    from nbflow.project.folder import Project
    from nbflow.scheduler.backfill import Backfill
    from nbflow.scheduler.backfill_range import schedule_range
    from nbflow.scheduler.unfilled import slots_to_fill
    from nbflow.store import Store

    asked = schedule_range(Project.find(), name, first=first, last=last)
    with Launcher() as launcher, Store(asked.project, create=True) as store:
        chosen = slots_to_fill(store, name, first=first, last=last)
        work = Backfill(store, asked, {}, redo=False, echo=LineProgress().echo, fill=chosen)
        results, signalled = until_signalled(work.run(launcher, workers=1))
    click.echo(msgspec.json.encode(results) if as_json else _summary(results) if results else "No slot is unfilled.")
    if signalled or not all(result.status.ok for result in results):
        sys.exit(128 + signalled if signalled else 1)


def _row(schedule: "ScheduleStatus") -> tuple[str, ...]:
    from nbflow.scheduler.timetable import label

    last = schedule.last
    return (
        schedule.name,
        schedule.source,
        f"{schedule.cron} {schedule.timezone}" if schedule.cron else f"after {schedule.after}",
        "won't run"
        if schedule.problem
        else "paused"
        if schedule.paused
        else label(schedule.next)
        if schedule.next
        else "",
        f"{label(last.time)} {last.state} {last.run or ''}".rstrip() if last else "",
        ", ".join(f"{count:,} {state}" for state, count in schedule.unfilled.items()),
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
    from nbflow.engine.launcher import Launcher

    with Launcher() as launcher:
        launcher.start_kernel_server()
        import msgspec

        from nbflow.cli.foreground import LineProgress, until_signalled
        from nbflow.scheduler.backfill import Backfill
        from nbflow.scheduler.backfill_range import read_range
        from nbflow.store import Store

        echo, given = LineProgress().echo, typed_params(pairs)
        asked = read_range(name, first, last, given=given)
        if asked.ignores_dates(given):
            echo(f"{name} seems not to use its day. To pass it: -p PARAMETER '${{yyyy-mm-dd}}'")
        with Store(asked.project, create=True) as store:
            results, signalled = until_signalled(
                Backfill(store, asked, given, redo=redo, echo=echo).run(launcher, workers)
            )
    click.echo(msgspec.json.encode(results) if as_json else _summary(results))
    if all(result.status.ok for result in results) and not signalled:
        return
    how = "again without --redo" if redo else "again"
    echo(f"To finish the slots that have not succeeded, run this command {how}.")
    if redo and (left := [result for result in results if result.status.ok and not result.ran]):
        echo(f"Slots from {left[0].logical_date.isoformat()} on were not redone. For those, give that as --from.")
    sys.exit(128 + signalled if signalled else 1)


def _summary(results: list["SlotResult"]) -> str:
    counts = Counter("done before" if result.status.ok and not result.ran else result.state for result in results)
    parts = ", ".join(f"{count} {status}" for status, count in counts.items())
    slots = "slot" if len(results) == 1 else "slots"
    return f"{len(results)} {slots}: {parts or 'nothing is due in that time'}."
