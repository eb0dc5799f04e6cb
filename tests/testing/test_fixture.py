"""The `nbflow_project` fixture, in a user's own pytest session."""

import socket

import pytest

USERS_TESTS = """
import pathlib, sys
import pytest

def test_the_plugin_loads_nothing_else():
    assert sorted(name for name in sys.modules if name.startswith("nbflow")) == ["nbflow", "nbflow.testing"]

def test_offline_on_a_copy(nbflow_project, monkeypatch, tmp_path):
    import nbflow
    real = pathlib.Path(__file__).parents[1]
    assert not any(pathlib.Path(name).exists() for name in (".env", "data", "seed.csv", "nbflow-runs"))
    nbflow_project.copy("seed.csv")
    assert pathlib.Path("seed.csv").read_text() == "a"

    with pytest.raises(nbflow.TaskFailed, match="Pass replay="):
        nbflow_project.run("jobs/a.ipynb")
    tree = nbflow_project.run(real / "jobs/a.ipynb", replay="tests/replies")
    assert tree["outputs"] == {"day": "2024-01-31", "region": "eu"} and tree["rows"] > 0
    assert pathlib.Path("data/orders/date=2024-01-31").is_dir()
    assert "a.ipynb succeeded" in nbflow_project.notifications()[-1]

    nbflow_project.params["to"] = str(real / "data/orders")
    with pytest.raises(nbflow.TaskFailed, match="only inside its tmp_path"):
        nbflow_project.run("jobs/a.ipynb", online=True)
    for elsewhere in (f"sqlite:///{real}/shop.db", "postgresql://me:pw@127.0.0.1:{port}/shop"):
        with pytest.raises(nbflow.NbflowError, match="only inside its tmp_path"):
            nbflow.save([{"a": 1}], elsewhere, table="orders")
    with pytest.raises(nbflow.NbflowError, match="only inside its tmp_path"):
        nbflow.save([{"a": 1}], f"{tmp_path}-beside")
    nbflow_project.allow("memory://bucket")
    assert nbflow.save([{"a": 1}], "memory://bucket/orders") == 1
    with pytest.raises(nbflow.NbflowError, match="is not in the project"):
        nbflow_project.run("../other.ipynb")
"""


def test_users_tests_run_offline_and_leave_the_project_and_its_channels_alone(work, tmp_path_factory):
    work.write("jobs/helper.py", "PATH = '/orders'")
    work.notebook(
        "jobs/a.ipynb",
        """
        import helper, nbflow
        day = nbflow.context.ds
        rows = nbflow.Api("demo").rows(helper.PATH, {"date": day}, paginate=nbflow.Cursor("next"))
        nbflow.save(rows, to, partition={"date": day})
        nbflow.output(day=day, region=region)
        """,
        params="to = '../data/orders'; region = ''",
    )
    work.write("nbflow.toml", "")
    work.run("jobs/a.ipynb", "--date", "2024-01-31", "--record", "tests/replies")
    with socket.create_server(("127.0.0.1", 0)) as channel:
        port = channel.getsockname()[1]
        work.write("nbflow.toml", f"[params]\nregion = 'eu'\n[notify]\nurls = ['json://127.0.0.1:{port}']")
        work.write(".env", "API_TOKEN=real")
        work.write("seed.csv", "a")
        work.write("tests/test_job.py", USERS_TESTS.replace("{port}", str(port)))

        def files():
            paths = (path for path in work.folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
            return {path: path.stat().st_mtime_ns for path in paths}

        before = files()
        work.nbflow("-p", "no:cacheprovider", f"--basetemp={tmp_path_factory.mktemp('theirs')}", program="pytest")
        assert files() == before
        channel.setblocking(False)
        with pytest.raises(BlockingIOError):
            channel.accept()
