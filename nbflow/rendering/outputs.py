"""A cell's outputs as HTML, each in the form that JupyterLab would choose."""

import json
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from markupsafe import Markup, escape

from nbflow.model.cell_outputs import from_scrap
from nbflow.model.values import brief
from nbflow.rendering import charts, terminal
from nbflow.rendering.charts import Chart
from nbflow.rendering.markdown import latex_to_html, markdown_to_html
from nbflow.rendering.sanitizing import Surroundings, image_url, sanitize

MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
"""What reading JSON of the wrong shape raises."""

WIDGET = "application/vnd.jupyter.widget-view+json"
LONGEST_TREE = 200_000
"""JSON of more characters shows as text, not as a tree."""

_IMAGES = ("image/svg+xml", "image/png", "image/jpeg", "image/gif", "image/webp")
_ACTIVE = re.compile(r"<(?:script|iframe|object|embed)\b", re.IGNORECASE)
_VISIBLE = re.compile(r"<(?:img|svg|video|audio)\b|(?:^|>)\s*[^<\s]")
_STYLE = re.compile(r"<style.*?</style>", re.DOTALL)
_NOT_RUN = "A script or frame in this output is left out. Open the notebook in Jupyter for it."


class OutputRenderer:
    """Renders one notebook's outputs. With `pictures`, a chart also has a picture, for readers that run no script."""

    def __init__(self, surroundings: Surroundings, metadata: Mapping[str, Any], *, pictures: bool) -> None:
        self.libraries: set[str] = set()  # those that the charts so far need
        self._surroundings = surroundings
        self._widgets = metadata.get("widgets", {}).get("application/vnd.jupyter.widget-state+json", {})
        self._pictures = pictures

    def render(self, outputs: list[dict[str, Any]]) -> list[Markup]:
        rendered = []
        for output in join_streams(outputs):
            try:
                rendered.append(self._output(output))
            except MALFORMED:
                rendered.append(_remark("This output can't be read."))
        return [html for html in rendered if html]

    def _output(self, output: dict[str, Any]) -> Markup:
        if output["output_type"] == "stream":
            return _printed(output["text"], output["name"])
        if output["output_type"] == "error":
            return _printed("\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}", "error")
        data, metadata = output["data"], output.get("metadata", {})
        if scrap := from_scrap(data, metadata):
            return Markup('<p class="note">output <b>{}</b> = {}</p>').format(scrap[0], brief(scrap[1], 200))
        image = _image(data, metadata)
        if chart := charts.in_bundle(data, metadata):
            return self._chart(chart, image)
        if WIDGET in data and (widget := self._widget(data[WIDGET]["model_id"])):
            return widget
        if "application/json" in data:
            return _json(data["application/json"], metadata.get("application/json", {}))
        if "text/html" in data:
            return self._html("".join(data["text/html"]), image)
        for kind, convert in (("text/markdown", markdown_to_html), ("text/latex", latex_to_html)):
            if kind in data:
                return sanitize(convert("".join(data[kind])), self._surroundings)
        if "application/javascript" in data:
            return _remark(_NOT_RUN)
        if image or not data:
            return image
        return _printed(data["text/plain"]) if "text/plain" in data else _remark(f"Can't show {', '.join(data)}.")

    def _html(self, html: str, image: Markup) -> Markup:
        safe = sanitize(html, self._surroundings)
        if not _ACTIVE.search(html):
            return safe
        if not _VISIBLE.search(_STYLE.sub("", safe)):
            safe = Markup()
        if found := list(charts.in_html(html)):
            return safe + Markup().join(self._chart(chart, image) for chart in found)
        if "window.PlotlyConfig" in html:  # it only loads the library
            return safe
        return image or safe + _remark(_NOT_RUN)

    def _chart(self, chart: Chart, image: Markup) -> Markup:
        if not charts.is_installed(chart.library):
            package = charts.PACKAGES[chart.library]
            return image or _remark(f"To see this chart, install its library beside nbflow: pip install {package}")
        self.libraries.add(chart.library)
        if self._pictures and not image and (svg := charts.to_svg(chart)):
            image = _image({"image/svg+xml": svg, "text/plain": "A chart"}, {})
        waiting = "Open this file in a browser to see this chart." if self._pictures else "Drawing a chart…"
        data = msgspec.json.encode(chart._asdict()).decode().replace("<", r"\u003c")
        return Markup('<div class="chart {}"><script type="application/json">{}</script>{}</div>').format(
            chart.library, Markup(data), image or _remark(waiting)
        )

    def _widget(self, id: str) -> Markup:
        """The last state of the widgets that only show something, of which tqdm's bars are made."""
        widget = self._widgets.get("state", {}).get(id.removeprefix("IPY_MODEL_"), {})
        state = widget.get("state", {})
        match widget.get("model_name"):
            case "HBoxModel" | "VBoxModel" as name:
                children = Markup().join(map(self._widget, state["children"]))
                return children and Markup('<div class="{}">{}</div>').format(name[:4].lower(), children)
            case "HTMLModel":
                return Markup("<div>{}</div>").format(sanitize(state["value"], self._surroundings))
            case "LabelModel":
                return Markup("<div>{}</div>").format(state["value"])
            case "FloatProgressModel" | "IntProgressModel":
                return Markup('<progress value="{value}" max="{max}"></progress>').format_map(state)
        return Markup()


def join_streams(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Makes one output of a stream's neighbouring pieces, since each may draw over the one before."""
    joined: list[dict[str, Any]] = []
    for output in outputs:
        if output.get("output_type") != "stream":
            joined.append(output)
        elif joined and joined[-1].get("name") == output["name"]:
            joined[-1]["text"].append("".join(output["text"]))
        else:
            joined.append(output | {"text": ["".join(output["text"])]})
    return joined


def _printed(text: str | list[str], style: str = "") -> Markup:
    html = terminal.to_html("".join(text)).strip("\n")
    return html and Markup('<pre class="{}">{}</pre>').format(style, html)


def _remark(text: str) -> Markup:
    return Markup('<p class="note">{}</p>').format(text)


def _image(data: Mapping[str, Any], metadata: Mapping[str, Any]) -> Markup:
    for kind in _IMAGES:
        if kind in data:
            size = metadata.get(kind, {})
            side = next((side for side in ("width", "height") if side in size), None)
            return Markup('<img alt="{}" src="{}"{}>').format(
                size.get("alt") or "".join(data.get("text/plain", "An image")),
                image_url(kind, "".join(data[kind])),
                Markup(' {}="{}"').format(side, size[side]) if side else "",
            )
    return Markup()


def _json(value: Any, options: Mapping[str, Any]) -> Markup:
    def tree(name: object, value: Any, *, is_open: bool) -> str:
        if not value or not isinstance(value, dict | list):
            return f"<div><b>{escape(name)}</b>: {escape(json.dumps(value, ensure_ascii=False))}</div>"
        members = value.items() if isinstance(value, dict) else enumerate(value)
        inner = "".join(tree(*member, is_open=bool(options.get("expanded"))) for member in members)
        count = f"{{{len(value):,}}}" if isinstance(value, dict) else f"[{len(value):,}]"
        return f"<details{' open' if is_open else ''}><summary><b>{escape(name)}</b> {count}</summary>{inner}</details>"

    text = msgspec.json.encode(value).decode()
    if len(text) > LONGEST_TREE:
        return Markup("<pre>{}</pre>").format(msgspec.json.format(text))
    return Markup(f'<div class="json">{tree(options.get("root", "root"), value, is_open=True)}</div>')
