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

from nbflow.in_notebook import outputs, scope
from nbflow.in_notebook.connection import has_driver, link
from nbflow.in_notebook.definitions import TaskDefinition
from nbflow.in_notebook.jupyter import Panel, notebook_path, shell
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.bytecode import for_variables
from nbflow.in_notebook.tracking.captures import describe_variables
from nbflow.model.environment import changed_variables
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
from nbflow.model.tokens import expand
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

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Parameters may come as one mapping, so that it can be a loop's body."""
        if len(args) > 1 or not all(isinstance(params, Mapping) for params in args):
            raise NbflowError(f"{self.path} takes its parameters by name, as keywords or in one dict.")
        return dict(*args) | kwargs

    def prepared(self) -> NotebookCall:
        return self._call(NotebookCall, _locate(self.path))

    def call(self, params: Values) -> NotebookCall:
        return msgspec.structs.replace(self.prepared(), params=params)

    def run_now(self, arguments: dict[str, Any]) -> Outputs:
        return Outputs(run(self.call(encode_all(arguments, "parameter"))))


def notebook(
    path: NotebookPath, retries: int = 0, timeout: Duration | None = None, env: Any = None, **options: Any
) -> NotebookTask:
    """A notebook as a task: call it with parameters, and get its outputs. It takes the other options of `@task` too."""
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
    if not has_driver():
        run(notebook(path).call({name: _by_hand(name, path) for name in names} | given))
        return
    task_context, changed = link().task_context, {}
    for name in set(names) & set(task_context.declared) & set(scope.variables()):
        with suppress(Unstorable):
            if (value := encode(scope.variables()[name])) != task_context.params.get(name, ...):
                changed[name] = value
    scope.mark_incomplete("the body calls `then`")
    link().ask(AddFollower(scope.task_id(), Then(os.fspath(path), names, given, changed, changed_variables())))


def preview(path: NotebookPath | None = None) -> None:
    """By hand, set this notebook's parameters to what a parent last passed it. In a run it does nothing."""
    if has_driver():
        return
    passed = link().ask(LastParams(scope.task_id(), _locate(os.fspath(path or notebook_path()))))
    usable = {name: decode(value) for name, value in passed.items() if not MASK.search(str(value))}
    scope.variables().update(usable)
    lines = [
        f"{name} = {brief(value)}" if name in usable else f"{name} is masked, so it keeps its default"
        for name, value in passed.items()
    ]
    print("From the last parent:", *lines or ["nothing"], sep="\n  ")


def run(call: AnyCall) -> Task:
    """Have the driver run a task, and wait for it to succeed."""
    asker = scope.task_id()
    effects.note_read(ANY_FILE)
    around = describe_variables(for_variables(sys._getframe()))
    call = msgspec.structs.replace(call, for_variables=around)
    answer = link().submit(StartTask(asker, call))
    try:
        if not has_driver() and not scope.item.get():
            _show_until(answer, asker)
        task = msgspec.convert(answer.result(), Task)
    except KeyboardInterrupt:
        link().tell(CancelChildren(asker))
        raise
    if task.error:
        raise TaskFailed(task.error.passed_up(task.name))
    return task


def _show_until(answer: Future[Any], asker: str) -> None:
    panel = Panel.of_cell()
    while not wait([answer], timeout=0.3).done:
        panel.update(*link().ask(DescribeCell(asker)))
    panel.finish(*link().ask(DescribeCell(asker)))


def _locate(path: str) -> str:
    """By hand, the kernel's directory stands for the notebook's. A script knows its own."""
    if has_driver():
        return path
    main = scope.variables()
    script = not shell() and not main.get("__spec__") and main.get("__file__", "").endswith(".py")
    return str(Path(main["__file__"]).parent.absolute() / path if script else Path(path).absolute())


def _by_hand(name: str, path: NotebookPath) -> Any:
    if name in outputs.glued:
        return outputs.glued[name]
    if name not in scope.variables():
        raise NbflowError(
            f"There is no output or variable {name!r} to pass to {path}.{suggestion(name, outputs.glued)}"
        )
    value = scope.variables()[name]  # a default whose date tokens no driver has filled in
    value = expand(value, scope.logical_date()) if isinstance(value, str) else value
    return encode_all({name: value}, "parameter")[name]
