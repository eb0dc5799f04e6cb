"""Notebooks as HTML, without a browser."""

import json
import re
from html import unescape

import altair as alt
import plotly.graph_objects as go
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.rendering import charts, reader_report, terminal
from nbflow.rendering.documents import render_frame
from nbflow.rendering.markdown import latex_to_html, markdown_to_html
from nbflow.rendering.outputs import OutputRenderer
from nbflow.rendering.sanitizing import Surroundings, sanitize


def text_of(html):
    return unescape(re.sub("<[^>]*>", "", str(html)))


def shown(tmp_path, data):
    renderer = OutputRenderer(Surroundings(tmp_path, "a.ipynb"), {}, pictures=False)
    return "".join(renderer.render([{"output_type": "display_data", "data": data}]))


@pytest.mark.parametrize(
    ("printed", "seen"),
    [
        ("\r 0%\r 50%\r100%\ndone", "100%\ndone"),
        ("one\r\ntwo\r\n", "one\ntwo\n"),
        ("\router 0\n\rinner 0\x1b[A\n\rinner 1\x1b[A\router 1\n", "outer 1\ninner 1"),
        ("1/2\b\b\b2/2", "2/2"),
        ("long line\r\x1b[Kok", "ok"),
        ("\x1b[?25l\x1b[1;31m<b>\x1b[0m \x1b[38;5;200mpink\x1b[0m", "<b> pink"),
    ],
)
def test_printed_text_is_what_a_terminal_would_show(printed, seen):
    assert text_of(terminal.to_html(printed)) == seen


@given(
    st.lists(st.sampled_from(["\x1b[", "31", "38;2;", ";", "m", "A", "K", "\r", "\n", "\b", "<i>", '"', "\x1b]8;;"]))
)
def test_printed_text_never_becomes_markup(pieces):
    assert "<" not in re.sub(r'<span(?: (?:class|style)="[\w :;#-]*")*>|</span>', "", terminal.to_html("".join(pieces)))


@given(st.lists(st.sampled_from(["$", "$$", "\\", "frac", "{", "}", "^", "x", "<script>", "\\text{", "\\left(", "\n"])))
def test_any_formula_is_typeset_or_shown_as_typed(pieces):
    assert "<script" not in latex_to_html("".join(pieces))
    markdown_to_html("".join(pieces))


def test_prices_stay_text_beside_formulas():
    html = markdown_to_html(r"From $5 to $10 today. Take $Q$, $2 + x $, \\(y\\) and \\[z\\].")
    assert html.count("<math") == 4 and "From $5 to $10 today. Take <" in html


def test_readers_get_a_plot_without_the_text_of_its_objects():
    texts = ["Text(0.5, 1.0, 'Levels')", "<Axes: xlabel='t'>", "[<matplotlib.lines.Line2D at 0x7f>]", "[42]"]
    outputs = [{"output_type": "execute_result", "data": {"text/plain": text}} for text in texts]
    assert (
        reader_report._for_readers({"cell_type": "code", "metadata": {}, "outputs": outputs})["outputs"] == outputs[3:]
    )


def test_bare_addresses_become_links_once():
    html = markdown_to_html("https://a.example/?x=1&y=2, [https://b.example](https://c.example) and etl.py")
    assert re.findall('href="([^"]*)"', html) == ["https://a.example/?x=1&amp;y=2", "https://c.example"]


def test_only_image_files_of_the_project_are_embedded(tmp_path):
    (project := tmp_path / "project").mkdir()
    for path in (tmp_path / "outside.png", project / "inside.png", project / ".env"):
        path.write_bytes(b"content")
    (project / "link.png").symlink_to(project / ".env")
    names = ["../inside.png", "../../outside.png", tmp_path / "outside.png", "../.env", "../link.png", "%00.png"]
    surroundings = Surroundings(project, "jobs/a.ipynb")
    assert ["src=" in sanitize(f'<img src="{name}">', surroundings) for name in names] == [True] + [False] * 5


def test_charts_are_found_in_the_html_that_their_libraries_save():
    figure = go.Figure(go.Bar(y=[1]), frames=[go.Frame(data=[go.Bar(y=[2])])])
    (plot,) = charts.in_html(figure.to_html(div_id="here"))  # with the whole library in it
    assert (plot.element, plot.spec["data"][0]["y"], len(plot.spec["frames"])) == ("here", [1], 1)
    chart = alt.Chart(alt.Data(values=[{"a": 1}])).mark_bar()
    assert [found.spec for found in charts.in_html(chart.to_html())] == [chart.to_dict()]


def test_a_chart_whose_library_is_absent_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "find_spec", lambda name: None)
    assert "pip install plotly" in shown(tmp_path, {"application/vnd.plotly.v1+json": {}})
    assert "pip install vl-convert-python" in shown(tmp_path, {"application/vnd.vegalite.v6.json": {}})
    assert "<img" in shown(tmp_path, {"application/vnd.vegalite.v6.json": {}, "image/png": "AAAA"})


def test_an_unreadable_output_leaves_the_others(tmp_path):
    outputs = [
        {"output_type": "display_data", "data": {"text/html": 7}},
        {"output_type": "stream", "name": "stdout", "text": "after"},
    ]
    cell = {"cell_type": "code", "metadata": {}, "source": "", "outputs": outputs}
    (path := tmp_path / "a.ipynb").write_text(json.dumps({"metadata": {}, "cells": [cell]}))
    text = text_of(render_frame(path, Surroundings(tmp_path, "a.ipynb")).html)
    assert "This output can't be read" in text and "after" in text
