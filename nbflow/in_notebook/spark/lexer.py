"""Where Spark's SQL grammar sees code, strings, quoted names and comments."""

import re
from collections.abc import Iterator
from typing import Literal, cast

from nbflow.model.errors import NbflowError

Kind = Literal["code", "string", "raw", "name", "comment"]

_SPECIAL = re.compile(
    r"""
      (?P<code>\$\{[^{}]*\})
    | (?P<raw>(?<!\w)[rR](?:'[^']*'|"[^"]*"))
    | (?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    | (?P<name>`[^`]*`)
    | (?P<comment>--(?:\\\n|[^\r\n])*+|/\*(?!\+))
    | (?P<unclosed>['"`])
    """,
    re.VERBOSE | re.DOTALL,
)
_BRACKET = re.compile(r"/\*(?!\+)|\*/")  # `/*+` opens a hint, which is code


def pieces(text: str) -> Iterator[tuple[Kind, str]]:
    """The text in order, with quotes and comment marks kept."""
    done = at = 0
    while match := _SPECIAL.search(text, at):
        at = _comment_end(text, match.end()) if match[0] == "/*" else match.end()
        if match.lastgroup == "unclosed":
            raise NbflowError(f"The SQL has a quote that is never closed: {text[match.start() :][:40]}")
        if match.lastgroup != "code":
            yield "code", text[done : match.start()]
            yield cast(Kind, match.lastgroup), text[match.start() : at]
            done = at
    yield "code", text[done:]


def _comment_end(text: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "/*" else -1
        if depth == 0:
            return bracket.end()
    return len(text)
