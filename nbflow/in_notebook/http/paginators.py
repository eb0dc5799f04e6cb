"""The ways to get from one page to the next. They hold no state, so workers can share one."""

import inspect
import re
import textwrap
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal, get_args
from urllib.parse import parse_qsl, urljoin, urlsplit

from nbflow.in_notebook.http.errors import reply_error
from nbflow.in_notebook.http.hints import header_value
from nbflow.in_notebook.http.page import Page, find
from nbflow.in_notebook.http.urls import without_params
from nbflow.model.errors import NbflowError
from nbflow.model.exactjson import LongFloat

Location = Literal["params", "json", "data"]
OnRepeat = Literal["error", "end", "keep"]

_SHARED_OPTIONS = """

    Every paginator also takes:
        total: The reply's field that counts all rows, at which paging ends. False distrusts any such count.
        more: The reply's field, such as "has_more", that ends paging when it is false.
        end_on: The status that answers the page after the last.
        on_repeat: Whether rows that come again are an "error", the "end", or equal rows to "keep".
"""
_BACKWARDS = re.compile("before|prev|start_?cursor", re.IGNORECASE)
_POSITION_PARAMS = re.compile(r"\W?(offset|skip|start_?(at|index)|cursor|(starting_)?after|page_?token)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Query:
    """The parts of a request that paging changes."""

    url: str
    params: dict[str, Any]
    json: Any = None
    data: Any = None

    def location(self, where: Location | None) -> Location:
        bodies: tuple[Location, ...] = ("json", "data")
        return where or next((body for body in bodies if isinstance(getattr(self, body), Mapping)), "params")

    def get(self, name: str, where: Location | None) -> Any:
        value = find(getattr(self, self.location(where)), name)
        return dict(parse_qsl(urlsplit(self.url).query)).get(name) if value is None else value

    def arguments(self) -> dict[str, Any]:
        """Returns the query's parameters together with the fields of the body."""
        arguments: dict[str, Any] = dict(parse_qsl(urlsplit(self.url).query)) if "?" in self.url else {}
        for part in (self.params, self.json, self.data):
            if isinstance(part, Mapping):
                arguments.update(part)
        return arguments

    def values(self) -> list[str]:
        return [str(value) for value in self.arguments().values()]

    def set(self, name: str, value: Any, where: Location | None) -> "Query":
        location = self.location(where)
        values = _nested(getattr(self, location), name.split(".") if location == "json" else [name], value)
        url = without_params(self.url, lambda key, _: key == name) if "?" in self.url else self.url
        return replace(self, url=url, **{location: values})


def _nested(values: Mapping[str, Any] | None, path: list[str], value: Any) -> dict[str, Any]:
    values = values or {}
    return {**values, path[0]: _nested(values.get(path[0]), path[1:], value) if path[1:] else value}


@dataclass(frozen=True, kw_only=True, repr=False)
class Paginator:
    """The base of the paginators. Each one's help ends in the options that they share."""

    total: str | Literal[False] | None = None
    more: str | None = None
    end_on: int | None = None
    on_repeat: OnRepeat = "error"

    def __init_subclass__(cls) -> None:
        cls.__doc__ = inspect.cleandoc(cls.__doc__ or "") + textwrap.dedent(_SHARED_OPTIONS)

    def __post_init__(self) -> None:
        if self.on_repeat not in get_args(OnRepeat):
            raise NbflowError(f"on_repeat is 'error', 'end' or 'keep', not {self.on_repeat!r}.")
        if not isinstance(self.more, str | None) or not isinstance(self.total or None, str | None):
            raise NbflowError("more= and total= name a field of the reply, like more='has_more'.")

    def __repr__(self) -> str:
        named = [field for field in fields(self) if not field.kw_only]
        options = [field for field in fields(self) if field.kw_only and getattr(self, field.name) != field.default]
        arguments = ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in named + options)
        return f"{type(self).__name__}({arguments})"

    @property
    def backwards(self) -> bool:
        """Whether it goes toward earlier pages, so that a reply's word on a next page is not about its next one."""
        return False

    def first(self, query: Query) -> Query:
        return query

    def starts_at_first_page(self, query: Query) -> bool:
        """False if the caller's own query seems to start in the middle."""
        for name, value in query.arguments().items():
            if name == "page" and str(value).isdecimal() and int(value) > 1:
                return False
            if _POSITION_PARAMS.fullmatch(str(name)) and value not in (None, "", "*", 0, "0"):
                return False
        return True

    def after(self, query: Query, page: Page) -> Query | None:
        """Returns the request for the next page, or None if this was the last."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Counting(Paginator):
    """Counts pages or rows up to an empty page. A short page is not the end, since servers cap the page size."""

    param: str
    _: KW_ONLY
    start: int | None
    size: int | None = None
    size_param: str
    where: Location | None = None

    @property
    def first_position(self) -> int:
        return 1 if self.start is None else self.start

    def first(self, query: Query) -> Query:
        if self.size is not None:
            query = query.set(self.size_param, self.size, self.where)
        return query.set(self.param, self.position(query), self.where)

    def starts_at_first_page(self, query: Query) -> bool:
        return self.position(query) <= self.first_position

    def position(self, query: Query) -> int:
        given = query.get(self.param, self.where)
        if given is not None and not str(given).isdecimal():
            raise NbflowError(f"{type(self).__name__} counts in {self.param!r}, but it is {given!r}. Use a number.")
        return self.first_position if given is None else int(given)

    def after(self, query: Query, page: Page) -> Query | None:
        return self.advance(query, page) if page.size else None

    def advance(self, query: Query, page: Page) -> Query:
        return query.set(self.param, self.position(query) + self.step(page), self.where)

    def step(self, page: Page) -> int:
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Pages(Counting):
    """Asks for `?page=1`, `?page=2` and so on.

        api.rows("/orders", select="data", paginate=nbflow.Pages(size=100))

    Args:
        param, start: The name of the page's number, and the first one. Paging ends at an empty page.
            Without `start`, it begins at 1, and checks that there is no page 0.
        size, size_param: How many rows to ask for, and under which name.
        where: Where the position goes: "params", "json" or "data". By default the body if there is one, else the query.
    """

    param: str = "page"
    _: KW_ONLY
    start: int | None = None
    size_param: str = "per_page"

    def step(self, page: Page) -> int:
        return 1


@dataclass(frozen=True, repr=False)
class Offset(Counting):
    """Asks for `?offset=0`, then goes on by as many rows as arrived.

        api.rows("/orders", select="data", paginate=nbflow.Offset(size=500))

    Args:
        param, start: The name of the offset, and the first one. Paging ends at an empty page.
        size, size_param: How many rows to ask for, and under which name.
        where: Where the position goes: "params", "json" or "data". By default the body if there is one, else the query.
    """

    param: str = "offset"
    _: KW_ONLY
    start: int = 0
    size_param: str = "limit"

    def step(self, page: Page) -> int:
        return page.size


@dataclass(frozen=True, repr=False)
class Cursor(Paginator):
    """Sends the reply's `field` back as `param`. With `header=True`, `field` names a header of the reply.

        api.rows("/orders", select="data", paginate=nbflow.Cursor("meta.next", param="after"))

    Args:
        field: A key or JMESPath. Paging ends when it is missing or empty.
        param: In a JSON body, a dotted name such as "variables.after" reaches inside.
        where: Where the position goes: "params", "json" or "data". By default the body if there is one, else the query.
    """

    field: str
    param: str = "cursor"
    _: KW_ONLY
    header: bool = False
    where: Location | None = None

    @property
    def backwards(self) -> bool:
        return bool(_BACKWARDS.search(self.field.rpartition(".")[2]) or self.param.endswith("before"))

    def starts_at_first_page(self, query: Query) -> bool:
        return query.get(self.param, self.where) in (None, "", "*", 0, "0", -1, "-1")

    def after(self, query: Query, page: Page) -> Query | None:
        cursor = header_value(page.response.headers.get(self.field, "")) if self.header else page.find(self.field)
        if cursor is None or cursor is False or cursor == "":
            return None
        if isinstance(cursor, dict | list) and query.location(self.where) != "json":
            raise reply_error(page.response, f"has more than a cursor at {self.field!r}. Name the field inside it.")
        return query.set(self.param, cursor.text if isinstance(cursor, LongFloat) else cursor, self.where)

    def neighbours(self, page: Page) -> Mapping[str, Any]:
        """Returns the fields among which the cursor should be."""
        if self.header:
            return page.response.headers
        section = self.field.rpartition(".")[0]
        found = page.find(section) if section else page.envelope
        return found if isinstance(found, dict) else {}


@dataclass(frozen=True, repr=False)
class NextUrl(Paginator):
    """Follows the URL in the reply's `field`.

    api.rows("/orders", select="results", paginate=nbflow.NextUrl("links.next"))
    """

    field: str = "next"

    @property
    def backwards(self) -> bool:
        return bool(_BACKWARDS.search(self.field))

    def after(self, query: Query, page: Page) -> Query | None:
        link = page.find(self.field)
        if link and not (isinstance(link, str) and ("/" in link or "?" in link)):
            raise reply_error(page.response, f"has no URL at {self.field!r}. If that is a cursor, use Cursor.")
        return _follow(link, query, page)


@dataclass(frozen=True, repr=False)
class LinkHeader(Paginator):
    """Follows `Link: <url>; rel="next"`.

    `rel` names the link. This is the default paginator.

        api.rows("/orders", paginate=nbflow.LinkHeader(end_on=404))
    """

    rel: str = "next"

    @property
    def backwards(self) -> bool:
        return bool(_BACKWARDS.search(self.rel))

    def after(self, query: Query, page: Page) -> Query | None:
        links = page.response.links.values()
        urls = (link["url"] for link in links if self.rel.lower() in link.get("rel", "").lower().split())
        return _follow(next(urls, None), query, page)


def _follow(link: str | None, query: Query, page: Page) -> Query | None:
    return replace(query, url=urljoin(page.response.url, link), params={}) if link else None
