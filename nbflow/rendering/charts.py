"""Finds the Plotly and Vega charts in an output, and the installed JavaScript that draws them.

A chart is only data. Where a library's renderer wrote a script around that data, the script is read and never run.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

PACKAGES = {"plotly": "plotly", "vega": "vl-convert-python"}
"""The Python package that holds each library."""

_MODULES = {"plotly": "plotly", "vega": "vl_convert"}
_VEGA_TYPE = re.compile(r"application/vnd\.vega(lite)?\.v\d+[+.]json")
_NEW_PLOT = re.compile(r'Plotly\.newPlot\(\s*(?="[^"]+",\s*\[)')
_ADD_FRAMES = re.compile(r"\s*\)\.then\(function\(\)\{\s*Plotly\.addFrames\('[^']+',\s*")
_VEGA_SPEC = re.compile(r'(?:\}\)\(|\b(?:var|const) spec = )(?=\{\s*")')
_VEGA_ELEMENT = re.compile(r'<div id="([^"]+)"></div>')
_COMMA = re.compile(r"\s*,\s*")


class Chart(NamedTuple):
    library: str
    spec: dict[str, Any]
    options: dict[str, Any]
    element: str = ""  # the id of its place in the HTML that it came in


def in_bundle(data: Mapping[str, Any], metadata: Mapping[str, Any]) -> Chart | None:
    for kind, content in data.items():
        if kind == "application/vnd.plotly.v1+json":
            return Chart("plotly", content, {})
        if vega := _VEGA_TYPE.fullmatch(kind):
            spec = content if isinstance(content, dict) else json.loads("".join(content))
            options = metadata.get(kind, {}).get("embed_options", {})
            return Chart("vega", spec, options | {"mode": "vega-lite" if vega[1] else "vega"})
    return None


def in_html(html: str) -> Iterator[Chart]:
    for call in _NEW_PLOT.finditer(html):
        with suppress(ValueError):
            (element, data, layout, config), end = _arguments(html, call.end())
            frames = _arguments(html, more.end())[0][0] if (more := _ADD_FRAMES.match(html, end)) else []
            yield Chart(
                "plotly", {"data": data, "layout": layout, "config": config, "frames": frames}, {}, element=element
            )
    searched = 0
    for call in _VEGA_SPEC.finditer(html) if "vegaEmbed" in html else ():
        with suppress(ValueError):
            (spec, *options), _ = _arguments(html, call.end())
            if "vega" in (schema := str(spec.get("$schema"))):
                places, searched = _VEGA_ELEMENT.findall(html, searched, call.start()), call.end()
                mode = {"mode": "vega-lite" if "vega-lite" in schema else "vega"}
                yield Chart("vega", spec, dict(*options[:1]) | mode, element=places[-1] if places else "")


def is_installed(library: str) -> bool:
    return find_spec(_MODULES[library]) is not None


@cache
def javascript(library: str) -> str:
    if library == "vega":
        import vl_convert

        return vl_convert.javascript_bundle()  # type: ignore[call-arg]
    package = find_spec("plotly")
    assert package and package.origin
    return (Path(package.origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def to_svg(chart: Chart) -> str | None:
    """A picture of a Vega chart that holds all its data. Plotly can't draw one without a browser."""
    if chart.library != "vega" or not is_installed("vega") or '"url":' in json.dumps(chart.spec):
        return None
    import vl_convert

    convert = vl_convert.vegalite_to_svg if chart.options["mode"] == "vega-lite" else vl_convert.vega_to_svg
    try:
        return convert(chart.spec, allowed_base_urls=[])
    except ValueError:
        return None


def _arguments(script: str, at: int) -> tuple[list[Any], int]:
    """The JSON values that are listed from `at` on, and where they end."""
    values, decoder = [], json.JSONDecoder()
    while True:
        value, at = decoder.raw_decode(script, at)
        values.append(value)
        if not (comma := _COMMA.match(script, at)):
            return values, at
        at = comma.end()
