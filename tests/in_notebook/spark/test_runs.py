"""Spark in notebooks that `nbflow run` runs, on forked kernels."""

import shutil
import socket
from pathlib import Path

import pytest

import nbflow
from nbflow.spark_server import registry
from tests.workspace import Workspace, of_kind

pytestmark = pytest.mark.usefixtures("servers")

PARENT = """
    import nbflow
    days = nbflow.sql("select explode(sequence(to_date('${start_date}'), to_date('${end_date}'), interval 1 day)) day")
    nbflow.output(loop_container=",".join(str(row.day) for row in days.where("day > '2000-01-01'").collect()))
    nbflow.then("subtask.ipynb", "loop_container")
"""
SUBTASK = """
    import nbflow
    exploded = nbflow.sql("select explode(split('${loop_container}', ',')) as day")
    nbflow.output(days=nbflow.loop(str, [row.day for row in exploded.collect() if row.day]))
"""


@pytest.fixture
def work(home):
    """One folder for all, so that they share a server."""
    workspace = Workspace(home)
    workspace.notebook("parent.ipynb", PARENT, params='start_date = "${yyyy-mm-dd-2}"\nend_date = "${yyyy-mm-dd}"')
    workspace.notebook("subtask.ipynb", SUBTASK, params='loop_container = ""')
    workspace.write("nbflow.toml", "")
    yield workspace
    workspace.close()


def running():
    with registry.running() as servers:
        return {server.state for server in servers}


def test_the_command_its_kernels_and_the_next_run_share_one_server(work):
    before = running()
    tree = work.run("parent.ipynb", "--date", "2024-03-01")
    assert of_kind(tree, "notebook")[-1]["outputs"] == {"days": ["2024-02-28", "2024-02-29", "2024-03-01"]}
    after = running()
    assert len(after - before) <= 1
    work.run("parent.ipynb")
    assert running() == after


def test_pandas_is_imported_only_when_a_notebook_needs_it(work):
    work.write(
        "frames.py",
        """
        import sys
        def is_imported(): return "pandas" in vars(sys)["modules"]  # plainly spelled, it would mean a bare kernel
        def round_trip(spark, rows): return spark.createDataFrame(rows.toPandas()).collect()
        """,
    )
    work.notebook(
        "frames.ipynb",
        """
        import frames, nbflow
        rows = nbflow.sql("select date'2024-01-02' as day, 'a' as name, 1.5 as amount")
        collected = rows.collect()
        assert not frames.is_imported()
        assert frames.round_trip(nbflow.spark(), rows) == collected
        """,
    )
    assert work.run("frames.ipynb")["status"] == "succeeded"


def test_an_empty_sequence_gives_no_items(work):
    result = work.nbflow("run", "parent.ipynb", "--date", "1999-01-01")
    assert "no items" in result.text.lower()
    assert of_kind(work.show(), "item") == []


def test_an_end_before_the_start_fails_the_run_and_names_both(work):
    result = work.nbflow(
        "run", "parent.ipynb", "-p", "start_date", "2024-02-01", "-p", "end_date", "2024-01-01", status=1
    )
    assert "The end date 2024-01-01 lies before the start date 2024-02-01" in result.text


def test_a_parameter_stays_text(work):
    text = 'it\'s ${env:HOME} \\ "quoted"'
    assert work.run("subtask.ipynb", "-p", "loop_container", text)["outputs"] == {"days": [text]}


def test_a_secret_is_masked_where_spark_quotes_the_query(work):
    work.notebook("login.ipynb", "import nbflow; nbflow.sql('selec ${password}')", params="password = ''")
    result = work.nbflow("run", "login.ipynb", "-p", "password", "open$sesame", status=1)
    assert "PARSE_SYNTAX_ERROR" in result.text
    assert "sesame" not in result.text + Path(work.show()["notebook"]).read_text()


def test_notebooks_in_two_folders_each_read_their_own_file(work):
    read = "import nbflow; nbflow.output(id=nbflow.spark().read.text('./id.txt').first()[0])"
    work.write("id.txt", "outer")
    work.write("inner/id.txt", "inner")
    work.notebook("inner/read.ipynb", read)
    work.notebook("read.ipynb", read, "nbflow.then('inner/read.ipynb')")
    tree = work.run("read.ipynb")
    assert [task["outputs"]["id"] for task in of_kind(tree, "notebook")] == ["outer", "inner"]


def test_a_forked_kernel_uses_spark_writes_parquet_and_starts_a_pool(work):
    work.notebook(
        "pool.ipynb",
        "import multiprocessing, nbflow, pandas",
        "nbflow.spark().range(5).write.parquet('by_spark'); nbflow.spark().range(5).toPandas().to_parquet('by_pandas')",
        "def total(path): return int(pandas.read_parquet(path).id.sum())",
        "with multiprocessing.get_context('fork').Pool(2) as pool: totals = pool.map(total, ['by_spark', 'by_pandas'])",
        "nbflow.output(totals=totals, after=nbflow.sql('select 1').first()[0])",
    )
    assert work.run("pool.ipynb")["outputs"] == {"totals": [10, 10], "after": 1}


