"""The records of one `Api.rows` call, page after page."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any, Literal, Protocol, get_args
from urllib.parse import parse_qsl, urlsplit

from requests import PreparedRequest, RequestException, Response

from nbflow.in_notebook.http import outages, retry, urls
from nbflow.in_notebook.http.errors import ErrorInReply, answered, check_ok, reply_error
from nbflow.in_notebook.http.formats import Format, ParseOptions
from nbflow.in_notebook.http.hints import HintRole
from nbflow.in_notebook.http.page import Page
from nbflow.in_notebook.http.pagination import Pagination
from nbflow.in_notebook.http.paginators import Paginator, Query
from nbflow.in_notebook.http.reply_errors import incomplete, reported_error
from nbflow.in_notebook.http.session import Session
from nbflow.in_notebook.tracking import effects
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

    def probe(self, method: str, query: Query) -> Response:
        """Sends a request that is likely to be refused: with few retries, and apart from the recorded replies."""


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
    skip_lines: int | str | None
    max_pages: int


class RowIterator(Iterator[Any]):
    """The iterator that `Api.rows` returns."""

    def __init__(self, pages: Iterator[Page]) -> None:
        self._pages = pages
        self._rows = chain.from_iterable(map(Page.rows, pages))
        self._state = False

    def __next__(self) -> Any:
        self._state = True
        return next(self._rows)

    def close(self) -> None:
        """Sends no further request, and gives no further record."""
        self._state = True
        self._rows = chain()

    def read_ahead(self, is_waiting: Callable[[], bool]) -> None:
        """Fetches pages for as long as their reader is waiting for something else."""
        early: list[Page] = []
        try:
            while not self._state and is_waiting() and (page := next(self._pages, None)) is not None:
                early.append(page)
        finally:
            if early:
                self._pages = chain(iter(early), self._pages)
                self._rows = chain.from_iterable(map(Page.rows, self._pages))

    def json_pages(self) -> Iterator[list[Any]] | None:
        """Offers the records page by page, so that `save` need not build dicts. Returns None once iteration has begun.

        A page is a list of `msgspec.Raw`, each the JSON text of one record, or of parsed records where the reply
        needed a full parse. Pages without records are left out.
        """
        if self._state:
            return None
        self._state = True
        return (page.records for page in self._pages if page.records)


def read_rows(session: Session, call: RowsCall, sender: PageSender) -> RowIterator:
    return RowIterator(_PageReader(session, call, sender).pages())


class _PageReader:
    def __init__(self, session: Session, call: RowsCall, sender: PageSender) -> None:
        self._session = session
        self._call = call
        self._sender = sender
        self._skip_on = [call.skip_on] if isinstance(call.skip_on, int) else call.skip_on
        self._method = call.method or ("GET" if call.json is None and call.data is None else "POST")
        self._select = call.select
        self._idempotent = False  # as the last request shows
        self._parse_options = ParseOptions(call.format, call.encoding, call.skip_lines)

    def pages(self) -> Iterator[Page]:
        call = self._call
        _check_options(call, self._skip_on)
        start = urls.join(self._session.home(), call.path)
        first = Query(start, query_mapping(call.params), call.json, call.data)
        pagination = Pagination(call.paginate or None, first, call.max_pages)
        while pagination.query and (page := self._fetch(pagination, start)):
            self._select = self._select or page.select  # later pages may have no list to find it by
            if call.paginate is False:
                if page.lacks_list and page.hint(HintRole.TOTAL) != 0:
                    raise page.no_records_error()
                yield page
                return
            if pagination.take(page):
                yield page
        if not self._sender.replayed and self._idempotent:
            pagination.check_page_zero(self._page_if_any)

    def _page_if_any(self, query: Query) -> Page | None:
        try:
            response = self._sender.probe(self._method, query)
            return Page(response, self._select, self._parse_options) if response.status_code < 300 else None
        except (NbflowError, RequestException):
            return None

    def _fetch(self, pagination: Pagination, start: str) -> Page | None:
        """Returns the next page, or None if the server says that there is no such page."""
        assert pagination.query
        with outages.watch(urls.host(start)) as health:
            for attempt in count(1):
                response = self._sender.send(self._method, pagination.query, start, again=attempt > 1)
                if self._sender.replayed:
                    return self._read(response, pagination, start)
                try:
                    page = self._read(response, pagination, start)
                    break
                except ErrorInReply as error:
                    # A query that the server says has failed may be sent again, even as a POST.
                    repeatable = getattr(response.request, "idempotent", None) is not False
                    retry.wait_to_retry(error, attempt, self._session, repeatable)
            health.answered()
            # Only a first page is safe to ask for again: a later one may move a cursor that the server keeps.
            self._idempotent = retry.is_idempotent(response.request)
            if not pagination.pages and self._idempotent:
                health.probe = partial(self._probe, response.request, pagination.query)
            return page

    def _probe(self, request: PreparedRequest, query: Query) -> None:
        """Sends a request again that once worked, and raises if it now fails."""
        with effects.ignored():
            settings = self._session.merge_environment_settings(request.url, None, None, None, None)
            response = self._session.send(request.copy(), **settings)
        if retry.is_transient(response):
            raise reply_error(response, f"{answered(response)}.")
        if response.status_code == 200:
            self._check_for_errors(Page(response, self._select, self._parse_options), None, query)

    def _read(self, response: Response, pagination: Pagination, start: str) -> Page | None:
        status = response.status_code
        if status in self._skip_on and not pagination.pages:
            from nbflow.in_notebook.outputs import skip

            skip(f"{urlsplit(start).path or '/'} {answered(response)}")
        if pagination.ends_at_status(status):
            return None
        # A 202 promises the records for later, and has none yet.
        if status >= 300 or status == 202:
            advice = pagination.advice_on_status(status) if pagination.pages else _ADVICE.get(status, "")
            raise reply_error(response, f"{answered(response)}.{advice}")
        page = Page(response, self._select, self._parse_options)
        if status != 204:
            assert pagination.query
            self._check_for_errors(page, pagination.last_with_rows, pagination.query)
        page.check_select()
        return page

    def _check_for_errors(self, page: Page, previous: Page | None, query: Query) -> None:
        if field := incomplete(page):
            raise reply_error(page.response, f"says that its rows are incomplete ({field}).", ErrorInReply)
        if self._call.ok:
            check_ok(self._call.ok, page.document, page.response)
        elif field := reported_error(page, previous, query.arguments()):
            problem = f"reports an error ({field}). If such a reply is fine, pass ok= to say which ones are."
            raise reply_error(page.response, problem, ErrorInReply)


def _check_options(call: RowsCall, statuses: Collection[object]) -> None:
    if call.paginate and not isinstance(call.paginate, Paginator):
        raise NbflowError(
            f"paginate takes Pages(), Offset(), Cursor(field), NextUrl(field) or False, not {call.paginate!r}."
        )
    if not all(isinstance(status, int) for status in statuses):
        raise NbflowError(f"skip_on takes statuses as numbers, like 404 or (404, 410), not {statuses!r}.")
    if call.format and call.format not in get_args(Format):
        raise NbflowError(f"format is one of {', '.join(get_args(Format))}, not {call.format!r}.")
    if call.ok is not None and not callable(call.ok):
        raise NbflowError(f"ok takes a function of the reply, like lambda reply: reply['code'] == 0, not {call.ok!r}.")
    if not isinstance(call.skip_lines, int | str | None):
        raise NbflowError(f"skip_lines takes a number of lines, or their start, like '#', not {call.skip_lines!r}.")


def query_mapping(params: Any) -> dict[str, Any]:
    """Query parameters, from any form that requests takes."""
    if isinstance(params, Mapping) or not params:
        return dict(params or {})
    grouped: dict[str, Any] = {}
    for name, value in parse_qsl(params, keep_blank_values=True) if isinstance(params, str) else params:
        grouped.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in grouped.items()}
