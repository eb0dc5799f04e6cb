"""The notebooks that follow a task, by `then` or `--then`, and the values that are passed on to them."""

from collections.abc import Iterator, Mapping

from nbflow.driver.node import AttemptNode
from nbflow.driver.plans import TaskPlan, plan_task
from nbflow.driver.run_state import RunState
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.protocol import NotebookCall
from nbflow.model.tasks import Then, Values
from nbflow.sources.flow_files import FlowFile, read_source
from nbflow.sources.notebooks import Notebook


def plan_followers(
    state: RunState, node: AttemptNode, chain: tuple[str, ...]
) -> Iterator[tuple[TaskPlan, tuple[str, ...]]]:
    """Plans what `then` named, in order, and then the next notebook of `--then`, with the rest of its chain."""
    task = node.step
    for then in task.then or ():
        params = passed_by(then, task.name, task.outputs, params=node.params)
        call = NotebookCall(then.path, params, variables=then.environment)
        yield plan_task(call, node.folder, run=state.run, secrets=state.tree.secrets), ()
    if chain:
        path = state.project.folder / chain[0]
        params = passed_on(task.name, task.outputs, read_source(path), renames=state.run.renames)
        call = NotebookCall(str(path), params)
        yield plan_task(call, node.folder, run=state.run, secrets=state.tree.secrets, named=True), chain[1:]


def passed_by(then: Then, parent: str, outputs: Values, params: Values) -> Values:
    """The values that `then` hands on: its names among the outputs, else the parameters."""
    available = params | then.variables | outputs
    for name in then.names:
        if name not in available:
            raise NbflowError(
                f"{parent} has no output or parameter {name!r} to pass to {then.path}.{suggestion(name, available)}"
            )
    return {name: available[name] for name in then.names} | then.values


def check_early_exit(notebook: Notebook, cell: int, followers: list[Then], available: Values) -> None:
    """Refuses a `sys.exit(0)` that cut off a `then`, which must not pass for a finished job."""
    for call in notebook.subtasks:
        if call.function == "then" and call.cell >= cell and call.path not in (then.path for then in followers):
            missing = ", ".join(repr(name) for name in call.names if name not in available)
            detail = f", with no output {missing}" if missing else ""
            raise NbflowError(
                f"sys.exit() in cell {cell} ended it before it handed over to {call.path}{detail}."
                " To stop on purpose, call nbflow.exit()."
            )


def passed_on(parent: str, outputs: Values, notebook: Notebook | FlowFile, renames: Mapping[str, str]) -> Values:
    """The outputs that `--then` hands on: those that the next notebook declares."""
    declared, title = notebook.parameters or {}, notebook.path.name
    sources = {name: renames.get(name, name) for name in declared}
    for name, source in sources.items():
        if name in renames and source not in outputs:
            raise NbflowError(f"{parent} has no output {source!r} to pass as {name!r}.{suggestion(source, outputs)}")
    passed = {name: outputs[source] for name, source in sources.items() if source in outputs}
    if not passed:
        raise NbflowError(
            f"No output of {parent} ({', '.join(outputs) or 'it has none'}) is a parameter of {title}"
            f" ({', '.join(declared) or 'it has none'}), so that was not run. --pass PARAM=OUTPUT connects two names."
        )
    return passed
