"""What a reply seems to say about further pages, going by the usual names of such fields.

These are guesses. They may raise an error or cause one more request, and never stop a request from being sent.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from requests import Response

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_NULL_WORDS = ("", "null", "none", "nil", "undefined")
_SECTIONS = re.compile("meta(data)?|pagination|paging|page(info)?|links|cursors?|responsemetadata|(result)?info")
_PAGE_SECTIONS = ("paging", "pagination", "page", "pageinfo")
_DEEPEST_SECTION = 8


class HintRole(StrEnum):
    """What a field is for. The value matches its names, in lower case and without punctuation."""

    MORE = "(has|is)?more(results|records|items|pages|data|available)?|hasnext(page)?"
    LAST = "(is)?last(page)?"
    EARLIER = "hasprev(ious)?(page)?|prev(ious)?(page)?(url|link|cursor|token)?"
    TRUNCATED = "(is)?truncated|exceededtransferlimit"  # false does not mean that this page is the last
    NEXT = "(odata)?next(page|records)?(url|uri|link|href|cursor|token|offset|key|marker|number|id|start|position)?"
    CURSOR = (
        "(end|after)?cursor|after|(ms)?continu(e|ation)(token)?|(page|pagination)token|(scroll|last|max)id"
        "|lastevaluatedkey|marker|bookmark|sforcelocator"
    )
    OFFSET = "offset"  # a cursor at some servers, and the page's own position at others
    TOTAL = "total(count|results|items|elements|records|rows|entries|size|hits)?|odatacount|numfound|nbhits"
    COUNT = "count"  # of all rows at some servers, and of this page's at others
    PAGES = "totalpages|pagecount|(num|nb)?pages"


class Hint(NamedTuple):
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.name} is {self.value!r}"


def read_hints(response: Response, envelope: dict[str, Any], path: list[str]) -> dict[HintRole, Hint]:
    """Finds the paging fields in the headers and around the records. `path` has the keys that lead to the records."""
    hints: dict[HintRole, Hint] = {}
    for section, name, given in (*_header_fields(response), *_body_fields(envelope, path)):
        role = _role(name.removeprefix("X-"))
        if role is None or (role is HintRole.COUNT and plain_name(section) in _PAGE_SECTIONS):
            continue
        value = _value(role, given)
        if value is None and role is not HintRole.NEXT:
            continue
        # Of two totals the greater is the whole, and of two links the one that leads on counts.
        if role not in hints or (value > hints[role].value if role in (HintRole.TOTAL, HintRole.PAGES) else value):
            hints[role] = Hint(name, value)
    return hints


def as_flag(value: Any) -> bool | None:
    """Reads a boolean, which a server may also write as text or as 0 and 1."""
    return _FLAGS.get(str(value).lower()) if isinstance(value, str | int) else None


def as_count(value: Any) -> int | None:
    """Reads a number of rows, which a server may also write as text or as `{"value": 25}`."""
    if isinstance(value, dict):
        value = value.get("value")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)
    return value if type(value) is int and value >= 0 else None


def header_value(text: str) -> str | None:
    """Returns the header's text, or None if it is a word such as `null`."""
    return None if text.strip().lower() in _NULL_WORDS else text


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Returns the name in lower case and without punctuation, so that `has_more` and `hasMore` are equal."""
    return re.sub("[^a-z0-9]", "", name.lower())


def is_section(name: str) -> bool:
    """Whether it names an object, such as `meta`, in which servers put their paging fields."""
    return bool(_SECTIONS.fullmatch(plain_name(name)))


def _value(role: HintRole, given: Any) -> Any:
    match role:
        case HintRole.MORE:
            return as_flag(given)
        case HintRole.LAST | HintRole.TRUNCATED:
            return given if isinstance(given, bool) else None
        case HintRole.TOTAL | HintRole.COUNT | HintRole.PAGES:
            return as_count(given)
        case HintRole.OFFSET:
            return given if as_count(given) is None else as_count(given)
    return given


def _header_fields(response: Response) -> Iterator[tuple[str, str, Any]]:
    for name, value in response.headers.lower_items():
        if name.startswith(("x-", "sforce-")):
            yield "", name.title(), header_value(value)
        elif name == "content-range" and not value.startswith("bytes"):
            yield "", "total", value.rpartition("/")[2]
        elif name == "link":
            for relation, link in response.links.items():
                yield "", f"{relation} link", link["url"]


def _body_fields(
    fields: dict[str, Any], path: list[str], section: str = "", depth: int = 0
) -> Iterator[tuple[str, str, Any]]:
    """Yields the section, name and value of each field on the way to the records, and in sections such as `meta`."""
    for name, value in fields.items():
        if isinstance(value, dict) and (name in path[:-1] or is_section(name)):
            if depth < _DEEPEST_SECTION:
                yield from _body_fields(value, path, name, depth + 1)
        elif name not in path:
            yield section, name, value


@lru_cache(maxsize=4096)
def _role(name: str) -> HintRole | None:
    return next((role for role in HintRole if re.fullmatch(role.value, plain_name(name))), None)
