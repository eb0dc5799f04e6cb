"""A cookie jar that remembers where each cookie came from, since that decides whether it tells callers apart."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from http.cookiejar import Cookie, CookieJar
from typing import Any

from requests.cookies import RequestsCookieJar

_ATTRIBUTE = "nbflow-origin"


class CookieOrigin(StrEnum):
    USER = "user"  # the notebook set it
    REPLY = "reply"  # a reply set it, perhaps a login's
    PAGE = "page"  # a reply to `Api.rows` set it, as a load balancer does


_origin = ContextVar("nbflow_cookie_origin", default=CookieOrigin.REPLY)


class OriginJar(RequestsCookieJar):
    def make_cookies(self, response: Any, request: Any) -> list[Cookie]:
        cookies = list(super().make_cookies(response, request))
        for cookie in cookies:
            cookie.set_nonstandard_attr(_ATTRIBUTE, _origin.get())
        return cookies


@contextmanager
def from_pages() -> Iterator[None]:
    """Marks the cookies that replies set meanwhile as those of `Api.rows`."""
    token = _origin.set(CookieOrigin.PAGE)
    try:
        yield
    finally:
        _origin.reset(token)


def values_from(jar: CookieJar | dict[str, str], origins: Collection[CookieOrigin]) -> dict[str, Any]:
    if isinstance(jar, dict):
        return jar
    chosen = (cookie for cookie in jar if cookie.get_nonstandard_attr(_ATTRIBUTE, CookieOrigin.USER) in origins)
    return {cookie.name: cookie.value for cookie in chosen}
