"""Our server as the driver of a real standalone cluster, all on loopback."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pyspark
import pytest

LOOPBACK = {"SPARK_LOCAL_IP": "127.0.0.1"}
QUICK_JAVA = os.environ["SPARK_SUBMIT_OPTS"]


@pytest.fixture
def master(tmp_path):
    home = Path(pyspark.__file__).parent
    quick = {
        "SPARK_HOME": str(home),
        "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_JAVA} -Dspark.master.rest.enabled=false",
    }

    def end(daemon):
        for process in [psutil.Process(daemon.pid), *psutil.Process(daemon.pid).children(recursive=True)]:
            process.kill()

    def start(main, *arguments):
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{main}", "--host", "127.0.0.1", "--port", "0"]
        daemon = subprocess.Popen(
            [*command, "--webui-port", "0", *arguments],
            env=os.environ | LOOPBACK | quick,
            stderr=subprocess.PIPE,
            text=True,
        )
        daemons.enter_context(daemon)
        daemons.callback(end, daemon)
        return daemon

    with ExitStack() as daemons:
        lines = start("master.Master").stderr
        address = next(found[0] for line in lines if (found := re.search(r"spark://127.0.0.1:\d+", line)))
        for name in ("one", "two"):
            start("worker.Worker", "--cores", "1", "--memory", "1g", "--work-dir", tmp_path / name, address)
        yield address


def test_queries_run_on_both_workers(master, kernel, tmp_path):
    (tmp_path / "nbflow.toml").write_text(f"""
        [spark]
        master = "{master}"
        [spark.conf]
        "spark.cores.max" = 2
        "spark.executor.memory" = "600m"
        "spark.executor.extraJavaOptions" = "{QUICK_JAVA}"
        "spark.scheduler.minRegisteredResourcesRatio" = 1.0
        "spark.scheduler.maxRegisteredResourcesWaitingTime" = "100s"
    """)
    folders = kernel(tmp_path, **LOOPBACK).column(
        "select java_method('java.lang.System', 'getProperty', 'user.dir') from range(0, 4, 1, 4)"
    )
    assert {Path(folder).relative_to(tmp_path).parts[0] for folder in folders} == {"one", "two"}
