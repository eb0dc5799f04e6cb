"""`shell`: commands as tasks."""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook.context import context
from nbflow.in_notebook.definitions import TaskDefinition
from nbflow.in_notebook.flows import source_lines
from nbflow.in_notebook.flows.results import RESULT, as_value
from nbflow.in_notebook.subtasks import run
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import ShellCall
from nbflow.model.tasks import Values
from nbflow.model.values import encode_all

ARGUMENTS = "args"
LONGEST = 100_000
"""Bytes in one argument or variable. Linux takes no more than 128 KiB."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShellTask(TaskDefinition):
    command: str

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if invalid := [name for name in kwargs if name == ARGUMENTS or not (name.isascii() and name.isidentifier())]:
            raise NbflowError(f"{invalid[0]!r} can't be the name of a variable of {self.name}. Choose another.")
        return ({ARGUMENTS: list(args)} if args else {}) | kwargs

    def prepared(self) -> ShellCall:
        return self._call(ShellCall, self.command)

    def run_now(self, arguments: dict[str, Any]) -> Any:
        call = replace(self.prepared(), params=encode_all(arguments, "argument"), where=source_lines.here())
        return as_value(run(call).outputs)


def shell(command: str, **options: Any) -> ShellTask:
    """A bash command as a task. Call it with values: those by position are $1, $2; those by name are variables.

    Its result is the last line that it prints. Lines like name=value in the file $NBFLOW_OUTPUT are more outputs.
    It takes the options of `nbflow.task`.

        nbflow.shell('gzip -f "$path"', retries=2)(path="orders.csv")
    """
    if not isinstance(command, str) or not command.strip():
        raise NbflowError("shell() takes the text of a command. Values go in its call: shell('wc -l \"$1\"')(path).")
    program = re.match(r"\s*(?:[\w./-]*/)?(\w[\w.-]*)(?:\s|$)", command)
    return ShellTask(name=program[1] if program else "shell", command=command).override(**options)


def perform(command: str, given: dict[str, Any]) -> Values:
    """Runs a command in its task's process. The values never become part of the command's text."""
    arguments = [_text(f"${at}", value) for at, value in enumerate(given.pop(ARGUMENTS, ()), 1)]
    variables = {"NBFLOW_RUN_ID": context.run_id, "NBFLOW_DS": context.ds}
    variables |= {name: _text(name, value) for name, value in given.items()}
    last = ""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace") as file:
        with subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", command, "bash", *arguments],
            env=os.environ | variables | {"NBFLOW_OUTPUT": file.name},
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    sys.stdout.write(line)
                    last = line.rstrip("\n") if line.strip() else last
            except KeyboardInterrupt:  # it was interrupted too, and its traps get their time
                sys.stdout.write(process.communicate()[0])
                raise
        if status := process.returncode:
            fate = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
            raise NbflowError(f"The command {fate}. Its log has what it printed.")
        lines = [line.rstrip("\n") for line in file if line.strip()]
    if malformed := [line for line in lines if "=" not in line]:
        raise NbflowError(f"$NBFLOW_OUTPUT takes lines like name=value, not {malformed[0]!r}.")
    return {RESULT: last} | dict(line.split("=", 1) for line in lines)


def _text(name: str, value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if "\0" in text or len(text.encode()) > LONGEST:
        raise NbflowError(f"{name} is over {LONGEST:,} bytes, or holds a NUL. Put it in a file, and pass the path.")
    return text
