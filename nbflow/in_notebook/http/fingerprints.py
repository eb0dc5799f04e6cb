"""Tells requests apart before they are signed, so that finding a recorded reply needs no token."""

import json
import re
import threading
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from requests.auth import HTTPBasicAuth, HTTPDigestAuth
from requests.utils import default_headers

from nbflow.in_notebook.http import concealing, urls
from nbflow.in_notebook.http.auth import Auth, adopt
from nbflow.in_notebook.http.rows import query_mapping
from nbflow.in_notebook.http.session import DEMO
from nbflow.in_notebook.runtime import runtime
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.model.keys import digest
from nbflow.model.masking import SHORTEST, placeholder

_DEFAULT_HEADERS = dict(default_headers())  # these change with the installed libraries
_DEMO_ADDRESS = re.compile(r"^http://127\.0\.0\.1:\d+")
_LOGIN_IN_URL = re.compile(r"^(https?://)[^/?]*@")
_SUBSTITUTE = "recorded-"
_SHORTEST_ISSUED = 8

_encode = json.JSONEncoder(sort_keys=True).encode

_first_seen: dict[int, tuple[Any, Any]] = {}  # by id: each auth callable, kept alive, and what it reached then
_first_seen_lock = threading.Lock()


class Outgoing:
    """A request as its caller wrote it."""

    def __init__(
        self,
        method: str,
        url: str,
        *,
        settings: dict[str, Any],
        options: Mapping[str, Any],
        for_rows: bool = False,
        retry: bool = False,
    ) -> None:
        """`url` is absolute, `settings` are the Api's, and `options` are the other arguments of `request`."""
        self.method, self.options = method.upper(), options
        self.for_rows = for_rows
        self.retry = retry  # the previous reply to it was rejected
        self._url, self._settings = url, settings
        params = options.get("params")
        self._params = query_mapping(params.decode("latin-1") if isinstance(params, bytes) else params)
        headers = (*settings["headers"].items(), *(options.get("headers") or {}).items())
        self._headers = {str(name).lower(): value for name, value in headers if _DEFAULT_HEADERS.get(name) != value}
        self._auth = credential_origin(options.get("auth")) or settings["auth"]

    def __str__(self) -> str:
        query = "&".join(f"{name}={value}" for name, value in self._params.items() if value is not None)
        return concealing.masked(f"{self.method} {self.without_credentials(urls.join(self._url, '?' + query))}")

    def query_digest(self) -> str:
        """Returns a digest of the method, URL and body."""
        url = _DEMO_ADDRESS.sub(DEMO, self._url) if self._settings["base_url"] == DEMO else self._url
        bodies = [self.options.get(name) for name in ("data", "json", "files")]
        return _digest([self.method, url, self._params, *bodies], self._substitutes())

    def caller_digest(self) -> str | None:
        """Returns a digest of the headers and the credential, or None if they or the body can't be described."""
        data = self.options.get("data")
        if self.options.get("files") or isinstance(data, Iterator) or hasattr(data, "read"):
            return None
        auth = self._auth
        if callable(auth):
            reached = Captures(auth)
            if reached.unknown:
                return None
            auth = [reached.code, reached.values]
        return self._caller_digest(auth)

    def portable_digest(self) -> str:
        """Returns a digest of the whole request that is equal in any run, even one that fetches no token."""
        auth = _as_first_seen(self._auth) if callable(self._auth) else self._auth
        return digest(self.query_digest(), self._caller_digest(auth))

    def credentials(self) -> set[str]:
        """Returns the tokens in its `auth` and headers that a login may have issued."""
        values = [*self._headers.values(), *(self._auth if isinstance(self._auth, list) else ())]
        if not values:
            return set()
        concealing.conceal_named(self._headers)
        words = {word for value in values if isinstance(value, str) for word in value.split()}
        tokens = (word for word in words if word in concealing.known and len(word) >= _SHORTEST_ISSUED)
        return {token for token in tokens if not token.startswith(_SUBSTITUTE)}

    def without_credentials(self, url: str) -> str:
        """Keeps only the query parameters that this call gave: a key may be in the Api's, or added by its auth."""
        given = self._params.keys() | _param_names(self._url)
        given -= self._settings["params"].keys() | _param_names(self._settings["base_url"])
        kept = urls.without_params(url, lambda name, value: name not in given or value in concealing.known)
        return _LOGIN_IN_URL.sub(r"\1", kept)

    def _caller_digest(self, auth: Any) -> str:
        settings = [self._settings[name] for name in ("params", "cookies", "cert")]
        return _digest([*settings, self._headers, auth, self.options.get("cookies")], self._substitutes())

    def _substitutes(self) -> dict[str, str]:
        return {credential: substitute_for(credential) for credential in self.credentials()} | _named_secrets()


def credential_origin(auth: Any) -> Any:
    """Returns where a credential comes from: the name and arguments of a known kind, else the user's callable."""
    auth = adopt(auth)
    if isinstance(auth, Auth):
        return [type(auth).__name__, *auth.__reduce__()[1]]
    if type(auth) in (HTTPBasicAuth, HTTPDigestAuth):
        return [type(auth).__name__, auth.username, auth.password]
    return auth


def substitute_for(credential: str) -> str:
    """Returns what a recorded login gives in place of the credential that it issued."""
    return _SUBSTITUTE + digest(credential)


def _as_first_seen(auth: Any) -> Any:
    """Returns the values that an auth callable reached before its first call, which may have cached a token."""
    with _first_seen_lock:
        if id(auth) not in _first_seen:
            _first_seen[id(auth)] = auth, Captures(auth).values
        return _first_seen[id(auth)][1]


def _named_secrets() -> dict[str, str]:
    """Returns the mask of each secret that is known by its name. A name stands only for its first value."""
    if not (known := runtime().secret_names()):
        return {}
    first_values = {name: value.strip() for value, name in reversed(known.items())}
    return {value: placeholder(name) for name, value in first_values.items() if len(value) >= SHORTEST}


def _param_names(url: str) -> set[str]:
    return {name for name, _ in parse_qsl(urlsplit(url).query, keep_blank_values=True)} if "?" in url else set()


def _digest(parts: list[Any], substitutes: Mapping[str, str]) -> str:
    text = _encode(_plain(parts))
    for value in sorted(substitutes, key=len, reverse=True):
        text = text.replace(_encode(value)[1:-1], substitutes[value])
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _plain(value: Any) -> Any:
    """Returns JSON for whatever requests accepts. It writes the values that it doesn't know as text."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, list | tuple | range):
        return [_plain(inner) for inner in value]
    if isinstance(value, dict | Mapping):
        return {str(name): _plain(inner) for name, inner in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, Iterator) or hasattr(value, "read"):
        return "a stream"
    if hasattr(value, "tolist"):  # an array's own text leaves out its middle
        return _plain(value.tolist())
    return str(value)
