"""Checks, joins and trims URLs."""

import re
from collections.abc import Callable
from urllib.parse import unquote_plus, urlsplit

from nbflow.model.errors import NbflowError

_ABSOLUTE = re.compile(r"https?://", re.IGNORECASE)
_AUTHORITY = re.compile(r"[^/?#]*//([^/?#]*)")


def check(base_url: str) -> None:
    try:
        parts = urlsplit(base_url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (AttributeError, ValueError):
        valid = False
    if not valid:
        shown = re.sub(r"[^/]*@|\?.*", "", base_url) if isinstance(base_url, str) else base_url
        raise NbflowError(f"{shown!r} is not an API's address. Write it like https://api.example.com/v1, or 'demo'.")


def join(base_url: str, path: str) -> str:
    """Appends a path to the base URL. Unlike `urljoin`, this keeps the base's own path and query."""
    if _ABSOLUTE.match(path):
        return path
    root, _, fixed = base_url.partition("?")
    path, _, query = path.partition("?")
    url = f"{root.rstrip('/')}/{path.lstrip('/')}" if path else root
    return f"{url}?{'&'.join(filter(None, (fixed, query)))}" if fixed or query else url


def without_params(url: str, unwanted: Callable[[str, str], bool]) -> str:
    """Removes the unwanted query parameters. The others keep their spelling, which a signed URL depends on."""
    root, _, query = url.partition("#")[0].partition("?")
    kept = [pair for pair in query.split("&") if pair and not unwanted(*map(unquote_plus, pair.partition("=")[::2]))]
    return f"{root}?{'&'.join(kept)}" if kept else root


def host(url: str) -> str:
    """Returns the host's name and port, which identify its rate budget."""
    authority = _AUTHORITY.match(url)
    return (authority[1] if authority else "").rpartition("@")[2].lower().removesuffix(":443").removesuffix(":80")