def test_loop_threads_share_the_session_and_a_subtask_sees_nothing_of_its_parents(work):
    work.notebook("views.ipynb", "import nbflow; nbflow.output(seen=nbflow.sql('show views in global_temp').count())")
    work.notebook(
        "threads.ipynb",
        "import nbflow; nbflow.sql('create temp view t as select 10 as n')",
        "def add(i): return nbflow.sql('select n + ${i} from t', i=i).first()[0]",
        "nbflow.output(sums=nbflow.loop(add, [1, 2], workers=2))",
        "nbflow.sql('create global temp view g as select 1'); nbflow.then('views.ipynb')",
    )
    parent, subtask = of_kind(work.run("threads.ipynb"), "notebook")
    assert (parent["outputs"], subtask["outputs"]) == ({"sums": [11, 12]}, {"seen": 0})


def test_an_unedited_notebook_can_share_the_warm_server(work):
    work.write("nbflow.toml", "[spark]\nshare = true")
    work.notebook(
        "plain.ipynb",
        "import scrapbook as sb; from pyspark.sql import SparkSession, functions as F",
        "spark = SparkSession.builder.master('local[*]').appName('mine').getOrCreate()",
        "sb.glue('sum', spark.range(4).agg(F.sum('id')).first()[0]); sb.glue('kind', type(spark).__module__)",
        "spark.stop()",
    )
    work.run("parent.ipynb")
    before = running()
    assert work.run("plain.ipynb")["outputs"] == {"sum": 6, "kind": "pyspark.sql.connect.session"}
    assert running() == before


def test_a_notebooks_own_classic_session_is_adopted(work):
    work.env["SPARK_LOCAL_IP"] = "127.0.0.1"
    work.notebook(
        "classic.ipynb",
        "import nbflow; from pyspark.sql import SparkSession",
        "spark = SparkSession.builder.master('local[1]').config('spark.ui.enabled', False).getOrCreate()",
        "nbflow.output(same=nbflow.spark() is spark, text=nbflow.sql('values (${x})', x='${env:HOME}').first()[0])",
    )
    assert work.run("classic.ipynb")["outputs"] == {"same": True, "text": "${env:HOME}"}


def test_a_server_killed_mid_run_fails_it_and_resume_starts_another(work):
    work.notebook(
        "victim.ipynb",
        "import nbflow, os; java = nbflow.spark().client._server.number('pid')",
        "if not os.path.exists('killed'): open('killed', 'w').close(); os.kill(java, 9)",
        "nbflow.output(answers=nbflow.loop(lambda n: nbflow.sql('select ${n}', n=n).first()[0], [1, 2]))",
    )
    assert (
        "The Spark server has gone: its Java process was killed by signal 9"
        in work.nbflow("run", "victim.ipynb", status=1).text
    )
    assert [item["status"] for item in of_kind(work.show(), "item")] == ["failed", "failed"]
    assert work.resume("victim.ipynb")["outputs"] == {"answers": [1, 2]}


def test_missing_java_fails_the_run_with_a_remedy(work):
    work.env["JAVA_HOME"] = str(work / "nowhere")
    assert "Spark needs Java" in work.nbflow("run", "parent.ipynb", status=1).text


def test_a_remote_server_that_is_down_is_named_without_its_token(work):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        work.write("nbflow.toml", f'[spark]\nremote = "sc://127.0.0.1:{port}/;token=hush-hush"')
        result = work.nbflow("run", "parent.ipynb", status=1)
    assert f"Can't use the Spark server at 127.0.0.1:{port}" in result.text and "hush-hush" not in result.text


def test_a_task_that_reads_with_spark_is_skipped_only_on_inputs_that_it_names(work):
    count = """
        import nbflow
        numbers = nbflow.spark().read.parquet("numbers")
        numbers.write.mode("overwrite").parquet("copy")
        nbflow.output(rows=numbers.count())
    """
    work.notebook("count.ipynb", count)
    flow = """
        import nbflow

        @nbflow.flow
        def main():
            named = nbflow.notebook("count.ipynb", inputs=["numbers"])()
            named >> nbflow.notebook("none.ipynb", inputs=[])()
            return named["rows"]
    """
    work.notebook("none.ipynb", "import nbflow; nbflow.spark()")
    work.write("counting.py", flow)

    def reasons(rows):
        nbflow.save([{"n": 1}] * rows, work / "numbers")
        tree = work.run("counting.py")
        assert tree["outputs"] == {"result": rows}
        return [task["reason"] or "" for task in of_kind(tree, "notebook")]

    reasons(1)
    named, unnamed = reasons(1)
    assert "It was skipped" in named
    assert "it uses Spark" in unnamed
    assert "numbers has changed" in reasons(2)[0]
    shutil.rmtree(work / "copy")
    assert "is gone" in reasons(2)[0]
