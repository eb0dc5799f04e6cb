"""Lets a request through only if it has a token, and comes from no other site's page."""

import re
import zlib
from urllib.parse import quote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nbflow.web import visitor
from nbflow.web.access import Access, Role
from nbflow.web.handlers import fields
from nbflow.web.templating import render

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:;"
    " connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_OTHER_HOST = (
    "This page does not answer to that host name. Behind a proxy, start it with `nbflow serve --public-url URL`,"
    " and have the proxy pass the Host header on."
)


class TokenAuthMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        access, prefix = self._access, self._access.prefix
        # A proxy may pass the public path on, or strip it.
        path = scope["path"].removeprefix(prefix) if f"{scope['path']}/".startswith(f"{prefix}/") else scope["path"]
        request = Request(scope := {**scope, "root_path": prefix, "path": prefix + (path or "/")})
        in_url = access.role_of_token(request.query_params.get("token", ""))
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        presented = in_url or (access.role_of_token(credentials) if scheme.lower() in ("token", "bearer") else None)
        role = presented or access.role_of_cookie(request.cookies.get(_cookie_name(request, access), ""))
        visitor.current.set(visitor.Visitor(role == Role.OWNER, prefix))
        refusal = self._refusal(request, path, role=role, by_cookie=not presented)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if in_url and access.allows_host(request.headers.get("host", "")):
                    headers.append("Set-Cookie", _cookie_header(request, access, in_url))
            await send(message)

        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request, path: str, *, role: Role | None, by_cookie: bool) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if path == "/healthz":  # a probe has no token, and calls the server by any name
            return None
        if not self._access.allows_host(host):
            return PlainTextResponse(_OTHER_HOST, 403)
        if path.startswith("/static/"):
            return None
        if origin is not None and not self._access.allows_origin(origin, host):
            return PlainTextResponse("This request came from another site's page, not from the public URL.", 403)
        if path == "/login":
            return None
        reads = request.method in ("GET", "HEAD")
        if not role:
            query = request.url.remove_query_params("token").query
            back = f"{quote(path)}?{query}".removesuffix("?") if reads else "/"
            return _token_form(back, wrong="token" in request.query_params, code=403)
        if not reads and role != Role.OWNER:
            return PlainTextResponse("The viewer's token changes nothing. This needs the owner's.", 403)
        # A browser sends the cookie unasked, so it proves nothing about who wanted a change.
        if not reads and by_cookie and not origin:
            return PlainTextResponse("A change needs an Origin header, or `Authorization: token TOKEN`.", 403)
        return None


async def _login(request: Request) -> Response:
    """Asks for a token, and goes back to the page that needed it. A form keeps the token out of a proxy's log."""
    back = request.query_params.get("next", "")
    if not re.fullmatch(r"/(?![/\\])[!-~]*", back):  # anything else could lead to another site
        back = "/"
    if request.method != "POST":
        return _token_form(back, wrong=False, code=200)
    access = request.app.state.access
    if not (role := access.role_of_token((await fields(request)).get("token", ""))):
        return _token_form(back, wrong=True, code=403)
    return RedirectResponse(visitor.url(back), 303, {"Set-Cookie": _cookie_header(request, access, role)})


def _token_form(back: str, *, wrong: bool, code: int) -> Response:
    return HTMLResponse(render("token.html", back=back, wrong=wrong), code)


def _cookie_name(request: Request, access: Access) -> str:
    """A name for this server alone: browsers share cookies between ports, and a path's with the paths below it."""
    server = access.public_url or request.headers.get("host", "")
    return f"nbflow-{zlib.crc32(server.encode()):08x}"


def _cookie_header(request: Request, access: Access, role: Role) -> str:
    secure = "; Secure" if access.public_url.startswith("https:") else ""
    value = f"{_cookie_name(request, access)}={access.cookie(role)}"
    return f"{value}; HttpOnly; SameSite=Lax; Path={access.prefix or '/'}{secure}"


ROUTES = [Route("/login", _login, methods=["GET", "POST"])]
