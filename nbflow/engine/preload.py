"""Chooses the fork server for a task, and the modules that it imports before it forks."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nbflow.compat.versions import is_tested
from nbflow.in_notebook.process.environment import Changes

FORKS = sys.platform == "linux"
"""Elsewhere, system libraries are not safe in a forked child, and kernels start as programs."""

FORKS_KERNELS = FORKS and is_tested("ipykernel") and is_tested("IPython")
"""Beside other versions, each notebook gets a stock kernel."""

KERNEL = "nbflow.in_notebook.process.kernel_main:prepare"
TASK_MAIN = "nbflow.in_notebook.process.task_main"
SPARK_WITHOUT_PANDAS = "nbflow.compat.pyspark_imports:import_connect_without_pandas"
IF_REPEATED = "?"
"""Marks a module that a server imports only once a second task names it, or with two marks a third."""

# Only libraries that are known to be safe to import before a fork.
_BY_IMPORT = {
    "numpy": ("numpy", "numpy.random"),
    "pandas": ("pandas",),
    "pyarrow": ("pyarrow", "pyarrow.parquet"),
    "requests": ("requests",),
    "scrapbook": ("scrapbook",),
    "papermill": ("papermill",),
    "sqlalchemy": ("sqlalchemy",),
    "nbflow": tuple(f"nbflow.in_notebook.{name}" for name in ("outputs", "subtasks", "loops.loop", "context")),
}
_BY_NAME = {
    "Api": "nbflow.in_notebook.http",
    "save": "nbflow.in_notebook.saving.saver",
    "missing": "nbflow.in_notebook.reading.missing",
    "latest": "nbflow.in_notebook.reading.latest",
    "load": "pandas",
    "dates": "nbflow.in_notebook.dates",
    "sql": "nbflow.in_notebook.spark",
    "spark": "nbflow.in_notebook.spark",
}

_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*|(?:[\w., \t*]|\\\n)+)", re.MULTILINE
)
_CHANGES_IMPORTS = re.compile(
    r"\benvironb?\b(?!\.get\(|\[[^\]\n]*\](?!\s*[+|]?=(?!=)))|del\s+[\w.]*environ|putenv|unsetenv|dotenv|addsitedir"
    r"|sys\.(?:path|modules|meta_path)\b|from sys import|import sys as|monkey_?\.?patch"
    r"|\b(?:exec|import_module|__import__|run_path|run_module|exec_module|read_env)\("
    r"|^\s*[%!]\s*(?:env|set_env|run|load_ext|pip|uv|conda|mamba)\b|pip.{1,4}install",
    re.MULTILINE,
)
_SPARK_NEEDS_PANDAS = re.compile(r"[pP]andas|createDataFrame|udt?f\b|\.plot\b")
_READ_AT_START = re.compile(r"(?:PYTHON|LD_|MALLOC_|GLIBC_|LC_|LANG|IPYTHON|JUPYTER|OPENSSL_).*|HOME")
"""Variables that the loader, Python or IPython has read before any fork."""


class Preload(NamedTuple):
    server: str
    modules: tuple[str, ...]

    def in_advance(self, *, is_first: bool) -> "Preload":
        """What to import before any task has asked. The first task would have to wait for all of it."""
        names = self.modules if is_first else (name.removeprefix(IF_REPEATED) for name in self.modules)
        return Preload(self.server, tuple(name for name in names if not name.startswith(IF_REPEATED)))


def uses(name: str, code: str) -> bool:
    """Whether the code seems to use `nbflow.<name>`."""
    owners = "|".join(["nbflow", *re.findall(r"import nbflow as (\w+)", code)])
    return bool(re.search(rf"\b(?:{owners})\.{name}\b|from nbflow import (?:\([^)]*|.*)\b{name}\b", code))


def uses_spark(code: str) -> bool:
    return uses("sql", code) or uses("spark", code)


def can_fork(changes: Changes) -> bool:
    """Whether a forked process would honour these changes to its environment."""
    return FORKS and not any(map(_READ_AT_START.fullmatch, changes))


def choose(code: str, folder: Path) -> Preload:
    """Picks a notebook's server. One that changes what an import would do gets a bare one, with nothing imported."""
    imported = {name.partition(".")[0] for name in _imported(code)}
    shadows = any(_module_file(folder / name) for name in imported & _BY_IMPORT.keys() - {"nbflow"})
    if shadows or any(map(_CHANGES_IMPORTS.search, _user_sources(code, folder))):
        return Preload("bare", (KERNEL,))
    modules = [KERNEL, *(module for name in sorted(imported) for module in _BY_IMPORT.get(name, ()))]
    modules += [module for name, module in _BY_NAME.items() if uses(name, code)]
    if uses("save", code):  # the first task can import it while it waits for its API
        modules.append(f"{IF_REPEATED if uses('Api', code) else ''}nbflow.in_notebook.saving.steps")
    if uses_spark(code):
        from nbflow.spark_server import CLIENT_MODULES

        # Spark's client needs pandas for few of its methods. A parent and its subtask may well do without.
        modules.append("pandas" if _SPARK_NEEDS_PANDAS.search(code) else f"{IF_REPEATED * 2}pandas")
        modules += [SPARK_WITHOUT_PANDAS, *CLIENT_MODULES]
    return Preload("warm", tuple(modules))


def choose_for_function(code: str, folder: Path) -> Preload:
    """Functions get servers of their own, because one that has built an IPython shell is slower to fork."""
    server, modules = choose(code, folder)
    return Preload(f"{server}-functions", (TASK_MAIN, *(name for name in modules if name != KERNEL)))


def _imported(code: str) -> set[str]:
    """The dotted names in the code's import statements. A relative one starts with its dots."""
    found = set()
    for package, listed in _IMPORT.findall(code):
        names = re.findall(r"[\w.]+", re.sub(r"#.*|\bas\s+\w+", "", listed))
        if package:
            prefix = package if package.endswith(".") else f"{package}."
            names = [package, *(prefix + name for name in names)]
        found.update(names)
    return found


def _user_sources(code: str, folder: Path) -> Iterator[str]:
    """The code, and the source of each of the user's modules that it imports, at any depth."""
    sources, seen = [(code, folder)], set()
    for text, package in sources:  # grows
        yield text
        for name in _imported(text):
            for file in _files_run_by(name, package, folder):
                if file not in seen:
                    seen.add(file)
                    sources.append((file.read_text(errors="replace"), file.parent))


def _files_run_by(name: str, package: Path, folder: Path) -> Iterator[Path]:
    """The user's files that importing `name` runs, from code that lies in `package`."""
    parts = name.lstrip(".").split(".")
    if dots := len(name) - len(name.lstrip(".")):
        roots = [package.joinpath(*[".."] * (dots - 1)).resolve()]
    else:
        roots = [] if parts[0] == "nbflow" else [folder, *_user_roots(parts[0])]
    for path in roots:
        for part in filter(None, parts):
            path /= part
            if file := _module_file(path):
                yield file


def _module_file(path: Path) -> Path | None:
    candidates = (f"{path}/__init__.py", f"{path}.py")
    return next((Path(file) for file in candidates if os.access(file, os.R_OK) and Path(file).is_file()), None)


@cache
def _user_roots(module: str) -> list[Path]:
    """Where PYTHONPATH or an editable install has this top-level module; nothing for an installed library."""
    if not module or module in sys.stdlib_module_names:
        return []
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if place and not re.search("(site|dist)-packages", place)]
