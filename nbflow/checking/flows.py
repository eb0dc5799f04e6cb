"""Builds a flow file's graphs, and runs none of their tasks."""

import sys
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nbflow.in_notebook.flows import loading, source_lines
from nbflow.in_notebook.flows.decorator import Flow
from nbflow.in_notebook.flows.graph import (
    STAND_IN,
    FlowGraph,
    FlowNode,
    InvalidFlow,
    Pending,
    fill,
    held_in,
    item_arguments,
)
from nbflow.in_notebook.outputs import TaskExit
from nbflow.model.errors import describe
from nbflow.model.protocol import FlowCall
from nbflow.model.tasks import Kind
from nbflow.sources.flow_files import FlowFile


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    notebooks: list[Path] = field(default_factory=list)


def _stand_in(flow: Flow) -> Pending:
    """A placeholder for a value that only a run would give."""
    return Pending(
        FlowNode(FlowGraph(None, ""), flow, FlowCall(""), name=STAND_IN, position=-1, where="", arguments={})
    )


def examine(file: FlowFile, params: dict[str, Any]) -> Findings:
    found, folder, path, modules = Findings(), file.path.parent, list(sys.path), set(sys.modules)
    try:
        with chdir(folder), redirect_stdout(sys.stderr):
            module, given = loading.load(file.path)
            flow, arguments = loading.find(module, file.name), given | params
            required = [name for name, default in file.defaults.items() if default is None and name not in arguments]
            _build(flow, arguments | dict.fromkeys(required, _stand_in(flow)), folder, found=found, above=set())
    except InvalidFlow as refusal:
        found.problems += str(refusal).splitlines()
    except (Exception, SystemExit) as error:
        found.problems.append(f"{source_lines.raised_at(error) or file.path.name}: {describe(error)}")
    finally:
        # The next file may have modules of its own under the same names.
        sys.path[:] = path
        for name in set(sys.modules) - modules:
            if Path(getattr(sys.modules[name], "__file__", None) or "/").parent == folder:
                del sys.modules[name]
    return found


def _build(flow: Flow, arguments: dict[str, Any], folder: Path, *, found: Findings, above: set[Any]) -> None:
    try:
        graph = flow.build(arguments, folder)
    except TaskExit:
        return
    except Exception as error:
        if not held_in(arguments) and not isinstance(error, InvalidFlow):
            raise
        problems = str(error).splitlines() if isinstance(error, InvalidFlow) else [STAND_IN]
        found.problems += [problem for problem in problems if STAND_IN not in problem]
        if any(STAND_IN in problem for problem in problems):
            found.unchecked.append(f"Part of {flow.name} depends on values that only a run has, and was not checked.")
        return
    above, stand_in = above | {flow.function.__code__}, _stand_in(flow)
    for node in graph.nodes.values():
        if node.call.kind == Kind.NOTEBOOK:
            found.notebooks.append((folder / node.call.target).resolve())
        elif isinstance(inner := node.step, Flow) and inner.function.__code__ not in above:
            given = fill(node.arguments, lambda _: stand_in) | dict.fromkeys(node.mapped, stand_in)
            _build(inner, item_arguments(inner, given), folder, found=found, above=above)
