import asyncio
import socket
from contextlib import closing

import msgspec
import pytest

from benchmarks.dask_cluster import dask_cluster
from nbflow import NbflowError
from nbflow.cluster import channel, folders
from nbflow.cluster.agent import connect_to_driver
from nbflow.cluster.channel import Disconnected
from nbflow.cluster.listener import Listener
from nbflow.cluster.messages import AgentCredentials, File, Push
from nbflow.cluster.project_sync import ProjectSync
from nbflow.driver.runs import new_run
from nbflow.project.folder import Project


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def job(work):
    work.notebook("job.ipynb", "1")
    return work


@pytest.mark.parametrize(("scheme", "advice"), [("tcp", "tcp://HOST:8786."), ("tls", "the certificates.")])
def test_an_unreachable_scheduler_is_refused_before_anything_runs(job, closed_port, scheme, advice):
    address = f"{scheme}://127.0.0.1:{closed_port}"
    [line] = job.nbflow("run", "job.ipynb", "--cluster", address, status=2).text.splitlines()
    assert line.startswith(f"Can't reach a Dask scheduler at {address}") and line.endswith(advice)
    assert not list(job.folder.glob("nbflow-runs/*/"))


def test_only_a_run_on_a_cluster_needs_the_extra(job, closed_port):
    for name in ("distributed", "kubernetes", "cryptography"):
        job.write(f"absent/{name}.py", f"raise ModuleNotFoundError('No module named {name}')")
    job.env["PYTHONPATH"] = str(job / "absent")
    job.run("job.ipynb")
    assert "'dask' extra" in job.nbflow("run", "job.ipynb", "--cluster", f"127.0.0.1:{closed_port}", status=2).text


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("nbflow.py", "raise ModuleNotFoundError('No module named nbflow')", "can't import nbflow"),
        ("nbflow-9.9.dist-info/METADATA", "Name: nbflow\nVersion: 9.9\n", "has nbflow 9.9, but this run uses"),
    ],
)
def test_a_worker_without_this_nbflow_fails_the_task_and_says_so(job, file, text, message):
    job.write(f"site/{file}", text)
    with dask_cluster(workers=0) as cluster:
        cluster.add_workers(1, env={"PYTHONPATH": str(job / "site")})
        assert message in str(job.run("job.ipynb", "--cluster", cluster.address, status=1)["error"])


def test_a_worker_that_cannot_reach_the_driver_names_the_setting(job, cluster, closed_port):
    job.env["NBFLOW_ADVERTISE"] = f"127.0.0.1:{closed_port}"
    error = str(job.run("job.ipynb", "--cluster", cluster.address, status=1)["error"])
    assert f"reach the driver at 127.0.0.1:{closed_port}" in error and "NBFLOW_ADVERTISE" in error


def test_a_project_over_the_limit_is_refused_with_its_largest_part(job, cluster):
    with job.write("raw/dump.bin", "").open("wb") as sparse:
        sparse.truncate(folders.MOST_BYTES + 1)
    text = job.nbflow("run", "job.ipynb", "--cluster", cluster.address, status=2).text
    assert "most of it in raw" in text and ".nbflowignore" in text


@pytest.mark.parametrize("name", ["../up.txt", ".env", ".git/config", "nbflow.toml", "nbflow-runs/x"])
def test_files_come_home_only_to_the_projects_own_part(tmp_path, name):
    project = Project(tmp_path / "project")
    project_sync = ProjectSync(project, new_run(project, project.folder / "job.ipynb", {}))
    with pytest.raises(NbflowError, match="on another machine"):
        project_sync.accept(Push({name: File(b"x", False)}, {}))
    assert not list(tmp_path.iterdir())


def with_credentials(check):
    async def main():
        async with Listener("127.0.0.1") as listener:
            with listener.expect_agent() as (text, connected):
                await check(msgspec.json.decode(text, type=AgentCredentials), connected)

    asyncio.run(main())


async def assert_refused(credentials):
    with closing(await connect_to_driver(credentials)) as caller, pytest.raises(Disconnected, match="connection ended"):
        await caller.receive()


def test_credentials_admit_only_their_holder_and_only_once():
    async def check(credentials, connected):
        assert credentials.host == "127.0.0.1"
        await assert_refused(msgspec.structs.replace(credentials, token="guess"))
        assert not connected.done()
        with closing(await connect_to_driver(credentials)):
            await connected
            await assert_refused(credentials)

    with_credentials(check)


def test_an_agent_talks_only_to_the_driver_whose_certificate_it_has():
    async def check(credentials, connected):
        async with Listener("127.0.0.1") as other:
            with other.expect_agent() as (text, _), pytest.raises(NbflowError, match="CERTIFICATE_VERIFY"):
                port = msgspec.json.decode(text, type=AgentCredentials).port
                await connect_to_driver(msgspec.structs.replace(credentials, port=port))

    with_credentials(check)


def test_the_driver_does_not_answer_without_tls():
    async def check(credentials, connected):
        reader, writer = await asyncio.open_connection(credentials.host, credentials.port)
        hello = msgspec.json.encode({"type": "Arrive", "token": credentials.token, "nbflow": "", "host": ""})
        with closing(writer):
            writer.write(len(hello).to_bytes(4) + hello)
            await reader.read()
        assert not connected.done()

    with_credentials(check)


def test_an_agent_that_falls_silent_counts_as_gone(monkeypatch):
    async def check(credentials, connected):
        with closing(await connect_to_driver(credentials)):
            admitted = await connected
            monkeypatch.setattr(channel, "SILENCE", 0.05)
            with pytest.raises(Disconnected, match="no sign of life"):
                await admitted.channel.receive()

    with_credentials(check)
