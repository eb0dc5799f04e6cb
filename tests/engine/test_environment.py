"""Changes to os.environ and sys.path reach the imports and the subtasks that come after them."""

import sys

import pytest

from nbflow.engine.preload import choose
from nbflow.engine.processes import task_environment

CHANGE = "import sys; sys.path.insert(0, 'vendor')"


@pytest.mark.parametrize(
    ("code", "modules"),
    [
        ("import lib.settings", {"lib/settings.py": CHANGE}),
        ("from lib import (  # ours\n    other,\n    settings as s,\n)", {"lib/settings.py": CHANGE}),
        ("import json; import lib", {"lib/__init__.py": "from . import a", "lib/a.py": CHANGE}),
        ("from lib.a.b import x", {"lib/a/b.py": "from ..c import *", "lib/c.py": "from os import environ as e"}),
        ("if True: import a", {"a.py": "import b", "b.py": "import a, os\nos.environ['PATH'] += ':bin'"}),
        ("import a", {"a.py": "import os\ndel os.environ['PROXY']"}),
        ("import importlib\nimportlib.import_module('a')", {"a.py": CHANGE}),
    ],
)
def test_change_in_any_imported_module_means_a_bare_kernel(work, code, modules):
    for name, text in modules.items():
        work.write(name, text)
    assert choose(code, work.folder).server == "bare"


def test_module_on_the_python_path_counts_as_the_users(work, monkeypatch):
    work.write("src/company_settings.py", CHANGE)
    monkeypatch.syspath_prepend(work / "src")
    assert choose("import company_settings", work.folder).server == "bare"


def test_modules_that_only_read_the_environment_keep_the_warm_kernel(work):
    work.write("lib/settings.py", "import os\nA, B = os.environ['A'], os.environ.get('B')\nos.environ['C'] == 1")
    work.write("lib/unused.py", CHANGE)
    assert "pandas" in choose("import lib.settings, pandas, nbflow", work.folder).modules


def test_notebook_imports_what_its_settings_module_put_on_the_path(work):
    work.write("vendor/requests.py", "mine = True")
    work.write("lib/settings.py", CHANGE)
    work.notebook("a.ipynb", "import lib.settings", "import nbflow, requests; nbflow.output(mine=requests.mine)")
    assert work.run("a.ipynb")["outputs"] == {"mine": True}


def test_interpreter_keeps_its_folder_before_the_callers_path(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    own, changes = {"PATH": "/venv/bin:/usr/bin", "PYTHONPATH": "/bridge"}, {"PATH": "/mine", "PYTHONPATH": "/src"}
    environment = task_environment(own, changes)
    assert (environment["PATH"], environment["PYTHONPATH"]) == ("/venv/bin:/mine", "/bridge:/src")


SHOW = """
import nbflow, os, sys
nbflow.output(url=os.environ.get("DB_URL"), gone=os.environ.get("GONE"), optimized=sys.flags.optimize)
"""


@pytest.mark.parametrize("driven", [True, False], ids=["run", "script"])
def test_each_subtask_gets_the_environment_of_its_call(work, driven):
    work.env = {"GONE": "here"}
    work.notebook("show.ipynb", SHOW)
    work.notebook("middle.ipynb", "import nbflow; nbflow.output(**nbflow.invoke('show.ipynb'))")
    code = f"""
        import os
        os.environ["DB_URL"] = "one"
        import nbflow
        assert nbflow.invoke("show.ipynb") == dict(url="one", gone="here", optimized=0)
        os.environ["DB_URL"] = "two"
        del os.environ["GONE"]
        expected = dict(url="two", gone=None, optimized=0)
        assert nbflow.invoke("show.ipynb") == nbflow.invoke("middle.ipynb") == expected
        assert nbflow.notebook("middle.ipynb", env={sys.executable!r})() == expected
        assert nbflow.shell("echo $DB_URL ${{GONE-gone}}")() == "two gone"

        @nbflow.task
        def read():
            return [os.environ["DB_URL"], os.environ.get("GONE")]

        assert read() == ["two", None]
        os.environ["PYTHONOPTIMIZE"] = "1"
        assert nbflow.invoke("show.ipynb")["optimized"] == 1
        """
    if driven:
        work.run(work.notebook("a.ipynb", code))
    else:
        work.nbflow(work.write("script.py", code), program="python")


def test_libraries_that_read_the_environment_on_import_see_the_callers_change(work):
    work.notebook("sub.ipynb", "import nbflow, pyarrow; nbflow.output(pool=pyarrow.default_memory_pool().backend_name)")
    work.notebook(
        "a.ipynb",
        """
        import nbflow, os
        assert nbflow.invoke("sub.ipynb")["pool"] != "system"
        os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
        assert [nbflow.invoke("sub.ipynb")["pool"] for _ in range(3)] == ["system"] * 3
        """,
    )
    work.run("a.ipynb")


@pytest.mark.parametrize("env", [None, sys.executable], ids=["forked", "stock"])
def test_kernel_that_changes_nothing_reports_no_changes(work, env):
    code = "import nbflow, pandas\nfrom nbflow.in_notebook.process.environment import changed_variables"
    work.notebook("sub.ipynb", code, "nbflow.output(changes=changed_variables())")
    work.notebook("a.ipynb", f"import nbflow; nbflow.notebook('sub.ipynb', env={env!r})()")
    assert work.run("a.ipynb")["children"][0]["outputs"] == {"changes": {}}
