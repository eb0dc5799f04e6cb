"""Sends a request until it is answered: which failures get another attempt, and after how long."""

import json
import re
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Protocol

import requests
from requests.utils import rewind_body
from urllib3.exceptions import ConnectTimeoutError, ReadTimeoutError

from nbflow.in_notebook.http import rate_limit, urls
from nbflow.in_notebook.http.concealing import masked
from nbflow.in_notebook.http.errors import (
    ConnectTimedOut,
    ErrorInReply,
    NotConnected,
    TimedOut,
    Unreachable,
    answered,
    describe,
    reply_error,
)
from nbflow.model.retry import backoff
from nbflow.model.times import spell

_IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE"})
_TRANSIENT_STATUSES = frozenset({408, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529})
_BROKEN_EXCHANGES = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
    requests.exceptions.ContentDecodingError,
)
_LONGEST_BACKOFF = 30
# In units of retry_delay. By default the waits add up to just over half a minute, and then to just over a minute.
_THROTTLED_WAITS = (1, 8, 32, 88, 128)
_NUMBER = re.compile(r"[0-9]+(\.[0-9]*)?(e\+?[0-9]+)?")
_NOT_REPEATED = "It was not sent again, since the server may have acted on it. If that is safe, pass idempotent=True."


class RetrySettings(Protocol):
    retries: int
    retry_delay: float
    max_wait: float
    answered_requests: int  # counts up, so that a throttled request can see others get through


def send_with_retries(
    send: Callable[[], requests.Response],
    request: requests.PreparedRequest,
    settings: RetrySettings,
    rate: float | None,
) -> requests.Response:
    """Calls `send`, each time after a turn in the rate budget, until the reply is one that no retry would change."""
    host, signer = urls.host(str(request.url)), getattr(request, "signer", None)
    attempts, failures, rejections, answered_before = 0, 0.0, 0, settings.answered_requests
    while True:
        if signer and attempts:
            signer(request)  # before the turn, or workers who wait for one token would then all go at once
        rate_limit.take_turn(host, rate)
        attempts += 1
        try:
            response = send()
        except _BROKEN_EXCHANGES as error:
            failures += 1
            if _is_untrusted_certificate(error):
                raise _explain(error, request, "For a private authority, set verify to its file.") from None
            if not (is_idempotent(request) or _was_never_sent(error)):
                raise _explain(error, request, _NOT_REPEATED) from None
            if failures > settings.retries or not _rewind(request):
                raise _explain(error, request, f"Gave up after attempt {attempts}.") from None
            time.sleep(_backoff(failures, settings))
            continue

        # Twice, because the token that another worker fetched meanwhile may itself have been revoked.
        if response.status_code == 401 and signer and rejections < 2 and signer.renew(request) and _rewind(request):
            rejections += 1
            response.close()
            continue
        if not is_transient(response):
            settings.answered_requests += 1
            return response

        throttled, asked = _is_throttled(response), _asked_wait(response, settings)
        # Being told to wait is no failure while other workers get through, and only a small one otherwise.
        if not throttled or answered_before == settings.answered_requests:
            failures += 0.25 if throttled and asked else 1
        answered_before = settings.answered_requests
        if throttled or asked:
            rate_limit.pause(host, asked or _throttled_wait(failures, settings))
        if not (settings.retries and (is_idempotent(request) or throttled) and _rewind(request)):
            return response
        if failures > settings.retries:
            advice = " Set or lower the Api's rate." if throttled else ""
            raise reply_error(response, f"{answered(response)}. Gave up after attempt {attempts}.{advice}")
        response.close()
        if not (throttled or asked):
            time.sleep(_backoff(failures, settings))


def wait_to_retry(error: ErrorInReply, attempt: int, settings: RetrySettings, repeatable: bool) -> None:
    """Waits before another attempt at a request whose reply reported an error, or raises if there is to be none."""
    response = error.response
    assert response is not None
    if repeatable and attempt <= settings.retries and _rewind(response.request):
        time.sleep(_asked_wait(response, settings) or _backoff(attempt, settings))
        return
    outcome = f"Gave up after attempt {attempt}." if repeatable else _NOT_REPEATED
    problem, _, excerpt = str(error).partition("\n")
    raise ErrorInReply(f"{problem} {outcome}\n{excerpt}", response=response) from None


def is_idempotent(request: requests.PreparedRequest) -> bool:
    """Whether sending it twice is safe: as the caller said, or else by its method."""
    stated = getattr(request, "idempotent", None)
    return request.method in _IDEMPOTENT_METHODS if stated is None else bool(stated)


def is_transient(response: requests.Response) -> bool:
    """Whether the status reports a temporary failure."""
    return response.status_code in _TRANSIENT_STATUSES or _is_throttled(response)


