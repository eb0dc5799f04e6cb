"""A source notebook, and what can be known of it without running it."""

import ast
import json
import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from nbflow.model.errors import NbflowError, closest
from nbflow.model.keys import digest
from nbflow.project.folder import read_text
from nbflow.sources.parameters import Parameter, declared_in

_FOREIGN_ASSIGNMENT = re.compile(
    r"^[ \t]*(?:(?:val|var|let|const|export)\s+)?([A-Za-z_][\w.]*)\s*(?:<-|=|:)", re.MULTILINE
)


class SubtaskCall(NamedTuple):
    """A call that names another notebook by a literal path."""

    function: str  # then, invoke or notebook
    path: str
    names: tuple[str, ...]
    keywords: tuple[str, ...]
    cell: int


class Notebook:
    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        self.path = path
        self.document = document  # nbformat 4, with each source as one string and no outputs

    @property
    def language(self) -> str:
        metadata = self.document["metadata"]
        named = metadata.get("kernelspec", {}).get("language") or metadata.get("language_info", {}).get("name")
        return str(named or "python").lower()

    @cached_property
    def code_cells(self) -> dict[int, dict[str, Any]]:
        """The cells that will run, by their number among all cells."""
        return {
            number: cell
            for number, cell in enumerate(self.document["cells"], 1)
            if cell["cell_type"] == "code" and "skip-execution" not in cell["metadata"]["tags"]
        }

    @cached_property
    def text(self) -> str:
        return "\n".join(cell["source"] for cell in self.code_cells.values())

    @cached_property
    def code(self) -> str:
        return digest(self.text)

    @property
    def docs(self) -> str:
        return next((cell["source"] for cell in self.document["cells"] if cell["cell_type"] == "markdown"), "")

    @cached_property
    def parameters(self) -> dict[str, Parameter] | None:
        """The declared parameters, or None when no cell is tagged "parameters"."""
        cells = self.parameter_cells.values()
        return {name: parameter for declared in cells for name, parameter in declared.items()} if cells else None

    @cached_property
    def parameter_cells(self) -> dict[int, dict[str, Parameter]]:
        """What each cell tagged "parameters" declares, by the cell's number."""
        tagged = {number: cell for number, cell in self.code_cells.items() if "parameters" in cell["metadata"]["tags"]}
        return {number: self._declared(cell["source"], number) for number, cell in tagged.items()}

    def _declared(self, source: str, number: int) -> dict[str, Parameter]:
        if self.language != "python":
            return {name: Parameter(name) for name in _FOREIGN_ASSIGNMENT.findall(source)}
        try:
            return declared_in(parse_cell(source))
        except SyntaxError as error:
            raise NbflowError(f"{self.path.name}, cell {number}, line {error.lineno or 1}: {error.msg}.") from None

    def calls(self, *functions: str) -> list[tuple[int, str, ast.Call]]:
        """Finds each call of the named functions, bare or on nbflow or scrapbook, as (cell, function, call)."""
        named = re.compile(rf"\b(?:{'|'.join(functions)})\s*\(")
        owners = {"", "nbflow", "scrapbook", *re.findall(r"import (?:nbflow|scrapbook) as (\w+)", self.text)}
        found = []
        for number, cell in self.code_cells.items():
            try:
                nodes = ast.walk(parse_cell(cell["source"])) if named.search(cell["source"]) else ()
            except SyntaxError:
                continue  # running the cell will say so
            for node in nodes:
                if isinstance(node, ast.Call):
                    owner, _, function = ast.unparse(node.func).rpartition(".")
                    if function in functions and owner in owners:
                        found.append((number, function, node))
        return found

    @cached_property
    def subtasks(self) -> list[SubtaskCall]:
        found = []
        for cell, function, call in self.calls("then", "invoke", "notebook") if "nbflow" in self.text else ():
            if call.args and isinstance(call.args[0], ast.Constant):
                path, *names = (str(argument.value) for argument in call.args if isinstance(argument, ast.Constant))
                keywords = tuple(keyword.arg for keyword in call.keywords if keyword.arg and function != "notebook")
                found.append(SubtaskCall(function, path, tuple(names), keywords=keywords, cell=cell))
        return found


def parse_cell(source: str) -> ast.Module:
    try:
        return _python(source)
    except SyntaxError:  # perhaps a magic; IPython is slow to import, so it comes second
        from IPython.core.inputtransformer2 import TransformerManager

        return _python(TransformerManager().transform_cell(re.sub(r"\A\s*%%(?:time|capture).*", "", source)))


def _python(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (RecursionError, MemoryError):  # how Python's parser gives up
        raise SyntaxError("an expression is nested too deeply") from None


def read_notebook(path: Path) -> Notebook:
    if not path.is_file():
        near = closest(path.name, (other.name for other in path.parent.glob(f"*{path.suffix}")))
        raise NbflowError(f"There is no notebook {path}.{near}")
    return _parse(path, read_text(path))


@lru_cache(maxsize=64)
def _parse(path: Path, text: str) -> Notebook:
    if not text.strip():
        raise NbflowError(f"{path.name} is not a notebook: the file is empty.")
    try:
        document = json.loads(text) if path.suffix.lower() == ".ipynb" else _from_text(text, path.suffix)
        if document["nbformat"] != 4:
            import nbformat

            document = nbformat.reads(text, as_version=4)
        cells = [_clean(cell, index) for index, cell in enumerate(document["cells"])]
        metadata = {key: value for key, value in (document.get("metadata") or {}).items() if key != "widgets"}
        for key in metadata.keys() & {"kernelspec", "language_info"}:
            metadata[key] = msgspec.convert(metadata[key] or {}, dict)
        msgspec.json.encode([cells, metadata])  # what could never be saved is refused now
    except Exception as error:  # each reader has errors of its own
        cause = "it has git conflict markers" if "\n<<<<<<< " in text else f"{type(error).__name__}: {error}"
        raise NbflowError(f"{path.name} is not a notebook that can be read ({cause}).") from None
    # An output notebook may be run again: what papermill added to it goes.
    cells = [cell for cell in cells if "papermill-error-cell-tag" not in cell["metadata"]["tags"]]
    return Notebook(path, {"nbformat": 4, "nbformat_minor": 5, "metadata": metadata, "cells": cells})


def _from_text(text: str, suffix: str) -> Any:
    import jupytext

    return jupytext.reads(text, fmt={"extension": suffix.lower()})


def _clean(cell: dict[str, Any], index: int) -> dict[str, Any]:
    metadata = dict(cell.get("metadata") or {})
    metadata["tags"] = msgspec.convert(metadata.get("tags") or [], list[str])
    cell = {**cell, "id": cell.get("id") or f"cell-{index}", "metadata": metadata}
    cell["source"] = "".join(cell["source"]).replace("\r\n", "\n")
    return cell | {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else cell
