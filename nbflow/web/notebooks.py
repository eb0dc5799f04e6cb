"""An output notebook as a document of its own. It holds untrusted HTML, so it is only ever shown in a sandbox."""

from base64 import b64encode
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup, escape
from nbconvert.filters import Highlight2HTML, ansi2html, markdown2html_mistune

from nbflow.model.cell_outputs import from_scrap
from nbflow.model.errors import NbflowError
from nbflow.model.values import brief
from nbflow.project.folder import read_text
from nbflow.web.templating import render

POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; base-uri 'none'"


class Cell(NamedTuple):
    number: int | None  # as in the source notebook; the injected cell has none
    code: bool
    source: Markup
    outputs: list[Markup]
    failed: bool
    note: str


def render_notebook(path: Path) -> str:
    try:
        cells, problem = _cells(msgspec.json.decode(read_text(path))), ""
    except (NbflowError, msgspec.DecodeError, LookupError, TypeError, AttributeError):
        cells, problem = [], f"{path.name} is not a notebook that can be read. Was it edited after the run?"
    return render("notebook.html", name=path.name, cells=cells, problem=problem, policy=POLICY)


def _cells(document: dict[str, Any]) -> list[Cell]:
    highlight = Highlight2HTML(pygments_lexer=document["metadata"].get("language_info", {}).get("name", "python"))
    cells, number = [], 0
    for cell in document["cells"]:
        tags, progress = cell["metadata"].get("tags", ()), cell["metadata"].get("papermill", {})
        if "papermill-error-cell-tag" in tags:
            continue
        injected = "injected-parameters" in tags
        number += not injected
        text = "".join(cell["source"])
        match cell["cell_type"]:
            case "code":
                source = Markup(highlight(text))
            case "markdown":
                source = Markup(markdown2html_mistune(_with_attachments(text, cell.get("attachments", {}))))
            case _:
                source = Markup("<pre>{}</pre>").format(text)
        outputs = cell.get("outputs", ())
        raised = any(output["output_type"] == "error" for output in outputs)
        state = {"running": "running", "pending": "not run"}.get(progress.get("status"), "")
        cells.append(
            Cell(
                None if injected else number,
                cell["cell_type"] == "code",
                source,
                [_output(output) for output in outputs],
                failed=bool(progress.get("exception", raised)),
                note="the values given to this task" if injected else state,
            )
        )
    return cells


def _with_attachments(text: str, attachments: dict[str, Any]) -> str:
    for name, bundle in attachments.items():
        for kind, content in bundle.items():
            text = text.replace(f"attachment:{name}", f"data:{kind};base64,{''.join(''.join(content).split())}")
    return text


def _output(output: dict[str, Any]) -> Markup:
    def printed(text: str | list[str], style: str = "") -> Markup:
        return Markup('<pre class="{}">{}</pre>').format(style, Markup(ansi2html("".join(text))))

    if output["output_type"] == "stream":
        return printed(output["text"], output["name"])
    if output["output_type"] == "error":
        return printed("\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}", "error")
    data = output["data"]
    if scrap := from_scrap(data, output.get("metadata", {})):
        return Markup('<p class="scrap">output <b>{}</b> = {}</p>').format(scrap[0], brief(scrap[1], 200))
    for kind in ("image/png", "image/jpeg", "image/gif", "image/svg+xml"):
        if kind in data:
            content = "".join(data[kind])
            encoded = b64encode(content.encode()).decode() if kind == "image/svg+xml" else content
            label = "".join(data.get("text/plain", "image"))
            return Markup('<img alt="{}" src="data:{};base64,{}">').format(label, kind, encoded)
    if "text/html" in data:
        html = "".join(data["text/html"])
        remark = Markup('<p class="scrap">Scripts do not run here. Open the notebook in Jupyter for those.</p>')
        return Markup(html) + (remark if "<script" in html.lower() else "")
    if "text/markdown" in data:
        return Markup(markdown2html_mistune("".join(data["text/markdown"])))
    return printed(data["text/plain"]) if "text/plain" in data else escape(", ".join(data))
