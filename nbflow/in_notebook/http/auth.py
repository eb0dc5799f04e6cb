"""Fixed credentials, and keeping them out of what a run writes."""

import base64
from typing import Any
from urllib.parse import urlencode

from requests import PreparedRequest
from requests.auth import AuthBase, HTTPBasicAuth, HTTPDigestAuth

from nbflow.in_notebook.http.concealing import conceal
from nbflow.in_notebook.http.urls import without_params
from nbflow.model.errors import NbflowError


class Auth(AuthBase):
    """Credentials that may sign one request again and again: before each attempt, and after a redirect."""

    _arguments: tuple[Any, ...]

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the arguments, so that another process builds the credential anew and masks it too."""
        return type(self), self._arguments

    def use_connection_settings(self, session: Any) -> None:
        """Called before signing, for credentials that make requests of their own."""

    def renew(self, rejected: PreparedRequest) -> bool:
        """Called after a 401. Returns whether signing the request again could help."""
        return False


class Bearer(Auth):
    """Sends `Authorization: Bearer <token>`.

    nbflow.Api("https://api.example.com", auth=nbflow.Bearer(nbflow.secret("API_TOKEN")))
    """

    def __init__(self, token: str) -> None:
        self._token = credential("token", token)
        self._arguments = (token,)

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class ApiKey(Auth):
    """Sends a key in a header, or with `param` in the query string.

    nbflow.Api("https://api.example.com", auth=nbflow.ApiKey(nbflow.secret("API_KEY"), header="X-Key"))
    """

    def __init__(self, key: str, header: str = "X-API-Key", param: str | None = None) -> None:
        self._key, self._header, self._param = credential("api_key", key), header, param
        self._arguments = key, header, param

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        if self._param:
            url = without_params(str(request.url), lambda name, _: name == self._param)
            request.prepare_url(url, urlencode({self._param: self._key}))
        else:
            request.headers[self._header] = self._key
        return request


class Basic(Auth):
    """Sends a user name and password, as UTF-8.

    nbflow.Api("https://api.example.com", auth=nbflow.Basic("reports", nbflow.secret("API_PASSWORD")))
    """

    def __init__(self, user: str, password: str = "") -> None:
        if not isinstance(user, str) or not isinstance(password, str):
            raise NbflowError("Basic needs a user name and a password as text. Is a secret not set?")
        self._arguments = user, password
        self._encoded = base64.b64encode(f"{user}:{password}".encode()).decode()
        # Some APIs take their key as the user name, beside an empty password or a filler such as "X".
        conceal("password", password if len(password) > 1 else user)
        conceal("password", self._encoded)

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        request.headers["Authorization"] = f"Basic {self._encoded}"
        return request


def credential(name: str, value: str) -> str:
    """Masks the credential, and returns it without the line end that a file or a paste leaves."""
    if not isinstance(value, str) or not value.strip():
        raise NbflowError(f"The {name} is empty or is not text. Is its secret set?")
    value = value.strip()
    conceal(name, value)
    if not (value.isascii() and value.isprintable()):
        raise NbflowError(f"The {name} holds a line break or a character outside ASCII. Copy it again.")
    return value


def adopt(auth: Any) -> Any:
    """Accepts whatever requests takes as `auth`, and masks its password."""
    if isinstance(auth, tuple | list) and len(auth) == 2:
        return Basic(*auth)
    if isinstance(auth, HTTPBasicAuth | HTTPDigestAuth) and isinstance(auth.password, str):
        conceal("password", auth.password)
    if auth is None or callable(auth):
        return auth
    raise NbflowError("auth takes Bearer(token), ApiKey(key), Basic(user, password), OAuth2(...) or a requests auth.")
