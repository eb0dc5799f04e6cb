import shutil
from pathlib import Path

import nbformat
import pytest
import scrapbook
from hypothesis import given
from hypothesis import strategies as st

from nbflow.in_notebook.flows.results import as_outputs, as_value
from tests.in_notebook.flows.trees import named, statuses
from tests.workspace import EXAMPLES


@pytest.mark.parametrize("file", ["etl.py", "etl_notebooks.py"])
def test_the_example_adds_up_the_orders(work, file):
    shutil.copytree(EXAMPLES, work.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("nbflow-runs"))
    work.nbflow("check", file)
    tree = work.run(file)
    extract, transform, load = tree["children"]
    assert (tree["kind"], extract["name"].removesuffix(".ipynb")) == ("flow", "extract")
    assert transform["outputs"] == load["params"] == {"total_order_value": 1236.70}
    assert scrapbook.read_notebook(transform["notebook"]).scraps["total_order_value"].data == 1236.70
    for task in (tree, *tree["children"]):
        nbformat.validate(nbformat.read(task["notebook"], as_version=4))
    assert nbformat.read(load["notebook"], as_version=4).cells[-1].outputs[0].text == "Total order value is: 1236.70\n"


@given(
    st.recursive(
        st.none() | st.integers() | st.dates(),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["result", "a", "$b", 1]), inner),
    ),
    st.booleans(),
)
def test_a_result_reaches_the_next_task_as_it_was_returned(value, pushed):
    pushes = {"other": 1} if pushed and value is not None else {}
    assert as_value(pushes | as_outputs(value, pushed)) == value


@pytest.mark.parametrize("ending", ["", "etl()", "dag = etl()", "if __name__ == '__main__':\n            etl()"])
def test_a_flow_runs_once_however_its_file_ends(work, run_flow, ending):
    tree = run_flow(
        f"""
        @flow()
        def etl(count: int = 1, code="007"):
            @task(name="step")
            def inner():
                mark(repr((count, code)).replace(" ", ""))
            inner()
        {ending}
    """,
        "-p",
        "count",
        "3",
        "-p",
        "code",
        "010",
    )
    assert (work.words("marks"), statuses(tree)) == (["(3,'010')"], {"step": "succeeded"})


def test_the_files_own_call_gives_defaults_and_gets_the_result(work, run_flow):
    tree = run_flow(
        """
        @task
        def add(a, b): return a + b
        @flow
        def etl(a, b=0): return add(a, b)
        mark(etl(1, b=2))
    """,
        "-p",
        "b",
        "5",
    )
    assert (tree["params"], tree["outputs"], work.words("marks")) == ({"a": 1, "b": 5}, {"result": 6}, ["6"])


def test_python_runs_a_flow_file_and_importing_it_runs_nothing(work, flow_file):
    flow_file("""
        @task
        def one(): mark("ran"); return 1
        @flow
        def etl(): return one()
        print("got", etl())
    """)
    assert "got 1" in work.nbflow("f.py", program="python").stdout
    work.nbflow("-c", "import f", program="python")
    assert work.words("marks") == ["ran"]


CELL = """
    import nbflow
    factor = 2
    @nbflow.task
    def scale(x): return x * factor
    @nbflow.flow
    def both(xs): return {"scaled": scale.map(xs)}
    assert both([1, 2]) == {"scaled": [2, 4]}
    assert scale(5) == 10
"""


def test_a_flow_in_a_cell_runs_when_called(work):
    work.notebook("a.ipynb", CELL)
    assert [(task["kind"], task["name"]) for task in work.run("a.ipynb")["children"]] == [
        ("flow", "both"),
        ("function", "scale"),
    ]
    work.nbflow("a.ipynb", "out.ipynb", program="papermill")


def test_a_text_notebook_that_calls_a_flow_stays_a_notebook(work):
    work.write("a.py", "\n    # %%" + CELL)
    assert work.run("a.py")["kind"] == "notebook"


