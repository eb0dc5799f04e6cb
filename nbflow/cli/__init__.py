"""The `nbflow` command. A subcommand's module loads only what it needs, when it runs."""

import atexit
import errno
import gc
import importlib
import io
import os
import sys
from functools import cache
from typing import Any

import click

from nbflow.compat.nbformat import skip_format_checkers
from nbflow.model.errors import AlreadyNotified, NbflowError

REFUSED = 2

_MODULE_OF_COMMAND = {
    "run": "run",
    "resume": "resume",
    "redo": "resume",
    "cancel": "run",
    "runs": "show",
    "show": "show",
    "logs": "logs",
    "replies": "replies",
    "data": "data",
    "report": "show",
    "check": "project",
    "serve": "servers",
    "schedules": "schedules",
    "backfill": "schedules",
    "clean": "clean",
    "outbox": "outbox",
    "init": "project",
    "spark": "servers",
}


def _choose_profile(context: click.Context, option: click.Parameter, name: str | None) -> None:
    if name is not None:
        os.environ["NBFLOW_PROFILE"] = name  # so that every process that this one starts has it too


_profile_option = click.option(
    "--profile",
    metavar="NAME",
    expose_value=False,
    callback=_choose_profile,
    help="Use [profiles.NAME] of nbflow.toml, and its own runs. Default: $NBFLOW_PROFILE.",
)


@cache
def _command(name: str) -> click.Command:
    command: click.Command = getattr(importlib.import_module(f"nbflow.cli.{_MODULE_OF_COMMAND[name]}"), name)
    return command if name in ("init", "spark") else _profile_option(command)


class _Commands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(_MODULE_OF_COMMAND)

    def get_command(self, context: click.Context, name: str) -> Any:
        return _command(name) if name in _MODULE_OF_COMMAND else None

    def resolve_command(self, context: click.Context, args: list[str]) -> Any:
        context.meta["arguments"] = args[1:]
        return super().resolve_command(context, args)

    def invoke(self, context: click.Context) -> Any:
        skip_format_checkers()
        # Most objects here come from imports, and looking for garbage among them takes a fifth of a short command.
        gc.set_threshold(10_000)
        atexit.register(gc.freeze)
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="replace")
        try:
            return super().invoke(context)
        except click.UsageError as error:
            self._notify_refusal(context, error.format_message())
            raise
        except NbflowError as error:
            click.echo(error, err=True)
            if not isinstance(error, AlreadyNotified):
                self._notify_refusal(context, str(error))
            context.exit(REFUSED)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            cause = f"Can't write {error.filename or 'to the disk'}: {error.strerror}."
            click.echo(cause, err=True)
            self._notify_refusal(context, cause)
            context.exit(1)

    def _notify_refusal(self, context: click.Context, cause: str) -> None:
        """Under cron nobody reads the terminal, so a refused `nbflow run` tells the channels."""
        if context.invoked_subcommand != "run":
            return
        from nbflow.notifications.refusals import notify_failure

        command = self.get_command(context, "run")
        lenient = {"resilient_parsing": True, "ignore_unknown_options": True}
        given = command.make_context("run", context.meta["arguments"], **lenient).params
        notify_failure(given.get("file"), cause, urls=given.get("notify") or (), params=dict(given.get("pairs") or ()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@_profile_option
@click.version_option(package_name="nbflow")
def main() -> None:
    """Run Jupyter notebooks as fast, resumable data pipelines."""
