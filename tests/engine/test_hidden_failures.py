"""What goes wrong in a notebook without raising in its cell."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest

from nbflow.in_notebook.process import task_hooks

BOTH_KERNELS = pytest.mark.parametrize("env", [None, sys.executable], ids=["forked", "stock"])


def run_as_subtask(work, env, *cells, status=0):
    work.notebook("sub.ipynb", *cells)
    work.notebook("a.ipynb", f"import nbflow; nbflow.notebook('sub.ipynb', env={env!r})()")
    return work.run("a.ipynb", status=status)["children"][0]


@pytest.mark.parametrize(
    ("helper", "error"), [("raise ValueError('no')", "ValueError: no"), ("raise SystemExit(3)", "SystemExit: 3")]
)
def test_error_in_a_script_that_is_run_fails_the_notebook(work, helper, error):
    work.write("helper.py", helper)
    work.write("fine.py", "raise SystemExit(0)")
    cells = ["%run fine.py", ("%run helper.py", "raises-exception"), "%run helper.py", "open('reached', 'w')"]
    work.notebook("a.ipynb", *cells)
    result = work.nbflow("run", "a.ipynb", status=1)
    assert "cell 3" in result.stderr
    assert work.show()["error"] == error
    assert not (work / "reached").exists()


def test_parameter_holds_in_each_parameters_cell(work):
    cells = ["first += 1", ("second = 2", "parameters"), "import nbflow; nbflow.output(seen=[first, second])", "1 / 0"]
    work.notebook("a.ipynb", *cells, params="first = 1")
    result = work.nbflow("run", "a.ipynb", "-p", "first", "5", "-p", "second", "9", status=1)
    task = work.show()
    assert task["outputs"] == {"seen": [6, 9]}
    assert "cell 5" in result.stderr
    nbformat.validate(nbformat.read(task["notebook"], as_version=4))
    assert work.run(task["notebook"], "-p", "second", "7", status=1)["outputs"] == {"seen": [2, 7]}


@BOTH_KERNELS
def test_failures_that_do_not_fail_the_notebook_are_reported_with_their_cell(work, env):
    task = run_as_subtask(
        work,
        env,
        "def leave(code):\n    !exit {code}\nleave(3)\n!true",
        "import ipywidgets\nwith ipywidgets.Output():\n    raise ValueError('swallowed')",
        "import sys; sys.exit(0)",
        "print('unreached')",
    )
    command, widget, early = task["warnings"]
    assert command == "Cell 1: The command `exit 3` exited with status 3."
    assert widget.startswith("Cell 2: ") and widget.endswith("ValueError: swallowed")
    assert early.startswith("Cell 3: sys.exit() ended the notebook")


def test_stopping_on_purpose_is_no_warning(work):
    work.notebook("a.ipynb", "!true", ("!false", "raises-exception"), "import nbflow; nbflow.exit()", "print(1)")
    assert not work.run("a.ipynb").get("warnings")


SLOW_WRITES = """
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

def write(n, seconds):
    time.sleep(seconds)
    with ThreadPoolExecutor(1) as inner:  # Python refuses this once it is exiting
        inner.submit(lambda: open("done", "a").write(f"{n} ")).result()
"""


@BOTH_KERNELS
def test_work_left_in_pools_finishes(work, env):
    last = "pool, other = ThreadPoolExecutor(1), ThreadPool(1)\npool.submit(write, 1, 0.3)\n"
    task = run_as_subtask(work, env, SLOW_WRITES, last + f"other.apply_async(write, (2, {0.6 if env else 5.5}))")
    assert sorted(work.words("done")) == ["1", "2"]
    assert not task.get("warnings")


def test_work_left_in_a_pool_that_fails_fails_the_task(work):
    fail = """
        import sys, threading
        def fail():
            main = threading.main_thread().ident
            while sys._current_frames()[main].f_code.co_name != "finish_background_work":
                time.sleep(0.01)
            time.sleep(0.1)
            1 / 0
    """
    work.notebook("a.ipynb", SLOW_WRITES, fail, "ThreadPoolExecutor(1).submit(fail)")
    assert "ZeroDivisionError" in work.run("a.ipynb", status=1)["error"]


def test_work_that_a_function_leaves_in_a_pool_finishes(work):
    flow = "import nbflow\n@nbflow.task\ndef start(): ThreadPoolExecutor(1).submit(write, 1, 0.3)\n"
    work.write("flow.py", SLOW_WRITES + flow + "@nbflow.flow\ndef main(): start()\n")
    work.run("flow.py")
    assert work.words("done") == ["1"]


def test_endless_background_work_ends_in_an_error_or_a_warning(monkeypatch):
    monkeypatch.setattr(task_hooks, "WORK_LIMIT", 0.2)
    monkeypatch.setattr(task_hooks, "THREAD_LIMIT", 0.05)
    stop, own = threading.Event(), threading.enumerate()

    def save():
        stop.wait()

    try:
        threading.Thread(target=stop.wait, name="idle").start()
        error, (warning,) = task_hooks.finish_background_work(own)
        assert not error and "idle" in warning
        threading.Thread(target=save, name="saver").start()
        assert "The thread saver was still running" in task_hooks.finish_background_work(own)[0]
        ThreadPoolExecutor(1).submit(stop.wait)
        assert "in a pool was still running" in task_hooks.finish_background_work(own)[0]
    finally:
        stop.set()


def test_a_thread_that_writes_is_waited_for(monkeypatch, tmp_path):
    monkeypatch.setattr(task_hooks, "THREAD_LIMIT", 0)
    own, begun = threading.enumerate(), threading.Event()

    def write():
        begun.set()
        threading.Event().wait(0.1)
        (tmp_path / "rows").write_text("1")

    threading.Thread(target=write).start()
    begun.wait()
    task_hooks.finish_background_work(own)
    assert (tmp_path / "rows").exists()
