"""Runs the manual's examples, each page in an empty project.

- A `python` or `toml` block whose first line is like `# name.py` is that file.
- In a `console` block, each line after `$ ` is a command that must succeed.
- A page's other `python` blocks then run in order, as one script.
- A block that names another machine (example.com, or a URL with a host) is parsed and never run. So is an `sh` block.
- The tutorial has a test of its own, which starts its API and compares what its commands print.
"""

import os
import re
import shlex
import socket
import subprocess

import click
import pytest

from nbflow.cli import main
from nbflow.project.folder import Project
from nbflow.scheduler.schedules import read_schedules
from tests.docs.pages import PAGES, ROOT, blocks
from tests.workspace import BIN, wait_until

ELSEWHERE = re.compile(r"example\.com|://[^/]")
FILE = re.compile(r"# ([\w/]+\.(?:py|toml))\n")
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
TUTORIAL = ROOT / "docs/tutorial.md"


def pages_with(*languages, but=None):
    pages = [page for page in PAGES if page != but and blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def shell(work, script, *options):
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-eo", "pipefail", *options, "-c", script]
    result = subprocess.run(command, cwd=work.folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, f"{script}\n{result.stdout}{result.stderr}"
    return result.stdout


@pages_with("python", "console", but=TUTORIAL)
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
            shell(work, "\n".join(COMMAND.findall(text)), "-x")
    if script:
        work.write("examples.py", "\n".join(script))
        shell(work, "python examples.py")


def test_tutorial_runs_and_prints_what_it_shows(work, port):
    def api_listens():
        assert api.poll() is None, api.stderr.read()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    for language, text in blocks(TUTORIAL, "python", "toml", "console", "sh"):
        if file := FILE.match(text):
            work.write(file[1], text.replace("8642", str(port)))
        elif text == "python3 shop_api.py\n":
            api = work.start("shop_api.py", program="python")
            wait_until(api_listens)
        elif language == "console":
            printed = shell(work, "\n".join(COMMAND.findall(text)))
            assert COMMAND.sub("", text).strip() in printed
            if "It failed" in text:
                assert "It failed" in printed

    api.kill()
    served = re.findall(r'date=2024-01-(\d\d) HTTP/1.1" 200', api.stderr.read())
    assert sorted(served) == ["01", "02", "02", "03", "04", "04", "05", "06", "07", "08"]  # 2 redone, 4 deleted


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
