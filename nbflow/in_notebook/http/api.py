"""`Api`: a requests session that turns pages of replies into records."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import copy
from functools import partial
from typing import Any, Literal
from urllib.parse import urlsplit

from requests import PreparedRequest, Request, Response
from requests.utils import get_auth_from_url

from nbflow.in_notebook.http import cookies, recording, urls
from nbflow.in_notebook.http.auth import adopt
from nbflow.in_notebook.http.concealing import conceal_named, without_secrets
from nbflow.in_notebook.http.cookies import CookieOrigin
from nbflow.in_notebook.http.fingerprints import Outgoing, credential_origin
from nbflow.in_notebook.http.formats import Format
from nbflow.in_notebook.http.paginators import Paginator, Query
from nbflow.in_notebook.http.rows import RowsCall, query_mapping, read_rows
from nbflow.in_notebook.http.session import Session
from nbflow.in_notebook.tracking import effects
from nbflow.model.errors import NbflowError, closest
from nbflow.model.times import Duration

_REQUEST_OPTIONS = (
    *("headers", "cookies", "files", "auth", "hooks", "timeout", "allow_redirects", "idempotent"),
    *("proxies", "stream", "verify", "cert"),
)


class Api(Session):
    """A `requests.Session` for one API, with timeouts, retries and a rate budget. A loop's workers can share it.

        api = nbflow.Api("https://api.example.com/v1", auth=nbflow.Bearer(nbflow.secret("TOKEN")), rate="10/s")
        orders = api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next"))

    `rows` yields the records of every page. `get` and `post` work as in requests.

    Args:
        base_url: What paths are added to. "demo" is the bundled demo API, which has /orders?date=2024-01-31.
        auth: `nbflow.Bearer`, `ApiKey`, `Basic` or `OAuth2`, a (user, password) pair, or any auth of requests.
        rate: Like "100/s" or "600/min". It holds for all workers and notebooks of a project together.
        headers, params: Sent with every request to this host.
        ok: A function of a parsed reply. If it returns false, the request is retried and then fails.
        timeout: How long the server may stay silent: seconds, text like "2m", or (connect, read).
        retries, retry_delay: Further attempts at one request, and the first wait, which doubles.
        max_wait: The longest Retry-After to sit out.
    """

    def __init__(
        self,
        base_url: str,
        auth: Any = None,
        rate: str | float | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        ok: Callable[[Any], object] | None = None,
        timeout: Duration | tuple[float, float] = 60,
        retries: int = 5,
        retry_delay: Duration = 0.25,
        max_wait: Duration = "15m",
    ) -> None:
        super().__init__(base_url, rate, timeout, retries, retry_delay, max_wait)
        login = get_auth_from_url(base_url)
        self.auth = adopt(auth or (login if any(login) else None))
        self.headers.update(headers or {})
        self.params = dict(params or {})
        self.ok = ok
        self.cookies = cookies.OriginJar()
        for values in (self.headers, self.params, query_mapping(urlsplit(base_url).query)):
            conceal_named(values)

    def settings(self) -> dict[str, Any]:
        """Returns all that decides this Api's replies, credentials included. Calling `rows` never changes it."""
        return {
            "base_url": self.base_url,
            "headers": dict(self.headers),
            "params": query_mapping(self.params),
            "cookies": cookies.values_from(self.cookies, (CookieOrigin.USER, CookieOrigin.REPLY)),
            "cert": self.cert,
            "auth": credential_origin(self.auth),
            "ok": self.ok,
        }

    def rows(
        self,
        path: str = "",
        params: Any = None,
        select: str | None = None,
        paginate: Paginator | Literal[False] | None = None,
        *,
        method: str | None = None,
        json: Any = None,
        data: Any = None,
        ok: Callable[[Any], object] | None = None,
        skip_on: int | Collection[int] = (),
        format: Format | None = None,
        encoding: str | None = None,
        skip_lines: int | str | None = None,
        max_pages: int = 10_000,
        **options: Any,
    ) -> Iterator[Any]:
        """Yields the records of every page. Nothing is sent before the first one is asked for.

            api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next", param="cursor"))

        Args:
            path: Added to the base URL.
            params: The query.
            select: The key or JMESPath of the records, like "data" or "data.edges[].node".
            paginate: `nbflow.Cursor(field, param)`, `nbflow.NextUrl(field)`, `nbflow.Pages()`, `nbflow.Offset()` or
                `nbflow.LinkHeader()`, which is the default. False takes one page alone.
            method, json, data: With a body, the method is POST unless you name another.
            ok: A function of the parsed reply. If it returns false, the request is retried and then fails.
            skip_on: Statuses that mean "nothing today", and end the item or task as skipped.
            format, encoding: "json", "jsonl" or "csv", and the charset, if the reply doesn't say.
            skip_lines: How many lines stand above a CSV header, or what they start with, like "#".
            max_pages: More pages than this are an error.
            options: As for `request`, such as `headers`, `timeout`, and `idempotent=True` for a POST that only reads.
        """
        _check_options(options)
        call = RowsCall(
            path=path,
            params=params,
            select=select,
            paginate=paginate,
            method=method,
            json=json,
            data=data,
            ok=ok or self.ok,
            skip_on=skip_on,
            format=format,
            encoding=encoding,
            skip_lines=skip_lines,
            max_pages=max_pages,
        )
        return read_rows(self, call, _ApiPageSender(self, options))

    def request(self, method: str, url: str, params: Any = None, data: Any = None, **options: Any) -> Response:  # type: ignore[override]
        """As in requests. `idempotent` says whether sending it twice is safe; by default the method decides."""
        send = partial(super().request, method, url, params, data, **options)
        if not recording.takes_every_request():
            return send()
        return recording.exchange(self._outgoing(method, url, {"params": params, "data": data, **options}), send)

    def prepare_request(self, request: Request) -> Any:
        if recording.is_replaying():
            request = copy(request)
            request.auth = _unsigned  # signing may ask for a token
        return super().prepare_request(request)

    def send(self, request: PreparedRequest, **options: Any) -> Response:
        send = partial(super().send, request, **options)
        if not recording.takes_every_request():
            return send()
        url = without_secrets(str(request.url))
        written = {"data": request.body, "stream": options.get("stream")}
        return recording.exchange(self._outgoing(str(request.method), url, written), send)

    def _outgoing(self, method: str, url: str, options: dict[str, Any], **kind: bool) -> Outgoing:
        settings = self.settings()
        if recording.takes_every_request():  # a replay sets no cookies
            settings["cookies"] = cookies.values_from(self.cookies, (CookieOrigin.USER,))
        url = urls.join(self.home(), str(url))
        return Outgoing(method, url, settings=settings, options={"stream": self.stream, **options}, **kind)


