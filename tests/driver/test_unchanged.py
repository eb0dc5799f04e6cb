"""`inputs=`: a task is skipped while nothing that it depends on has changed, and only then."""

import shutil
import sqlite3
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import nbflow
from tests.workspace import walk


class Pipeline:
    def __init__(self, work):
        self.work = work

    def run(self, *arguments, status=0, command="run"):
        """The names that tasks wrote to ran.log in this run. `tasks` then has the run's tasks by name."""
        (self.work / "ran.log").unlink(missing_ok=True)
        start = ("flow.py",) if command == "run" else ()
        tree = getattr(self.work, command)(*start, *arguments, status=status)
        self.tree, self.tasks = tree, {task["name"]: task for task in walk(tree)}
        return sorted(self.work.words("ran.log"))

    def reason(self, name):
        return self.tasks[name]["reason"]


@pytest.fixture
def pipeline(work):
    work.write("steps.py", "def ran(name):\n    with open('ran.log', 'a') as log: log.write(name + '\\n')")
    return Pipeline(work)


@pytest.fixture
def page(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_notebook_runs_again_for_each_thing_that_it_depends_on(work, pipeline):
    work.write("in/a.csv", "1")
    work.write("rates.py", "RATE = 2")
    work.write("query.sql", "select 1")
    work.notebook("inner.ipynb", "pass", params="region = 'eu'")
    work.notebook(
        "report.ipynb",
        "import os, nbflow, rates, steps\nsteps.ran('report')",
        "open('query.sql').read(), os.environ.get('SHOP'), nbflow.context.ds",
        "total = int(open('in/a.csv').read()) * rates.RATE * factor\nnbflow.invoke('inner.ipynb')",
        "with open('out.txt', 'w') as out: out.write(str(total))\nnbflow.output(total=total)",
        params="factor = 1",
    )
    work.write(
        "flow.py",
        """
        import nbflow

        @nbflow.flow
        def main(factor: int = 1):
            return nbflow.notebook("report.ipynb", inputs=["in"])(factor=factor)["total"]
        """,
    )
    day = ("--date", "2024-01-01T06:00")
    assert pipeline.run(*day) == ["report"]
    first = pipeline.tree["id"]
    work.write("in/a.csv", "1")
    assert pipeline.run("--date", "2024-01-01T07:00") == []
    report = pipeline.tasks["report.ipynb"]
    assert (report["status"], report["outputs"], pipeline.tree["outputs"]) == ("succeeded", {"total": 2}, {"result": 2})
    assert first in report["reason"]
    assert pipeline.tree["id"] in report["notebook"]
    shown = work.nbflow("show").stdout
    assert "(unchanged)" in shown
    assert "It was skipped, because" in shown

    changes = {
        "in has changed": lambda: work.write("in/b.csv", "5"),
        "rates.py": lambda: work.write("rates.py", "RATE = 30"),
        "query.sql has changed": lambda: work.write("query.sql", "select 2"),
        "inner.ipynb": lambda: work.write("nbflow.toml", "[params]\nregion = 'us'"),
        "report.ipynb": lambda: work.env.update(SHOP="b"),
        "out.txt is gone or has changed": (work / "out.txt").unlink,
    }
    for reason, change in changes.items():
        change()
        assert pipeline.run(*day) == ["report"], reason
        assert reason in pipeline.reason("report.ipynb")
    assert pipeline.run(*day) == []
    assert (work / "out.txt").read_text() == "30"
    assert pipeline.run(*day, "--force") == ["report"]
    assert pipeline.run(*day, "-p", "factor", "2") == ["report"]
    assert pipeline.run(*day) == ["report"]
    assert pipeline.run("--date", "2024-01-02") == ["report"]
    assert pipeline.run("--date", "2024-01-02", command="run") == []
    assert pipeline.run("--redo", "report.ipynb", command="resume") == ["report"]


def test_a_refetch_of_the_same_rows_changes_nothing(work, pipeline):
    work.write(
        "flow.py",
        """
        import nbflow
        from steps import ran

        DB = "sqlite:///shop.db"

        @nbflow.task
        def fetch(amount):
            rows = [{"id": 1, "amount": amount}, {"id": 2, "amount": 5}]
            nbflow.save(rows, "data/days", partition={"date": "2024-01-01"})
            nbflow.save(rows, "data/merged.parquet", key="id")
            nbflow.save(rows, DB, table="orders", key="id")

        def reader(name, inputs):
            def read():
                ran(name)
                nbflow.save([{"total": 1}], "data/totals", partition={"name": name})
            return nbflow.task(read, name=name, inputs=inputs)

        @nbflow.flow
        def main(amount: int = 1):
            fetched = fetch(amount)
            fetched >> reader("days", "data/days")()
            fetched >> reader("merged", ["data/*.parquet"])()
            fetched >> reader("table", [(DB, "orders")])()
        """,
    )
    everything = ["days", "merged", "table"]
    assert pipeline.run() == everything
    assert pipeline.run() == []
    assert pipeline.run("-p", "amount", "2") == everything
    shutil.rmtree(work / "data/totals/name=merged")
    with closing(sqlite3.connect(work / "shop.db")) as database, database:
        database.execute("insert into orders values (3, 9)")
    assert pipeline.run("-p", "amount", "2") == ["merged", "table"]


@pytest.mark.parametrize("source", ['"data/orders"', '"sqlite:///shop.db", table="orders"'])
def test_a_task_depends_only_on_the_partitions_that_it_loads(work, pipeline, source):
    work.write(
        "flow.py",
        f"""
        import nbflow
        from steps import ran

        @nbflow.task
        def fetch(amounts):
            for account, amount in zip("ab", amounts):
                nbflow.save([{{"amount": amount}}], {source}, partition={{"account": account}})

        @nbflow.task(inputs=[])
        def total(account):
            ran(account)
            return int(nbflow.load({source}, account=account).amount.sum())

        @nbflow.flow
        def main(amounts: list[int] = [1, 2]):
            return fetch(amounts) >> total.map(["a", "b"])
        """,
    )
    assert pipeline.run() == ["a", "b"]
    assert pipeline.run("-p", "amounts", "[1, 5]") == ["b"]
    assert pipeline.tree["outputs"] == {"result": [1, 5]}


def test_a_bucket_is_judged_by_its_files_stamps(work, pipeline):
    work.write("lake/orders/a.csv", "1")
    work.write(
        "flow.py",
        f"""
        import nbflow
        from steps import ran

        @nbflow.task(inputs=["local://{work / "lake/orders"}"])
        def total():
            ran("total")

        @nbflow.flow
        def main():
            total()
        """,
    )
    assert pipeline.run() == ["total"]
    assert pipeline.run() == []
    work.write("lake/orders/b.csv", "2")
    assert pipeline.run() == ["total"]


def test_what_cannot_be_checked_runs_each_time(work, pipeline, page):
    work.write(
        "flow.py",
        f"""
        import nbflow, requests, subprocess
        from steps import ran

        @nbflow.task(inputs=[])
        def calls_api():
            ran("calls_api")
            nbflow.Api({page!r}).get("/")

        @nbflow.task(inputs=[])
        def requests_page():
            ran("requests_page")
            requests.get({page!r} + "/")

        @nbflow.task(inputs=["mistyped"])
        def no_input():
            ran("no_input")

        @nbflow.task(inputs=[])
        def reads_run(run_id):
            ran("reads_run")

        @nbflow.task(inputs=[])
        def ignores_failures():
            ran("ignores_failures")
            nbflow.loop(lambda n: 1 / n, [0, 1], on_error="ignore")

        @nbflow.task(inputs=[])
        def has_command():
            ran("has_command")
            nbflow.shell("true")()

        @nbflow.task(inputs=[])
        def has_program():
            ran("has_program")
            subprocess.run("true")

        @nbflow.task(inputs=[])
        def pure():
            ran("pure")

        @nbflow.flow
        def main():
            for task in calls_api, requests_page, no_input, reads_run, ignores_failures, has_command, has_program, pure:
                task()
            for name in "bang", "bash", "plain":
                nbflow.notebook(name + ".ipynb", inputs=[])()
        """,
    )
    work.notebook("bang.ipynb", "!echo bang >> ran.log")
    work.notebook("bash.ipynb", "%%bash\necho bash >> ran.log")
    work.notebook("plain.ipynb", "import pandas, steps\nsteps.ran('pure')")
    assert len(pipeline.run()) == 11
    assert "pure" not in (again := pipeline.run())
    assert len(again) == 9
    assert "mistyped is missing" in pipeline.reason("no_input")
    assert "sends requests" in pipeline.reason("calls_api")


def test_each_item_of_a_map_and_each_function_has_its_own_last_success(work, pipeline):
    flow = """
        import nbflow
        from steps import ran

        LIMIT = {limit}

        @nbflow.task(inputs=[])
        def clean(account):
            ran(account)
            return open(account + ".txt").read()

        @nbflow.task(inputs=[])
        def total(parts):
            ran("total")
            return {expression}

        @nbflow.task
        def publish(fail):
            ran("publish")
            assert not fail or open("mended.txt")

        @nbflow.flow
        def main(fail: bool = False):
            result = total(clean.map(["a", "b"]))
            result >> publish(fail)
            return result
    """
    work.write("flow.py", flow.format(limit=9, expression="''.join(parts)[:LIMIT]"))
    work.write("a.txt", "x")
    work.write("b.txt", "y")
    assert pipeline.run() == ["a", "b", "publish", "total"]
    work.write("b.txt", "z")
    assert pipeline.run() == ["b", "publish", "total"]
    work.write("flow.py", flow.format(limit=1, expression="''.join(parts)[:LIMIT]"))
    assert pipeline.run() == ["publish", "total"]
    work.write("flow.py", flow.format(limit=1, expression="''.join(parts)[LIMIT:]"))
    assert pipeline.run() == ["publish", "total"]
    assert pipeline.run("-p", "fail", "true", status=1) == ["publish"]
    work.write("mended.txt", "")
    work.write("a.txt", "xw")
    assert pipeline.run(command="resume") == ["a", "publish", "total"]
    assert pipeline.tree["outputs"] == {"result": "wz"}


def test_a_resume_follows_changed_inputs_but_not_those_that_were_cleared_away(work, pipeline):
    work.write(
        "flow.py",
        """
        import nbflow, os, pathlib
        from steps import ran

        @nbflow.task(inputs=["in.txt"])
        def finished():
            return open("in.txt").read()

        @nbflow.task(inputs=["in.txt"])
        def half_done():
            return nbflow.loop(lambda other: open("in.txt").read() + open(other).read(), ["a.txt", "b.txt"])

        @nbflow.task(inputs=["inbox"])
        def consumed():
            return os.listdir("inbox")

        @nbflow.flow
        def main():
            names = consumed()
            names >> nbflow.shell("rm inbox/*")()
            return [finished(), half_done(), names]
        """,
    )
    for name, text in {"in.txt": "old", "a.txt": "a", "inbox/mail": ""}.items():
        work.write(name, text)
    pipeline.run(status=1)
    work.write("in.txt", "new")
    work.write("b.txt", "b")
    pipeline.run(command="resume")
    assert pipeline.tree["outputs"] == {"result": ["new", ["newa", "newb"], ["mail"]]}
    assert "in.txt has changed" in pipeline.reason("finished")


def test_tasks_from_one_function_follow_the_variables_that_they_name_in_part(work, pipeline):
    work.write(
        "flow.py",
        """
        import functools, nbflow, os
        from steps import ran

        @functools.cache
        def address(shop):
            return address(shop.upper()) if shop.islower() else os.environ[f"{shop}_ADDRESS"]

        def reader(shop):
            def read(setting):
                ran(shop)
                return address(shop) + os.environ[setting]
            return nbflow.task(read, name=shop, inputs=[])

        @nbflow.flow
        def main(setting):
            return [reader(shop)(setting) for shop in ("eu", "us")]
        """,
    )
    work.env.update(EU_ADDRESS="a", US_ADDRESS="b", UNIT="1")
    setting = ("-p", "setting", "UNIT")
    assert pipeline.run(*setting) == ["eu", "us"]
    assert pipeline.run(*setting) == []
    for change, result in [({"EU_ADDRESS": "c"}, ["c1", "b1"]), ({"UNIT": "2"}, ["c2", "b2"])]:
        work.env.update(change)
        pipeline.run(*setting)
        assert pipeline.tree["outputs"] == {"result": result}


def test_a_skipped_task_inside_another_still_counts_for_it(work, pipeline):
    work.write(
        "flow.py",
        """
        import nbflow, pathlib
        from steps import ran

        @nbflow.task(inputs=["in.txt"])
        def inner():
            ran("inner")
            pathlib.Path("out.txt").write_text("done")

        @nbflow.task(inputs=["outer.txt"])
        def outer():
            ran("outer")
            inner()

        @nbflow.flow
        def main():
            outer()
        """,
    )
    work.write("in.txt", "1")
    work.write("outer.txt", "1")
    assert pipeline.run() == ["inner", "outer"]
    for change in (lambda: work.write("in.txt", "2"), (work / "out.txt").unlink):
        work.write("outer.txt", repr(change))
        assert pipeline.run() == ["outer"]
        change()
        assert pipeline.run() == ["inner", "outer"]
    work.nbflow("clean", "--older-than", "0s")
    assert pipeline.run() == ["inner", "outer"]


def test_corrections_are_applied_again_once_their_table_has_been_reloaded(work, pipeline):
    work.write(
        "flow.py",
        """
        import nbflow

        @nbflow.task
        def reload():
            nbflow.save([{"id": 1, "city": "Bombay"}], "sqlite:///shop.db", table="shops", key="id")

        @nbflow.task(inputs=[])
        def correct():
            nbflow.save([{"id": 1, "city": "Mumbai"}], "sqlite:///shop.db", table="shops", key="id")

        @nbflow.flow
        def main():
            reload() >> correct()
        """,
    )
    pipeline.run()
    pipeline.run()
    assert "another task has since saved" in pipeline.reason("correct")
    with closing(sqlite3.connect(work / "shop.db")) as database:
        assert database.execute("select city from shops").fetchall() == [("Mumbai",)]


def test_a_script_tells_of_each_call_once(work):
    work.write(
        "job.py",
        """
        import nbflow

        @nbflow.task(inputs=[])
        def double(n):
            nbflow.notify(f"doubling {n}")
            return 2 * n

        assert [double(n) for n in (1, 1, 2)] == [2, 2, 4]
        """,
    )
    printed = work.nbflow("job.py", program="python").stdout
    assert [printed.count(text) for text in ("✓ double", "It was skipped", "doubling 1")] == [3, 1, 1]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([3], "takes paths"), (["postgresql://etl:hunter22@db/shop"], "name a table"), ([("data", "t")], "takes paths")],
)
def test_bad_inputs_are_refused(inputs, message):
    with pytest.raises(nbflow.NbflowError, match=message) as refusal:
        nbflow.notebook("report.ipynb", inputs=inputs)
    assert "hunter22" not in str(refusal.value)


