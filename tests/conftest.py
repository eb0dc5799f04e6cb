import os

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from benchmarks.servers import reserved_port
from tests.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
# Hypothesis also draws from the constants of whichever modules are loaded, which differs from one test run to the next.
providers._get_local_constants = lambda: providers._local_constants

# The tests start dozens of Spark processes for a few queries each. These options halve the processor time of one.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
os.environ["SPARK_SUBMIT_OPTS"] = QUICK_JAVA


@pytest.fixture(scope="session", autouse=True)
def private_spark_servers(tmp_path_factory):
    """The tests neither use nor leave behind the user's warm servers."""
    os.environ["NBFLOW_SPARK_DIR"] = str(tmp_path_factory.mktemp("spark"))
    yield
    from nbflow.spark_server.registry import stop_all

    stop_all()


@pytest.fixture
def port():
    """For a server that can't be left to pick its own."""
    with reserved_port() as number:
        yield number


@pytest.fixture
def work(tmp_path):
    """An empty project folder, and the `nbflow` command in it."""
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.close()
