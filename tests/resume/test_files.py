"""Files that tasks write by themselves come back when a set-up cell has cleared them."""

import pytest

SETUP = """
import os, shutil, nbflow
from pathlib import Path
shutil.rmtree("out", ignore_errors=True); os.mkdir("out")
"""
WRITES = [
    "Path(f'out/{name}').write_text(name)",
    "import pandas; pandas.DataFrame({'a': [1]}).to_parquet(f'out/{name}')",
]
TRIP = "assert name != 'b' or os.path.exists('fixed')"


def resumed_files(work):
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    work.resume()
    return sorted(path.name for path in (work / "out").iterdir())


@pytest.mark.parametrize("write", [*WRITES, "os.makedirs(f'out/{name}')"])
def test_item_writes_its_file_again(work, write):
    work.notebook("a.ipynb", SETUP, f"def body(name):\n    {TRIP}\n    {write}", "nbflow.loop(body, ['a', 'b', 'c'])")
    assert resumed_files(work) == ["a", "b", "c"]


@pytest.mark.parametrize("write", WRITES)
def test_subtask_writes_its_file_again(work, write):
    work.notebook("sub.ipynb", "import os; from pathlib import Path", TRIP, write, params="name = ''")
    work.notebook("a.ipynb", SETUP, "for name in 'abc': nbflow.invoke('sub.ipynb', name=name)")
    assert resumed_files(work) == ["a", "b", "c"]


def test_subtasks_that_differ_only_in_a_key_are_found_in_any_order(work):
    work.notebook("sub.ipynb", "print(api_key[0], file=open('calls', 'a'))", params="api_key = ''")
    keys = "['b-key', 'a-key'] if os.path.exists('fixed') else ['a-key', 'b-key']"
    work.notebook("a.ipynb", SETUP, f"for key in {keys}: nbflow.invoke('sub.ipynb', api_key=key)", "open('fixed')")
    resumed_files(work)
    assert work.words("calls") == ["a", "b"]


def test_items_that_moved_their_sources_away_are_not_left_out_unasked(work):
    for name in "abc":
        work.write(f"inbox/{name}", name)
    body = f"def body(name):\n    {TRIP}\n    os.rename(f'inbox/{{name}}', name)\n    return [name]"
    work.notebook("a.ipynb", SETUP, body, "nbflow.loop(body, sorted(os.listdir('inbox')))")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    assert "no longer has 2 of its finished items" in work.nbflow("resume", status=1).stderr


def test_stored_results_do_not_replace_a_later_runs_partition(work):
    rows = "nbflow.Api('demo').rows('/orders?date=2024-01-01', select='data', paginate=False)"
    body = f"def body(name):\n    {TRIP}\n    return list({rows})"
    work.notebook("a.ipynb", SETUP, body, "nbflow.save(nbflow.loop(body, ['a', 'b'])[0], 'data', {'name': 'a'})")
    first = work.run("a.ipynb", status=1)["id"]
    work.write("fixed", "")
    later = work.run("a.ipynb")["id"]
    assert f"Run {later} has saved to" in work.resume(first, status=1)["error"]
