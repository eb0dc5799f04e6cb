"""`nbflow replies`: lists the failed items whose replies were kept, and prints those replies."""

import re
import sys
from datetime import datetime

import click

from nbflow.cli.options import open_store
from nbflow.model.errors import NbflowError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@click.command()
@click.argument("name", required=False)
@click.option("--run", "run_id", metavar="RUN", help="Default: the latest run where the item failed, else that has it.")
@click.option("-n", "--number", type=int, metavar="N", help="Only this reply. The first is 1, and the last is -1.")
@click.option("--headers", is_flag=True, help="Show each reply's headers too.")
def replies(name: str | None, run_id: str | None, number: int | None, headers: bool) -> None:
    """Print the API replies that a date or item got. With no NAME, list the failed items that have some.

    The bodies go to standard output, and the rest to standard error.
    """
    from nbflow.in_notebook.http.recording import response_of
    from nbflow.views import replies as view

    if name is None and number is None:
        _list_failed(run_id)
        return
    recorded = view.replies(name, run_id).recorded
    numbered = list(enumerate(recorded, 1))
    if number is not None:
        if not 1 <= abs(number) <= len(recorded):
            raise NbflowError(f"There is no reply {number}. They are numbered from 1 to {len(recorded)}.")
        numbered = [numbered[number - 1 if number > 0 else number]]
    for place, reply in numbered:
        fetched = f"{datetime.fromtimestamp(reply.fetched):%Y-%m-%d %H:%M:%S}"
        click.secho(
            _printable(f"==> {place} of {len(recorded)}, {fetched}: {view.summary(reply)}"), bold=True, err=True
        )
        if headers:
            click.echo(_printable("".join(f"{key}: {value}\n" for key, value in reply.headers.items())), err=True)
        content = b"" if reply.secret else response_of(reply).content
        if sys.stdout.isatty():
            click.echo(_printable(content.decode(errors="replace").replace("\r\n", "\n")))
        else:
            click.echo(content, nl=number is None)


def _list_failed(run_id: str | None) -> None:
    from nbflow.views import replies as view

    with open_store() as store:
        for items in view.items_with_replies(store, run_id):
            if failed := [task for task, _ in items if not task.status.ok]:
                click.echo(f"Failed items of run {failed[0].run}. `nbflow replies NAME` prints one's replies.")
                for task in failed:
                    problem = task.error.message.partition("\n")[0] if task.error else task.status
                    click.echo(_printable(f"{task.id}  {view.label(store, task)}  {problem}"))
                return
    click.echo(view.nothing_kept("a failed item", run_id))


def _printable(text: str) -> str:
    """A server's text must not steer the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: ascii(found[0])[1:-1], text)
