import json
import subprocess
import sys

import pytest

from tests.in_notebook.flows.trees import named


@pytest.fixture(autouse=True)
def private_cache(work):
    work.env["NBFLOW_ENV_DIR"] = str(work / "cache")


def test_tasks_get_conflicting_versions_of_one_package(work, run_flow):
    work.notebook("n.ipynb", "import nbflow, six\nnbflow.output(version=six.__version__, ds=nbflow.context.ds)")
    work.write("old.txt", "six==1.15.0\n")
    text = """
        def version(n):
            import importlib.util, six
            assert not importlib.util.find_spec("pandas") and nbflow.context.ds
            return six.__version__
        @flow
        def f():
            return [task(version, env="old.txt")(0), task(version, env=["six==1.16.0"]).map([1, 2]),
                    notebook("n.ipynb", env=["six==1.14.0"])()["version"]]
    """
    assert run_flow(text)["outputs"]["result"] == ["1.15.0", ["1.16.0", "1.16.0"], "1.14.0"]
    built = {path: path.stat().st_mtime_ns for path in (work / "cache").glob("*/pyvenv.cfg")}
    run_flow(text)
    assert len(built) == 3
    assert built == {path: path.stat().st_mtime_ns for path in (work / "cache").glob("*/pyvenv.cfg")}


def test_another_interpreter_or_a_named_kernel_runs_the_task(work, run_flow):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", work / "bare"], check=True)
    for name, python in (("bare", str(work / "bare/bin/python")), ("marked", sys.executable)):
        spec = {"argv": [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"], "env": {"MARK": name}}
        work.write(f"kernels/{name}/kernel.json", json.dumps(spec | {"display_name": name, "language": "python"}))
    work.env["JUPYTER_PATH"] = str(work.folder)
    work.notebook("n.ipynb", "import nbflow, os\nnbflow.output(mark=os.environ['MARK'])")
    tree = run_flow("""
        def where(files="shadowing nothing"):
            import sys
            return [Path(sys.prefix).name, os.environ.get("MARK")]
        @flow
        def f():
            return [task(where, env="./bare")(files=1), task(where, env="bare")(),
                    notebook("n.ipynb", env="marked")()["mark"]]
    """)
    assert tree["outputs"]["result"] == [["bare", None], ["bare", "bare"], "marked"]


def test_a_function_is_compiled_anew_for_another_version_of_python(work):
    work.write(
        "send.py",
        """
        import sys
        from nbflow.in_notebook.flows import packing
        def outer(factor):
            def scaled(xs): return [(lambda x: x * factor)(x) for x in xs]
            return scaled
        payload = packing.pack(outer(3)).payload
        sys.implementation.cache_tag, packing.marshal = "another", None
        print(packing.unpack(payload, None)([1, 2]))
    """,
    )
    assert work.nbflow("send.py", program="python").stdout == "[3, 6]\n"


def test_an_environment_that_cannot_be_had_points_at_the_line(run_flow):
    tree = run_flow(
        """
        @flow
        def f():
            task(lambda: 1, name="clash", env=["six==1.15.0", "six==1.16.0"])()
            task(lambda: 1, name="path", env="/no/python")()
            task(lambda: 1, name="kernel", env="nokernel")()
    """,
        status=1,
    )
    errors = {name: task["error"] for name, task in named(tree).items()}
    assert (
        errors["clash"].startswith("f.py, line 4: Its environment could not be built:")
        and "six==1.15.0" in errors["clash"]
    )
    assert errors["path"] == "f.py, line 5: There is no Python interpreter at /no/python."
    assert errors["kernel"].startswith("f.py, line 6: This machine has no Jupyter kernel 'nokernel'")
