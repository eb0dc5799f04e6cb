"""`serve` and `spark`: the commands for processes that outlast a run."""

import errno
import os
import re
import socket
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import click

from nbflow.model.errors import NbflowError

if TYPE_CHECKING:
    from nbflow.project.folder import Project

PORT = 8765


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"0 picks a free one. Default: {PORT}, if it is free.")
@click.option("--public-url", metavar="URL", help="Where a reverse proxy serves the page. Default: `public_url`.")
def serve(host: str, port: int | None, public_url: str | None) -> None:
    """Run the schedules and the review page."""
    from nbflow.engine.launcher import Launcher
    from nbflow.project.folder import Project
    from nbflow.web.access import OWNER_VARIABLE, VIEWER_VARIABLE, Access, Role

    project, host = Project.find(), host.strip().strip("[]")
    if not host:
        raise NbflowError("--host is empty. Give an address, or 0.0.0.0 for all of this machine's.")
    variables = project.variables()
    access = Access.configure(variables, host=host, public_url=_public_url(project, public_url))
    has_own_token = bool(variables.get(OWNER_VARIABLE, "").strip())
    for name in (OWNER_VARIABLE, VIEWER_VARIABLE):
        os.environ.pop(name, None)  # notebooks inherit the environment, and may print it
    # A proxy forwards to one port, so only a page for this machine alone may move to a free one.
    shared = access.public_url or host != "127.0.0.1"
    with _listen(host, PORT if port is None and shared else port) as listener:
        # Headers and body are written apart, and the body must not wait for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        direct = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
        # What a team's server prints goes to a log that others read, and a token that was set outlasts the server.
        query = "" if shared and has_own_token else f"?token={quote(access.tokens[Role.OWNER], safe='')}"
        click.echo(f"{access.public_url or direct}/{query}")
        if access.public_url:
            click.echo(f"The proxy reaches the page at {direct}{access.prefix}/")
        from nbflow.cli.foreground import LineProgress, until_signalled
        from nbflow.web.app import serve_project

        with Launcher() as launcher:
            _, signalled = until_signalled(
                serve_project(project, launcher, listener, access=access, echo=LineProgress().echo)
            )
    sys.exit(128 + signalled if signalled else 0)


def _public_url(project: "Project", given: str | None) -> str:
    from nbflow.model.public_url import VARIABLE, public_url
    from nbflow.model.settings import Settings

    if given:
        os.environ[VARIABLE] = given  # for the links in the notifications of this server's runs
    try:
        settings = project.settings()
    except NbflowError:  # the server starts all the same, and its pages say what is wrong
        settings = Settings(public_url=_public_url_line(project))
    return public_url(settings)


def _public_url_line(project: "Project") -> str | None:
    """Reads that one line of broken settings, since without it the proxy's requests would be refused."""
    import tomllib

    from nbflow.project.folder import SETTINGS_FILE, read_text

    with suppress(NbflowError, ValueError):
        if line := re.search(r"^\s*public_url\s*=.*", read_text(project.folder / SETTINGS_FILE), re.MULTILINE):
            return str(tomllib.loads(line[0])["public_url"])
    return None


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, PORT if port is None else port), family=family)
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        if port is None and in_use:
            return _listen(host, 0)
        reason = (error.strerror or str(error)).partition(" (while")[0]
        advice = "`--port 0` picks a free one." if in_use else "Check --host and --port."
        raise NbflowError(f"Can't listen on port {port or PORT} of {host}: {reason}. {advice}") from None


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
