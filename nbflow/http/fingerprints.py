"""Tells requests apart before they are signed, so that finding a recorded reply needs no token."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec
from requests.auth import HTTPBasicAuth, HTTPDigestAuth
from requests.cookies import RequestsCookieJar
from requests.utils import default_headers

from nbflow.http import concealing, urls
from nbflow.http.auth import Auth, adopt
from nbflow.http.rows import query_mapping
from nbflow.http.session import DEMO
from nbflow.model.keys import digest

_DEFAULT_HEADERS = dict(default_headers())  # these change with the installed libraries
_DEMO_ADDRESS = re.compile(r"^http://127\.0\.0\.1:\d+")
_SUBSTITUTE = "recorded-"
_SHORTEST_ISSUED = 8

named_secrets: dict[str, str] = {}


@dataclass(frozen=True, kw_only=True)
class Outgoing:
    """A request as its caller wrote it."""

    settings: dict[str, Any]  # those of its Api
    method: str
    url: str  # absolute
    options: Mapping[str, Any]  # the other arguments of `request`
    for_rows: bool = False
    retry: bool = False  # the previous reply to it was rejected

    def __str__(self) -> str:
        query = "&".join(f"{name}={value}" for name, value in self._params.items() if value is not None)
        return concealing.masked(f"{self.method} {self.without_credentials(urls.join(self.url, '?' + query))}")

    @cached_property
    def digest(self) -> str:
        """Stands for the request within one run."""
        return _digest(self._encode(self._auth, self.settings["cookies"]), named_secrets)

    @cached_property
    def portable_digest(self) -> str:
        """Stands for the request in any run, also one in which no login has really taken place."""
        auth = _kind(self._auth) if callable(self._auth) else self._auth
        substitutes = {credential: substitute_for(credential) for credential in self.credentials}
        return _digest(self._encode(auth, cookies={}), substitutes | named_secrets)

    @property
    def query_digest(self) -> str:
        """Stands for the method, URL and body alone."""
        return _digest(self._query, named_secrets)

    @property
    def is_opaque(self) -> bool:
        """Whether the digest misses a part of the request, such as a body that is read from a file."""
        data = self.options.get("data")
        streams = bool(self.options.get("files")) or isinstance(data, Iterator) or hasattr(data, "read")
        return streams or callable(self._auth)

    @cached_property
    def credentials(self) -> set[str]:
        """The tokens in its `auth` and headers that a login may have issued."""
        concealing.conceal_named(self._headers)
        values = [*self._headers.values(), *(self._auth if isinstance(self._auth, list) else ())]
        words = {word for value in values if isinstance(value, str) for word in value.split()}
        tokens = (word for word in words if word in concealing.known and word not in named_secrets)
        return {token for token in tokens if len(token) >= _SHORTEST_ISSUED and not token.startswith(_SUBSTITUTE)}

    def without_credentials(self, url: str) -> str:
        """Keeps only the query parameters that this call gave: a key may be in the Api's, or added by its auth."""
        given = self._params.keys() | dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True)).keys()
        shared = self.settings["params"].keys() | query_mapping(urlsplit(self.settings["base_url"]).query).keys()
        kept = urls.without_params(url, lambda name, value: name not in given - shared or value in concealing.known)
        return re.sub(r"(?<=://)[^/?]*@", "", kept, count=1)

    @cached_property
    def _params(self) -> dict[str, Any]:
        params = self.options.get("params")
        return query_mapping(params.decode("latin-1") if isinstance(params, bytes) else params)

    @cached_property
    def _headers(self) -> dict[str, Any]:
        headers = (*self.settings["headers"].items(), *(self.options.get("headers") or {}).items())
        return {str(name).lower(): value for name, value in headers if _DEFAULT_HEADERS.get(name) != value}

    @cached_property
    def _auth(self) -> Any:
        return credential_origin(self.options.get("auth")) or self.settings["auth"]

    @cached_property
    def _query(self) -> bytes:
        url = _DEMO_ADDRESS.sub(DEMO, self.url) if self.settings["base_url"] == DEMO else self.url
        bodies = [self.options.get(name) for name in ("data", "json", "files")]
        return _encoder.encode(_plain([self.method, url, self._params, *bodies]))

    def _encode(self, auth: Any, cookies: Mapping[str, Any]) -> bytes:
        caller = [self.settings["params"], self._headers, auth, cookies, self.options.get("cookies")]
        return self._query + _encoder.encode(_plain(caller))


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


_encoder = msgspec.json.Encoder(order="sorted")


def _plain(value: Any) -> Any:
    """Returns JSON for whatever requests accepts. It writes the values that it doesn't know as text."""
    if value is None or type(value) in (str, int, bool, bytes):
        return value
    if isinstance(value, Mapping | RequestsCookieJar):
        return {str(name): _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(inner) for inner in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if callable(value) or isinstance(value, Iterator) or hasattr(value, "read"):
        return _kind(value)
    if hasattr(value, "tolist"):  # an array's own text leaves out its middle
        return _plain(value.tolist())
    return str(value)


def _kind(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def _digest(encoded: bytes, substitutes: Mapping[str, str]) -> str:
    for value, substitute in list(substitutes.items()):
        encoded = encoded.replace(_encoder.encode(value)[1:-1], substitute.encode())
    return blake2b(encoded, digest_size=16).hexdigest()
