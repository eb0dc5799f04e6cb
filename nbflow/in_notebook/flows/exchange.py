"""The explicit style: push a value under a key, and pull it by task name and key."""

from typing import Any

from nbflow.in_notebook import scope
from nbflow.in_notebook.connection import link
from nbflow.in_notebook.definitions import building
from nbflow.in_notebook.flows.graph import Graph
from nbflow.in_notebook.flows.pending import Pending
from nbflow.in_notebook.flows.results import as_value
from nbflow.in_notebook.outputs import output
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.protocol import PullOutputs
from nbflow.model.values import decode


def push(key: str, value: Any) -> None:
    """Record an output of this task."""
    output(**{key: value})


def pull(task: str, key: str | None = None, default: Any = ...) -> Any:
    """An output of a task that this one waited for; with no key, its result."""
    if isinstance(graph := building.get(), Graph):
        node = graph.nodes.get(task) or graph.nodes.get(f"{task}.ipynb")
        if not node:
            raise NbflowError(f"The flow has no task {task!r} so far.{suggestion(task, graph.nodes)}")
        return Pending(node) if key is None else Pending(node)[key]
    outputs = link().ask(PullOutputs(scope.task_id(), task))
    if key is None:
        return as_value(outputs) if outputs or default is ... else default
    if key not in outputs and default is ...:
        raise NbflowError(f"{task} has no output {key!r}.{suggestion(key, outputs)}")
    return decode(outputs[key]) if key in outputs else default
