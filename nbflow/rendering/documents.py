"""An output notebook as an HTML document: for a sandboxed frame, or as a file for readers.

No script of a notebook is ever run. The only scripts are those in `static`, and the chart libraries that they start.
"""

import gzip
from base64 import b64encode
from collections.abc import Iterable
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from nbflow.model.errors import NbflowError
from nbflow.project.folder import read_text
from nbflow.rendering import charts
from nbflow.rendering.markdown import markdown_to_html
from nbflow.rendering.outputs import MALFORMED, OutputRenderer
from nbflow.rendering.sanitizing import Surroundings, sanitize

SANDBOX = "allow-scripts allow-popups allow-popups-to-escape-sandbox"
"""What a notebook's frame may do: draw charts, and open a link that is clicked. It has an origin of its own."""

LARGEST_NOTEBOOK = 200_000_000

_FOLDER = Path(__file__).parent
_FORMATTER = HtmlFormatter(nowrap=True)


class Document(NamedTuple):
    html: str
    libraries: set[str]  # the frame asks its host for these


class Cell(NamedTuple):
    id: str
    number: int | None  # as in the source notebook; the injected cell has none
    code: bool
    source: Markup
    outputs: list[Markup]
    failed: bool
    note: str


def read_notebook(path: Path) -> dict[str, Any]:
    if path.stat().st_size > LARGEST_NOTEBOOK:
        raise NbflowError(f"{path.name} is over {LARGEST_NOTEBOOK // 10**6} MB, too large to show. Open it in Jupyter.")
    try:
        return msgspec.json.decode(read_text(path), type=dict[str, Any])
    except (NbflowError, msgspec.DecodeError, RecursionError):
        raise unreadable(path.name) from None


def unreadable(name: str) -> NbflowError:
    return NbflowError(f"{name} is not a notebook that can be read. Was it edited after the run?")


def render_frame(path: Path, surroundings: Surroundings, *, watch: str = "") -> Document:
    """The whole notebook. `watch` names this version of one that is still running, so that the frame asks for more."""
    try:
        cells, libraries = _cells(read_notebook(path), surroundings, for_readers=False)
        problem = ""
    except (NbflowError, *MALFORMED) as error:
        cells, libraries, problem = [], set(), str(error if isinstance(error, NbflowError) else unreadable(path.name))
    template = _environment.get_template("frame.html")
    return Document(template.render(title=path.name, cells=cells, problem=problem, watch=watch), libraries)


def render_for_readers(notebook: dict[str, Any], surroundings: Surroundings, *, title: str, about: str) -> str:
    """A file that shows a notebook from which `ReaderReport` has removed what readers must not see."""
    try:
        cells, libraries = _cells(notebook, surroundings, for_readers=True)
    except MALFORMED:
        raise unreadable(surroundings.source) from None
    shown = [cell for cell in cells if cell.source or cell.outputs]
    return _environment.get_template("readers.html").render(title=title, about=about, cells=shown, libraries=libraries)


@cache
def policy() -> str:
    """The Content-Security-Policy of a notebook's frame, and of a file that holds such frames.

    A frame starts a library from its text, and Plotly's WebGL traces compile code: hence `unsafe-eval`.
    """
    hashes = (b64encode(sha256(static(name).encode()).digest()).decode() for name in ("frame.js", "host.js"))
    scripts = " ".join(f"'sha256-{hash}'" for hash in hashes)
    return (
        f"default-src 'none'; script-src {scripts} 'unsafe-eval'; style-src 'unsafe-inline'; img-src data: blob:;"
        " media-src data:; font-src data:; form-action 'none'; base-uri 'none'"
    )


def host_scripts(libraries: Iterable[str]) -> Markup:
    """What a saved file needs for its frames: each library once, and the script that hands them over."""
    packed = Markup().join(map(_packed, sorted(libraries)))
    return packed + Markup("<script>{}</script>").format(static("host.js"))


@cache
def static(name: str) -> Markup:
    return Markup((_FOLDER / "static" / name).read_text(encoding="utf-8"))


@cache
def _packed(library: str) -> Markup:
    content = b64encode(gzip.compress(charts.javascript(library).encode(), 6, mtime=0)).decode()
    return Markup('<script type="application/gzip" data-library="{}">{}</script>').format(library, content)


def _cells(notebook: dict[str, Any], surroundings: Surroundings, *, for_readers: bool) -> tuple[list[Cell], set[str]]:
    language = notebook["metadata"].get("language_info", {}).get("name", "python")
    renderer = OutputRenderer(surroundings, notebook["metadata"], pictures=for_readers)
    cells, number = [], 0
    for cell in notebook["cells"]:
        tags, progress = cell["metadata"].get("tags", ()), cell["metadata"].get("papermill", {})
        if "papermill-error-cell-tag" in tags:
            continue
        injected = "injected-parameters" in tags
        number += not injected
        text = "".join(cell["source"])
        match cell["cell_type"]:
            case "code":
                source = Markup() if for_readers else _highlighted(text, language)
            case "markdown":
                source = sanitize(markdown_to_html(text), surroundings, cell.get("attachments", {}))
            case _:
                source = Markup("<pre>{}</pre>").format(text)
        outputs = cell.get("outputs", [])
        raised = any(output.get("output_type") == "error" for output in outputs)
        state = {"running": "running", "pending": "not run"}.get(progress.get("status"), "")
        cells.append(
            Cell(
                id=f"given-{number}" if injected else str(number),
                number=None if injected else number,
                code=cell["cell_type"] == "code",
                source=source,
                outputs=renderer.render(outputs),
                failed=bool(progress.get("exception", raised)),
                note="the values given to this task" if injected else state,
            )
        )
    return cells, renderer.libraries


@lru_cache(maxsize=4096)  # a running notebook is rendered again and again, and a run may have many copies of one
def _highlighted(code: str, language: str) -> Markup:
    return Markup('<pre class="highlight">{}</pre>').format(Markup(highlight(code, _lexer(language), _FORMATTER)))


@cache
def _lexer(language: str) -> Lexer:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return get_lexer_by_name("text")


_environment = Environment(
    loader=FileSystemLoader(_FOLDER / "templates"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_environment.globals.update(static=static, policy=policy, host_scripts=host_scripts, SANDBOX=SANDBOX)
