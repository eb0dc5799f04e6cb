"""A loop's results as Jupyter shows them, and the mistakes of a first call."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbflow
from nbflow.in_notebook.loops.results import Results
from nbflow.model.tasks import Status


def settled(*outcomes):
    results = Results("fetch")
    for item, status, result, reason in outcomes:
        results.settle(results.expect(item), status, result, reason)
    return results


@given(st.lists(st.integers(-300, 300), max_size=30), st.booleans())
def test_a_sorted_result_stays_beside_its_item(items, reverse):
    results = settled(*((item, Status.SUCCEEDED, abs(item), "") for item in items))
    results.sort(reverse=reverse)
    cells = re.findall(r">([^<]+)</div></td>", results._repr_html_())
    assert list(map(int, cells[0::3])) == sorted(items, key=abs, reverse=reverse)
    assert list(map(int, cells[2::3])) == results


def test_a_list_with_other_values_shows_as_a_plain_one():
    results = settled((1, Status.SUCCEEDED, "a", ""))
    results.append("b")
    assert results._repr_html_() is None


def test_a_long_error_shows_both_ends_and_opens_whole():
    html = settled((1, Status.FAILED, None, f"<GET> {'x' * 900} answered 500"))._repr_html_()
    assert re.search(r"<summary>&lt;GET&gt; x+ … x+ answered 500</summary>", html)
    assert "x" * 900 in html


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: nbflow.loop([1, 2], abs), "nbflow.loop(abs, items)"),
        (lambda: nbflow.loop(abs(-1), [1]), "don't call it"),
        (lambda: nbflow.loop(abs, 3), "range("),
        (lambda: nbflow.Api("demo").rows("/orders", date="2024-01-01"), 'params={"date": ...}'),
    ],
)
def test_a_mistaken_call_says_what_to_write(mistake, advice):
    with pytest.raises(nbflow.NbflowError, match=re.escape(advice)):
        mistake()
