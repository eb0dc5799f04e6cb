"""Reads the names of a task's outputs from its source. Returns None where only running it would tell."""

import ast
import re
import textwrap
from collections.abc import Iterable
from functools import lru_cache

from nbflow.sources.notebooks import Notebook

_OUTPUT_FUNCTIONS = ("output", "exit", "glue", "push")
_OUTPUT_FUNCTION = re.compile(rf"\b(?:{'|'.join(_OUTPUT_FUNCTIONS)})\b")


@lru_cache(maxsize=64)
def outputs_of_notebook(notebook: Notebook) -> frozenset[str] | None:
    imported = re.findall(r"^\s*(?:from|import)\s+(\w+)", notebook.text, re.MULTILINE)
    own = any((notebook.path.parent / f"{name}{end}").exists() for name in imported for end in (".py", "/__init__.py"))
    if notebook.language != "python" or own or re.search(r"%run\b|\bexec\(", notebook.text):
        return None
    calls = [(function, call) for _, function, call in notebook.calls(*_OUTPUT_FUNCTIONS)]
    # A mention that is not one of these calls may be the function under another name.
    mentions = re.findall(r"\.(?:output|glue|push|reglue)\b|\b(?:output|glue|push)(?:\(| as )", notebook.text)
    return None if len(mentions) > sum(function != "exit" for function, _ in calls) else _named(calls)


@lru_cache(maxsize=256)
def outputs_of_function(source: str, surroundings: str) -> frozenset[str] | None:
    """Returns the names if each `return` gives a dict literal, and the code around it pushes no others."""
    try:
        function = ast.parse(textwrap.dedent(source)).body[0]
    except (SyntaxError, IndexError):
        return None
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    if not all(re.match(r"(\w+\.)?task\b", ast.unparse(each)) for each in function.decorator_list):
        return None
    if re.search(rf"{_OUTPUT_FUNCTION.pattern}\s*(?:\(|as\b)", surroundings):
        return None
    returned = [node.value for node in ast.walk(function) if isinstance(node, ast.Return) and node.value]
    keys = [key for value in returned for key in (value.keys if isinstance(value, ast.Dict) else [None])]
    names = [key.value for key in keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    return frozenset(names) if names and len(names) == len(keys) else None


def _named(calls: Iterable[tuple[str, ast.Call]]) -> frozenset[str] | None:
    names: set[str] = set()
    for function, call in calls:
        if function in ("output", "exit") and all(keyword.arg for keyword in call.keywords):
            names.update(str(keyword.arg) for keyword in call.keywords)
        elif function in ("glue", "push") and call.args and isinstance(call.args[0], ast.Constant):
            names.add(str(call.args[0].value))
        else:
            return None
    return frozenset(names)
