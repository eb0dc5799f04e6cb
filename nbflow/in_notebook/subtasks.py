"""Starting other notebooks."""

import os
import sys
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from nbflow.in_notebook import scope
from nbflow.in_notebook.definitions import TaskDefinition
from nbflow.in_notebook.jupyter import Panel, explain_stop, in_kernel
from nbflow.in_notebook.loops import stopping
from nbflow.in_notebook.process.environment import changed_variables
from nbflow.in_notebook.runtime import InteractiveRuntime, driver, runtime
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.bytecode import for_variables
from nbflow.in_notebook.tracking.captures import describe_variables
from nbflow.model.errors import NbflowError, TaskFailed, suggestion
from nbflow.model.masking import MASK
from nbflow.model.protocol import (
    AddFollower,
    AnyCall,
    CancelChildren,
    DescribeCell,
    LastParams,
    NotebookCall,
    StartTask,
)
from nbflow.model.tasks import ANY_FILE, Task, Then, Values
from nbflow.model.times import Duration
from nbflow.model.values import PlainDict, Unstorable, brief, decode, encode, encode_all

NotebookPath = str | os.PathLike[str]


class Outputs(PlainDict):
    """A finished task's outputs."""

    def __init__(self, task: Task) -> None:
        super().__init__({name: decode(value) for name, value in task.outputs.items()})
        self._task = task.name

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{self._task} has no output {name!r}.{suggestion(str(name), self)}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NotebookTask(TaskDefinition):
    path: str

    options = (*TaskDefinition.options, "inputs")

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Parameters may come as one mapping, so that it can be a loop's body."""
        if len(args) > 1 or not all(isinstance(params, Mapping) for params in args):
            raise NbflowError(f"{self.path} takes its parameters by name, as keywords or in one dict.")
        return dict(*args) | kwargs

    def prepared(self) -> NotebookCall:
        return self._call(NotebookCall, runtime().locate(self.path))

    def call(self, params: Values) -> NotebookCall:
        return msgspec.structs.replace(self.prepared(), params=params)

    def run_now(self, arguments: dict[str, Any]) -> Outputs:
        return Outputs(run(self.call(encode_all(arguments, "parameter"))))


def notebook(
    path: NotebookPath, retries: int = 0, timeout: Duration | None = None, env: Any = None, **options: Any
) -> NotebookTask:
    """Returns a notebook as a task: call it with parameters, as keywords or in one dict, to get a dict of its outputs.

        load = nbflow.notebook("load.ipynb", retries=2, timeout="30m")
        load(day="2024-01-31")["rows"]
        nbflow.loop(load, [{"day": day} for day in days], workers=4)

    Args:
        path: Relative to this notebook.
        retries: Further attempts after a failed one.
        timeout: For each attempt: seconds, or text like "30m".
        env: Where it runs: a kernel's name, an interpreter's path, a list of requirements, or an `nbflow.Pod`.
        options: `name`, `retry_delay` and `trigger`, as for `nbflow.task`. With `inputs=["data/orders"]` it
            is skipped while those, its code and its parameters are unchanged.
    """
    task = NotebookTask(name=Path(path).name or ".", path=os.fspath(path))
    return task.override(retries=retries, timeout=timeout, env=env, **options)


def invoke(path: NotebookPath, /, **params: Any) -> Any:
    """Runs the notebook at `path` now, with these parameters, and returns a dict of its outputs.

    The path is relative to this notebook. Raises `nbflow.TaskFailed` if it fails. For retries, see `nbflow.notebook`.

        rows = nbflow.invoke("load.ipynb", day="2024-01-31")["rows"]
    """
    return notebook(path)(params)


def then(path: NotebookPath, /, *names: str, **values: Any) -> None:
    """Runs the notebook at `path` once this one has succeeded. By hand it runs at once, so put it in the last cell.

        nbflow.output(days=days)
        nbflow.then("load.ipynb", "days", region="eu")

    Args:
        path: Relative to this notebook.
        names: This notebook's outputs, or else parameters, to pass under the same names.
        values: Further parameters. The subtask declares each in its cell tagged "parameters".
    """
    if not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise NbflowError(
            'then() takes the names of outputs, like then("subtask.ipynb", "days"). Pass a value as days=days.'
        )
    given = encode_all(values, "parameter")
    if runtime().is_interactive:
        run(notebook(path).call({name: _value_to_pass(name, path) for name in names} | given))
        return
    task_context, changed = driver().task_context, {}
    for name in set(names) & set(task_context.declared) & set(scope.variables()):
        with suppress(Unstorable):
            if (value := encode(scope.variables()[name])) != task_context.params.get(name, ...):
                changed[name] = value
    scope.mark_incomplete("the body calls `then`")
    follower = Then(os.fspath(path), names, given, variables=changed, environment=changed_variables())
    driver().ask(AddFollower(runtime().task_id(), follower))


def preview(path: NotebookPath | None = None) -> None:
    """By hand, sets this notebook's parameters to what a parent last passed it. In a run it does nothing.

    Call it below the parameters cell. `path` names this notebook, for an editor that doesn't tell the kernel.

        nbflow.preview()
    """
    if not isinstance(interactive := runtime(), InteractiveRuntime):
        return
    source = interactive.locate(os.fspath(path or interactive.notebook.path()))
    passed = driver().ask(LastParams(interactive.task_id(), source))
    usable = {name: decode(value) for name, value in passed.items() if not MASK.search(str(value))}
    scope.variables().update(usable)
    lines = [
        f"{name} = {brief(value)}" if name in usable else f"{name} is masked, so it keeps its default"
        for name, value in passed.items()
    ]
    print("From the last parent:", *lines or ["nothing"], sep="\n  ")


def run(call: AnyCall) -> Task:
    """Have the driver run a task, and wait for it to succeed."""
    stopping.raise_if_interrupted()
    parent = runtime().task_id()
    effects.note_read(ANY_FILE)
    around = describe_variables(for_variables(sys._getframe()))
    call = msgspec.structs.replace(call, for_variables=around, params=runtime().expand_default(call.params))
    panel = runtime().cell_panel()
    answer = driver().submit(StartTask(parent, call))
    try:
        if panel:
            _show_until(answer, panel, parent)
        task = msgspec.convert(answer.result(), Task)
    except KeyboardInterrupt as interrupt:
        driver().tell(CancelChildren(parent))
        if panel:
            how = " Run the cell again to go on from there." if isinstance(call, NotebookCall) else ""
            explain_stop(interrupt, f"Stopped {call.name}.{how}")
            _show_until(answer, panel, parent)
        raise
    if task.error:
        raise TaskFailed(task.error.passed_up(task.name))
    return task


def _show_until(answer: Future[Any], panel: Panel, parent: str) -> None:
    while not wait([answer], timeout=0.3).done:
        panel.update(*driver().ask(DescribeCell(parent)))
    panel.finish(*driver().ask(DescribeCell(parent, once=not in_kernel())))


def _value_to_pass(name: str, path: NotebookPath) -> Any:
    """By hand, what `then` passes for a name: this task's output, else its variable."""
    outputs = runtime().outputs
    if name in outputs:
        return outputs[name]
    if name not in scope.variables():
        raise NbflowError(f"There is no output or variable {name!r} to pass to {path}.{suggestion(name, outputs)}")
    return encode_all({name: scope.variables()[name]}, "parameter")[name]
