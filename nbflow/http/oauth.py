"""OAuth2's client-credentials grant (RFC 6749, section 4.4)."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from urllib.parse import quote_plus

import msgspec
from requests import PreparedRequest, Response

from nbflow.http.auth import Auth, Basic, credential
from nbflow.http.errors import ApiError, answered, describe, reply_error
from nbflow.http.session import Session


class _Grant(msgspec.Struct, frozen=True):
    access_token: str
    expires_in: float | None = None


class OAuth2(Auth):
    """Fetches a token when one is first needed, and another shortly before it expires or when it is rejected.

    `params` are further fields of the token request, such as `audience`.
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        scope: str | Sequence[str] = (),
        params: Mapping[str, str] | None = None,
    ) -> None:
        self._arguments = token_url, client_id, credential("client_secret", client_secret), scope, params
        self._server = Session(token_url)
        self._lock = threading.Lock()
        self._header, self._fresh_until = "", -math.inf

    def connect_like(self, session: Session) -> None:
        """A private certificate authority or a proxy holds for the token's server too."""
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
            request.headers["Authorization"] = self._header
        return request

    def renew(self, rejected: PreparedRequest) -> bool:
        with self._lock:
            # Of all the workers that were rejected with one token, only the first discards it.
            if rejected.headers.get("Authorization") == self._header:
                self._fresh_until = -math.inf
        return True

    def _grant(self) -> _Grant:
        _, client_id, secret, _, _ = self._arguments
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
        url, _, _, scope, params = self._arguments
        scopes = scope if isinstance(scope, str) else " ".join(scope)
        form = {"grant_type": "client_credentials", "scope": scopes or None, **(params or {}), **client}
        return self._server.request(
            "POST",
            url,
            data=form,
            auth=auth,
            headers={"Accept": "application/json"},
            allow_redirects=False,  # a 307 would carry the secret along
            idempotent=True,
        )