class _ApiPageSender:
    """Gets the pages of one `rows` call, from the server or from recorded replies."""

    def __init__(self, api: Api, options: dict[str, Any]) -> None:
        self._api, self._options = api, options
        self._exchange = recording.PageExchange()

    @property
    def replayed(self) -> bool:
        return self._exchange.replayed

    def send(self, method: str, query: Query, start: str, again: bool = False) -> Response:
        options = {"params": query.params, "data": query.data, "json": query.json, **self._options}
        with effects.ignored():
            request = self._api._outgoing(method, query.url, options, for_rows=True, retry=again)
            return self._exchange.exchange(request, partial(self._fetch, method, query, start))

    def probe(self, method: str, query: Query) -> Response:
        api = object.__new__(type(self._api))  # `copy` would drop the attributes of a subclass
        vars(api).update(vars(self._api), retries=min(self._api.retries, 2), ok=None)
        with effects.ignored(), cookies.from_pages():
            return api.request(method, query.url, query.params, query.data, json=query.json, **self._options)

    def _fetch(self, method: str, query: Query, start: str) -> Response:
        url, options = query.url, self._options
        if url != start and self._api.should_strip_auth(start, url):
            if query.json or query.data:
                raise NbflowError(f"The next page is on another host, {urls.host(url)}, which may not see the body.")
            url = without_secrets(url)
            options = {name: value for name, value in options.items() if name not in ("auth", "headers", "cookies")}
        with cookies.from_pages():
            return self._api.request(method, url, query.params, query.data, json=query.json, **options)


def _check_options(options: Mapping[str, Any]) -> None:
    for name in (name for name in options if name not in _REQUEST_OPTIONS):
        hint = closest(name, [*inspect.signature(Api.rows).parameters, *_REQUEST_OPTIONS])
        raise NbflowError(
            f'rows() has no option {name!r}.{hint} To send it in the query, write params={{"{name}": ...}}.'
        )


def _unsigned(request: PreparedRequest) -> PreparedRequest:
    return request
