import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from tests.workspace import of_kind, wait_until, walk

SLEEPER = """
    import os, time
    print("asleep in", os.getpid(), flush=True)
    try:
        time.sleep(120)
    finally:
        print("tidied up")
"""


def logs(work):
    return "".join(path.read_text() for path in work.folder.glob("nbflow-runs/*/*.log"))


def sleeping_kernel(work):
    return int(wait_until(lambda: logs(work).partition("asleep in")[2].split())[0])


def test_nested_subtasks_run_on_a_one_thread_worker_with_the_projects_modules(remote, cluster):
    remote.write("jobs/rates.py", "RATE = 3")
    remote.notebook(
        "jobs/nest.ipynb",
        """
        import os, nbflow, rates
        print("at depth", depth)
        below = nbflow.invoke(os.path.abspath("nest.ipynb"), depth=depth - 1)["total"] if depth else 2**70
        nbflow.output(total=below + rates.RATE, folder=os.getcwd())
        """,
        params="depth = 2",
    )
    tree = remote.run("jobs/nest.ipynb")
    assert tree["outputs"]["total"] == 2**70 + 9
    for task in walk(tree):
        assert Path(task["outputs"]["folder"]).is_relative_to(cluster.folder)
        document = json.loads(Path(task["notebook"]).read_text())
        assert document["metadata"]["papermill"]["output_path"] == task["notebook"]
        assert f"at depth {task['params']['depth']}" in Path(task["notebook"]).with_suffix(".log").read_text()
    remote.write("jobs/rates.py", "RATE = 4")
    assert remote.run("jobs/nest.ipynb", "-p", "depth", "0")["outputs"]["total"] == 2**70 + 4


def test_credentials_environments_and_saved_data_stay_at_home(remote):
    private = [".env", "prod.env", "env/pyvenv.cfg", "env/lib/a.py", "data/.nbflow", "data/day=1/part-0.csv", "a.db"]
    for name in [*private, "raw/big.bin", "notes.tmp", "lookup/codes.csv"]:
        remote.write(name, "")
    remote.write(".nbflowignore", "# not needed\nraw/\n*.tmp\n")
    remote.write("params.yaml", "n: 1")
    remote.notebook(
        "look.ipynb",
        "import nbflow, pathlib",
        "nbflow.output(seen={str(p): p.stat().st_size > 0 for p in pathlib.Path().rglob('*') if p.is_file()})",
        params="n = 0",
    )
    seen = remote.run("look.ipynb", "-f", "params.yaml")["outputs"]["seen"]
    assert seen == {"look.ipynb": True, "lookup/codes.csv": False, "nbflow.toml": False}


