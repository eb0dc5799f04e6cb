"""A requests session for one host, which threads can share: credentials, timeouts, retries and the rate budget."""

import itertools
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import requests
from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter
from requests.cookies import RequestsCookieJar, merge_cookies
from requests.sessions import merge_hooks, merge_setting
from requests.structures import CaseInsensitiveDict
from requests.utils import get_auth_from_url, get_netrc_auth

from nbflow.in_notebook.http import outages, retry, urls
from nbflow.in_notebook.http.auth import Auth, adopt
from nbflow.in_notebook.http.concealing import conceal_named, without_secrets
from nbflow.in_notebook.http.errors import ErrorInReply, check_ok
from nbflow.in_notebook.http.formats import Body, ParseOptions
from nbflow.model.errors import NbflowError
from nbflow.model.times import Duration, seconds
from nbflow.project.rate_budgets import per_second

DEMO = "demo"
_CONNECT_TIMEOUT = 10
_CONNECTIONS = 256
_READ_BYTES = 1 << 20
_PLAIN_URL = re.compile(r"https?://[^?#%]+")
_SENDING_OPTIONS = ("proxies", "stream", "verify", "cert")
# Any other header may be a credential under a name that we don't know.
_HARMLESS_HEADERS = frozenset(
    {"accept", "accept-encoding", "accept-language", "connection", "range", "user-agent"}
    | {"content-length", "content-type", "transfer-encoding"}
)


class SignedRequest(requests.PreparedRequest):
    """A prepared request that remembers how to sign it again, and whether it may be sent twice."""

    signer: Auth | None = None
    idempotent: bool | None = None

    def copy(self) -> "SignedRequest":
        copy = SignedRequest()
        vars(copy).update(vars(super().copy()), signer=self.signer, idempotent=self.idempotent)
        return copy

    def prepare_url(self, url: Any, params: Any) -> None:
        """Spells a plain query as requests would, without parsing the URL before it for every request."""
        is_plain = isinstance(params, dict) and all(type(value) in (str, int) for value in params.values())
        if is_plain and params and all(type(name) is str for name in params) and _PLAIN_URL.fullmatch(url):
            self.url = f"{_prepared_url(url)}?{urlencode(params)}"
        else:
            super().prepare_url(url, params)

    def prepare_cookies(self, cookies: Any) -> None:
        if isinstance(cookies, RequestsCookieJar) and not cookies:  # requests would parse the URL to find none
            self._cookies = cookies
        else:
            super().prepare_cookies(cookies)


class PoolCachingAdapter(HTTPAdapter):
    """Remembers each host's connection pool, which requests would work out from the URL for every request."""

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, **options)
        self._pools: dict[tuple[Any, ...], Any] = {}

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        if proxies or cert:
            return super().get_connection_with_tls_context(request, verify, proxies, cert)
        key = (*request.url.split("/", 3)[:3], verify)
        if (pool := self._pools.get(key)) is None:
            if len(self._pools) >= DEFAULT_POOLSIZE:
                self._pools.clear()
            pool = self._pools[key] = super().get_connection_with_tls_context(request, verify)
        return pool

    def send(self, request: Any, stream: bool = False, *args: Any, **options: Any) -> requests.Response:
        """Reads the body in large pieces. requests takes 10 kB at a time, and waits for the interpreter after each."""
        response = super().send(request, stream, *args, **options)
        if not stream:
            response._content = b"".join(response.iter_content(_READ_BYTES))
        return response

    def request_url(self, request: Any, proxies: Any) -> str:
        return super().request_url(request, proxies) if proxies else request.path_url

    def close(self) -> None:
        self._pools.clear()
        super().close()


