"""Files that tasks write by themselves come back when a set-up cell has cleared them."""

import sqlite3
from contextlib import closing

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


def test_a_failed_item_does_not_add_its_rows_twice(work):
    body = f"def body(name):\n    with open('all.csv', 'a') as file: print(name, file=file)\n    {TRIP}"
    work.notebook("a.ipynb", "import os, nbflow", body, "nbflow.loop(body, list('abc'), retries=1, retry_delay=0)")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    assert "would add them again" in work.resume(status=1)["error"]
    assert work.words("all.csv") == ["a", "b", "c"]
    (work / "all.csv").unlink()
    work.resume()
    assert work.words("all.csv") == ["a", "b", "c"]


ARROW = "import pyarrow.parquet as pq, pyarrow as pa; pq.write_table(pa.table({'a': [1]}), f'out/{name}')"
CONNECT = "import os, sqlite3, nbflow; db = sqlite3.connect('a.db', isolation_level=None)"


def test_a_resume_asks_about_subtasks_whose_unseen_files_were_cleared(work):
    work.notebook("sub.ipynb", "import os", TRIP, ARROW, params="name = ''")
    work.notebook("a.ipynb", SETUP, "nbflow.loop(lambda name: nbflow.invoke('sub.ipynb', name=name), ['a', 'b'])")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    assert "--redo sub" in work.resume(status=1)["error"]
    work.resume("--redo", "sub")
    assert sorted(path.name for path in (work / "out").iterdir()) == ["a", "b"]


@pytest.mark.parametrize("how", ["by hand", "in a module"])
def test_a_resume_asks_about_unseen_data_that_was_cleared_elsewhere(work, how):
    work.write("tables.py", "def reset(db):\n    db.execute('delete from orders')")
    work.notebook("sub.ipynb", CONNECT, "db.execute('insert into orders values (1)')")
    setup = "import tables; db.execute('create table if not exists orders (a)')"
    clear = "tables.reset(db)" if how == "in a module" else ""
    work.notebook("a.ipynb", CONNECT, setup, clear, "nbflow.invoke('sub.ipynb')", "open('fixed')")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    if how == "by hand":
        (work / "a.db").unlink()
    assert "--redo sub" in work.resume(status=1)["error"]


def test_a_resume_asks_about_a_task_whose_table_its_flow_has_cleared(work):
    flow = """
        import nbflow, sqlite3

        @nbflow.task
        def fill():
            sqlite3.connect("a.db").executescript("insert into orders values (1)")

        @nbflow.flow
        def main():
            sqlite3.connect("a.db").executescript("drop table if exists orders; create table orders (a)")
            fill() >> nbflow.shell("cat fixed")()
    """
    work.write("flow.py", flow)
    work.run("flow.py", status=1)
    work.write("fixed", "")
    assert "--redo fill" in work.nbflow("resume", status=1).stderr


def test_rows_that_a_killed_item_or_a_failed_task_appended_are_not_added_twice(work):
    body = """
def body(name):
    with open('items.csv', 'a') as file: print(name, file=file)
    if name == 'b' and not os.path.exists('fixed'): os._exit(1)"""
    own = "with open('own.csv', 'a') as file: print('x', file=file)"
    work.notebook("a.ipynb", "import os, nbflow", own, body, "nbflow.loop(body, list('abc'))")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    assert "added rows to own.csv" in work.resume(status=1)["error"]
    (work / "own.csv").unlink()
    assert "added rows to items.csv" in work.resume(status=1)["error"]
    assert (work.words("own.csv"), work.words("items.csv")) == (["x"], ["a", "b"])


