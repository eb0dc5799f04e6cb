"""Keeping credentials out of what a run writes, out of error messages, and out of URLs for other hosts."""

import re
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from nbflow.in_notebook.http.urls import without_params
from nbflow.in_notebook.runtime import runtime
from nbflow.model.masking import Secrets, is_secret_name

_HEADER = re.compile(r"(authorization|subscription-key)$", re.IGNORECASE)

known: dict[str, str] = {}  # value -> name
_secrets = Secrets()
_lock = threading.Lock()  # a loop's workers share the secrets


def conceal(name: str, value: str) -> None:
    if value and value not in known:
        runtime().conceal(name, value)
        with _lock:
            _secrets.add(name, value)
        known[value] = name


def conceal_named(values: Mapping[str, Any]) -> None:
    """Mask the headers or parameters whose names say that they are credentials."""
    for name in values:
        if _names_credential(name) and isinstance(value := values[name], str):
            conceal(name, value.split(" ", 1)[-1] if name.lower().endswith("authorization") else value)


def masked(text: str) -> str:
    """Masks the credentials in an error message, since Jupyter saves tracebacks where no driver masks them."""
    with _lock:
        return _secrets.text(text)


def without_secrets(url: str) -> str:
    """Removes the query parameters that hold a credential, which servers copy into their redirects and links."""
    return without_params(url, lambda _, value: value in known)


@lru_cache(maxsize=1024)
def _names_credential(name: object) -> bool:
    # A bare "token" is as often a page's cursor.
    return isinstance(name, str) and name != "token" and bool(is_secret_name(name) or _HEADER.search(name))
