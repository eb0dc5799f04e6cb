"""`serve` and `spark`: the commands for processes that outlast a run."""

import errno
import os
import socket
import sys
import time
from urllib.parse import quote

import click

from nbflow.model.errors import NbflowError

PORT = 8765


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help=f"0 picks a free one. Default: {PORT}, if it is free.")
def serve(port: int | None) -> None:
    """Run the schedules and the review page."""
    import secrets

    from nbflow.engine.launcher import Launcher
    from nbflow.project.folder import Project

    project = Project.find()
    # Taken out of the environment, which notebooks inherit and may print.
    token = os.environ.pop("NBFLOW_TOKEN", "") or secrets.token_hex(24)
    with _listen(port) as listener:
        # Headers and body are written apart, and the body must not wait for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        click.echo(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={quote(token, safe='')}")
        from nbflow.cli.foreground import LineProgress, until_signalled
        from nbflow.web.app import serve_project

        with Launcher() as launcher:
            _, signalled = until_signalled(
                serve_project(project, launcher, listener, token=token, remark=LineProgress().remark)
            )
    sys.exit(128 + signalled if signalled else 0)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(0)
        raise NbflowError(
            f"Can't listen on port {port or PORT}: {os.strerror(error.errno or 0)}. `--port 0` picks a free one."
        ) from None


@click.group()
def spark() -> None:
    """Show or stop the warm Spark servers."""


@spark.command()
def status() -> None:
    """List your Spark servers."""
    from nbflow.model.times import spell
    from nbflow.spark_server.registry import running

    with running() as servers:
        for server in servers:
            record, port = server.record(), server.number("port")
            if port is None:
                state = "starting"
            elif server.held("users"):
                state = "in use"
            else:
                state = f"idle for {spell(max(0, time.time() - server.last_used()))} of {spell(record.idle)}"
            click.echo(f"{record.folder}: running, {state}")
            facts = {"master": record.master, "pid": server.number("pid"), "port": port, "log": server.log}
            click.echo("  " + ", ".join(f"{name} {fact}" for name, fact in facts.items() if fact))
    if not servers:
        click.echo("No Spark server is running.")


@spark.command()
def stop() -> None:
    """Stop your Spark servers, even those in use."""
    from nbflow.spark_server.registry import stop_all

    count = stop_all()
    servers = "server" if count == 1 else "servers"
    click.echo(f"Stopped {count} Spark {servers}." if count else "No Spark server is running.")
