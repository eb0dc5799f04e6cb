"""A flow file, and what can be known of it without running it."""

import ast
import re
from functools import cached_property, lru_cache
from pathlib import Path

from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.project.folder import read_text
from nbflow.sources.notebooks import Notebook, read_notebook
from nbflow.sources.parameters import Parameter, declare

_CELL_MARKER = re.compile(r"^# (?:%%|jupyter:$|\+(?:$| .*tags=))", re.MULTILINE)


class FlowFile:
    def __init__(self, path: Path, text: str, function: ast.FunctionDef, call: ast.Call | None) -> None:
        self.path = path
        self.text = text
        self.name = function.name  # of the flow that the file stands for
        self.code = digest(text)
        self.docs = ast.get_docstring(function) or ""
        self._arguments = function.args
        self._call = call

    @cached_property
    def defaults(self) -> dict[str, ast.expr | None]:
        """Each parameter's default: the argument in the file's own call of the flow, else the signature's."""
        arguments = self._arguments
        names = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
        found: dict[str, ast.expr | None] = dict.fromkeys(names)
        found |= zip(reversed(names), reversed(arguments.defaults), strict=False)
        found |= zip((argument.arg for argument in arguments.kwonlyargs), arguments.kw_defaults, strict=True)
        if call := self._call:
            spread = next((keyword.value for keyword in call.keywords if not keyword.arg), None)
            spread = spread or next((value for value in call.args if isinstance(value, ast.Starred)), None)
            given = dict(zip(names, call.args, strict=False)) | {key.arg: key.value for key in call.keywords}
            found = {name: spread or given.get(name, default) for name, default in found.items()}
        return found

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        listed = (*self._arguments.posonlyargs, *self._arguments.args, *self._arguments.kwonlyargs)
        return {each.arg: declare(each.arg, each.annotation, self.defaults[each.arg]) for each in listed}


def read_source(path: Path) -> Notebook | FlowFile:
    """A .py file that defines a flow is a flow file, unless it has cells and calls the flow in one."""
    flows = _parse(path, read_text(path)) if path.suffix.lower() == ".py" and path.is_file() else None
    return flows or read_notebook(path)


@lru_cache(maxsize=64)
def _parse(path: Path, text: str) -> FlowFile | None:
    names = ["flow", *re.findall(r"\bflow as (\w+)", text)]
    decorator = rf"(?:\w+\.)*(?:{'|'.join(names)})\b"
    if "nbflow" not in text or not re.search(rf"^@{decorator}", text, re.MULTILINE):
        return None
    cells = bool(_CELL_MARKER.search(text))
    try:
        module = ast.parse(text)
    except SyntaxError as error:
        if cells:
            return None
        raise NbflowError(f"{path.name}, line {error.lineno}: {error.msg}.") from None
    functions = [statement for statement in module.body if isinstance(statement, ast.FunctionDef)]
    flows = {
        function.name: function
        for function in functions
        if any(re.match(decorator, ast.unparse(each)) for each in function.decorator_list)
    }
    script = [statement for statement in module.body if statement not in functions]
    calls = [
        (node.func.id, node, statement)
        for statement in script
        for node in ast.walk(statement)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in flows
    ]
    if not flows or (cells and calls):
        return None
    if len(calls) == 1:
        name, call, statement = calls[0]
        guarded = isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test)
        return FlowFile(path, text, flows[name], call=None if guarded else call)
    inner = {
        node.id
        for name, function in flows.items()
        for node in ast.walk(function)
        if isinstance(node, ast.Name) and node.id != name
    }
    outer = list(dict.fromkeys(name for name, _, _ in calls)) or [name for name in flows if name not in inner]
    if len(outer) != 1:
        raise NbflowError(
            f"{path.name} has several flows ({', '.join(outer or flows)}). End the file with a call of the one to run."
        )
    return FlowFile(path, text, flows[outer[0]], call=None)
