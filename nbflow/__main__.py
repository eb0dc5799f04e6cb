"""The `nbflow` program."""

import sys
from contextlib import ExitStack, suppress


def main() -> None:
    """A notebook's run waits longest for its fork server, so that starts before even the arguments are parsed."""
    with ExitStack() as stack:
        launcher = None
        if _runs_a_notebook_here(sys.argv[1:]):
            from nbflow.engine.launcher import Launcher

            with suppress(OSError):  # the command tries again, and reports it
                launcher = stack.enter_context(Launcher())
                launcher.start_kernel_server()
        from nbflow.cli import main as command

        command(prog_name="nbflow", obj=launcher)


def _runs_a_notebook_here(arguments: list[str]) -> bool:
    match arguments:
        case ["run", file, *options]:
            return file.endswith(".ipynb") and not any(option.startswith("--cluster") for option in options)
    return False


if __name__ == "__main__":
    main()
