"""Fetching records from HTTP APIs."""

from nbflow.in_notebook.http.api import Api
from nbflow.in_notebook.http.auth import ApiKey, Basic, Bearer
from nbflow.in_notebook.http.errors import ApiError
from nbflow.in_notebook.http.oauth import OAuth2
from nbflow.in_notebook.http.paginators import Cursor, LinkHeader, NextUrl, Offset, Pages

__all__ = [
    "Api",
    "ApiError",
    "ApiKey",
    "Basic",
    "Bearer",
    "Cursor",
    "LinkHeader",
    "NextUrl",
    "OAuth2",
    "Offset",
    "Pages",
]
