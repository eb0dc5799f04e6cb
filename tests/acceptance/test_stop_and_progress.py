"""Stop, progress and going on, in a stock kernel."""

import pytest

from tests.acceptance.kernel import Kernel
from tests.workspace import wait_until

# Items from 2 on wait for a file, so that no test depends on timing.
FETCH = """
import nbflow, os, time

def fetch(n, account=""):
    print(f"{account}{n}", flush=True, file=open(f"calls-{account}{n}", "w"))
    while n >= 2 and not os.path.exists("go"):
        time.sleep(0.01)
    return nbflow.save([{"v": 1}], "out", partition={"key": f"{account}{n}"})
"""


@pytest.fixture
def jupyter(work):
    with Kernel(work.folder) as kernel:
        kernel(FETCH)
        yield kernel


def calls(work):
    return {path.name[6:]: path.stat().st_mtime_ns for path in work.folder.glob("calls-*")}


def test_stop_ends_nested_loops_and_running_the_cell_again_does_what_is_left(work, jupyter):
    cell = "nbflow.loop(lambda a: sum(nbflow.loop(lambda n: fetch(n, a), range(10), workers=2)), [*'abc'], workers=2)"
    jupyter.start(cell)
    jupyter.wait_for("loop: 4 of 20 items, in 2 inner loops")
    wait_until(lambda: len(calls(work)) == 8)
    jupyter.stop()
    jupyter.wait_for("Stopping after the items under way")
    work.write("go", "")
    shown = jupyter.finish("error")
    assert "Stopped loop after 0 of 3 items. Run the cell again to do only what is left." in shown
    assert "8 of 20 items" in shown and "in_notebook" not in shown
    before = calls(work)
    assert len(before) == 8
    wait_until(lambda: work.show()["status"] == "cancelled")
    assert work.show()["rows"] == 8

    assert "[10, 10, 10]" in jupyter(cell)
    assert len(calls(work)) == 30 and calls(work).items() >= before.items()
    jupyter(cell)
    assert not calls(work).items() & before.items()
    jupyter.manager.provisioner.process.kill()
    wait_until(lambda: work.show()["status"] == "succeeded")


def test_only_an_unchanged_call_goes_on_where_it_stopped(work, jupyter):
    def stopped(cell, at):
        (work / "go").unlink(missing_ok=True)
        for path in work.folder.glob("calls-*"):
            path.unlink()
        jupyter.start(cell)
        wait_until(lambda: at in calls(work))
        jupyter.stop()
        shown = jupyter.finish("error")
        work.write("go", "")
        return shown, calls(work)

    def repeated(cell, before):
        jupyter(cell)
        return sorted(name for name, time in calls(work).items() if name in before and before[name] != time)

    _, before = stopped("nbflow.loop(fetch, range(4))", "2")
    assert repeated("nbflow.loop(fetch, range(3))", before) == ["0", "1", "2"]
    _, before = stopped("nbflow.loop(lambda n: fetch(n), range(4))", "2")
    assert repeated("nbflow.loop(lambda n: fetch(n) + 1, range(4))", before) == ["0", "1", "2"]

    jupyter("import sqlite3; db = sqlite3.connect(':memory:')")
    cell = "nbflow.loop(lambda n: db.execute('select 1') and fetch(n), range(4), reuse={})"
    shown, before = stopped(cell.format(None), "2")
    assert "starts over. To do only what is left, pass reuse=True." in shown
    assert repeated(cell.format(None), before) == ["0", "1", "2"]
    _, before = stopped(cell.format(None), "2")
    assert repeated(cell.format(True), before) == ["2"]

    work.notebook("sub.ipynb", FETCH, "nbflow.loop(fetch, range(4))")
    shown, before = stopped("nbflow.then('sub.ipynb')", "2")
    assert "Stopped sub.ipynb" in shown and "in_notebook" not in shown
    assert repeated("nbflow.then('sub.ipynb')", before) == ["2"]
    _, before = stopped("nbflow.then('sub.ipynb')", "2")
    work.notebook("sub.ipynb", FETCH.replace('"v": 1', '"v": 2'), "nbflow.loop(fetch, range(4))")
    assert repeated("nbflow.then('sub.ipynb')", before) == ["0", "1", "2"]


def test_going_on_never_mixes_old_data_with_new(work, jupyter):
    def after(change, read):
        """The results of a loop whose last item fails, when it is run again after the change."""
        jupyter(f"def body(n):\n    assert n < 2 or os.path.exists('.mended')\n    return {read}")
        (work / ".mended").unlink(missing_ok=True)
        jupyter.start(cell := "print(list(nbflow.loop(body, range(3))))")
        jupyter.finish("error")
        work.write(".mended", "")
        jupyter(change)
        return jupyter(cell)

    jupyter("import pandas; write = lambda v: pandas.DataFrame({'v': [v]}).to_parquet('in.parquet'); write(1)")
    assert "[2, 2, 2]" in after("write(2)", "int(pandas.read_parquet('in.parquet').v[0])")
    save = "nbflow.save([dict(id=1, v={})], 'sqlite:///in.db', table='t', key='id')"
    jupyter(save.format(1))
    assert "[3, 3, 3]" in after(save.format(3), "int(nbflow.load('sqlite:///in.db', 't').v[0])")

    work.write("in.txt", "old")
    work.notebook("sub.ipynb", "import nbflow; nbflow.output(v=open('in.txt').read())")
    shown = after("pass", "nbflow.invoke('sub.ipynb')")
    assert "2 kept from before" in shown and str([{"v": "old"}] * 3) in shown
    assert str([{"v": "new"}] * 3) in after("print(end='new', file=open('in.txt', 'w'))", "nbflow.invoke('sub.ipynb')")


def test_progress_is_current_beside_a_slow_item_and_a_dead_kernel_leaves_a_cancelled_run(work, jupyter):
    jupyter.start("nbflow.loop(lambda n: fetch(2) if n == 5 else n, range(40), workers=4, notify='each')")
    jupyter.wait_for("39 of 40 items")
    jupyter.wait_for("Under way: 5\\n")
    jupyter.wait_for("[item] loop 39")
    jupyter.manager.provisioner.process.kill()
    wait_until(lambda: work.show()["status"] != "running")
    assert work.show()["status"] == "cancelled"


def test_stop_ends_the_wait_for_a_retry(work, jupyter):
    body = "lambda n: print(n, file=open('tries', 'a'), flush=True) or 1 / 0"
    jupyter.start(f"nbflow.loop(lambda a: nbflow.loop({body}, [a], retries=99, retry_delay=600), [1, 2], workers=2)")
    wait_until(lambda: len(work.words("tries")) >= 2)
    jupyter.stop()
    assert "Stopped loop" in jupyter.finish("error")
    assert len(work.words("tries")) < 10
