"""What a fork server imports, and when."""

import socket

from nbflow.engine.launcher import Launcher, request
from nbflow.engine.preload import Preload

PROBE = """
import sys

def report():
    print(*sorted({"first", "second", "third"} & sys.modules.keys()), flush=True)
"""


def test_a_marked_module_is_imported_once_enough_tasks_have_named_it(work, monkeypatch):
    for name in ("first", "second", "third"):
        work.write(f"{name}.py", "")
    work.write("probe.py", PROBE)
    monkeypatch.setenv("PYTHONPATH", str(work.folder))
    task = {"entry": "probe:report", "arguments": [], "preload": ["first", "?second", "??third"], "variables": {}}
    with Launcher() as launcher:
        for _ in range(3):
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
                connection.connect(launcher.address("test"))
                connection.sendall(request(**task, folder=str(work.folder), output=str(work / "printed")))
                _, status = replies.readline(), replies.readline()
                assert int(status) == 0
    assert (work / "printed").read_text().splitlines() == ["first", "first second", "first second third"]


def test_a_later_notebook_is_prepared_for_as_if_it_were_the_second_task():
    preload = Preload("warm", ("first", "?second", "??third"))
    assert preload.in_advance(is_first=True).modules == ("first",)
    assert preload.in_advance(is_first=False).modules == ("first", "second")
