import pytest

from tests.in_notebook.flows.trees import named

TASKS = """
@task
def a(x=None): mark("ran"); return {"total": 1}
@flow
def f():
    """


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("one = a(); two = a(one); two >> one", "cycle, so none of its tasks could start: a >> a__1 >> a."),
        ("a(a()['totl'])", "a has no output 'totl'. Did you mean 'total'?"),
        ("a(notebook('n.ipynb')()['rowz'])", "n.ipynb has no output 'rowz'. Did you mean 'rows'?"),
        ("a() if a() else None", "a has not run yet, so its result can't be tested"),
        ("a(a()['total'] == 1)", "can't be tested or compared"),
        ("[a(x) for x in a()]", "Use task.map(result)"),
        ("shell(f'echo {a()}')()", "turned into text"),
        ("one = a(); task(lambda: one)()", "Pass it as an argument"),
        ("a(y=1)", "a has no parameter 'y'"),
        ("a(object())", "The argument 'x' can't be stored"),
        ("a() >> a", "<task a> is not one"),
        ("shell('true')", "true is never called"),
        ("notebook('m.ipynb')()", "There is no notebook"),
        ("notebook('n.ipynb')(dai=1)", "n.ipynb has no parameter 'dai'. Did you mean 'day'?"),
        ("a.override(trigger_rule='all_done')", "Did you mean 'trigger'?"),
    ],
)
def test_a_mistake_in_the_graph_is_refused_at_its_line(work, flow_file, body, message):
    work.notebook("n.ipynb", "import nbflow\nnbflow.output(rows=1)", params="day = 1")
    flow_file(TASKS + body)
    for command in ("check", "run"):
        said = work.nbflow(command, "f.py", status=2).stderr.splitlines()[-1]
        assert said.startswith("f.py, line 6: ") and message in said
    assert not work.words("marks")


def test_bad_parameters_are_refused_before_a_run_exists(work, flow_file):
    flow_file("\n@flow\ndef f(count: int): pass")
    assert "Did you mean 'count'?" in work.nbflow("run", "f.py", "-p", "count", "1", "-p", "cont", "1", status=2).stderr
    assert "'count'" in work.nbflow("run", "f.py", "-p", "count", "many", status=2).stderr
    assert "-p count VALUE" in work.nbflow("run", "f.py", status=2).stderr
    assert not (work / "nbflow-runs").exists()


def test_mistakes_that_only_a_run_shows_point_at_their_line(run_flow):
    tree = run_flow(
        """
        @task
        def made(): return dict(total=1)
        @task
        def use(x): pass
        @task
        def unstorable():
            return {"file": open(__file__)}
        @task.branch
        def pick(): return "usee"
        @task
        def early(): nbflow.pull("made")
        @flow
        def endless(): endless()
        @flow
        def f():
            use(made()["totl"])
            pick() >> use.override(name="user")(1)
            unstorable(); early(); endless(); use.override(name="each").map(made()["total"])
    """,
        status=1,
    )
    errors = {name: task["error"] for name, task in named(tree).items()}
    assert errors["use"] == "f.py, line 17: made has no output 'totl'. Did you mean 'total'?"
    assert errors["unstorable"].startswith("f.py, line 8: The output 'file' can't be stored: _io.TextIOWrapper")
    assert errors["pick"].startswith("f.py, line 18: it chose 'usee'")
    assert errors["each"] == "f.py, line 19: .map() needs a list of items, not 1."
    assert "order them with >>" in errors["early"]
    assert "nest more than 64 deep" in errors["endless"]


def test_check_looks_into_inner_flows_and_their_notebooks(work, flow_file):
    work.notebook("n.ipynb", "import nbflow\nnbflow.invoke('gone.ipynb')", params="day = 1")
    flow_file("""
        @flow
        def wrong(day): notebook("n.ipynb")(dai=day)
        @flow
        def right(day): notebook("n.ipynb")(day=day)
        @flow
        def unknowable(day):
            if day: pass
        @flow
        def f(days): wrong.map(days); right(days); unknowable(days)
    """)
    remark, first, second = work.nbflow("check", "f.py", status=2).stderr.splitlines()
    assert "Part of unknowable" in remark
    assert first.startswith("f.py, line 3: n.ipynb has no parameter 'dai'")
    assert second.startswith("n.ipynb, cell 2: There is no notebook")


def test_check_follows_notebook_chains(work):
    work.notebook(
        "a.ipynb",
        "import nbflow\nnbflow.output(days=1)",
        "got = nbflow.invoke('b.ipynb', dai=1)",
        "got['rowz']",
        "nbflow.then('b.ipynb', 'day')",
        "def (",
    )
    work.notebook("b.ipynb", "import nbflow\nnbflow.output(rows=1)\nnbflow.then('a.ipynb')", params="day = 1")
    said = work.nbflow("check", "a.ipynb", status=2).stderr
    for expected in (
        "a.ipynb, cell 2: b.ipynb has no parameter 'dai'",
        "a.ipynb, cell 3: b.ipynb has no output 'rowz'",
        "a.ipynb, cell 4: there is no output or parameter 'day'",
        "a.ipynb, cell 5, line 1:",
        "b.ipynb, cell 2: this makes a cycle that would never end: a.ipynb > b.ipynb > a.ipynb",
    ):
        assert expected in said


def test_check_allows_recursion_that_can_end_and_checks_then(work):
    work.notebook(
        "a.ipynb", "import nbflow\nnbflow.output(rows=1)\nif n: nbflow.invoke('a.ipynb', n=n - 1)", params="n = 1"
    )
    assert "No mistakes" in work.nbflow("check", "a.ipynb", "--then", "a.ipynb", "--pass", "n=rows").stdout
    assert "No output of a.ipynb (rows)" in work.nbflow("check", "a.ipynb", "--then", "a.ipynb", status=2).stderr


def test_check_reads_the_schedules(work):
    work.notebook("a.ipynb", params="day = 1")
    work.write("nbflow.toml", "[schedules.daily]\nrun = 'a.ipynb'\ncron = '0 6 * * *'\nparams = {dai = 2}")
    assert "schedules.daily: a.ipynb has no parameter 'dai'" in work.nbflow("check", status=2).stderr
    work.write("nbflow.toml", "[schedules.daily]\nrun = 'a.ipynb'\ncron = '0 25 * * *'")
    assert "schedules.daily.cron" in work.nbflow("check", "a.ipynb", status=2).stderr
