"""The interpreter that `env=` stands for: someone else's, or one built from requirements and cached."""

import asyncio
import fcntl
import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nbflow.engine.launcher import Launcher
from nbflow.engine.processes import Entry, spawn
from nbflow.model.errors import NbflowError, last_line
from nbflow.model.keys import digest
from nbflow.model.tasks import Values
from nbflow.project.folder import read_text

FOLDER_VARIABLE = "NBFLOW_ENV_DIR"

_CLIENT_NEEDS = {"cloudpickle": "cloudpickle>=3", "msgspec": "msgspec>=0.21", "zstandard": "zstandard>=0.23"}
_PROBE = f"""
import importlib.util, json, sys, sysconfig
lacks = [name for name in {list(_CLIENT_NEEDS)} if not importlib.util.find_spec(name)]
print(json.dumps([sys.version_info[:2], sysconfig.get_config_var("SOABI"), sys.executable, lacks]))
"""


class Interpreter(NamedTuple):
    command: tuple[str, ...]
    variables: dict[str, str]


class Environments:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._found: dict[str, Interpreter] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def interpreter(self, env: Values, folder: Path, kernel: bool) -> Interpreter:
        """Returns an interpreter that can import this nbflow. With `kernel`, a built environment gets ipykernel."""
        key = digest(env, str(folder), kernel)
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._found:
                self._found[key] = await self._with_nbflow(await self._locate(env, folder, kernel), folder)
        return self._found[key]

    async def _locate(self, env: Values, folder: Path, kernel: bool) -> Interpreter:
        if "kernel" in env:
            return _of_kernel(env["kernel"])
        is_built = "requirements" in env or "requirements_file" in env
        home = await self._built(env, folder, kernel) if is_built else env.get("python", sys.executable)
        python = _python_at(home, folder)
        return Interpreter((python,), {"PATH": os.pathsep.join([str(Path(python).parent), *os.get_exec_path()])})

    async def _built(self, env: Values, folder: Path, kernel: bool) -> Path:
        python = env.get("python", sys.executable)
        if os.sep in python:  # otherwise it is a version, which uv finds
            python = _python_at(python, folder)
        wanted = sorted(env.get("requirements", ()))
        file = folder / env["requirements_file"] if "requirements_file" in env else None
        local = [folder / name for name in wanted if os.sep in name or name.endswith((".whl", ".tar.gz"))]
        stamps = [(str(path), path.stat().st_mtime_ns) for path in local if os.path.exists(path)]  # noqa: PTH110
        key = digest(python, sys.version, wanted, file and [str(file), read_text(file)], stamps, kernel)

        async def build(home: Path) -> None:
            await self._uv(folder, "venv", f"--python={python}", str(home))
            listed = [f"--requirements={file}"] if file else []
            needs = [*wanted, *_CLIENT_NEEDS.values(), *(["ipykernel"] if kernel else [])]
            await self._uv(folder, "pip", "install", "--compile-bytecode", f"--python={home}", *listed, "--", *needs)

        return await _cached_folder(key, build)

    async def _with_nbflow(self, found: Interpreter, folder: Path) -> Interpreter:
        """Puts nbflow on the interpreter's path, with the dependencies that it lacks and no other package."""
        title = found.command[0]
        output = await self._output(
            [*found.command, "-c", _PROBE], folder, found.variables, problem=f"{title} is not a working Python"
        )
        try:
            version, abi, executable, missing = json.loads(last_line(output))
        except ValueError:
            raise NbflowError(f"{title} is not a Python interpreter.") from None
        if version < [3, 11]:
            raise NbflowError(f"{title} is Python {version[0]}.{version[1]}, and tasks need 3.11 or newer.")
        same_abi = abi == sysconfig.get_config_var("SOABI")
        linked = ["nbflow", *missing] if same_abi else ["nbflow"]
        packages = [Path(str(spec.origin)).parent for name in linked if (spec := find_spec(name))]

        async def build(home: Path) -> None:
            home.mkdir()
            if missing and not same_abi:
                needs = [_CLIENT_NEEDS[name] for name in missing]
                await self._uv(folder, "pip", "install", f"--python={executable}", f"--target={home}", *needs)
            for package in packages:
                (home / package.name).symlink_to(package)

        extra_path = await _cached_folder(digest(abi, missing, list(map(str, packages))), build)
        path = found.variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        path = f"{extra_path}{os.pathsep}{path}" if path else str(extra_path)
        return Interpreter(found.command, found.variables | {"PYTHONPATH": path})

    async def _uv(self, folder: Path, *arguments: str) -> None:
        from uv import find_uv_bin

        command = [find_uv_bin(), "--quiet", "--color=never", *arguments]
        await self._output(command, folder, {}, problem="Its environment could not be built")

    async def _output(self, command: Sequence[str], folder: Path, variables: Mapping[str, str], *, problem: str) -> str:
        """Runs a command, and returns what it printed. If it fails, the error starts with `problem`."""
        entry = Entry.of_program(command)
        async with spawn(self._launcher, entry, folder=folder, variables=variables, changes={}) as run:
            await asyncio.wait([run.ended])
            output = run.output.read_text(errors="replace")
            if run.ended.result():
                raise NbflowError(f"{problem}: {' '.join(output.split())[-1500:] or f'it {run.describe_exit()}.'}")
        return output


async def _cached_folder(key: str, build: Callable[[Path], Awaitable[None]]) -> Path:
    """Returns a cached folder. Of the runs that want it at once, one builds it. A half-built one is never used."""
    from platformdirs import user_cache_path

    cache = Path(os.environ.get(FOLDER_VARIABLE) or user_cache_path("nbflow") / "environments").absolute()
    cache.mkdir(parents=True, exist_ok=True)
    home, ready = cache / key, cache / key / ".ready"
    with (cache / f"{key}.lock").open("w") as lock:
        while not ready.exists():
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await asyncio.sleep(0.1)
                continue
            if not ready.exists():
                await asyncio.to_thread(shutil.rmtree, home, ignore_errors=True)
                await build(home)
                ready.touch()
    return home


def _python_at(name: str | Path, folder: Path) -> str:
    """Returns the interpreter's path. Links stay unresolved: a virtual environment's python is a link out of it."""
    path = folder / Path(name).expanduser()
    path = path / "bin" / "python" if path.is_dir() else path
    if not os.access(path, os.X_OK):
        raise NbflowError(f"There is no Python interpreter at {path}.")
    return str(path)


def _of_kernel(name: str) -> Interpreter:
    from nbflow.engine import kernels

    try:
        spec = kernels.find_spec(name)
    except NbflowError as error:
        if name.startswith("python") and (program := shutil.which(name)):
            return Interpreter((program,), {})
        raise NbflowError(f'{error} For a requirement, write a list: env=["{name}"].') from None
    if "-m" not in spec.command:
        raise NbflowError(f"The kernel {name!r} is not a Python kernel, so it can't run a function.")
    return Interpreter(spec.command[: spec.command.index("-m")], spec.expanded(os.environ))
