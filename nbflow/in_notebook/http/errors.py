"""What an Api raises. Each is also the requests exception that callers already catch."""

from collections.abc import Callable
from typing import Any

import requests

from nbflow.in_notebook.http.concealing import masked
from nbflow.model.errors import NbflowError, Outage

_EXCERPT = 400


class ApiError(NbflowError, requests.HTTPError):
    """The server answered, but not with what was asked for. `response` holds its reply."""


class Unreachable(NbflowError, requests.ConnectionError):
    """No whole reply arrived."""


class NotConnected(Unreachable):
    """No connection could be made, so the request was never sent."""


class TimedOut(NbflowError, requests.Timeout):
    """The server stayed silent for too long."""


class ConnectTimedOut(NotConnected, TimedOut):
    """The server did not take the connection in time."""


class ApiDown(ApiError, Outage, requests.ConnectionError, requests.Timeout):
    """The API fails for every item of a loop. It stands in for the last item's own error, of whatever kind."""


class ErrorInReply(ApiError):
    """The status says success, but the body reports an error. Such a request is retried."""


def reply_error(response: requests.Response, problem: str, kind: type[ApiError] = ApiError) -> ApiError:
    """Returns an error that names the request and shows how its reply begins. `problem` continues "GET url ..."."""
    # Masked before it is cut short, since half a credential would no longer be recognised.
    text = " ".join(masked(response.content[:65536].decode(errors="replace")).split())
    if len(text) > _EXCERPT:
        text = f"{text[:_EXCERPT]} ..."
    shown = f"The reply: {text}" if text else "The reply was empty."
    return kind(f"{describe(response.request)} {masked(problem)}\n{shown}", response=response)


def check_ok(ok: Callable[[Any], object], document: Any, response: requests.Response) -> None:
    """Raises unless the user's `ok` accepts the parsed reply."""
    try:
        accepted = ok(document)
    except (LookupError, TypeError, AttributeError) as error:  # an error reply often lacks the field that it reads
        raise reply_error(response, f"gave a reply on which ok= raised {error!r}.", ErrorInReply) from None
    if not accepted:
        raise reply_error(response, "gave a reply that ok= rejects.", ErrorInReply)


def answered(response: requests.Response) -> str:
    return f"answered {response.status_code} {response.reason or ''}".rstrip()


def describe(request: requests.PreparedRequest) -> str:
    return masked(f"{request.method} {request.url}")
