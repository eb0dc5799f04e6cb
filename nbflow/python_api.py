"""`nbflow.run`: the command, started from Python. Its own process keeps it apart from the caller's threads and loop."""

import datetime
import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import IO, Any

from nbflow.in_notebook.process.environment import BASELINE_VARIABLE
from nbflow.model.errors import TaskFailed
from nbflow.model.protocol import ADDRESS_VARIABLE, REPORT_VARIABLE, TASK_VARIABLE
from nbflow.model.times import Duration, seconds
from nbflow.model.values import encode_all
from nbflow.project.folder import PROFILE_VARIABLE

PathText = str | os.PathLike[str]

_OF_A_TASK = (ADDRESS_VARIABLE, TASK_VARIABLE, REPORT_VARIABLE, BASELINE_VARIABLE)  # the caller may be one


def run(
    file: PathText,
    params: Mapping[str, Any] | None = None,
    date: str | datetime.date | None = None,
    *,
    resume: bool = False,
    retries: int = 0,
    timeout: Duration | None = None,
    profile: str | None = None,
    notify: str | Sequence[str] = (),
    record: PathText | None = None,
    replay: PathText | None = None,
) -> dict[str, Any]:
    """Runs a notebook or flow file as `nbflow run` does, and returns the run's tree as `--json` prints it.

        tree = nbflow.run("orders.ipynb", {"region": "eu"}, date="2024-01-31", resume=True)
        print(tree["id"], tree["rows"], tree["outputs"])

    Raises `nbflow.TaskFailed` unless the run succeeds or is skipped. Its `tree` is None if the run was refused.
    Interrupting the call cancels the run. To run a notebook as a part of this run, see `nbflow.invoke`.

    Args:
        file: A path from the working directory.
        params: The parameters, which keep their types.
        date: The logical date. By default, now.
        resume: If the last run of this file, parameters and date is unfinished, finish that one.
        retries, timeout: Further attempts at the run, and the limit for each, like "30m".
        profile: A profile of nbflow.toml.
        notify: URLs to notify, besides the project's.
        record, replay: A folder to keep every `Api` reply in, or to answer every request from.
    """
    if not isinstance(retries, Integral) or not 0 <= int(retries) <= 1000:
        raise TaskFailed(f"retries must be a whole number from 0 to 1,000, not {retries!r}.")
    options = {
        "date": date.isoformat() if isinstance(date, datetime.date) else date,
        "retries": retries,
        "timeout": None if timeout is None else f"{seconds(timeout):f}",
        "record": record and os.fspath(record),
        "replay": replay and os.fspath(replay),
    }
    arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    arguments += [f"--notify={url}" for url in ([notify] if isinstance(notify, str) else notify)]
    if resume:
        arguments.append("--resume")
    environment = {name: value for name, value in os.environ.items() if name not in _OF_A_TASK}
    if profile is not None:
        environment[PROFILE_VARIABLE] = profile
    given = json.dumps(encode_all(dict(params or {}), "parameter"))
    with tempfile.TemporaryFile() as printed:
        status, last_lines = _command([*arguments, "--", os.fspath(file)], given, printed, environment=environment)
        printed.seek(0)
        tree: dict[str, Any] | None = json.loads(printed.read() or "null")
    if tree and not status:
        return tree
    if tree:
        cause = f"failed: {tree['error']}" if tree["error"] else f"was {tree['status']}."
        error = TaskFailed(f"Run {tree['id']} of {tree['name']} {cause}")
    elif status < 0:
        error = TaskFailed(f"The run of {os.fspath(file)} was killed by signal {-status}. `nbflow resume` finishes it.")
    else:
        error = TaskFailed(last_lines)
    error.tree = tree
    raise error


def _command(arguments: list[str], params: str, printed: IO[bytes], *, environment: dict[str, str]) -> tuple[int, str]:
    """Returns the command's exit status and its last messages, all of which go on to this process's standard error."""
    last_lines: deque[str] = deque(maxlen=20)
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "nbflow", "run", "--json", "--from-python", *arguments],
        stdin=subprocess.PIPE,  # not the command line, where other users could read a secret parameter
        stdout=printed,
        stderr=subprocess.PIPE,
        env=environment,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,  # a signal to the caller's group would reach it twice, and so end it at once
    )
    assert process.stdin and process.stderr
    try:
        with suppress(BrokenPipeError):  # it has refused its arguments
            print(params, file=process.stdin, flush=True)
        for line in process.stderr:
            last_lines.append(line)
            sys.stderr.write(line)
    except BaseException:
        process.terminate()
        process.stderr.read()
        raise
    finally:
        process.wait()
        process.stderr.close()
        with suppress(BrokenPipeError):
            process.stdin.close()
    return process.returncode, "".join(last_lines).strip()
