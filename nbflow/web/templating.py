"""The templates, and how values are written in them. All that they insert is escaped."""

import re
import time
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from nbflow.model.masking import MASK
from nbflow.model.tasks import StepTask, Task
from nbflow.model.times import spell
from nbflow.model.values import brief, plain
from nbflow.rendering.documents import SANDBOX
from nbflow.rendering.terminal import to_html
from nbflow.sources.parameters import Origin
from nbflow.views import facts
from nbflow.views.facts import State
from nbflow.views.text import MARKS, gist, label, not_started, result
from nbflow.web.visitor import is_owner, url

STATIC = Path(__file__).parent / "static"
LONGEST = 20_000
"""Characters of one value that a page shows."""

STATE_MARKS = {str(status): mark for status, mark in MARKS.items()} | {"empty": "○", "missing": "?", "missed": "?"}
_TONES: dict[str, str] = {
    State.RETRYING: "warning",
    State.CANCELLING: "cancelled",
    State.WITH_FAILURES: "warning",
    State.KILLED: "failed",
    State.NOT_STARTED: "unstarted",
}
_markdown = MarkdownIt("js-default").disable("image")  # this preset shows HTML as text


def render(template: str, **values: Any) -> str:
    return _environment.get_template(template).render(values)


def _query(**fields: object) -> str:
    return "?" + urlencode({name: value for name, value in fields.items() if value not in (None, "")})


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))


def _took(task: Task) -> str:
    return _spell(facts.seconds(task))


def _spell(seconds: float | None) -> str:
    return "" if seconds is None else spell(seconds)


def _tone(state: str) -> str:
    """The class that gives a state its colour."""
    return _TONES.get(state, state)


def _series(series: str) -> str:
    """A series' name. That of a notebook that is backfilled by day ends in a hash, which is shortened."""
    return re.sub(r"#([0-9a-f]{4})[0-9a-f]{16}$", r" by day (\1)", series.partition(":")[2])


def _gist(root: StepTask, path_to_cause: list[Task]) -> str:
    """What made a run fail, or else the parameters that set it apart."""
    if root.error:
        cause = path_to_cause[-1].error if path_to_cause else None
        return gist(cause if cause and root.error.repeats(cause) else root.error)
    given = [name for name, origin in root.origins.items() if origin != Origin.DEFAULT and name in root.params]
    return ", ".join(f"{name}={brief(root.params[name], 40)}" for name in given[:6])


def _value(encoded: Any) -> str:
    value = plain(encoded)
    if isinstance(value, str) and value:
        return _cut(value)
    text = msgspec.json.encode(value).decode()
    nested = isinstance(value, dict) and 80 < len(text) < LONGEST
    return _cut(msgspec.json.format(text, indent=2 if nested else 0))


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[:LONGEST]}… ({len(text) - LONGEST:,} more characters)"


@lru_cache(maxsize=64)
def _docs(text: str) -> Markup:
    tokens = _markdown.parse(_cut(text))
    for token in tokens:
        if token.type.startswith("heading_"):  # they sit below the page's own
            token.tag = "h3"
        token.attrs.pop("style", None)  # a column's alignment, which the page's policy refuses
        for link in token.children or ():
            if link.type == "link_open" and not re.match("https?:|mailto:", str(link.attrs["href"])):
                link.attrs.clear()  # it points beside the notebook, and the page serves no such files
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


@cache
def _stylesheet(name: str) -> Markup:
    return Markup((STATIC / name).read_text(encoding="utf-8"))


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    when=_when, took=_took, value=_value, cut=_cut, docs=_docs, brief=brief, result=result, number="{:,}".format
)
_environment.filters.update(series=_series, gist=_gist, spell=_spell, tone=_tone, state=facts.state, label=label)
_environment.filters.update(not_started=not_started, terminal=to_html)
_environment.tests.update(only_a_mask=MASK.fullmatch, iso_date=re.compile(r"(\d{4}-\d\d-\d\d)?").fullmatch)
_environment.globals.update(SANDBOX=SANDBOX)
_environment.globals.update(MARKS=STATE_MARKS, query=_query, stylesheet=_stylesheet, url=url, is_owner=is_owner)
