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
from nbflow.in_notebook.jupyter import Panel, notebook_path
from nbflow.in_notebook.process.environment import changed_variables
from nbflow.in_notebook.runtime import driver, runtime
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
from nbflow.model.values import Unstorable, brief, decode, encode, encode_all

NotebookPath = str | os.PathLike[str]


class Outputs(dict[str, Any]):
    """A finished task's outputs."""

    def __init__(self, task: Task) -> None:
        super().__init__({name: decode(value) for name, value in task.outputs.items()})
        self._task = task.name

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{self._task} has no output {name!r}.{suggestion(str(name), self)}")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NotebookTask(TaskDefinition):
    path: str

    options = (*TaskDefinition.options, "inputs")  # type: ignore[assignment]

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
    """A notebook as a task: call it with parameters, and get its outputs. It takes the other options of `@task` too.

    With `inputs=["data/orders", (url, "table")]` it is skipped while those, its code and its parameters are unchanged.
    """
    task = NotebookTask(name=Path(path).name or ".", path=os.fspath(path))
    return task.override(retries=retries, timeout=timeout, env=env, **options)


def invoke(path: NotebookPath, /, **params: Any) -> Any:
    """Run a subtask now, and return its outputs."""
    return notebook(path)(params)


def then(path: NotebookPath, /, *names: str, **values: Any) -> None:
    """Once this notebook has succeeded, run a subtask with the named outputs (else parameters) and with `values`."""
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
    driver().ask(AddFollower(runtime().task_id(), Then(os.fspath(path), names, given, changed, changed_variables())))


def preview(path: NotebookPath | None = None) -> None:
    """By hand, set this notebook's parameters to what a parent last passed it. In a run it does nothing."""
    if not runtime().is_interactive:
        return
    passed = driver().ask(LastParams(runtime().task_id(), runtime().locate(os.fspath(path or notebook_path()))))
    usable = {name: decode(value) for name, value in passed.items() if not MASK.search(str(value))}
    scope.variables().update(usable)
    lines = [
        f"{name} = {brief(value)}" if name in usable else f"{name} is masked, so it keeps its default"
        for name, value in passed.items()
    ]
    print("From the last parent:", *lines or ["nothing"], sep="\n  ")


def run(call: AnyCall) -> Task:
    """Have the driver run a task, and wait for it to succeed."""
    parent = runtime().task_id()
    effects.note_read(ANY_FILE)
    around = describe_variables(for_variables(sys._getframe()))
    call = msgspec.structs.replace(call, for_variables=around)
    answer = driver().submit(StartTask(parent, call))
    try:
        if panel := runtime().cell_panel():
            _show_until(answer, panel, parent)
        task = msgspec.convert(answer.result(), Task)
    except KeyboardInterrupt:
        driver().tell(CancelChildren(parent))
        raise
    if task.error:
        raise TaskFailed(task.error.passed_up(task.name))
    return task


def _show_until(answer: Future[Any], panel: Panel, parent: str) -> None:
    while not wait([answer], timeout=0.3).done:
        panel.update(*driver().ask(DescribeCell(parent)))
    panel.finish(*driver().ask(DescribeCell(parent)))


def _value_to_pass(name: str, path: NotebookPath) -> Any:
    """By hand, what `then` passes for a name: this task's output, else its variable."""
    outputs = runtime().outputs
    if name in outputs:
        return outputs[name]
    if name not in scope.variables():
        raise NbflowError(f"There is no output or variable {name!r} to pass to {path}.{suggestion(name, outputs)}")
    value = scope.variables()[name]  # a default whose date tokens no driver has filled in
    value = runtime().fill_dates(value) if isinstance(value, str) else value
    return encode_all({name: value}, "parameter")[name]
