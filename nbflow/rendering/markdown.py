"""Markdown and LaTeX as HTML, with formulas in MathML. The result is not yet safe to show: see `sanitizing`."""

import html
import re
from functools import cache, lru_cache
from xml.etree.ElementTree import tostring

from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.tasklists import tasklists_plugin

LONGEST_FORMULA = 20_000

_FORMULAS = re.compile(
    r"\$\$(?P<display>.+?)\$\$|\\\[(?P<brackets>.+?)\\\]|(?<!\\)\$(?P<inline>.+?)(?<!\\)\$|\\\((?P<parentheses>.+?)\\\)"
    r"|(?P<environment>\\begin\{(?P<name>[a-z]+\*?)\}.*?\\end\{(?P=name)\})",
    re.DOTALL,
)
_PRICE = re.compile(r"\$\d[^$]*\s\$[\w\\]")  # the next dollar sign starts something, and so ends no formula
_BRACKETED = re.compile(r"\\\\\((?P<inline>.{1,2000}?)\\\\\)|\\\\\[(?P<block>.{1,2000}?)\\\\\]", re.DOTALL)
_ADDRESS = re.compile(r"""https?://[^\s"]*[^\s"'.,:;!?)]""")
_LINK = re.compile(r"</?a\b")
# Environments that latex2mathml doesn't lay out, and the nearest that it does.
_ALIGNED = re.compile(r"(\\begin|\\end)\{(?:aligned|eqnarray\*?|gather\*?|gathered)\}")


@lru_cache(maxsize=1024)
def markdown_to_html(text: str) -> str:
    parser = _parser()
    tokens = parser.parse(text)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":  # Jupyter's anchors
            words = "".join(part.content for part in tokens[index + 1].children or () if part.type != "html_inline")
            token.attrs["id"] = words.strip().replace(" ", "-")
        _link_addresses(token.children or [])
    return str(parser.renderer.render(tokens, parser.options, {}))


def latex_to_html(text: str) -> str:
    """A text/latex output: text with formulas in it."""
    if len(text) > LONGEST_FORMULA:
        return f"<pre>{html.escape(text)}</pre>"
    pieces, done = [], 0
    for match in _FORMULAS.finditer(text):
        inline = match["inline"] or match["parentheses"]
        latex = inline or match["display"] or match["brackets"] or match["environment"]
        pieces += [html.escape(text[done : match.start()]), _formula(latex, block=not inline)]
        done = match.end()
    return "".join([*pieces, html.escape(text[done:])])


def _link_addresses(tokens: list[Token]) -> None:
    """Makes a link of each bare address, as Jupyter does."""
    in_link = False
    for token in tokens:
        if token.type in ("link_open", "link_close") or (token.type == "html_inline" and _LINK.match(token.content)):
            in_link = token.type == "link_open" or token.content.startswith("<a")
        elif token.type == "text" and not in_link and "://" in token.content:
            linked = _ADDRESS.sub(r'<a href="\g<0>">\g<0></a>', html.escape(token.content, quote=False))
            token.type, token.content = "html_inline", linked


def _formula(latex: str, *, block: bool) -> str:
    as_typed = f"<code>{html.escape(latex)}</code>"
    if len(latex) > LONGEST_FORMULA:
        return as_typed
    try:
        math = convert_to_element(_ALIGNED.sub(r"\1{align*}", latex), display="block" if block else "inline")
        for element in math.iter():  # its text holds character references
            element.text = element.text and html.unescape(element.text)
        return tostring(math, encoding="unicode")
    except Exception:  # its errors share no base class
        return as_typed


def _price_or_formula(state: StateInline, silent: bool) -> bool:
    """Reads what dollarmath doesn't: a price ahead of a formula, and Jupyter's formulas in escaped brackets."""
    if _PRICE.match(state.src, state.pos, state.posMax):
        if not silent:
            state.pending += "$"
        state.pos += 1
        return True
    if match := _BRACKETED.match(state.src, state.pos, state.posMax):
        if not silent:
            formula = _formula(match["inline"] or match["block"], block=not match["inline"])
            state.push("html_inline", "", 0).content = formula
        state.pos = match.end()
    return bool(match)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("gfm-like", {"linkify": False}).use(tasklists_plugin)
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # the sanitizer decides
    parser.use(amsmath_plugin, renderer=lambda latex: _formula(latex, block=True))
    parser.use(
        dollarmath_plugin,
        allow_digits=False,  # "$5 or $10" is no formula
        allow_labels=False,
        double_inline=True,
        renderer=lambda latex, options: _formula(latex, block=options["display_mode"]),
    )
    parser.inline.ruler.before("math_inline", "price_or_formula", _price_or_formula)
    return parser
