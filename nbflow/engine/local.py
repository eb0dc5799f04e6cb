"""The default place: this machine."""

import sys
from functools import lru_cache
from pathlib import Path

from nbflow.engine import preload
from nbflow.engine.environments import Environments, Interpreter
from nbflow.engine.functions import run_function, source_text
from nbflow.engine.launcher import Launcher
from nbflow.engine.lean import import_notebook_engine
from nbflow.engine.processes import server_with
from nbflow.engine.warming import server_for
from nbflow.model.jobs import Job, Outcome
from nbflow.model.masking import Secrets
from nbflow.model.protocol import FunctionCall
from nbflow.model.tasks import Kind, Values


class Local:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._environments = Environments(launcher)
        self._server_for = lru_cache(maxsize=64)(server_for)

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
        return await run_function(self._launcher, where, job, secrets)

    async def _notebook(self, job: Job, env: Values, secrets: Secrets) -> Outcome:
        import_notebook_engine()
        from nbflow.engine.kernels import OWN, Spec, find_spec
        from nbflow.engine.notebooks import run_notebook

        assert job.document
        kernel = env.get("kernel") if env else job.document["metadata"].get("kernelspec", {}).get("name")
        spec = find_spec(kernel) if kernel else OWN
        if env and spec.is_ipykernel and not (kernel and spec == OWN):
            python = await self._environments.interpreter(env, Path(job.folder), kernel=True)
            command = spec.command if kernel else Spec.of_python(python.command[0]).command
            spec = Spec(command, tuple((name, text.replace("$", "$$")) for name, text in python.variables.items()))
        return await run_notebook(self._launcher, spec, job, secrets)