class Session(requests.Session):
    """Sends its credentials only to the base URL's host."""

    __attrs__ = [  # noqa: RUF012
        *requests.Session.__attrs__,
        *("base_url", "rate", "timeout", "retries", "retry_delay", "max_wait", "ok"),
        *("answered_requests", "_environments", "_logins"),
    ]

    def __init__(
        self,
        base_url: str,
        rate: str | float | None = None,
        timeout: Duration | tuple[float, float] = 60,
        retries: int = 5,
        retry_delay: Duration = 0.25,
        max_wait: Duration = "15m",
    ) -> None:
        if base_url != DEMO:
            urls.check(base_url)
        if not isinstance(retries, int) or retries < 0:
            raise NbflowError(f"retries must be a whole number, 0 or more, not {retries!r}.")
        super().__init__()
        self.base_url = base_url
        self.trust_env = base_url != DEMO  # a proxy can't reach this machine's loopback
        self.rate = None if rate is None else per_second(rate)
        self.timeout = _timeouts(timeout)
        self.retries, self.retry_delay, self.max_wait = retries, seconds(retry_delay), seconds(max_wait)
        self.ok: Callable[[Any], object] | None = None
        self.answered_requests = 0
        # requests reads the environment and .netrc anew for each request, which costs more than sending it.
        self._environments: dict[tuple[Any, ...], Any] = {}
        self._logins: dict[str, Any] = {}
        for scheme in ("http://", "https://"):
            self.mount(scheme, PoolCachingAdapter(pool_maxsize=_CONNECTIONS))

    def home(self) -> str:
        """Returns the URL that paths are relative to."""
        if self.base_url == DEMO:
            from nbflow.demo.launch import demo_url

            return demo_url()
        return self.base_url.strip()

    def request(  # type: ignore[override]
        self,
        method: str,
        url: str,
        params: Any = None,
        data: Any = None,
        *,
        timeout: Duration | tuple[float, float] | None = None,
        allow_redirects: bool = True,
        idempotent: bool | None = None,
        **options: Any,
    ) -> requests.Response:
        """As in requests. `idempotent` says whether sending it twice is safe; by default the method decides."""
        sending = [options.pop(name, None) for name in _SENDING_OPTIONS]
        prepared = self.prepare_request(requests.Request(method.upper(), url, params=params, data=data, **options))
        prepared.idempotent = idempotent
        settings = self.merge_environment_settings(prepared.url, *sending)
        send = partial(self.send, prepared, timeout=timeout, allow_redirects=allow_redirects, **settings)
        if outages.is_watching():  # `rows` judges its own replies
            return send()
        with outages.watch(urls.host(str(prepared.url))) as health:
            response = self._send_until_ok(send) if self.ok and not settings["stream"] else send()
            if not retry.is_transient(response):
                health.answered()
            return response

    def _send_until_ok(self, send: Callable[[], requests.Response]) -> requests.Response:
        assert self.ok
        for attempt in itertools.count(1):
            response = send()
            if (
                response.status_code >= 300
                or not response.content
                or "json" not in response.headers.get("Content-Type", "")
            ):
                break
            try:
                check_ok(self.ok, Body(response, ParseOptions()).parse(), response)
                break
            except ErrorInReply as error:
                retry.wait_to_retry(error, attempt, self, retry.is_idempotent(response.request))
        return response

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        follow = options.pop("allow_redirects", True)
        options["timeout"] = self.timeout if options.get("timeout") is None else _timeouts(options["timeout"])

        def send_once() -> requests.Response:
            # This reads the body too, so a reply that breaks off is retried like one that never began.
            response = super(Session, self).send(request, allow_redirects=False, **options)
            if not options.get("stream"):
                retry.check_whole(response)
            return response

        rate = self.rate if self.rate and self.is_home(str(request.url)) else None
        response = retry.send_with_retries(send_once, request, self, rate)
        if follow and response.is_redirect:
            # Each hop comes back through `send`, so it has retries and a turn of its own.
            hops = [response, *self.resolve_redirects(response, request, **options)]
            response = hops.pop()
            response.history = hops
        return response

    def is_home(self, url: str) -> bool:
        return url.startswith(self.home().rstrip("/") + "/") or not self.should_strip_auth(self.home(), url)

    def prepare_request(self, request: requests.Request) -> SignedRequest:
        url = urls.join(self.home(), str(request.url))
        auth, cookies = adopt(request.auth), RequestsCookieJar()
        if self.is_home(url):
            headers, params = self.headers, _missing_from(url, self.params)
            auth = auth or adopt(self.auth) or self._stored_login(url, request.headers)
            merge_cookies(cookies, self.cookies)
        else:
            headers, params = _harmless(self.headers), {}
        merged = merge_setting(request.headers or None, headers, CaseInsensitiveDict)
        given_headers = {name: value for name in merged if (value := merged[name]) is not None}
        params = merge_setting(request.params, params) if params else request.params
        if isinstance(params, Mapping):
            conceal_named(params)
        conceal_named(given_headers)
        prepared = SignedRequest()
        prepared.signer = auth if isinstance(auth, Auth) else None
        prepared.prepare(
            method=request.method,
            url=url,
            headers=given_headers,
            files=request.files,
            data=request.data,
            json=request.json,
            params=params,
            auth=self._connected_auth(auth),
            cookies=merge_cookies(cookies, request.cookies) if request.cookies else cookies,
            hooks=merge_hooks(request.hooks, self.hooks),
        )
        # Other schemes sign each request differently, and the list of secrets would grow without end.
        if auth and str(prepared.headers.get("Authorization")).startswith(("Bearer ", "Basic ", "Token ")):
            conceal_named(prepared.headers)
        return prepared

    def _connected_auth(self, auth: Any) -> Any:
        if isinstance(auth, Auth):
            auth.use_connection_settings(self)
        return auth or _unsigned

    def _stored_login(self, url: str, headers: Mapping[str, Any]) -> Any:
        """Returns the login in the base URL or .netrc, unless there is an Authorization header."""
        if "Authorization" in self.headers or any(name.lower() == "authorization" for name in headers):
            return None
        home = self.home()
        if home not in self._logins:
            written = get_auth_from_url(home)
            self._logins[home] = adopt(written if any(written) else get_netrc_auth(url) if self.trust_env else None)
        return self._logins[home]

    def merge_environment_settings(self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any) -> Any:
        verify = self.verify if verify is None else verify  # or REQUESTS_CA_BUNDLE would override the session's
        if proxies or self.proxies:
            # The session's own proxies go in first: requests would let the environment's override them.
            return super().merge_environment_settings(url, {**self.proxies, **(proxies or {})}, stream, verify, cert)
        key = (*url.split("/", 3)[:3], self.trust_env, verify)
        if key not in self._environments:
            self._environments[key] = super().merge_environment_settings(url, {}, None, verify, None)
        return self._environments[key] | {"stream": merge_setting(stream, self.stream), "cert": cert or self.cert}

    def rebuild_auth(self, prepared_request: Any, response: requests.Response) -> None:
        """Signs a redirected request, or strips all credentials if it leaves the host. requests strips only one."""
        request, signer = prepared_request, getattr(prepared_request, "signer", None)
        if self.should_strip_auth(str(response.request.url), request.url):
            request.headers, request.signer = _harmless(request.headers), None
            request.hooks = {"response": list(self.hooks["response"])}  # digest auth answers challenges in a hook
            request.url = without_secrets(request.url)
        elif signer:
            signer(request)
        if not self.is_home(request.url):
            request.headers.pop("Cookie", None)


@lru_cache(maxsize=256)
def _prepared_url(url: str) -> str:
    request = requests.PreparedRequest()
    request.prepare_url(url, None)
    return str(request.url)


def _timeouts(timeout: Any) -> Any:
    """Returns the seconds to wait for a connection, and for the next bytes of a reply."""
    if not isinstance(timeout, Duration | int):
        return timeout
    if not (length := seconds(timeout)):
        raise NbflowError("A timeout must be longer than 0.")
    return min(length, _CONNECT_TIMEOUT), length


def _unsigned(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _harmless(headers: Mapping[str, Any]) -> CaseInsensitiveDict[Any]:
    return CaseInsensitiveDict({name: value for name, value in headers.items() if name.lower() in _HARMLESS_HEADERS})


def _missing_from(url: str, params: Any) -> Any:
    """Returns the session's parameters that the URL lacks. A link to the next page has its own values of them."""
    if params and isinstance(params, Mapping) and "?" in url:
        present = dict(parse_qsl(urlsplit(url).query, keep_blank_values=True))
        return {name: value for name, value in params.items() if name not in present}
    return params
