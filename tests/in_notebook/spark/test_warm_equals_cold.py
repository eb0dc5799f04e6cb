"""A notebook gets from a warm server the answers that a new one would give."""

READ = "nbflow.spark().read.text('./id.txt')"
UDF = """
from pyspark.sql.functions import udf
def ask(function): return nbflow.spark().range(1).select(udf(function)()).first()[0]
def word():
    import words
    return words.WORD
"""


def test_views_settings_cache_and_changed_files_do_not_outlive_a_notebook_even_a_killed_one(kernel, home):
    (home / "id.txt").write_text("old")
    first = kernel()
    first.run(f"frame = {READ}.cache(); frame.collect(); frame.createTempView('t'); frame.createGlobalTempView('g')")
    first.run("nbflow.sql('set spark.sql.ansi.enabled = false');")
    server = first.server()
    first.close(kill=True)
    (home / "id.txt").write_text("new")

    second = kernel()
    assert second.run(f"{READ}.first()[0]") == "new"
    assert second.column("show views in global_temp") == []
    assert second.run("nbflow.spark().conf.get('spark.sql.ansi.enabled')") == "true"
    assert second.server() == server


def test_udfs_use_this_python_and_the_modules_beside_the_notebook_as_they_are_now(kernel, home):
    servers = set()
    for word in ("old", "newer"):
        (home / "words.py").write_text(f"WORD = {word!r}")
        notebook = kernel()
        assert notebook.run(UDF + "ask(word)") == word
        assert notebook.run("import sys; ask(lambda: sys.prefix) == sys.prefix")
        assert notebook.run("ask(lambda: open('words.py').read())") == f"WORD = {word!r}"
        servers.add(notebook.server())
        notebook.close()
    assert len(servers) == 1


def test_what_a_live_notebook_has_cached_is_neither_seen_nor_wiped(kernel):
    first, second = kernel(), kernel()
    first.run("nbflow.sql('create global temp view g as select 1');")
    assert second.column("show views in global_temp") == []
    assert first.column("select * from global_temp.g") == [1]


def test_a_table_is_forgotten_but_its_files_stay(kernel):
    first = kernel()
    first.run("nbflow.spark().range(1).write.saveAsTable('kept')")
    first.close()
    second = kernel()
    assert second.column("show tables") == []
    assert second.run("nbflow.spark().read.parquet('spark-warehouse/kept').count()") == 1


def test_a_changed_variable_reaches_spark(kernel):
    assert kernel(REGION="north").column("select java_method('java.lang.System', 'getenv', 'REGION')") == ["north"]
