import json
import shutil
from contextlib import suppress

import nbformat
import psutil
import pyarrow.parquet as pq

from benchmarks.dask_cluster import dask_cluster
from tests.cluster.machines import machines
from tests.workspace import BIN, EXAMPLES, Workspace, of_kind, wait_until

RANGE = ("-p", "start_date", "2024-01-01", "-p", "end_date", "2024-06-30")


def example(folder):
    folder.mkdir()
    for name in ("parent.ipynb", "subtask.ipynb"):
        shutil.copy(EXAMPLES / name, folder)
    return Workspace(folder)


def saved(work):
    return {path.parent.name: path.stat().st_mtime_ns for path in work.folder.glob("data/demo/orders/*/*.parquet")}


def hold_the_last_day(work):
    """Keeps the subtask's first attempt from ending, however late the kill comes."""
    notebook = nbformat.read(work / "subtask.ipynb", as_version=4)
    (cell,) = (cell for cell in notebook.cells if cell.source.startswith("def fetch(day):"))
    hold = f"if day == '{RANGE[-1]}' and not os.path.exists('go'): time.sleep(600)"
    cell.source = "import os, time\n" + cell.source.replace("\n", f"\n    {hold}\n", 1)
    nbformat.write(notebook, work / "subtask.ipynb")


def runs_the_demo_api(process):
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "nbflow.demo" in child.cmdline():
                return True
    return False


def test_the_main_job_survives_a_killed_worker_with_the_data_of_a_local_run(tmp_path):
    local, work = example(tmp_path / "local"), example(tmp_path / "remote")
    hold_the_last_day(work)
    with machines(hidden=work.folder) as machine, dask_cluster(workers=2, machine=machine) as cluster:
        program, *inside = machine("driver")[1]
        command = ("run", "parent.ipynb", *RANGE, "--cluster", cluster.address, "--json")
        driver = work.start(*inside, BIN / "nbflow", *command, program=shutil.which(program))
        try:
            wait_until(lambda: len(saved(work)) >= 40 or driver.poll() is not None, seconds=180)
            [busy] = [name for name, process in cluster.processes.items() if runs_the_demo_api(process)]
            go = work.write("go", "")  # only the next attempt's copy of the project has it
            cluster.kill(busy)
            before = saved(work)
            output, errors = driver.communicate(timeout=180)
        finally:
            work.close()
    go.unlink()
    assert driver.returncode == 0, errors
    assert [item["status"] for item in of_kind(json.loads(output), "item")] == ["succeeded"] * 182
    assert list(work.folder.glob("nbflow-runs/*/subtask-*.attempt2.ipynb"))
    rewritten = [day for day, moment in before.items() if saved(work)[day] != moment]
    assert len(rewritten) <= 16 < len(before) < 182  # only those that the loop's 16 threads had in hand
    local.run("parent.ipynb", *RANGE)
    assert pq.read_table(work / "data/demo/orders").equals(pq.read_table(local / "data/demo/orders"))
    assert {path.name for path in work.folder.iterdir()} == {path.name for path in local.folder.iterdir()}


def test_losing_a_worker_keeps_finished_items_with_their_files_and_uses_no_retry(work):
    work.notebook(
        "loop.ipynb",
        """
        import os, time, nbflow
        DONE = os.path.abspath("done")  # another path on each worker
        print(os.environ["WORKER_NAME"], flush=True)
        def body(n):
            if n == 2 and not os.path.exists("go"):
                print("stuck", flush=True)
                time.sleep(120)
            with open(DONE, "a") as done:
                print(n, file=done)
            return n
        nbflow.output(results=list(nbflow.loop(body, range(4))))
        """,
    )
    with dask_cluster(workers=2) as cluster:
        driver = work.start("run", "loop.ipynb", "--cluster", cluster.address, "--json")
        [log] = wait_until(lambda: [p for p in work.folder.glob("nbflow-runs/*/*.log") if "stuck" in p.read_text()])
        work.write("go", "")
        cluster.kill(log.read_text().split()[0])
        output, errors = driver.communicate(timeout=120)
    assert driver.returncode == 0, errors
    assert json.loads(output)["outputs"] == {"results": [0, 1, 2, 3]}
    assert work.words("done") == ["0", "1", "2", "3"]
