"""Mistakes that a notebook's source shows."""

import ast
from collections.abc import Iterator
from contextlib import suppress

from nbflow.model.errors import NbflowError, suggestion
from nbflow.sources.flow_files import FlowFile
from nbflow.sources.notebooks import Notebook, SubtaskCall, parse_cell
from nbflow.sources.outputs import outputs_of_notebook
from nbflow.sources.parameters import check_names


def syntax_errors(notebook: Notebook) -> Iterator[str]:
    for number, cell in notebook.code_cells.items():
        try:
            if notebook.language == "python" and "raises-exception" not in cell["metadata"]["tags"]:
                parse_cell(cell["source"])
        except SyntaxError as error:
            yield f"{notebook.path.name}, cell {number}, line {error.lineno}: {error.msg}."


def is_certain(notebook: Notebook, call: SubtaskCall) -> bool:
    """Whether every successful run of the notebook makes this call."""
    if call.function == "notebook" or notebook.calls("exit", "skip") or "sys.exit" in notebook.text:
        return False
    statements = parse_cell(notebook.code_cells[call.cell]["source"]).body
    return any(isinstance(each, ast.Expr | ast.Assign) and _is(each.value, call) for each in statements)


def misuses(notebook: Notebook, call: SubtaskCall, called: Notebook | FlowFile) -> Iterator[str]:
    """Parameters that the subtask lacks, and outputs that one or the other lacks."""
    title, nodes = notebook.path.name, list(_nodes(notebook))
    runs = [(cell, node) for cell, node in nodes if isinstance(node, ast.Call) and _runs(node, call)]
    passed = [(call.cell, name) for name in call.names]
    for cell, name in (*passed, *((cell, word.arg) for cell, node in runs for word in node.keywords if word.arg)):
        try:
            check_names(called.path.name, called.parameters, [name])
        except NbflowError as problem:
            yield f"{title}, cell {cell}: {problem}"
    if call.function == "then" and (own := outputs_of_notebook(notebook)) is not None:
        available = sorted(own | (notebook.parameters or {}).keys())
        for name in (name for name in call.names if name not in available):
            yield (
                f"{title}, cell {call.cell}: there is no output or parameter {name!r} to pass to {call.path}."
                + suggestion(name, available)
            )
    if call.function != "then" and isinstance(called, Notebook) and (given := outputs_of_notebook(called)) is not None:
        for cell, name in _picked(nodes, [node for _, node in runs]):
            if name not in given:
                yield f"{title}, cell {cell}: {called.path.name} has no output {name!r}.{suggestion(name, given)}"


def _nodes(notebook: Notebook) -> Iterator[tuple[int, ast.AST]]:
    for number, cell in notebook.code_cells.items():
        with suppress(SyntaxError):
            yield from ((number, node) for node in ast.walk(parse_cell(cell["source"])))


def _is(node: ast.AST, call: SubtaskCall) -> bool:
    match node:
        case ast.Call(args=[ast.Constant(value=call.path), *_]):
            return ast.unparse(node.func).rpartition(".")[2] == call.function
    return False


def _runs(node: ast.Call, call: SubtaskCall) -> bool:
    return _is(node.func if call.function == "notebook" else node, call)


def _picked(nodes: list[tuple[int, ast.AST]], runs: list[ast.Call]) -> Iterator[tuple[int, str]]:
    """The keys taken from these calls' results, at once or through a variable that is set only there."""
    stored = [node.id for _, node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    holders = {
        target.id
        for _, node in nodes
        if isinstance(node, ast.Assign) and node.value in runs
        for target in node.targets
        if isinstance(target, ast.Name) and stored.count(target.id) == 1
    }
    for cell, node in nodes:
        match node:
            case ast.Subscript(value=value, slice=ast.Constant(value=str() as key), ctx=ast.Load()):
                if value in runs or (isinstance(value, ast.Name) and value.id in holders):
                    yield cell, key
