"""Lets a request through only if it has the token, and comes from no other site's page."""

import hmac
import re

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nbflow.web.templating import render

# Any port, so that an SSH tunnel works. Another name for this machine could be DNS rebinding.
_LOOPBACK = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\])(?::(\d{1,5}))?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:;"
    " connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class TokenAuthMiddleware:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        self._cookie = hmac.new(token.encode(), b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        host = _LOOPBACK.fullmatch(request.headers.get("host", ""))
        cookie = f"nbflow-{host and host[1]}"  # browsers share cookies between ports
        in_url = _same(request.query_params.get("token", ""), self._token)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if in_url and host:
                    headers.append("Set-Cookie", f"{cookie}={self._cookie}; HttpOnly; SameSite=Lax; Path=/")
            await send(message)

        if host:
            refusal = self._refusal(request, in_url, _same(request.cookies.get(cookie, ""), self._cookie))
        else:
            refusal = PlainTextResponse("This page answers only to localhost and 127.0.0.1.", 403)
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request, in_url: bool, in_cookie: bool) -> Response | None:
        origin = request.headers.get("origin")
        if origin not in (None, f"http://{request.headers['host']}"):
            return PlainTextResponse("This request came from another site's page.", 403)
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        in_header = scheme.lower() in ("token", "bearer") and _same(credentials.strip(), self._token)
        if in_url or in_header or request.scope["path"].startswith("/static/"):
            return None
        if not in_cookie:
            return HTMLResponse(render("token.html", wrong="token" in request.query_params), 403)
        # A browser sends the cookie unasked, so it proves nothing about who wanted a change.
        if request.method not in ("GET", "HEAD") and not origin:
            return PlainTextResponse("A change needs an Origin header, or `Authorization: token TOKEN`.", 403)
        return None


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
