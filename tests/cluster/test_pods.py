import json
import signal
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from nbflow import NbflowError, Pod
from tests.cluster.kube import Kube
from tests.workspace import wait_until

NOTHING = {"pods": {}, "secrets": {}}
SLEEPER = """
    import time, nbflow
    if nbflow.context.attempt == 1:
        print("asleep", flush=True)
        time.sleep(120)
"""


@pytest.fixture
def kube(work, tmp_path_factory):
    with closing(Kube(tmp_path_factory.mktemp("kube"))) as server:
        work.env |= {"KUBECONFIG": str(server.config), "no_proxy": "127.0.0.1"}
        yield server


def start_sleeper(work):
    work.notebook("child.ipynb", SLEEPER)
    work.notebook(
        "parent.ipynb", "import nbflow; nbflow.notebook('child.ipynb', env=nbflow.Pod('etl', memory='1Gi'))()"
    )
    driver = work.start("run", "parent.ipynb", "--json")
    wait_until(lambda: any("asleep" in log.read_text() for log in work.folder.glob("nbflow-runs/*/child*.log")))
    return driver


def test_a_notebook_runs_in_a_pod_that_holds_no_secret_and_is_then_deleted(work, kube):
    work.write("rates.py", "RATE = 3")
    work.notebook("inner.ipynb", "import nbflow; nbflow.output(n=5)")
    work.notebook(
        "Big_Child é.ipynb",
        """
        import os, nbflow, rates
        print("token is", token)
        nbflow.save([{"n": nbflow.invoke("inner.ipynb")["n"] * rates.RATE}], "data/n")
        nbflow.output(pod=os.environ["HOSTNAME"])
        """,
        params="token = ''",
    )
    work.notebook(
        "parent.ipynb",
        "import nbflow; pod = nbflow.Pod('team/etl:1', cpu=0.5, memory='2Gi')",
        "nbflow.notebook('Big_Child é.ipynb', env=pod)(token='hush-' + 'hush-42')",
    )
    [child] = work.run("parent.ipynb")["children"]
    [(namespace, manifest)] = kube.created
    assert (namespace, child["outputs"]["pod"]) == ("etl", manifest["metadata"]["name"])
    [container] = manifest["spec"]["containers"]
    assert container["image"] == "team/etl:1"
    assert container["resources"] == {"requests": {"cpu": "0.5", "memory": "2Gi"}, "limits": {"memory": "2Gi"}}
    assert "hush" not in json.dumps(manifest) and "token\\" not in json.dumps(manifest)
    for written in (Path(child["notebook"]), Path(child["notebook"]).with_suffix(".log")):
        assert "token is [secret:token]" in written.read_text()
    assert pq.read_table(work / "data/n").to_pylist() == [{"n": 15}]
    assert kube.objects == NOTHING


def test_a_pod_starts_after_passing_faults_and_in_a_restricted_namespace(work, kube):
    kube.secret_refusals = [429, 503]
    work.notebook("child.ipynb", "1")
    pod = 'nbflow.Pod("flaky", namespace="restricted")'
    work.notebook("parent.ipynb", f'import nbflow\nnbflow.notebook("child.ipynb", env={pod})()')
    work.run("parent.ipynb")
    assert not kube.secret_refusals and len(kube.created) == 1 and kube.objects == NOTHING


