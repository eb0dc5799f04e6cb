"""`nbflow outbox`: the notifications that are unsent."""

import sys

import click

from nbflow.cli.options import open_store

_LISTED = 10


@click.command()
@click.option("--list", "only_list", is_flag=True, help="Only list them.")
@click.option("--notify", multiple=True, metavar="URL", help="A channel that a run was given with --notify.")
@click.option("--move", metavar="CHANNEL", help="Send this channel's messages to the --notify URL instead.")
@click.option("--drop", metavar="CHANNEL", help="Give up on this channel's messages.")
def outbox(only_list: bool, notify: tuple[str, ...], move: str | None, drop: str | None) -> None:
    """Send the notifications that are unsent, and list what is left.

    The exit status is 1 if some could not be sent.
    """
    from nbflow.model.errors import NbflowError
    from nbflow.model.wording import counted
    from nbflow.notifications import delivery
    from nbflow.store.notifications import Outbox

    if move and not notify:
        raise NbflowError("--move needs --notify URL, to say where the messages go.")
    with open_store() as store:
        if drop:
            click.echo(f"Dropped {counted(delivery.move(store, drop, ()), 'message')}.")
        if move:
            delivery.move(store, move, notify)
        sending = not (only_list or drop)
        for line in delivery.send_all(store, notify) if sending else ():
            click.echo(line)
        box = Outbox(store.database)
        behind = box.channels_with_unsent()
        for channel in behind:
            click.echo(delivery.describe(box, channel))
            for notification in box.unsent(channel.id, _LISTED):
                click.echo(f"  {notification.title}")
            if (more := box.backlog(channel.id) - _LISTED) > 0:
                click.echo(f"  … and {more:,} more")
    if not behind:
        click.echo("Nothing is unsent.")
    elif sending:
        click.echo(
            "A URL from --notify is not stored, so give it again with `nbflow outbox --notify URL`."
            " If a channel's URL has changed, add `--move CHANNEL`; to give up, use `--drop CHANNEL`."
        )
        sys.exit(1)
