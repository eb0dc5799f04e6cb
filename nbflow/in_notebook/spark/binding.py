"""`${name}` in SQL text."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nbflow.in_notebook import scope
from nbflow.in_notebook.runtime import runtime
from nbflow.in_notebook.spark.lexer import Kind, pieces
from nbflow.in_notebook.spark.literals import Unwritable, as_literal, as_text, escape, plain
from nbflow.model import date_tokens
from nbflow.model.errors import NbflowError, suggestion

_PLACEHOLDER = re.compile(r"(?P<kept>\$?)\$\{(?P<name>[^{}]*)\}")
_IN_STRING = re.compile(r"(?P<kept>[$\\]?)\$\{(?P<name>[^{}]*)\}|\\.", re.DOTALL)
_WANTS_MEMBERS = re.compile(r"\b(?:(?P<in>in)\s*(?P<open>\()?|array\s*\()\s*\Z", re.IGNORECASE)


class BoundQuery(NamedTuple):
    text: str
    escaped: bool  # it reads as meant only if Spark's parser honours escapes


def bind(text: str, values: Mapping[str, object]) -> BoundQuery:
    bound = "".join(_bind_piece(kind, piece, values) for kind, piece in pieces(text))
    return BoundQuery(bound, bound.count("\\u") > text.count("\\u"))


def _bind_piece(kind: Kind, piece: str, values: Mapping[str, object]) -> str:
    def fill(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        value = match[0][1:] if match["kept"] else _look_up(match["name"].strip(), values)
        try:
            return _write(plain(value), kind, match)
        except Unwritable as problem:
            raise NbflowError(f"In the SQL, {match[0]} {problem}.") from None

    return piece if kind == "comment" else (_IN_STRING if kind == "string" else _PLACEHOLDER).sub(fill, piece)


def _look_up(name: str, values: Mapping[str, object]) -> object:
    if name in values:
        return values[name]
    variables = scope.variables()
    if name in variables:
        return runtime().expand_default(variables[name])
    if date_tokens.is_token(name):
        return runtime().fill_dates(f"${{{name}}}")
    near = suggestion(name, [*values, *variables]).partition(" It has")[0]
    raise NbflowError(
        f"The SQL uses ${{{name}}}, which is no keyword value, notebook variable or date token.{near}"
        f" For that very text, write $${{{name}}}."
    )


def _write(value: object, kind: Kind, place: re.Match[str]) -> str:
    if kind == "code":
        return _bare(value, place)
    text = as_text(value)
    if kind == "name":
        if re.search(r"\$(\{|\Z)", text):
            raise Unwritable("holds a $ that Spark would expand in a name")
        return text.replace("`", "``")
    if kind == "raw" and escape(text) != text:
        quote = place.string[-1]
        return f"{quote} '{escape(text)}' r{quote}"  # Spark joins adjacent strings
    return escape(text)


def _bare(value: object, place: re.Match[str]) -> str:
    code, (start, end) = place.string, place.span()
    if re.match(r"[\w}]", code[start - 1 : start]) or re.match(r"[\w$]", code[end : end + 1]):
        if not re.fullmatch(r"\w+", text := as_text(value), re.ASCII):
            raise Unwritable("is part of a name, so it may hold only letters, digits and _. Put the name in backticks")
        return text
    if isinstance(value, list) and (wanted := _WANTS_MEMBERS.search(code, code.rfind("}", 0, start) + 1, start)):
        members = ", ".join(map(as_literal, value))
        if wanted["in"]:
            members = members or "select null where false"  # `in ()` is no SQL, and `not in (null)` is never true
            return members if wanted["open"] else f"({members})"
        return members
    return as_literal(value)
