import asyncio
import subprocess
import sys
import time

from nbflow.driver.runs import drive, new_run
from nbflow.engine.launcher import Launcher
from nbflow.project.folder import Project
from nbflow.scheduler.spark_warming import SparkUses, SparkWarmer
from nbflow.spark_server import registry


def test_the_server_that_the_last_run_asked_for_is_kept_up_for_the_next_slot(work):
    """Nothing in the notebook's text says that it uses Spark, nor with which options and variables."""
    work.write("nbflow.toml", '[spark]\nidle = "1s"')
    work.write(
        "helper.py",
        """
        import os
        from nbflow.in_notebook.spark import session
        os.environ["REGION"] = "eu"
        server = session.current({"spark.sql.shuffle.partitions": 3}).client._server.state.name
        """,
    )
    notebook = work.notebook("job.ipynb", "import nbflow, helper\nnbflow.output(server=helper.server)")
    project, warmer = Project(work.folder), SparkWarmer()

    class WarmAtOnce(SparkUses):
        def used_spark(self, use):
            super().used_spark(use)
            warmer.remember("job", self.uses, complete=True)
            warmer.warm("job", [], project.settings().spark, until=time.time() + 300)

    try:
        with Launcher() as launcher:
            root = asyncio.run(drive(project, launcher, new_run(project, notebook, {}), observers=[WarmAtOnce()]))
        time.sleep(2)  # twice its idle time
        with registry.running() as servers:
            (server,) = [each for each in servers if each.is_reserved()]
        assert server.state.name == root.outputs["server"]
        subprocess.run([sys.executable, "-m", "nbflow.in_notebook.spark.priming", server.state], check=True)
    finally:
        warmer.close()
        registry.stop_all()