def _is_throttled(response: requests.Response) -> bool:
    if response.status_code != 403:
        return response.status_code == 429
    headers = response.headers
    return "Retry-After" in headers or (
        _limit_header(headers, "Remaining") == "0" and bool(_limit_header(headers, "Reset"))
    )


def _asked_wait(response: requests.Response, settings: RetrySettings) -> float | None:
    now = datetime.now(UTC)
    wait = retry_after(response.headers, now)
    if wait is None and _is_throttled(response):
        wait = limit_reset(response.headers, now)
    if wait and wait > settings.max_wait:
        raise reply_error(
            response,
            f"{answered(response)} and asks for a wait of {wait:,.0f}s, which is longer than max_wait"
            f" ({spell(settings.max_wait)}). Resume the run later, or raise the Api's max_wait.",
        )
    return wait


def _backoff(failures: float, settings: RetrySettings) -> float:
    return backoff(max(1, int(failures)), settings.retry_delay, _LONGEST_BACKOFF)


def _throttled_wait(failures: float, settings: RetrySettings) -> float:
    """The wait after a 429 that names none. It grows fast, since most limits are counted by the minute."""
    if failures > settings.retries:
        return settings.retry_delay  # this request gives up, so only the others would sit out a long pause
    step = min(max(1, int(failures)), len(_THROTTLED_WAITS))
    return min(settings.retry_delay * _THROTTLED_WAITS[step - 1], max(60, settings.retry_delay), settings.max_wait)


def _rewind(request: requests.PreparedRequest) -> bool:
    """Whether the body can be sent again. A generator's can't."""
    if isinstance(request.body, bytes | str | None):
        return True
    try:
        rewind_body(request)
    except requests.exceptions.UnrewindableBodyError:
        return False
    return True


def _limit_header(headers: Mapping[str, str], part: str) -> str:
    values = (headers.get(f"{prefix}-{part}") for prefix in ("RateLimit", "X-RateLimit", "X-Rate-Limit"))
    return next(filter(None, values), "").strip()


def retry_after(headers: Mapping[str, str], now: datetime) -> float | None:
    """The wait that a reply asks for, if any."""
    text = headers.get("Retry-After", "").strip()
    if _NUMBER.fullmatch(text):
        return float(text)
    if until := _moment(text):
        # Measured on the server's clock, which ours may not agree with.
        return max(0, (until - (_moment(headers.get("Date", "")) or now)).total_seconds())
    return None


def limit_reset(headers: Mapping[str, str], now: datetime) -> float | None:
    """The wait until a rate limit starts anew. Servers give it as seconds, or as a Unix time in s or ms."""
    text = _limit_header(headers, "Reset")
    if not _NUMBER.fullmatch(text):
        return None
    if (value := float(text)) < 1e9:
        return value
    return max(0, (value / 1000 if value > 1e12 else value) - (_moment(headers.get("Date", "")) or now).timestamp())


def check_whole(response: requests.Response) -> None:
    """Raises ConnectionError if a JSON reply of no stated length was cut short when its connection closed."""
    headers = response.headers
    if "Content-Length" in headers or "Transfer-Encoding" in headers or response.status_code != 200:
        return
    if headers.get("Content-Type", "").startswith("application/json") and response.request.method != "HEAD":
        try:
            json.loads(response.text.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise requests.ConnectionError(f"its JSON breaks off after {len(response.content)} bytes") from None


def _was_never_sent(error: BaseException) -> bool:
    # urllib3 files every failure to connect under this class, a refusal and an unknown name included.
    return any(isinstance(cause, ConnectTimeoutError) for cause in _causes(error))


def _is_untrusted_certificate(error: BaseException) -> bool:
    return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error))


def _explain(error: BaseException, request: requests.PreparedRequest, advice: str) -> Unreachable | TimedOut:
    """Returns an error that gives the root cause in a sentence, in place of four nested exceptions."""
    causes = list(_causes(error))
    if isinstance(error, requests.ConnectTimeout):
        return ConnectTimedOut(f"{describe(request)} timed out while connecting. {advice}", request=request)
    if isinstance(error, requests.Timeout) or any(isinstance(cause, ReadTimeoutError) for cause in causes):
        return TimedOut(f"{describe(request)} timed out. {advice}", request=request)
    cause = masked(str(causes[-1]))
    if _was_never_sent(error):
        return NotConnected(f"{describe(request)} could not connect: {cause}. {advice}", request=request)
    return Unreachable(f"{describe(request)} got no whole reply: {cause}. {advice}", request=request)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    # Follows what each one wraps. `__context__` would lead on to whatever the caller was handling at the time.
    while error:
        yield error
        wrapped = (getattr(error, "reason", None), *error.args, error.__cause__)
        error = next((inner for inner in wrapped if isinstance(inner, BaseException)), None)


def _moment(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
