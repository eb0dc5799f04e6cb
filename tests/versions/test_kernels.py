"""Kernels other than nbflow's forked one."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from nbflow.compat import versions
from tests.workspace import of_kind

IS_STOCK = "type(get_ipython().kernel).__module__ == 'ipykernel.ipkernel'"


def pose_as_newer(work, *libraries):
    """Puts the installed libraries on the path again, with the metadata of a release that nobody has tested."""
    for library in libraries:
        work.write(f"newer/{library.lower()}-99.0.dist-info/METADATA", f"Name: {library}\nVersion: 99.0\n")
        (work / "newer" / library).symlink_to(Path(versions.find_spec(library).origin).parent)
    work.env["PYTHONPATH"] = str(work / "newer")


def test_the_development_environment_has_the_fast_paths():
    """If a new release fails this, run the tests with its version in `TESTED`."""
    assert [library for library in versions.TESTED if not versions.is_tested(library)] == []


def test_untested_versions_get_a_stock_kernel_and_a_classic_session(work):
    pose_as_newer(work, "ipykernel", "papermill", "pyspark")
    work.write("nbflow.toml", '[spark]\nmaster = "local[1]"\nconf."spark.driver.memory" = "600m"')
    work.notebook(
        "a.ipynb",
        f"import nbflow; nbflow.output(stock={IS_STOCK}, rows=nbflow.save(nbflow.sql('select ${{n}} as n'), 'data'))",
        "nbflow.output(memory=nbflow.spark().sparkContext.getConf().get('spark.driver.memory'))",
        params="n = 1",
    )
    assert work.run("a.ipynb")["outputs"] == {"stock": True, "rows": 1, "memory": "600m"}


@pytest.mark.parametrize(
    ("program", "expected"), [("python3.99", "other"), ("{prefix}/bin/python", "own"), ("python3", "own")]
)
def test_a_kernelspecs_command_picks_the_interpreter(work, program, expected):
    work.write("bin/python3.99", f'#!/bin/sh\nWHO=other exec {sys.executable} "$@"').chmod(0o755)
    spec = {"argv": [program, "-m", "ipykernel_launcher", "-f", "{connection_file}"], "language": "python"}
    work.write("jupyter/kernels/mine/kernel.json", json.dumps(spec))
    work.env = {"JUPYTER_PATH": str(work / "jupyter"), "PATH": f"{work / 'bin'}:/usr/bin:/bin", "WHO": "own"}
    work.notebook(
        "a.ipynb", f"import nbflow, os; nbflow.output(who=os.environ['WHO'], stock={IS_STOCK})", kernel="mine"
    )
    assert work.run("a.ipynb")["outputs"] == {"who": expected, "stock": expected == "other"}


def test_an_r_notebook_takes_parameters_and_may_be_busy_for_long(work):
    spec = {"argv": [shutil.which("R"), "--slave", "-e", "IRkernel::main()", "--args", "{connection_file}"]}
    work.write("jupyter/kernels/ir/kernel.json", json.dumps(spec | {"language": "R"}))
    work.env = {"JUPYTER_PATH": str(work / "jupyter"), "LC_ALL": "C.UTF-8"}
    cells = ["Sys.sleep(5)", 'writeLines(c(place, n + 1), "seen")', 'stop("no more")']
    path = work.notebook("r.ipynb", *cells, params='place <- "here"\nn <- 1', kernel="ir")
    path.write_text(path.read_text().replace('"language": "python"', '"language": "R"'))
    place = 'Zürich "😀" \\n'
    # With so little patience, five seconds without a heartbeat are as good as a minute.
    work.patch = "from nbflow.engine import kernels; kernels.SILENCE = 1"
    work.run("r.ipynb", "-p", "place", place, "-p", "n", 41, status=1)
    assert (work / "seen").read_text().splitlines() == [place, "42"]
    [notebook] = of_kind(work.show(), "notebook")
    assert notebook["cell"] == 4 and "no more" in notebook["error"]