def test_each_way_that_a_pod_can_fail_to_start_has_its_message_and_leaves_nothing(work, kube):
    work.notebook("child.ipynb", "1")
    work.notebook(
        "parent.ipynb",
        """
        import nbflow
        from nbflow import Pod
        cases = [
            dict(env=Pod("missing", start_timeout=1)),
            dict(env=Pod("huge", cpu=999, start_timeout=1)),
            dict(env=Pod("plain-python")),
            dict(env=Pod("etl", namespace="locked")),
            dict(env=Pod("huge"), timeout=1),
            dict(env=Pod("as-root", namespace="restricted")),
        ]
        def attempt(n):
            try:
                nbflow.notebook("child.ipynb", **cases[n])()
            except nbflow.TaskFailed as error:
                return str(error)
        nbflow.output(errors=list(nbflow.loop(attempt, range(6), workers=6)))
        """,
    )
    missing, huge, plain, locked, late, root = work.run("parent.ipynb")["outputs"]["errors"]
    assert "The image missing can't be pulled: not found" in missing
    assert "can't be scheduled: 0/3 nodes are available: 3 Insufficient cpu" in huge
    assert "No module named 'nbflow'" in plain and "needs `python` on its path, with nbflow" in plain
    assert "namespace locked" in locked and "forbidden" in locked
    assert "Timed out" in late
    assert "USER 1000" in root
    assert kube.objects == NOTHING
    assert not any("left over" in log.read_text() for log in work.folder.glob("nbflow-runs/*/*.log"))


def test_pods_wait_their_turn_under_a_quota(work, kube):
    go = work / "go"
    work.notebook("child.ipynb", f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(0.02)")
    work.notebook(
        "parent.ipynb",
        "import nbflow; child = nbflow.notebook('child.ipynb', env=nbflow.Pod('etl', namespace='small'))",
        "nbflow.loop(lambda n: child(), range(2), workers=2)",
    )
    driver = work.start("run", "parent.ipynb", "--json")
    wait_until(lambda: kube.turned_away)
    go.touch()
    assert json.loads(driver.communicate()[0])["status"] == "succeeded"
    assert len(kube.created) == 2 and kube.objects == NOTHING


def test_a_pod_that_cannot_be_deleted_is_reported_and_its_secret_still_goes(work, kube):
    work.notebook("child.ipynb", "1")
    work.notebook("a.ipynb", "import nbflow; nbflow.notebook('child.ipynb', env=nbflow.Pod('x', namespace='sticky'))()")
    [child] = work.run("a.ipynb")["children"]
    [name] = kube.objects["pods"]
    assert f"{name} may be left over" in Path(child["notebook"]).with_suffix(".log").read_text()
    assert not kube.objects["secrets"]


def test_running_out_of_memory_fails_the_task_with_its_limit(work, kube):
    driver = start_sleeper(work)
    kube.kill("OOMKilled")
    assert "ran out of its 1Gi of memory" in str(json.loads(driver.communicate()[0])["error"])
    assert len(kube.created) == 1 and kube.objects == NOTHING


def test_an_evicted_pod_is_replaced(work, kube):
    driver = start_sleeper(work)
    kube.kill("Evicted")
    assert json.loads(driver.communicate()[0])["status"] == "succeeded"
    assert len(kube.created) == 2 and kube.objects == NOTHING


def test_cancelling_deletes_the_pod(work, kube):
    driver = start_sleeper(work)
    driver.send_signal(signal.SIGTERM)
    assert json.loads(driver.communicate()[0])["children"][0]["status"] == "cancelled"
    assert kube.objects == NOTHING


def test_a_pod_ends_by_itself_when_its_driver_is_killed(work, kube):
    start_sleeper(work).kill()
    [pod] = kube.processes.values()
    assert pod.wait(60) == 0


def test_a_kubeconfig_that_names_no_cluster_is_an_error(work, kube):
    kube.config.write_text("")
    work.notebook("child.ipynb", "1")
    work.notebook("parent.ipynb", "import nbflow; nbflow.notebook('child.ipynb', env=nbflow.Pod('etl'))()")
    assert "Set KUBECONFIG" in str(work.run("parent.ipynb", status=1)["error"])


@pytest.mark.parametrize(
    "mistake",
    [
        {"image": ""},
        {"cpu": 0},
        {"cpu": "two"},
        {"memory": 512},
        {"memory": "512m"},
        {"memory": "4GB"},
        {"namespace": "a/b"},
    ],
)
def test_a_pod_refuses_what_kubernetes_would_refuse_or_misread(mistake):
    with pytest.raises(NbflowError, match=next(iter(mistake))):
        Pod(**{"image": "etl"} | mistake)
