"""The default executor, which runs tasks on this machine."""

import sys
from functools import cache, lru_cache
from pathlib import Path

from nbflow.compat.papermill import papermill_without_io
from nbflow.engine import preload
from nbflow.engine.environments import Environments, Interpreter
from nbflow.engine.functions import run_function, source_text
from nbflow.engine.launcher import Launcher
from nbflow.engine.processes import server_with
from nbflow.model.jobs import Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.model.protocol import FunctionCall
from nbflow.model.tasks import Kind, Values


@cache
def import_notebook_engine() -> None:
    """Imports the code that runs notebooks. It is slow to import, and a run of functions never needs it."""
    with papermill_without_io():
        import nbflow.engine.notebooks  # noqa: F401


class LocalExecutor:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._environments = Environments(launcher)
        self._server_for = lru_cache(maxsize=64)(preload.choose_for_function)

    async def run(self, job: Job, secrets: Secrets) -> Outcome:
        call, env = job.call, {key: value for key, value in job.call.env.items() if key != "pod"}
        if call.kind == Kind.NOTEBOOK:
            return await self._notebook(job, env, secrets)
        where: Interpreter | preload.Preload = Interpreter((sys.executable,), {})
        if env:
            where = await self._environments.interpreter(env, Path(job.folder), kernel=False)
        elif preload.can_fork(call.variables):
            imports = call.function.imports if isinstance(call, FunctionCall) else ""
            usual = self._server_for(imports or source_text(call), Path(job.folder))
            where = server_with(self._launcher, usual, call.variables)
        return await run_function(job, secrets, launcher=self._launcher, where=where)

    async def _notebook(self, job: Job, env: Values, secrets: Secrets) -> Outcome:
        import_notebook_engine()
        from nbflow.engine.kernels import OWN_SPEC, Spec, find_spec
        from nbflow.engine.notebooks import run_notebook

        assert job.document
        kernel = env.get("kernel") if env else job.document["metadata"].get("kernelspec", {}).get("name")
        spec = find_spec(kernel) if kernel else OWN_SPEC
        if env and spec.is_ipykernel and not (kernel and spec == OWN_SPEC):
            python = await self._environments.interpreter(env, Path(job.folder), kernel=True)
            command = spec.command if kernel else Spec.of_python(python.command[0]).command
            spec = Spec(command, tuple((name, text.replace("$", "$$")) for name, text in python.variables.items()))
        return await run_notebook(job, secrets, launcher=self._launcher, spec=spec)