def test_a_resume_restores_rows_that_were_deleted_from_upserts_and_follows_edited_files(work):
    places = "('rows.csv', None), ('sqlite:///a.db', 'rows')"
    upsert = "nbflow.loop(lambda id: nbflow.save([{'id': id}], to, table=table, key='id'), [1, 2, 3])"
    loops = "*nbflow.loop(nbflow.invoke, ['sub.ipynb']), *nbflow.loop(lambda _: open('in.txt').read(3), [1])"
    read = f"nbflow.output(read=[{loops}])"
    work.notebook("sub.ipynb", "import nbflow; nbflow.output(text=open('sub.txt').read().strip())")
    work.write("sub.txt", "old")
    work.notebook("a.ipynb", "import nbflow", f"for to, table in {places}: {upsert}", read, "open('fixed')")
    work.write("in.txt", "old")
    work.run("a.ipynb", status=1)
    for name, text in {"fixed": "", "in.txt": "new", "sub.txt": "new", "rows.csv": "id\n1\n3\n"}.items():
        work.write(name, text)
    with closing(sqlite3.connect(work / "a.db", isolation_level=None)) as database:
        database.execute("delete from rows where id = 2")
        assert work.resume()["outputs"] == {"read": [{"text": "new"}, "new"]}
        assert database.execute("select count(*) from rows").fetchone() == (3,)
    assert sorted(work.words("rows.csv")) == ["1", "2", "3", "id"]


@pytest.mark.parametrize(("table", "asks"), [("orders", True), ("staging", False)])
def test_a_resume_asks_about_a_subtask_whose_own_table_was_cleared(work, table, asks):
    work.notebook("sub.ipynb", CONNECT, "db.execute('insert into orders values (1)')")
    setup = f"db.executescript('drop table if exists {table}; create table if not exists orders (a)')"
    work.notebook("a.ipynb", CONNECT, setup, "nbflow.invoke('sub.ipynb')", "open('fixed')")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    if asks:
        assert "may have cleared" in work.resume(status=1)["error"]
    work.resume(*["--keep", "sub"] * asks)


@pytest.mark.parametrize(("answer", "posts"), [("--keep", 1), ("--redo", 2)])
def test_a_stale_subtask_posts_again_only_if_asked_to(work, answer, posts):
    post = "nbflow.Api('demo', retries=0).post('/stats'); print('x', file=open('posts', 'a'))"
    work.notebook("send.ipynb", "import nbflow", post)
    loop = f"def body(name):\n    {TRIP}\nnbflow.loop(body, ['a', 'b'], on_error='ignore')"
    work.notebook("a.ipynb", "import os, nbflow", loop, "nbflow.then('send.ipynb')")
    work.run("a.ipynb")
    work.write("fixed", "")
    assert "sent a POST request" in work.resume(status=1)["error"]
    work.resume(answer, "send")
    assert len(work.words("posts")) == posts


@pytest.mark.parametrize("call", ["nbflow.invoke('middle.ipynb')", "nbflow.loop(lambda _: {inner}, [1])"])
def test_lost_outputs_of_a_task_that_inputs_skipped_are_made_again(work, call):
    inner = "nbflow.notebook('sub.ipynb', inputs=[])()"
    work.notebook("sub.ipynb", "import nbflow; nbflow.save([{'a': 1}], 'rows.csv')")
    work.notebook("middle.ipynb", "import nbflow", inner)
    work.notebook("a.ipynb", "import nbflow", call.format(inner=inner), "open('fixed')")
    work.run("a.ipynb", status=1)
    work.run("a.ipynb", status=1)
    (work / "rows.csv").unlink()
    work.write("fixed", "")
    work.resume()
    assert (work / "rows.csv").exists()


def test_a_body_that_clears_its_own_folder_is_skipped_unasked(work):
    work.notebook("sub.ipynb", "import os; os.makedirs('out', exist_ok=True)", TRIP, ARROW, params="name = ''")
    body = "def body(name):\n    shutil.rmtree(f'old/{name}', True)\n\n    nbflow.invoke('sub.ipynb', name=name)"
    work.notebook("a.ipynb", "import shutil, nbflow", body, "nbflow.loop(body, ['a', 'b'])")
    assert resumed_files(work) == ["a", "b"]
