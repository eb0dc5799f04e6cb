"""A project folder, driven from outside as a user would."""

import json
import os
import subprocess
import sys
import textwrap
import time
from datetime import datetime, timedelta
from pathlib import Path

BIN = Path(sys.executable).parent
EXAMPLES = Path(__file__).parent.parent / "notebooks"


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        self.env = {}
        self.patch = ""  # source that the `nbflow` command runs first, to change a limit or its clock
        self._started = []

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def notebook(self, name, *cells, params=None, kernel="python3"):
        """A cell is its source, or (source, tag). `params` is the source of a first cell tagged "parameters"."""
        tagged = [(params, "parameters")] * (params is not None) + [(c,) if isinstance(c, str) else c for c in cells]
        document = {
            "nbformat": 4,
            "nbformat_minor": 5,
            "metadata": {"kernelspec": {"name": kernel, "display_name": kernel, "language": "python"}},
            "cells": [
                {
                    "id": f"c{index}",
                    "cell_type": "code",
                    "source": textwrap.dedent(source).strip(),
                    "metadata": {"tags": tags},
                    "outputs": [],
                    "execution_count": None,
                }
                for index, (source, *tags) in enumerate(tagged)
            ],
        }
        return self.write(name, json.dumps(document))

    def start(self, *arguments, program="nbflow", **options):
        """In the background. It is killed at the end of the test."""
        options = {"cwd": self.folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [BIN / program]
        if self.patch and program == "nbflow":
            code = f"{textwrap.dedent(self.patch)}\nfrom nbflow.__main__ import main; main()"
            command = [sys.executable, "-P", "-c", code]
        process = subprocess.Popen(
            [*command, *map(str, arguments)], env=os.environ | self.env, encoding="utf-8", **options
        )
        self._started.append(process)
        return process

    def nbflow(self, *arguments, status=0, **options):
        """Run the command and check its exit status. The result has .stdout, .stderr and, for both, .text."""
        process = self.start(*arguments, **options)
        result = subprocess.CompletedProcess(process.args, None, *process.communicate(timeout=200))
        result.returncode, result.text = process.returncode, result.stdout + result.stderr
        assert status is None or result.returncode == status, result.text
        return result

    def run(self, *arguments, status=0):
        """The tree of `nbflow run --json`."""
        return json.loads(self.nbflow("run", *arguments, "--json", status=status).stdout)

    def resume(self, *arguments, status=0):
        return json.loads(self.nbflow("resume", *arguments, "--json", status=status).stdout)

    def show(self, *arguments):
        return json.loads(self.nbflow("show", *arguments, "--json").stdout)

    def words(self, name):
        """What notebooks have appended to a file."""
        return (self.folder / name).read_text().split() if (self.folder / name).exists() else []

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()


def walk(task):
    yield task
    for child in task["children"]:
        yield from walk(child)


def of_kind(tree, kind):
    return [task for task in walk(tree) if task["kind"] == kind]


def today(zone=None):
    """The date, which stays the same for two more minutes: just before midnight, this waits for the next one."""
    while (now := datetime.now(zone)).date() != (now + timedelta(minutes=2)).date():
        time.sleep(1)
    return now.date()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value
