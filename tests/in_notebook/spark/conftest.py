"""Real kernels, as Jupyter starts them, on Spark servers that only these tests know of."""

import ast
import os
from pathlib import Path

import pytest
from jupyter_client import KernelManager

from nbflow.spark_server import registry


class Kernel:
    def __init__(self, folder: Path, variables: dict[str, str]):
        self._manager = KernelManager()
        self._manager.start_kernel(cwd=folder, env=os.environ | variables)
        self._client = self._manager.client()
        self._client.start_channels()
        self._client.wait_for_ready(60)
        self.stderr = ""
        self.run("import nbflow; from datetime import *; from pyspark.sql import SparkSession")

    def _execute(self, code):
        outputs = []
        reply = self._client.execute_interactive(code, output_hook=outputs.append, timeout=120)["content"]
        contents = [output["content"] for output in outputs]
        self.stderr += "".join(content["text"] for content in contents if content.get("name") == "stderr")
        return reply, [content["data"]["text/plain"] for content in contents if "data" in content]

    def run(self, code):
        """The value of the last expression."""
        reply, shown = self._execute(code)
        assert reply["status"] == "ok", reply["evalue"]
        return ast.literal_eval(shown[-1]) if shown else None

    def error(self, code):
        reply, _ = self._execute(code)
        assert reply["status"] == "error"
        return f"{reply['ename']}: {reply['evalue']}"

    def column(self, query):
        return self.run(f"[row[0] for row in nbflow.sql({query!r}).collect()]")

    def server(self):
        """The process id of its server's Java."""
        return self.run("nbflow.spark().client._server.number('pid')")

    def close(self, *, kill=False):
        if self._manager.has_kernel:
            self._client.stop_channels()
            self._manager.shutdown_kernel(now=kill)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """The folder of state that a module's tests share, so that they start as few servers as they can."""
    state = tmp_path_factory.mktemp("spark")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(registry.STATE_VARIABLE, str(state))
        yield state
        registry.stop_all()


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("données d'été")
    (folder / "nbflow.toml").touch()
    return folder


def _kernels(home):
    started = []

    def start(folder=home, **variables):
        started.append(Kernel(folder, variables))
        return started[-1]

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture
def kernel(servers, home):
    """Starts kernels that end with the test."""
    yield from _kernels(home)


@pytest.fixture(scope="module")
def module_kernel(servers, home):
    yield from _kernels(home)