def test_ready_tasks_run_together_and_arrows_order_the_rest(work, run_flow):
    tree = run_flow("""
        @task
        def meet(me, other):
            Path(me).touch()
            while not Path(other).exists(): time.sleep(0.01)
            mark("met")
        @task
        def say(word): mark(word)
        @flow
        def f():
            last = say("last")
            say("first") >> [meet("a", "b"), meet("b", "a")] >> last
    """)
    assert work.words("marks") == ["first", "met", "met", "last"]
    assert list(statuses(tree)) == ["say", "say__1", "meet", "meet__1"]


def test_workers_limits_the_tasks_under_way(work, run_flow):
    run_flow("""
        @task
        def busy(n): mark("in"); time.sleep(0.05); mark("out")
        @flow(workers=1)
        def f(): busy.map(range(3)); busy(9)
    """)
    assert work.words("marks") == ["in", "out"] * 4


def test_values_pass_between_functions_notebooks_and_commands(work, run_flow):
    work.notebook(
        "n.ipynb",
        "import nbflow\nnbflow.output(text=text + '!', pulled=nbflow.pull('start', 'extra'))",
        params="text = ''",
    )
    tree = run_flow("""
        @task
        def start():
            nbflow.push("extra", (1, 2))
            return {"text": "a 'b' $(touch hacked); `x`"}
        @task
        def end(*got, whole): return [*got, whole, nbflow.pull("n", "pulled") == (1, 2), nbflow.pull("start", "no", 0)]
        @flow
        def f():
            first = start()
            echoed = shell('echo noise; echo "n=$count" >> "$NBFLOW_OUTPUT"; echo "$1"')(first["text"], count=2)
            return end(notebook("n.ipynb")(text=echoed)["text"], echoed["n"],
                       nbflow.pull("start", "extra"), whole=first)
    """)
    text = "a 'b' $(touch hacked); `x`"
    assert tree["outputs"]["result"] == [text + "!", "2", [1, 2], {"text": text}, True, 0]
    assert not (work / "hacked").exists()


def test_context_and_docs(work, run_flow):
    tree = run_flow(
        """
        @task(retries=1, retry_delay=0)
        def look(x, ds, task_name, attempt=None, **context):
            '''Looks around.'''
            assert attempt == 2 and context["run_id"] == nbflow.context.run_id
            return [ds, task_name, str(context["data_interval_start"].date()), context["params"]]
        @flow
        def f(region="eu"): return look(1)
    """,
        "--date",
        "2024-03-01",
    )
    assert tree["outputs"]["result"] == ["2024-03-01", "look", "2024-02-29", {"region": "eu", "x": 1}]
    assert "Looks around." in nbformat.read(tree["children"][0]["notebook"], as_version=4).cells[0].source


def test_maps_nest_over_results_known_only_at_run_time(run_flow):
    tree = run_flow("""
        @task
        def upto(n): return list(range(n))
        @task
        def times(x, by): return nbflow.skip("zero") if x * by == 0 else x * by
        @task
        def total(xs): return sum(x for x in xs if x is not None)
        @flow
        def row(n): return total(times.map(upto(n), by=n))
        @flow
        def f():
            return {"rows": row.map(total.map([[3], [1, 1]])), "none": total(times.map(upto(0), by=1)),
                    "pairs": times.expand(x=[1, 2], by=[10, 100]), "fixed": times.partial(x=2).map([4])}
    """)
    assert tree["outputs"] == {"rows": [9, 2], "none": 0, "pairs": [10, 100, 20, 200], "fixed": [8]}


def test_inner_flows_and_tasks_see_variables_as_they_were_at_their_call(run_flow):
    tree = run_flow("""
        @flow
        def f():
            results, seen = [], []
            for region in ("eu", "us"):
                seen.append(region)
                @task
                def name(suffix): return region + str(suffix)
                @flow
                def inner(): return name(region)
                results += [inner(), name(seen)]
            return results
    """)
    assert tree["outputs"]["result"] == ["eueu", "eu['eu']", "usus", "us['eu', 'us']"]


