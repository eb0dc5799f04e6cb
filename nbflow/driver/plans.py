"""Turns a call into what will run, with its parameters checked and typed. Nothing has started if this refuses."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace

from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets, is_secret_name
from nbflow.model.protocol import AnyCall, FlowCall, FunctionCall, PackedFunction
from nbflow.model.tasks import Kind, Run
from nbflow.sources.flow_files import read_source
from nbflow.sources.notebooks import Notebook
from nbflow.sources.parameters import Binding, Origin, Parameter, bind, check_names


class TaskPlan(NamedTuple):
    call: AnyCall
    name: str
    binding: Binding
    folder: Path  # where it runs
    code: str
    docs: str
    path: Path | None = None  # the file that it runs
    notebook: Notebook | None = None
    declared: Mapping[str, Parameter] = {}


def plan_task(call: AnyCall, folder: Path, *, run: Run, secrets: Secrets, named: bool = False) -> TaskPlan:
    """A task that is `named` on the command line takes the run's parameters; any task takes the project's."""
    if call.kind != Kind.NOTEBOOK:
        return _of_code(_in_run_env(call, run), folder, secrets)
    path = (folder / call.target).resolve()
    source = read_source(path)
    check_names(path.name, source.parameters, call.params)
    if not isinstance(source, Notebook) or source.language == "python" or (named and "kernel" in run.env):
        call = _in_run_env(call, run)
    declared = source.parameters or {}
    binding = bind(path.name, declared, _offers(call, run, named), moment=run.moment, secrets=secrets)
    name = call.name or path.name
    plan = TaskPlan(
        call, name, binding, folder=path.parent, code=source.code, docs=source.docs, path=path, declared=declared
    )
    if isinstance(source, Notebook):
        if run.only and named:
            raise NbflowError(f"--only picks a task of a flow, and {path.name} is a notebook.")
        return plan._replace(notebook=source)
    missing = [key for key, default in source.defaults.items() if default is None and key not in binding.values]
    if missing and call.target not in run.chain:  # there, the notebook before it may still give them
        raise NbflowError(f"{path.name} needs a value for {missing[0]!r}, which has no default: -p {missing[0]} VALUE")
    call = replace(FlowCall(**asdict(call)), target=source.name, name=name, source=source.text, docs=source.docs)
    return plan._replace(call=call)


def _in_run_env(call: AnyCall, run: Run) -> AnyCall:
    return replace(call, env=run.env) if run.env and not call.env else call


def _of_code(call: AnyCall, folder: Path, secrets: Secrets) -> TaskPlan:
    """A function or command gets its arguments exactly as they were passed."""
    hidden = frozenset(
        name
        for name, value in call.params.items()
        if name in call.secret or (is_secret_name(name) and not isinstance(value, int))
    )
    function = call.function if isinstance(call, FunctionCall) else PackedFunction()
    for name, value in (*call.params.items(), *function.captured.items()):
        secrets.find(name, value, name in hidden)
    binding = Binding(call.params, dict.fromkeys(call.params, str(Origin.CALLER)), call.params, secret=hidden)
    return TaskPlan(call, call.name, binding, folder=folder, code=function.version, docs=call.docs)


def project_params(run: Run) -> dict[str, tuple[Any, str]]:
    """The values of `[params]`, which any task that declares them takes, each with its origin."""
    return {name: (value, Origin.PROJECT) for name, value in run.params.items() if run.origins[name] == Origin.PROJECT}


def _offers(call: AnyCall, run: Run, named: bool) -> dict[str, tuple[Any, str]]:
    given = {name: (value, run.origins[name]) for name, value in run.params.items()}
    offers = project_params(run) | {name: (value, Origin.CALLER) for name, value in call.params.items()}
    return offers | {name: offer for name, offer in given.items() if named and offer[1] != Origin.PROJECT}
