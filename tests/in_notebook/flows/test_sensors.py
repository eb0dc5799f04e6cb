import functools
import http.server
import threading

from tests.in_notebook.flows.trees import named
from tests.workspace import wait_until


def test_a_sensor_holds_no_slot_and_returns_its_value(work, run_flow):
    work.write("nbflow.toml", "workers = 1")
    tree = run_flow("""
        @sensor(every=0.05, timeout="1m")
        def ready(): return Path("made").exists() and {"text": Path("made").read_text()}
        @flow(workers=1)
        def f():
            found = ready()
            shell("echo -n here > made")()
            return found["text"]
    """)
    assert tree["outputs"] == {"result": "here"}
    assert named(tree)["ready"]["attempt"] > 1


def test_a_sensors_timeout_points_at_its_line_and_is_not_retried(run_flow):
    tree = run_flow(
        """
        @flow
        def f():
            nbflow.file_sensor("never", every=0.05, timeout=0.3, retries=100) >> shell("true")()
    """,
        status=1,
    )
    assert named(tree)["file_sensor"]["error"] == "f.py, line 4: Timed out after 300ms: file_sensor was still waiting."
    assert named(tree)["true"]["status"] == "skipped"


def test_ready_made_sensors_wait_for_a_file_a_url_and_a_run(work, flow_file):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=work.folder)
    work.write("other.py", "from nbflow import flow\n@flow\ndef other(): pass")
    flow_file("""
        @flow
        def f(url):
            return [nbflow.file_sensor("in-${yyyy-mm-dd}*.csv", every=0.3), nbflow.url_sensor(url, every=0.3),
                    nbflow.run_sensor("other.py", every=0.3)]
    """)
    work.run("other.py", "--date", "2024-01-01")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/in-2024-01-02-a.csv"
        process = work.start("run", "f.py", "--date", "2024-01-02", "-p", "url", url)
        run = wait_until(
            lambda: (tree := work.show()) and sum(task["attempt"] > 1 for task in tree["children"]) == 3 and tree["id"]
        )
        work.write("in-2024-01-02-a.csv", "")
        other = work.run("other.py", "--date", "2024-01-02")
        assert process.wait() == 0
        server.shutdown()
    assert work.show(run)["outputs"] == {"result": ["in-2024-01-02-a.csv", url, other["id"]]}