def test_branches_and_triggers_decide_what_runs(run_flow):
    tree = run_flow(
        """
        def step(name, trigger="all_succeeded"): return task(lambda *got: list(got), name=name, trigger=trigger)
        @task.branch
        def pick(): return "left"
        @task
        def boom(): 1 / 0
        @flow
        def f():
            choice, left, right, bad = pick(), step("left")(), step("right")(), boom()
            choice >> [left, right]
            choice >> step("join", "none_failed")(left, step("after_right")(right))
            step("alarm", "one_failed")(step("blocked")(bad))
            step("no_alarm", "one_failed")(left)
            step("cleanup", "all_done")(bad, left)
            step("careful", "none_failed")(bad)
    """,
        status=1,
    )
    tasks = named(tree)
    assert {name for name, status in statuses(tree).items() if status == "succeeded"} == {
        "pick",
        "left",
        "join",
        "alarm",
        "cleanup",
    }
    assert tasks["cleanup"]["outputs"] == {"result": [None, []]}
    assert [tasks[name]["note"] for name in ("right", "after_right", "blocked")] == [
        "Not run: pick did not choose it.",
        "Not run: right was skipped.",
        "Not run: boom failed.",
    ]
    assert tree["error"] == "boom failed: ZeroDivisionError: division by zero"


def test_a_function_can_do_all_that_a_notebook_can(work, run_flow):
    work.write(".env", "VENDOR=hush-hush-value\n")
    work.write("own.py", "def double(x): return 2 * x")
    work.notebook("n.ipynb", "import nbflow\nnbflow.output(y=x + 1)", params="x = 0")
    tree = run_flow("""
        import threading, own
        lock = threading.Lock()
        os.environ["SET_ABOVE"] = "yes"
        @task
        async def everything():
            with lock: print(nbflow.secret("VENDOR"))
            nbflow.notify("hello")
            nbflow.output(looped=list(nbflow.loop(own.double, [1, 2])))
            nbflow.exit(y=nbflow.invoke("n.ipynb", x=1)["y"], variable=os.environ["SET_ABOVE"])
        @flow
        def f(): return everything()
        f()
    """)
    assert tree["outputs"] == {"looped": [2, 4], "y": 2, "variable": "yes"}
    assert [task["kind"] for task in tree["children"][0]["children"]] == ["loop", "notebook"]
    assert "[secret:VENDOR]" in work.nbflow("logs").stdout
    assert not any(b"hush-hush" in path.read_bytes() for path in (work / "nbflow-runs").rglob("*.*"))


def test_what_goes_to_a_secret_parameter_is_masked_all_the_way(work, run_flow):
    tree = run_flow("""
        @task
        def login(): return {"value": "-".join(["hush", "1"]), "user": "anna"}
        @task
        def use(n, key: nbflow.Secret): print(key); return len(key)
        @flow
        def f(): return [use(0, login()["value"]), use.map([1], key="-".join(["hush", "22"]))]
    """)
    assert tree["outputs"] == {"result": [6, [7]]}
    assert named(tree)["login"]["outputs"] == {"value": "[secret:value]", "user": "anna"}
    assert not any(b"hush-" in path.read_bytes() for path in (work / "nbflow-runs").rglob("*.*"))


def test_a_task_can_start_a_process_pool(run_flow):
    tree = run_flow("""
        import multiprocessing
        def square(x): return x * x
        @task
        def pooled():
            with multiprocessing.get_context("fork").Pool(2) as pool: return pool.map(square, [2, 3])
        @flow
        def f(): return pooled()
    """)
    assert tree["outputs"] == {"result": [4, 9]}


def test_each_task_has_a_fresh_process_whose_death_is_reported(run_flow):
    tree = run_flow(
        """
        seen = []
        @task
        def add(n): seen.append(n); return seen
        @task
        def die(): print("word " * 100_000); os.kill(os.getpid(), 9)
        @task(timeout=0.3)
        def hang(): time.sleep(100)
        @flow
        def f(): add(1) >> add(2); die(); hang(); shell("false | true")()
    """,
        status=1,
    )
    tasks = named(tree)
    assert tasks["add__1"]["outputs"] == {"result": [2]}
    assert "killed by signal 9" in tasks["die"]["error"]
    assert "Timed out after 300ms" in tasks["hang"]["error"]
    assert "exited with status 1" in tasks["false"]["error"]
    notebook = Path(tasks["die"]["notebook"])
    assert notebook.stat().st_size < 300_000 < notebook.with_suffix(".log").stat().st_size
