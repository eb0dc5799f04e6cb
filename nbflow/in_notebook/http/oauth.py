"""OAuth2's client-credentials and refresh-token grants (RFC 6749, sections 4.4 and 6)."""

import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote_plus

import msgspec
from requests import PreparedRequest, Response

from nbflow.in_notebook.http.auth import Auth, Basic, credential
from nbflow.in_notebook.http.errors import ApiError, answered, describe, reply_error
from nbflow.in_notebook.http.session import Session


class _Grant(msgspec.Struct, frozen=True):
    access_token: str
    expires_in: float | None = None
    refresh_token: str | None = None


class OAuth2(Auth):
    """Fetches a token when one is first needed, and another shortly before it expires or when it is rejected.

    `params` are further fields of the token request, such as `audience`. With `refresh_token`, that grant is used
    instead of the client's own. If the server replaces the refresh token, the new one is used from then on, and
    `on_refresh` is called with it, so that you can store it for the next run.

        login = nbflow.OAuth2(token_url, client_id="reports", client_secret=nbflow.secret("SECRET"), scope="read")
        api = nbflow.Api("https://api.example.com", auth=login)
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        scope: str | Sequence[str] = (),
        params: Mapping[str, str] | None = None,
        refresh_token: str | None = None,
        on_refresh: Callable[[str], object] | None = None,
    ) -> None:
        secret = credential("client_secret", client_secret)
        self._arguments = token_url, client_id, secret, scope, params, refresh_token, on_refresh
        refresh_token = (params or {}).get("refresh_token", refresh_token)
        self._refresh_token = None if refresh_token is None else credential("refresh_token", refresh_token)
        self._on_refresh = on_refresh
        self._server = Session(token_url)
        self._lock = threading.Lock()
        self._header, self._fresh_until = "", -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the latest refresh token, since the server may have revoked the first."""
        return type(self), self._arguments, self._refresh_token

    def __setstate__(self, refresh_token: str) -> None:
        self._refresh_token = credential("refresh_token", refresh_token)

    def use_connection_settings(self, session: Session) -> None:
        """Takes the session's certificate authority and proxies for requests to the token's server."""
        for setting in ("verify", "cert", "proxies", "trust_env", "timeout", "retries"):
            setattr(self._server, setting, getattr(session, setting))

    def __call__(self, request: PreparedRequest) -> PreparedRequest:
        with self._lock:
            # The wall clock, because the monotonic one stands still while a laptop sleeps.
            if (now := time.time()) >= self._fresh_until:
                grant = self._grant()
                lifetime = grant.expires_in or math.inf
                self._header = f"Bearer {credential('access_token', grant.access_token)}"
                self._fresh_until = now + lifetime - min(60, lifetime / 10)
                if self._refresh_token and grant.refresh_token not in (None, "", self._refresh_token):
                    self._refresh_token = credential("refresh_token", str(grant.refresh_token))
                    if self._on_refresh:
                        self._on_refresh(self._refresh_token)
            request.headers["Authorization"] = self._header
        return request

    def renew(self, rejected: PreparedRequest) -> bool:
        with self._lock:
            # Of all the workers that were rejected with one token, only the first discards it.
            if rejected.headers.get("Authorization") == self._header:
                self._fresh_until = -math.inf
        return True

    def _grant(self) -> _Grant:
        client_id, secret = self._arguments[1:3]
        # The standard prescribes Basic, yet many servers read the client from the form alone.
        response = self._ask({}, Basic(quote_plus(client_id), quote_plus(secret)))
        if response.status_code in (400, 401, 403):
            response = self._ask({"client_id": client_id, "client_secret": secret}, None)
        if response.status_code != 200:
            raise reply_error(
                response, f"{answered(response)}. Check the token URL, client id, client secret and scope."
            )
        try:
            return msgspec.json.decode(response.content, type=_Grant, strict=False)
        except msgspec.DecodeError as error:
            # The reply is not shown: it may hold a token under another name.
            raise ApiError(f"{describe(response.request)} gave no token: {error}. Check the token URL.") from None

    def _ask(self, client: dict[str, str], auth: Basic | None) -> Response:
        url, _, _, scope, params = self._arguments[:5]
        scopes = scope if isinstance(scope, str) else " ".join(scope)
        form = {"grant_type": "client_credentials", "scope": scopes or None, **(params or {}), **client}
        if self._refresh_token:
            form |= {"grant_type": "refresh_token", "refresh_token": self._refresh_token}
        return self._server.request(
            "POST",
            url,
            data=form,
            auth=auth,
            headers={"Accept": "application/json"},
            allow_redirects=False,  # a 307 would carry the secret along
            idempotent=True,
        )