def test_saves_land_in_the_project_and_nowhere_else(remote, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (remote / "link").symlink_to(outside)
    remote.write("total.csv", "n\n0\n")
    remote.notebook(
        "save.ipynb",
        f"""
        import nbflow
        def store(day):
            nbflow.save([{{"n": day}}], "sqlite:///shop.db", table="orders", partition={{"day": day}})
            return nbflow.save([{{"n": day}}], "data/orders", partition={{"day": day}})
        nbflow.loop(store, range(4), workers=4)
        nbflow.save([{{"n": 7}}], "total.csv")
        changes = [{{"id": 1, "day": 1, "a": 1}}, {{"id": 1, "day": 1, "b": 2}}, {{"id": 1, "day": 2, "a": 3}}]
        assert nbflow.save(changes, "data/merged", partition=["day"], key="id") == 2
        refusals = []
        for path in ("../up", "{outside}/x", "link/x", "nbflow-runs/x", "sqlite:///../up.db"):
            try:
                nbflow.save([{{"n": 1}}], path, table="t" if "sqlite" in path else None)
            except nbflow.NbflowError as error:
                refusals.append(str(error))
        nbflow.output(refusals=refusals, total=open("total.csv").read())
        """,
    )
    outputs = remote.run("save.ipynb")["outputs"]
    assert sorted(pq.read_table(remote / "data/orders")["n"].to_pylist()) == [0, 1, 2, 3]
    assert pq.read_table(remote / "data/merged").to_pydict() == {
        "id": [1, 1],
        "a": [1, 3],
        "b": [2, None],
        "day": [1, 2],
    }
    with closing(sqlite3.connect(remote / "shop.db")) as database:
        assert database.execute("select sum(n) from orders").fetchone() == (6,)
    assert outputs["total"].split()[1] == "7"
    assert [("the project" in refusal) for refusal in outputs["refusals"]] == [True] * 5
    assert not list(outside.iterdir())


def test_files_that_tasks_write_reach_each_other_and_the_project(remote):
    remote.notebook("child.ipynb", "open('note.txt', 'a').write(' child'); open('made/a', 'w'); open('empty/b', 'w')")
    (remote / "empty").mkdir()
    remote.notebook(
        "parent.ipynb",
        "import nbflow, os",
        "with open('note.txt', 'w') as note, open('scratch', 'w'): note.write('parent')",
        "os.mkdir('made'); nbflow.invoke('child.ipynb')",
        "os.remove('scratch'); os.mkdir('out'); open('out/copy.txt', 'w').write(open('note.txt').read())",
    )
    remote.run("parent.ipynb")
    assert remote.words("out/copy.txt") == ["parent", "child"]
    assert (remote / "made/a").exists() and (remote / "empty/b").exists()
    assert not (remote / "scratch").exists()


def test_a_file_that_changed_at_home_meanwhile_is_not_overwritten(remote):
    remote.write("note.txt", "old")
    remote.notebook(
        "clash.ipynb", f"open('{remote / 'note.txt'}', 'w').write('home'); open('note.txt', 'w').write('x')"
    )
    assert "has not seen" in str(remote.run("clash.ipynb", status=1)["error"])
    assert remote.words("note.txt") == ["home"]


def test_secrets_reach_the_task_and_nothing_that_is_written(remote, cluster):
    remote.write(".env", "VAULT=revealed-later-77")
    remote.notebook(
        "leak.ipynb",
        "import nbflow; value = nbflow.secret('VAULT'); print(value, token); nbflow.output(size=len(value + token))",
        "raise ValueError(value + ' ' + token)",
        params="token = ''",
    )
    assert remote.run("leak.ipynb", "-p", "token", "passed-at-start-55", status=1)["outputs"] == {"size": 35}
    assert "[secret:VAULT] [secret:token]" in logs(remote)
    for path in [*(remote / "nbflow-runs").rglob("*"), *cluster.folder.rglob("*")]:
        content = path.read_bytes() if path.is_file() else b""
        assert b"revealed-later-77" not in content and b"passed-at-start-55" not in content, path


def test_large_values_travel_both_ways(remote):
    remote.notebook("child.ipynb", "import nbflow; nbflow.output(twice=text * 2)", params="text = ''")
    remote.notebook(
        "parent.ipynb", "import nbflow", "assert len(nbflow.invoke('child.ipynb', text='x' * 2**21)['twice']) == 2**22"
    )
    child = Path(remote.run("parent.ipynb")["children"][0]["notebook"])
    given = [path for path in child.parent.glob("value-*") if str(path) in child.read_text()]
    assert [path.stat().st_size for path in given] == [2**21 + 2]


def test_resume_runs_only_the_unfinished_items(remote):
    remote.notebook(
        "loop.ipynb",
        """
        import nbflow
        def body(n):
            with open("calls", "a") as calls:
                print(n, file=calls)
            assert n != 1 or nbflow.context.attempt > 1
            return n
        nbflow.loop(body, range(3))
        """,
    )
    remote.run("loop.ipynb", status=1)
    assert [item["status"] for item in of_kind(remote.resume(), "item")] == ["succeeded"] * 3
    assert remote.words("calls") == ["0", "1", "2", "1"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_task_ends_with_its_driver(remote, number):
    remote.notebook("sleep.ipynb", SLEEPER)
    driver = remote.start("run", "sleep.ipynb")
    kernel = sleeping_kernel(remote)
    driver.send_signal(number)
    driver.wait()
    wait_until(lambda: not psutil.pid_exists(kernel))
    if number == signal.SIGTERM:
        assert "tidied up" in logs(remote)
        shown = remote.show()
        assert (shown["status"], shown["note"]) == ("cancelled", "It was stopped in cell 1.")


def test_a_timeout_fails_the_task_and_frees_the_worker(remote):
    remote.notebook("sleep.ipynb", SLEEPER)
    remote.notebook(
        "parent.ipynb",
        """
        import nbflow
        try:
            nbflow.notebook("sleep.ipynb", timeout=1)()
        except nbflow.TaskFailed:
            nbflow.then("after.ipynb")
        """,
    )
    remote.notebook("after.ipynb", "1")
    slept, after = remote.run("parent.ipynb")["children"]
    assert "Timed out" in str(slept["error"])
    assert after["status"] == "succeeded"


def test_a_flows_functions_and_commands_run_on_workers_and_its_sensors_see_the_project(remote):
    remote.notebook("first.ipynb", "import nbflow; nbflow.save([{'n': 1}], 'data/first')")
    remote.run("first.ipynb")
    remote.write("rates.py", "RATE = 3")
    remote.write(
        "flow.py",
        """
        import os
        from pathlib import Path
        import nbflow, rates

        DATA = Path(__file__).parent / "data"

        @nbflow.task
        def store(found, run, name):
            nbflow.save([{"n": rates.RATE}], DATA / "second")
            return [name, os.environ["WORKER_NAME"]]

        @nbflow.flow
        def main():
            found = nbflow.file_sensor("data/first/*.parquet", timeout=30)
            return store(found, nbflow.run_sensor("first.ipynb", timeout=30), nbflow.shell("echo $WORKER_NAME")())
        """,
    )
    [stored] = [task for task in walk(remote.run("flow.py")) if task["name"] == "store"]
    assert list(stored["outputs"].values()) == [["worker0", "worker0"]]
    assert "def store" in Path(stored["notebook"]).read_text()
    assert pq.read_table(remote / "data/second").to_pylist() == [{"n": 3}]


def test_tasks_share_the_drivers_rate_budget(remote):
    remote.notebook(
        "ask.ipynb",
        """
        import nbflow
        from nbflow.in_notebook.runtime import driver
        from nbflow.model.protocol import ReserveRequest
        nbflow.output(wait=driver().ask(ReserveRequest(driver().task_context.task, "shop.test", 1 / 3600)))
        if first:
            nbflow.invoke("ask.ipynb", first=False)
        """,
        params="first = True",
    )
    first, second = (task["outputs"]["wait"] for task in walk(remote.run("ask.ipynb")))
    assert first <= 0 < second


def test_a_folder_that_a_task_rewrites_keeps_none_of_its_old_files(remote):
    remote.write("out/old/part-a.txt", "a")
    remote.notebook("redo.ipynb", "import os, shutil; shutil.rmtree('out'); os.mkdir('out'); open('out/b.txt', 'w')")
    run = remote.run("redo.ipynb")["id"]
    assert [path.name for path in (remote / "out").iterdir()] == ["b.txt"]
    assert remote.words(f"nbflow-runs/{run}/deleted/out/old/part-a.txt") == ["a"]


def test_a_wiped_copy_deletes_nothing_at_home(remote):
    remote.notebook("wipe.ipynb", "import os, shutil; shutil.rmtree(os.getcwd())")
    assert "was removed while the task ran" in str(remote.run("wipe.ipynb", status=1)["error"])
    assert (remote / "wipe.ipynb").exists()
