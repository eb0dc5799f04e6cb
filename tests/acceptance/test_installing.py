"""Installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.workspace import BIN, EXAMPLES, of_kind

CHECKOUT = EXAMPLES.parent


def call(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def checksums(environment):
    """Of nbflow's installed files and metadata, without the installer's notes on where they came from."""
    (record,) = environment.glob("lib/*/site-packages/nbflow-*.dist-info/RECORD")
    return sorted(line for line in record.read_text().splitlines() if ".json," not in line or "dist-info" not in line)


@pytest.mark.timeout(480)  # a new installation compiles its libraries and starts Spark with no class archive
def test_a_git_url_and_a_wheel_install_the_same_files_which_init_and_run(work, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("install")
    copy, environment = scratch / "checkout", scratch / "environment"
    shutil.copytree(CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "nbflow-runs", "__pycache__"))
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *step, cwd=copy)
    call(BIN / "uv", "build", "--quiet", "--wheel", copy)
    (wheel,) = copy.glob("dist/*.whl")
    call(BIN / "uv", "venv", "--quiet", "--python", sys.executable, environment)
    install = (BIN / "uv", "pip", "install", "--quiet", "--python", environment)
    call(*install, f"git+{copy.as_uri()}")
    from_git = checksums(environment)
    call(*install, "--no-deps", "--reinstall", wheel)
    assert checksums(environment) == from_git
    shutil.rmtree(copy)
    # Java gets nbflow's own options, and nowhere to build a class archive for an installation that is used once.
    work.env = {"SPARK_SUBMIT_OPTS": "", "XDG_CACHE_HOME": os.devnull}
    installed = {"program": environment / "bin/nbflow"}
    work.write("lookback.ipynb", "mine")
    work.nbflow("init", **installed)
    work.nbflow("run", "parent.ipynb", **installed)
    assert {item["status"] for item in of_kind(work.show(), "item")} == {"succeeded"}
    assert {path.name for path in EXAMPLES.glob("*.*")} <= {path.name for path in work.folder.iterdir()}
    assert (work / "lookback.ipynb").read_text() == "mine"
    work.nbflow("spark", "stop", **installed)
