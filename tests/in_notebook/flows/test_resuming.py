import signal

from tests.in_notebook.flows.trees import named, statuses
from tests.workspace import wait_until

CHAIN = """
@task
def days(): mark("days"); return [1, 2, 3]
@task
def fetch(day):
    assert day != 2 or Path("mended").exists()
    mark(day); return day * 10
@task
def total(rows, scale): mark("total"); return sum(rows) * scale
@task(trigger="all_done")
def tidy(): mark("tidy")
@flow(workers=1)
def f(scale=1):
    result = total(fetch.map(days()), scale)
    result >> tidy()
    return result
"""


def test_resume_runs_what_failed_and_what_follows_it(work, run_flow):
    assert statuses(run_flow(CHAIN, status=1))["total"] == "skipped"
    (work / "mended").touch()
    tree = work.resume()
    assert (tree["outputs"], len(tree["children"])) == ({"result": 60}, 4)
    assert work.words("marks") == ["days", "1", "3", "tidy", "2", "total", "tidy"]
    (work / "marks").unlink()
    work.resume("--redo", "total")
    assert work.words("marks") == ["total", "tidy"]


def test_changed_code_is_pointed_out(work, run_flow, flow_file):
    run_flow(CHAIN, status=1)
    flow_file(CHAIN.replace('Path("mended").exists()', "True"))
    said = work.nbflow("resume").stderr
    assert said.count("came from code that has changed") == 1
    assert "--redo fetch" in said


def test_equal_calls_keep_their_own_results_whichever_is_ready_first(work, run_flow):
    before = named(
        run_flow(
            """
        @task
        def gate(name):
            while name == "slow" and "draw" not in Path("marks").read_text(): time.sleep(0.01)
        @task
        def draw(): mark("draw"); return os.getpid()
        @task
        def end(): assert Path("mended").exists()
        @flow
        def f():
            mark("built")
            [gate("slow") >> draw(), gate("quick") >> draw()] >> end()
    """,
            status=1,
        )
    )
    (work / "mended").touch()
    after = named(work.resume())
    assert [after[name]["outputs"] for name in ("draw", "draw__1")] == [
        before[name]["outputs"] for name in ("draw", "draw__1")
    ]
    assert work.words("marks").count("draw") == 2


def test_reordered_calls_keep_their_own_results(work, run_flow):
    work.write("accounts", "a b bad")
    run_flow(
        """
        @flow
        def f():
            results = []
            for account in Path("accounts").read_text().split():
                @task
                def fetch(): assert account != "bad"; mark(account); return account
                results.append(fetch())
            return results
    """,
        status=1,
    )
    work.write("accounts", "c b a")
    tree = work.resume()
    assert (tree["outputs"], list(statuses(tree))) == ({"result": ["c", "b", "a"]}, ["fetch", "fetch__1", "fetch__2"])
    assert sorted(work.words("marks")) == ["a", "b", "c"]


def test_a_task_that_gives_a_secret_runs_again_but_those_after_it_do_not(work, run_flow):
    work.env["VENDOR"] = "first-value"
    run_flow(
        """
        @task
        def login(): mark("login"); return nbflow.secret("VENDOR")
        @task
        def use(given, last): assert not last or given == "second-value"; mark("use")
        @flow
        def f(): key = login(); use(key, False) >> use(key, True)
    """,
        status=1,
    )
    work.env["VENDOR"] = "second-value"
    work.resume()
    assert work.words("marks") == ["login", "use", "login", "use"]


def test_calls_that_differ_only_in_a_secret_never_swap_results(work, run_flow):
    work.write("keys", "short much-longer")
    run_flow(
        """
        @task
        def use(token): return len(token)
        @flow
        def f():
            sizes = [use(key) for key in Path("keys").read_text().split()]
            sizes >> shell("test -e mended")()
            return sizes
    """,
        status=1,
    )
    work.write("keys", "much-longer short")
    (work / "mended").touch()
    assert work.resume()["outputs"] == {"result": [11, 5]}


def test_only_tries_one_task_on_its_last_inputs(work, run_flow, flow_file):
    flow_file(CHAIN)
    assert "has had no value yet" in work.nbflow("run", "f.py", "--only", "total", status=2).stderr
    assert "Did you mean 'total'?" in work.nbflow("run", "f.py", "--only", "totl", status=2).stderr
    (work / "mended").touch()
    run_flow(CHAIN, "-p", "scale", "2")
    (work / "marks").unlink()
    (task,) = run_flow(CHAIN.replace("sum(", "max("), "--only", "total")["children"]
    assert task["outputs"] == {"result": 60}
    assert work.run("f.py", "--only", "total", "-p", "scale", "3")["children"][0]["outputs"] == {"result": 90}
    work.run("f.py", "--only", "fetch")
    assert work.words("marks") == ["total", "total", "1", "2", "3"]


def test_a_signal_stops_tasks_and_sensors_and_the_run_resumes(work, flow_file):
    flow_file("""
        @task
        def slow():
            try: mark("slow"); Path("go").exists() or time.sleep(100)
            finally: mark("finally")
        @flow
        def f(): [slow(), nbflow.file_sensor("go", every="1h")] >> shell("true")()
    """)
    process = work.start("run", "f.py")
    wait_until(lambda: work.words("marks") and named(work.show()).get("file_sensor", {}).get("note"))
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 128 + signal.SIGTERM
    assert (work.words("marks"), statuses(work.show())) == (
        ["slow", "finally"],
        {"slow": "cancelled", "file_sensor": "cancelled"},
    )
    (work / "go").touch()
    assert set(statuses(work.resume()).values()) == {"succeeded"}
