"""What `?` shows is enough to write a job."""

import ast
import inspect
import re
import textwrap
from functools import reduce

import pytest

import nbflow

NAMES = [*nbflow.__all__, "Api.rows"]


def public(name):
    return reduce(getattr, name.split("."), nbflow)


def examples(text):
    """The paragraphs of a docstring that are Python code."""
    for paragraph in re.split(r"\n\n+", text)[1:]:
        try:
            yield ast.parse(textwrap.dedent(paragraph))
        except SyntaxError:
            continue


@pytest.mark.parametrize("name", [name for name in NAMES if not re.search("Error|Failed", name)])
def test_help_has_an_example_whose_calls_fit_their_signatures(name):
    code = list(examples(inspect.getdoc(public(name))))
    assert any(name.rpartition(".")[2] in ast.unparse(example) for example in code)
    for call in (node for example in code for node in ast.walk(example) if isinstance(node, ast.Call)):
        if named := re.fullmatch(r"nbflow\.(\w+)", ast.unparse(call.func)):
            inspect.signature(public(named[1])).bind(*call.args, **{each.arg: None for each in call.keywords})


@pytest.mark.parametrize("name", NAMES)
def test_help_explains_every_option(name):
    if callable(public(name)) and not re.search("Error|Failed|Secret", name):
        options = [
            each.name
            for each in inspect.signature(public(name)).parameters.values()
            if each.default is not each.empty and each.kind != each.POSITIONAL_ONLY
        ]
        assert [option for option in options if not re.search(rf"\b{option}\b", inspect.getdoc(public(name)))] == []
