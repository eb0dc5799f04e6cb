"""In a stock kernel, with no driver."""

import time

import psutil
import pytest

from tests.acceptance.kernel import Kernel
from tests.workspace import wait_until


@pytest.fixture
def jupyter(work):
    with Kernel(work.folder) as kernel:
        kernel("import nbflow")
        yield kernel


def test_then_runs_at_once_with_outputs_before_variables(work, jupyter):
    work.notebook("sub.ipynb", "print(a, b, c, file=open('calls', 'a'))", params="a = b = c = ''")
    jupyter("import scrapbook as sb; a = b = c = 'variable'; nbflow.output(a='output'); sb.glue('b', 'scrap')")
    assert "sub.ipynb  succeeded" in jupyter("nbflow.then('sub.ipynb', 'a', 'b', 'c')")
    assert work.words("calls") == ["output", "scrap", "variable"]


def test_running_a_cell_again_does_its_work_again(work, jupyter):
    body = "lambda n: print(n, file=open('calls', 'a')) or nbflow.save([{'v': 1}], 'out', partition={'n': n})"
    cell = f"nbflow.loop({body}, [1, 2])"
    assert "<progress" in jupyter(cell)
    assert "<table>" in jupyter(cell)
    assert work.words("calls") == ["1", "2", "1", "2"]


def test_a_finished_subtask_runs_again_once_a_file_outside_the_project_has_changed(work, jupyter, tmp_path_factory):
    rate = tmp_path_factory.mktemp("outside") / "rate"
    rate.write_text("old")
    work.notebook("sub.ipynb", f"print(open({str(rate)!r}).read(), file=open('.seen', 'a'))")
    cell = "try: nbflow.loop(lambda n: 1 / n and nbflow.invoke('sub.ipynb'), [1, 0])\nexcept Exception: pass"
    jupyter(cell), jupyter(cell)
    rate.write_text("new")
    jupyter(cell)
    assert work.words(".seen") == ["old", "new"]


def test_failure_shows_the_users_code_and_resume_passes_it_over(work, jupyter):
    shown = jupyter("nbflow.loop(lambda n: 1 / n, [0])", "error")
    assert "ZeroDivisionError" in shown
    assert "nbflow/in_notebook" not in shown
    assert "no unfinished run" in work.nbflow("resume", status=2).stderr


def test_stop_button_cancels_a_subtask_and_the_kernel_goes_on(work, jupyter):
    work.notebook(
        "sub.ipynb", "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(300)"
    )
    jupyter.client.execute("nbflow.invoke('sub.ipynb')", stop_on_error=False)
    (pid,) = wait_until(lambda: work.words("pid"))
    time.sleep(0.2)
    jupyter.manager.interrupt_kernel()
    wait_until(lambda: not psutil.pid_exists(int(pid)))
    assert "[1]" in jupyter("print(list(nbflow.loop(abs, [-1])))")


def kill_and_await_driver(jupyter):
    (driver,) = psutil.Process(jupyter.manager.provisioner.pid).children()
    jupyter.manager.provisioner.process.kill()
    wait_until(lambda: not driver.is_running() or driver.status() == psutil.STATUS_ZOMBIE)


def test_private_driver_ends_with_the_kernel(work, jupyter):
    jupyter("nbflow.loop(abs, [1])")
    kill_and_await_driver(jupyter)
    assert work.show()["status"] == "succeeded"


def test_plain_papermill_runs_a_notebook_that_uses_nbflow(work):
    work.notebook("sub.ipynb", "print(n, file=open('calls', 'a'))", params="n = 0")
    work.notebook(
        "a.ipynb", "import nbflow; nbflow.output(n=5); nbflow.then('sub.ipynb', 'n')", "nbflow.exit()", "1 / 0"
    )
    work.nbflow("a.ipynb", "out.ipynb", program="papermill")
    assert work.words("calls") == ["5"]


def test_outputs_and_previewed_values_are_shown(work, jupyter):
    work.notebook("sub.ipynb", "pass", params="region = 'eu'")
    assert "region = us" in jupyter("nbflow.output(region='us')")
    jupyter("nbflow.then('sub.ipynb', 'region')")
    assert "region = us" in jupyter("nbflow.preview('sub.ipynb')")


def test_progress_shows_before_the_first_item_ends(jupyter):
    assert "0 of 1 items" in jupyter("nbflow.loop(abs, [1])")


@pytest.mark.parametrize(("divisors", "status"), [([1, 0], "failed"), ([0, 1], "succeeded")])
def test_run_ends_as_what_was_tried_last(work, jupyter, divisors, status):
    for divisor in divisors:
        jupyter(f"nbflow.loop(lambda n: 1 / n, [{divisor}])", "ok" if divisor else "error")
    kill_and_await_driver(jupyter)
    assert work.show()["status"] == status
