"""The records of one `Api.rows` call, page after page."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args
from urllib.parse import parse_qsl, urlsplit

from requests import Response

from nbflow.http import urls
from nbflow.http.errors import answered, refusal
from nbflow.http.formats import Format, parse
from nbflow.http.page import Page
from nbflow.http.paginators import Paginator, Query
from nbflow.http.session import Session
from nbflow.http.walk import Walk
from nbflow.model.errors import NbflowError

_ADVICE = {
    401: " Check the Api's auth.",
    403: " Check the Api's auth.",
    404: " If that means there is nothing to fetch, pass skip_on=404.",
}


class PageSender(Protocol):
    """Sends the requests of one `rows` call, or answers them from recorded replies."""

    @property
    def replayed(self) -> bool:
        """Whether the last reply was a recorded one. Asking again can't change such a reply."""

    def send(self, method: str, query: Query, start: str, again: bool = False) -> Response:
        """Returns the reply to `query`. `start` is the first page's URL. `again` rejects the reply before this one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RowsCall:
    """The arguments of `Api.rows`, but for those that go to `request`."""

    path: str
    params: Any
    select: str | None
    paginate: Paginator | Literal[False] | None
    method: str | None
    json: Any
    data: Any
    ok: Callable[[Any], object] | None
    skip_on: int | Collection[int]
    format: Format | None
    encoding: str | None
    max_pages: int


def read_rows(session: Session, call: RowsCall, sender: PageSender) -> Iterator[Any]:
    skipped = [call.skip_on] if isinstance(call.skip_on, int) else call.skip_on
    _check(call.paginate, skipped, call.format)
    method = call.method or ("GET" if call.json is None and call.data is None else "POST")
    start = urls.join(session.home(), call.path)
    walk = Walk(call.paginate or None, Query(start, query_mapping(call.params), call.json, call.data), call.max_pages)
    while query := walk.query:
        response = sender.send(method, query, start)
        status = response.status_code
        if status in skipped and not walk.pages:
            from nbflow.client.outputs import skip

            skip(f"{urlsplit(start).path or '/'} {answered(response)}")
        if walk.may_end_with(status):
            return
        # A 202 promises the records for later, and has none yet.
        if status >= 300 or status == 202:
            raise refusal(response, f"{answered(response)}.{'' if walk.pages else _ADVICE.get(status, '')}")
        if status == 204:
            page = Page.read(response, [], None)
        else:
            page = Page.read(response, parse(response, call.format, call.encoding), call.select, walk.complete)
        if call.paginate is False:
            yield from page.rows
            return
        if walk.take(page):
            yield from page.rows


def _check(paginate: object, statuses: Collection[object], format: object) -> None:
    if paginate and not isinstance(paginate, Paginator):
        raise NbflowError(
            f"paginate takes Pages(), Offset(), Cursor(field), NextUrl(field) or False, not {paginate!r}."
        )
    if not all(isinstance(status, int) for status in statuses):
        raise NbflowError(f"skip_on takes statuses as numbers, like 404 or (404, 410), not {statuses!r}.")
    if format and format not in get_args(Format):
        raise NbflowError(f"format is one of {', '.join(get_args(Format))}, not {format!r}.")


def query_mapping(params: Any) -> dict[str, Any]:
    """Query parameters, from any form that requests takes."""
    if isinstance(params, Mapping) or not params:
        return dict(params or {})
    grouped: dict[str, Any] = {}
    for name, value in parse_qsl(params, keep_blank_values=True) if isinstance(params, str) else params:
        grouped.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in grouped.items()}
