"""Signals, cancelling, and several commands in one project."""

import signal

import psutil
import pytest

from tests.workspace import wait_until, walk

SLEEPER = """
import os, subprocess, time
try:
    if not os.path.exists("go"):
        print(os.getpid(), os.getppid(), subprocess.Popen(["sleep", "300"]).pid, file=open("pids", "w"), flush=True)
        time.sleep(300)
finally:
    open("cleaned", "w").close()
"""


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def sleeping(work):
    work.notebook("sub.ipynb", SLEEPER)
    work.notebook("a.ipynb", "import nbflow; nbflow.loop(lambda _: nbflow.invoke('sub.ipynb'), [1], workers=2)")
    process = work.start("run", "a.ipynb")
    wait_until(lambda: work.words("pids"))
    yield process
    wait_until(lambda: all(map(gone, work.words("pids"))))
    work.write("go", "")
    assert {task["status"] for task in walk(work.resume())} == {"succeeded"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_gives_finally_blocks_time_and_ends_descendants(work, sleeping, number):
    sleeping.send_signal(number)
    assert sleeping.wait(60) == 128 + number
    assert (work / "cleaned").exists()
    assert {task["status"] for task in walk(work.show())} == {"cancelled"}


def test_no_kernel_outlives_a_killed_driver(work, sleeping):
    sleeping.kill()
    sleeping.wait()
    assert {task["status"] for task in walk(work.show())} == {"failed"}


def test_cancel_ends_a_run_from_another_terminal(work, sleeping):
    assert "is running in another process" in work.nbflow("resume", status=2).stderr
    assert "running" in work.nbflow("runs").stdout
    work.nbflow("cancel")
    assert sleeping.wait(60) == 1
    assert work.show()["status"] == "cancelled"


def test_killed_fork_server_fails_the_run_and_leaves_nothing(work, sleeping):
    psutil.Process(int(work.words("pids")[1])).kill()
    assert sleeping.wait(60) == 1


def test_eight_commands_share_a_project(work):
    work.notebook("a.ipynb", "import nbflow; nbflow.loop(str, range(500))")
    processes = [work.start("run", "a.ipynb") for _ in range(8)]
    assert [(process.communicate()[1], process.returncode)[1] for process in processes] == [0] * 8
    assert work.nbflow("runs").stdout.count("succeeded") == 8
