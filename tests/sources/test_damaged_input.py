"""Files as they really get saved, and input that no parser may choke on."""

import json

import numpy
import pytest

from nbflow.model.errors import NbflowError
from nbflow.model.values import Typed
from nbflow.project.folder import Project
from nbflow.sources.coercion import coerce, guess, read_params
from nbflow.sources.notebooks import read_notebook

ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def short(value):
    return ascii(value)[:30]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("p.json", json.dumps({"x": "\N{ROCKET}"}), "\N{ROCKET}"),
        ("p.JSON", json.dumps({"x": {"rate": 0.00001, "big": 1e20}}), {"rate": 0.00001, "big": 1e20}),
        ("p.yaml", "x: [1e-05, 12e34]", [0.00001, "12e34"]),
        ("p.yaml", "base: &base {a: 1}\nx: {<<: *base, b: 2}", {"a": 1, "b": 2}),
        ("p.yaml", "x: '“quoted”'", "“quoted”"),
    ],
    ids=short,
)
def test_parameter_file_gives_the_value_that_was_written(work, name, text, value):
    assert guess(read_params(work.write(name, text))["x"]) == value


@pytest.mark.parametrize(("name", "text"), [("p.yaml", "x:"), ("p.yaml", "x: ~"), ("p.json", '{"x": null}')])
def test_missing_value_never_becomes_the_word_null(work, name, text):
    assert read_params(work.write(name, text)) == {"x": None}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.yaml", "\n", "is empty"),
        ("p.json", "", "is empty"),
        ("p.json", '{"a": 1,\n}', "no comma before"),
        ("p.json", '// note\n{"a": 1}', "no comments"),
        ("p.json", '{"a": 1, "a": 2}', "given twice"),
        ("p.json", "{“a”: 1}", "Line 1 has curly quotes"),
        ("p.json", '```json\n{"a": 1}\n```', "Line 1 has a Markdown fence"),
        ("p.json", "[" * 100_000, "not valid JSON"),
        ("p.yaml", "a: 1\ncode: “007”", "line 2 has curly quotes"),
        ("p.yaml", "a:\xa01\nb: 2", "Line 1 has a no-break space"),
        ("p.yaml", "a: &a [*a]", "contains itself"),
        ("p.yaml", ALIASES, "aliases repeat"),
        ("p.yaml", "a: !!int [1]", "expected a scalar"),
        ("p.yaml", r'a: "\U99999999"', "not valid YAML"),
    ],
    ids=short,
)
def test_damaged_parameter_file_names_the_cause(work, name, text, cause):
    with pytest.raises(NbflowError, match=cause):
        read_params(work.write(name, text))


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        ("Literal[-1, 1]", "-1", -1),
        ("Literal[1, '1']", "1", "1"),
        ("Literal[Color.RED]", "red", "red"),
        ("'a day, or |'", "7", 7),
        ("Union", "7", 7),
        ("int", "12.0", 12),
    ],
)
def test_unusual_annotation_still_gives_a_value(annotation, text, value):
    assert repr(coerce(Typed(text), annotation)) == repr(value)


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        ("int", Typed("12.000"), "ambiguous"),
        ("set", Typed("[[1]]"), "can't be a set"),
        ("dict[list, int]", Typed("{a: 1}"), "can't be a dict"),
        ("Literal[1]", numpy.arange(2), "not one of 1"),
    ],
)
def test_value_that_cannot_have_the_type_is_refused(annotation, value, cause):
    with pytest.raises(NbflowError, match=cause):
        coerce(value, annotation)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nworkers =\xa04", "Line 2 has a no-break space"),
        ("a = " + "[" * 5000, "recursion"),
        ("a = " + "9" * 5000, "digits"),
    ],
    ids=short,
)
def test_damaged_settings_name_the_cause(work, text, cause):
    work.write("nbflow.toml", text)
    with pytest.raises(NbflowError, match=cause):
        Project(work.folder).settings()


def test_secret_in_curly_quotes_is_refused_without_being_shown(work):
    work.write(".env", "VENDOR=“hunter2”")
    with pytest.raises(NbflowError, match="VENDOR has curly quotes") as raised:
        Project(work.folder).secret("VENDOR")
    assert "hunter2" not in str(raised.value)


def notebook(work, source="x = 1", tags=("parameters",), metadata=None):
    cell = {"cell_type": "code", "source": source, "metadata": {"tags": tags}}
    return read_notebook(work.write("a.ipynb", json.dumps({"nbformat": 4, "cells": [cell], "metadata": metadata})))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"metadata": 5}, "not a notebook"),
        ({"metadata": {"kernelspec": "python3"}}, "not a notebook"),
        ({"tags": "skip-execution"}, "not a notebook"),
        ({"source": "x = '\ud800'"}, "not a notebook"),
        ({"source": "x = " + "-" * 100_000 + "1"}, "cell 1.*nested too deeply"),
    ],
    ids=short,
)
def test_damaged_notebook_is_refused(work, damage, cause):
    with pytest.raises(NbflowError, match=cause):
        list(notebook(work, **damage).parameters)


def test_null_kernelspec_is_no_kernelspec(work):
    assert notebook(work, metadata={"kernelspec": None}).language == "python"


def test_blank_lines_do_not_slow_the_parameters_of_another_language(work):
    read = notebook(work, "x <- 1" + "\n" * 500_000, metadata={"kernelspec": {"language": "R"}})
    assert list(read.parameters) == ["x"]


def test_text_notebook_is_read_whatever_the_case_of_its_suffix_but_not_when_empty(work):
    assert list(read_notebook(work.write("A.PY", '# %% tags=["parameters"]\nx = 1\n')).parameters) == ["x"]
    with pytest.raises(NbflowError, match="empty"):
        read_notebook(work.write("b.py", ""))
