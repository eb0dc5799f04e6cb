"""The `nbflow` program: the commands of `cli`, with a quicker start and end for a notebook's run."""

import atexit
import os
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any, NoReturn


def main() -> None:
    if _runs_a_notebook_here(sys.argv[1:]):
        try:
            _run_with_early_server()
        except SystemExit as ending:
            _exit_without_teardown(ending)
    else:
        _run_command()


def _runs_a_notebook_here(arguments: list[str]) -> bool:
    match arguments:
        case ["run", file, *options]:
            return file.endswith(".ipynb") and not any(option.startswith("--cluster") for option in options)
    return False


def _run_with_early_server() -> None:
    """A notebook's run waits longest for its fork server, so that starts before even the arguments are parsed."""
    from nbflow.engine.launcher import Launcher

    with ExitStack() as stack:
        launcher = None
        with suppress(OSError):  # the command tries again, and reports it
            launcher = stack.enter_context(Launcher())
            launcher.start_kernel_server()
        _run_command(obj=launcher)


def _run_command(**options: Any) -> None:
    from nbflow.cli import main as command

    command(prog_name="nbflow", **options)


def _exit_without_teardown(ending: SystemExit) -> NoReturn:
    """Does what Python does at its exit, short of taking each module apart."""
    if not isinstance(ending.code, int):
        raise ending
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(ending.code)


if __name__ == "__main__":
    main()