READS = {
    "pandas": "import pandas; return int(pandas.read_parquet(path).n.sum())",
    "arrow": "import pyarrow.dataset as ds; return ds.dataset(path).to_table()['n'][0].as_py()",
    "polars": "import polars; return polars.scan_parquet(path + '/*.parquet').collect()['n'][0]",
    "duckdb": "import duckdb; return duckdb.connect().execute(f\"from '{path}/*.parquet'\").fetchone()[0]",
    "sqlite": "import sqlite3; return sqlite3.connect('a.db').execute(f'select n from {path}').fetchone()[0]",
    "exists": "return 1 + pathlib.Path(path + '.flag').exists()",
    "size": "return os.path.getsize(path + '.txt')",
    "pool": "return len(next(ThreadPoolExecutor().map(pathlib.Path.read_text, [pathlib.Path(path + '.txt')])))",
}


def test_reads_that_bypass_python_are_followed(work, pipeline):
    def fill(name, n):
        nbflow.save([{"n": n}], work / name)
        nbflow.save([{"n": n}], f"sqlite:///{work / 'a.db'}", table=name)
        work.write(f"{name}.txt", "").write_text("x" * n)

    functions = "\n".join(f"def by_{name}(path): {code}" for name, code in READS.items())
    work.write("reads.py", f"import os, pathlib\nfrom concurrent.futures import ThreadPoolExecutor\n{functions}")
    work.write(
        "flow.py",
        f"""
        import nbflow, reads
        from steps import ran

        @nbflow.task(inputs=["declared", ("sqlite:///a.db", "declared")])
        def read(name):
            ran(name)
            return [getattr(reads, "by_" + name)(path) for path in ("declared", "other")]

        @nbflow.task(inputs=["declared"])
        def copy():
            import pyarrow.parquet as pq
            ran("copy")
            pq.write_table(pq.read_table("declared"), "copy.parquet")

        @nbflow.task(inputs=[])
        def connects():
            import psycopg
            ran("connects")

        @nbflow.task(inputs=["declared"])
        def connects_to_what_it_names():
            import psycopg
            ran("connects_to_what_it_names")

        @nbflow.task(inputs=["declared"])
        def spawns():
            import multiprocessing, pickle, sqlite3
            ran("spawns")
            assert pickle.loads(pickle.dumps(sqlite3.connect)) is sqlite3.connect
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(reads.by_size, ["other"])

        @nbflow.flow
        def main():
            copy(), connects(), spawns(), connects_to_what_it_names()
            return read.map({list(READS)})
        """,
    )
    fill("declared", 1), fill("other", 1)
    assert len(pipeline.run()) == len(READS) + 4
    fill("declared", 1), fill("unrelated", 1)
    assert [name for name in pipeline.run() if name != "size"] == ["connects", "spawns"]
    assert "it uses psycopg" in pipeline.reason("connects")
    fill("other", 2), work.write("other.flag", ""), (work / "copy.parquet").unlink()
    pipeline.run()
    assert pipeline.tree["outputs"] == {"result": [[1, 2]] * len(READS)}
    assert (work / "copy.parquet").exists()
