"""Runs the manual's examples, each page in an empty project.

- A `python` or `toml` block whose first line is like `# name.py` is that file.
- In a `console` block, each line after `$ ` is a command that must succeed.
- A page's other `python` blocks then run in order, as one script.
- A block that names another machine (example.com, or a URL with a host) is parsed and never run. So is an `sh` block.
"""

import os
import re
import shlex
import subprocess

import click
import pytest

from nbflow.cli import main
from nbflow.project.folder import Project
from nbflow.scheduler.schedules import read_schedules
from tests.docs.pages import PAGES, blocks
from tests.workspace import BIN

ELSEWHERE = re.compile(r"example\.com|://[^/]")
FILE = re.compile(r"# ([\w/]+\.(?:py|toml))\n")


def pages_with(*languages):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, *languages)], ids=lambda page: page.name)


def shell(work, script, *options):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-eo", "pipefail", *options, "-c", script]
    result = subprocess.run(command, cwd=work.folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"


@pages_with("python", "console")
def test_examples_run(work, page):
    script = []
    for language, text in blocks(page, "python", "toml", "console"):
        if language == "python":
            compile(text, page.name, "exec")
        if ELSEWHERE.search(text):
            continue
        if file := FILE.match(text):
            work.write(file[1], text)
        elif language == "python":
            script.append(text)
        elif language == "console":
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)", text, re.MULTILINE)
            shell(work, "\n".join(commands), "-x")
    if script:
        work.write("examples.py", "\n".join(script))
        shell(work, "python examples.py")


@pages_with("toml")
def test_settings_load(work, page):
    for _, text in blocks(page, "toml"):
        work.write("nbflow.toml", text)
        settings = Project(work.folder).settings()
        assert list(read_schedules(settings)) == list(settings.schedules)


@pages_with("sh")
def test_commands_that_are_only_shown_have_real_options(work, page):
    context = click.Context(main)
    for _, text in blocks(page, "sh"):
        shell(work, text, "-n")
        for line in re.findall(r"^nbflow (\w.*)", text.replace("\\\n", ""), re.MULTILINE):
            name, *arguments = shlex.split(line, comments=True)
            main.get_command(context, name).make_parser(context).parse_args(arguments)
