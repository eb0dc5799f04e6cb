"""The address at which a team reaches the review page."""

import os
import re
from urllib.parse import urlsplit

from nbflow.model.errors import NbflowError
from nbflow.model.settings import Settings

VARIABLE = "NBFLOW_PUBLIC_URL"

_DEFAULT_PORTS = {"http": 80, "https": 443}
_EXAMPLE = "Write it like https://data.example.com/nbflow."


def public_url(settings: Settings) -> str:
    """The public URL from the environment, or else from the settings. It is empty if neither has one."""
    given = os.environ.get(VARIABLE, "").strip() or settings.public_url
    return normalize(given) if given else ""


def normalize(url: str) -> str:
    """Returns the URL as a browser spells it, without a closing slash. Errors don't quote it: it may hold a token."""
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise NbflowError(f"The public URL has no valid host and port. {_EXAMPLE}") from None
    if parts.scheme not in _DEFAULT_PORTS or not re.fullmatch(r"[\w.:-]+", host):
        raise NbflowError(f"The public URL must start with http:// or https:// and a host. {_EXAMPLE}")
    if parts.query or parts.fragment or "@" in parts.netloc:
        raise NbflowError(f"The public URL goes into notifications, so it takes no token, query or user. {_EXAMPLE}")
    path = parts.path.rstrip("/")
    if not re.fullmatch(r"(/(?!\.\.?(/|$))[A-Za-z0-9._~-]+)*", path):
        raise NbflowError(
            f"The public URL's path may hold only letters, digits and . _ ~ - between slashes. {_EXAMPLE}"
        )
    authority = f"[{host}]" if ":" in host else host
    if port and port != _DEFAULT_PORTS[parts.scheme]:
        authority += f":{port}"
    return f"{parts.scheme}://{authority}{path}"
