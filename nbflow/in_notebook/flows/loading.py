"""Runs a flow file's own code, and with it the flow that the file stands for."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from nbflow.in_notebook.flows import packing, source_lines
from nbflow.in_notebook.flows.decorator import HOOK, Flow
from nbflow.in_notebook.flows.graph import FlowGraph, InvalidFlow, find_node, held_in
from nbflow.in_notebook.flows.results import NodeResult
from nbflow.in_notebook.flows.runner import FlowRunner, storable
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.model.errors import NbflowError, TaskFailed, suggestion
from nbflow.model.protocol import FlowCall, LastInputs
from nbflow.model.tasks import Values
from nbflow.model.values import decode
from nbflow.project.folder import read_text
from nbflow.sources.parameters import Origin


class _StopFile(BaseException):
    pass


def run_file(path: Path, task: FlowCall, params: dict[str, Any]) -> Values:
    """The file's first call of the flow is the run, with `params` over its arguments. If it has none, one is made."""
    results: list[NodeResult] = []

    def call(flow: Flow, arguments: dict[str, Any]) -> Any:
        if results or flow.function.__name__ != task.target:
            return None if driver().task_context.run.only else flow.run_inline(arguments)
        graph = flow.build(arguments | params, path.parent)
        if only := driver().task_context.run.only:
            _narrow(graph, only)
        results.append(outcome := FlowRunner().run(runtime().task_id(), graph, flow.workers))
        if outcome.error:
            raise TaskFailed(outcome.error.message)
        if only:
            raise _StopFile
        return outcome.value

    with suppress(_StopFile):
        try:
            module = _execute(path, task.source, call)
            if not results:
                call(find(module, task.target), {})
        except TaskFailed as failure:
            raise failure.with_traceback(None) from None
    return results[0].outputs


def load(path: Path) -> tuple[ModuleType, dict[str, Any]]:
    """Runs the file as far as its first call of a flow. Returns its module, and that call's arguments."""
    given: dict[str, Any] = {}

    def stop(_: Flow, arguments: dict[str, Any]) -> None:
        given.update(arguments)
        raise _StopFile

    with suppress(_StopFile):
        _execute(path, read_text(path), stop)
    return sys.modules[packing.MODULE], given


def find(module: ModuleType, name: str) -> Flow:
    if not isinstance(flow := getattr(module, name, None), Flow):
        raise InvalidFlow(f"{name} is not a flow. Put nbflow's @flow right above it, and above any other decorator.")
    return flow


def _execute(path: Path, text: str, hook: Callable[[Flow, dict[str, Any]], Any]) -> ModuleType:
    sys.modules.pop(packing.MODULE, None)
    module = packing.own_module(packing.MODULE)
    vars(module).update({"__file__": str(path), HOOK: hook})
    packing.baseline.path, packing.baseline.variables = list(sys.path), dict(os.environ)
    sys.path.insert(0, str(path.parent))
    packing.cache_source(str(path), text)
    try:
        exec(compile(text, str(path), "exec", dont_inherit=True), vars(module))
    except NbflowError as error:
        if type(error) is not NbflowError:
            raise
        raise InvalidFlow(f"{source_lines.raised_at(error)}: {error}") from None
    finally:
        del vars(module)[HOOK]
    return module


def _narrow(graph: FlowGraph, name: str) -> None:
    """Leave one task, with the inputs that it last had. Parameters given to this run still reach it."""
    node = find_node(graph.nodes, name)
    if not node:
        raise InvalidFlow(f"The flow has no task {name!r}.{suggestion(name, graph.nodes)}")
    last = driver().ask(LastInputs(runtime().task_id(), node.name)) or {}
    overridden = Origin.COMMAND in driver().task_context.run.origins.values()
    for key, argument in node.arguments.items():
        usable, waits = key in last and "[secret:" not in str(last[key]), bool(held_in(argument))
        if usable and (waits or not (overridden or storable({key: argument})[key] == last[key])):
            node.arguments[key] = decode(last[key])
        elif waits:
            cause = "held a secret, which is not stored" if key in last else "has had no value yet"
            raise InvalidFlow(f"{node.name} can't run alone: its input {key!r} {cause}. Run the whole flow.")
    node.upstream.clear()
    graph.nodes, graph.result = {node.name: node}, None
