import re
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow import NbflowError
from nbflow.in_notebook import scope
from nbflow.in_notebook.spark.binding import bind
from nbflow.in_notebook.spark.lexer import pieces
from tests.workspace import today


@pytest.fixture
def variables(monkeypatch):
    monkeypatch.setattr(scope, "variables", lambda: {"start_date": "${yyyy-mm-dd-1}", "limit": 1, "yyyy": "mine"})


def test_a_keyword_goes_over_a_variable_which_goes_over_a_token(variables):
    yesterday = today() - timedelta(1)
    assert bind("${limit} '${yyyy}' ${yyyy-mm-dd-1}", {"limit": 2}).text == f"2 'mine' '{yesterday}'"


def test_by_hand_a_default_has_its_tokens_filled_in_but_a_keyword_does_not(variables):
    yesterday = today() - timedelta(1)
    assert bind("'${start_date}'", {}).text == f"'{yesterday}'"
    assert "{yyyy}" in bind("'${x}'", {"x": "${yyyy}"}).text


@pytest.mark.parametrize("comment", ["-- it's ${nothing}\n", "/* it's /* ${nested} */ ${nothing} */", "-- a\\\n${b}\n"])
def test_comments_are_left_alone(comment):
    assert bind(f"select {comment} ${{x}}", {"x": 1}).text == f"select {comment} 1"


@pytest.mark.parametrize(
    ("text", "value", "message"),
    [
        ("'${start_dat}'", 1, "${start_dat}, which is no keyword value, notebook variable or date token. Did you mean"),
        ("'${env:HOME}'", 1, "${env:HOME}, which is no"),
        ("'${yyyy-mm-ddd}'", 1, "${yyyy-mm-ddd} is not a date token"),
        ("'${x}'", None, "${x} is None"),
        ("${x}", {"a": 1}, "${x} is of type dict"),
        ("'${x}'", ["a,b"], "${x} has a comma"),
        ("orders_${x}", "a; drop table b", "${x} is part of a name"),
        ("`${x}`", "${env:HOME}", "${x} holds a $"),
        ("select '${x}", 1, "never closed"),
    ],
)
def test_mistakes_are_named(variables, text, value, message):
    with pytest.raises(NbflowError, match=re.escape(message)):
        bind(text, {"x": value})


@given(st.text(alphabet="'\"`\\/*-+r${}\n a"))
def test_the_lexer_loses_nothing(text):
    with suppress(NbflowError):
        assert "".join(piece for _, piece in pieces(text)) == text


@given(st.text(alphabet="'\"`\\/*-${}\n au0"), st.sampled_from(["${x}", "'${x}'", '"a${x}${x}"', "r'a${x}b'"]))
def test_no_text_becomes_code_or_a_variable_of_sparks(value, place):
    bound = bind(f"select {place} as c", {"x": value}).text
    assert "${" not in bound
    assert "".join(piece for kind, piece in pieces(bound) if kind not in ("string", "raw")).split() == [
        "select",
        "as",
        "c",
    ]
