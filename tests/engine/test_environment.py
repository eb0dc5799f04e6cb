"""Changes to os.environ and sys.path reach the imports and the subtasks that come after them."""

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
