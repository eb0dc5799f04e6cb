"""Sending a request until it is answered: timeouts, retries and the rate budget."""

import time
from datetime import UTC, datetime
from typing import Any

import requests
from requests.utils import rewind_body

from nbflow.http import pacing, retry, urls
from nbflow.http.errors import ApiError, answered, reply_error
from nbflow.http.homebound import Homebound
from nbflow.model.backoff import backoff
from nbflow.model.budgets import per_second
from nbflow.model.errors import NbflowError
from nbflow.model.times import Duration, seconds, spell

DEMO = "demo"
_CONNECT_TIMEOUT = 10
_SENDING_OPTIONS = ("proxies", "stream", "verify", "cert")
_NOT_REPEATED = "It was not sent again, since the server may have acted on it. If that is safe, pass idempotent=True."


class Session(Homebound):
    __attrs__ = [*Homebound.__attrs__, "rate", "timeout", "retries", "retry_delay", "max_wait", "_answers"]  # noqa: RUF012

    def __init__(
        self,
        base_url: str,
        rate: str | float | None = None,
        timeout: Duration | tuple[float, float] = 60,
        retries: int = 5,
        retry_delay: Duration = 0.25,
        max_wait: Duration = "15m",
    ) -> None:
        if base_url != DEMO:
            urls.check(base_url)
        if not isinstance(retries, int) or retries < 0:
            raise NbflowError(f"retries must be a whole number, 0 or more, not {retries!r}.")
        super().__init__(base_url)
        self.trust_env = base_url != DEMO  # a proxy can't reach this machine's loopback
        self.rate = None if rate is None else per_second(rate)
        self.timeout = _timeouts(timeout)
        self.retries, self.retry_delay, self.max_wait = retries, seconds(retry_delay), seconds(max_wait)
        self._answers = 0

    def home(self) -> str:
        if self.base_url == DEMO:
            from nbflow.demo.launch import demo_url

            return demo_url()
        return super().home()

    def request(  # type: ignore[override]
        self,
        method: str,
        url: str,
        params: Any = None,
        data: Any = None,
        *,
        timeout: Duration | tuple[float, float] | None = None,
        allow_redirects: bool = True,
        idempotent: bool | None = None,
        **options: Any,
    ) -> requests.Response:
        """As in requests. `idempotent` says whether sending it twice is safe; by default the method decides."""
        sending = [options.pop(name, None) for name in _SENDING_OPTIONS]
        prepared = self.prepare_request(requests.Request(method.upper(), url, params=params, data=data, **options))
        prepared.idempotent = idempotent
        settings = self.merge_environment_settings(prepared.url, *sending)
        return self.send(prepared, timeout=timeout, allow_redirects=allow_redirects, **settings)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        follow = options.pop("allow_redirects", True)
        options["timeout"] = self.timeout if options.get("timeout") is None else _timeouts(options["timeout"])
        response = self._insist(request, options)
        if follow and response.is_redirect:
            # Each hop comes back through `send`, so it has retries and a turn of its own.
            hops = [response, *self.resolve_redirects(response, request, **options)]
            response = hops.pop()
            response.history = hops
        return response

    def wait_to_retry(self, error: ApiError, attempt: int) -> None:
        """Waits before another attempt at a request whose reply reported an error, or raises if there is to be none."""
        assert error.response is not None
        request = error.response.request
        idempotent = getattr(request, "idempotent", None)
        problem, _, reply = str(error).partition("\n")
        if not (request.method in retry.IDEMPOTENT_METHODS if idempotent is None else idempotent):
            raise type(error)(f"{problem} {_NOT_REPEATED}\n{reply}", response=error.response) from None
        if attempt > self.retries:
            raise type(error)(f"{problem} Gave up after attempt {attempt}.\n{reply}", response=error.response) from None
        time.sleep(self._asked_wait(error.response) or self._backoff(attempt))

    def _insist(self, request: requests.PreparedRequest, options: dict[str, Any]) -> requests.Response:
        url, signer = str(request.url), getattr(request, "signer", None)
        host, rate = urls.host(url), self.rate if self.is_home(url) else None
        idempotent = getattr(request, "idempotent", None)
        if idempotent is None:
            idempotent = request.method in retry.IDEMPOTENT_METHODS
        tries, failures, rejections, answers = 0, 0.0, 0, self._answers
        while True:
            if signer and tries:
                signer(request)  # before the turn, or workers who wait for one token would then all go at once
            pacing.take_turn(host, rate)
            tries += 1
            try:
                # This reads the body too, so a reply that breaks off is retried like one that never began.
                response = super().send(request, allow_redirects=False, **options)
                if not options.get("stream"):
                    retry.check_whole(response)
            except retry.BROKEN_EXCHANGES as error:
                failures += 1
                if retry.hopeless(error):
                    raise retry.explain(error, request, "For a private authority, set verify to its file.") from None
                if not (idempotent or retry.never_sent(error)):
                    raise retry.explain(error, request, _NOT_REPEATED) from None
                if failures > self.retries or not _rewind(request):
                    raise retry.explain(error, request, f"Gave up after attempt {tries}.") from None
                time.sleep(self._backoff(failures))
                continue

            status = response.status_code
            # Twice, because the token that another worker fetched meanwhile may itself have been revoked.
            if status == 401 and signer and rejections < 2 and signer.renew(request) and _rewind(request):
                rejections += 1
                response.close()
                continue
            if status not in retry.PASSING_STATUSES and not (status == 403 and "Retry-After" in response.headers):
                self._answers += 1
                return response

            throttled, asked = status in (403, 429), self._asked_wait(response)
            # Being told to wait is no failure while other workers get through, and only a small one otherwise.
            if not throttled or answers == self._answers:
                failures += 0.25 if throttled and asked else 1
            answers = self._answers
            wait = asked or self._backoff(failures)
            if throttled or asked:
                pacing.pause(host, wait)
            if not (self.retries and (idempotent or throttled) and _rewind(request)):
                return response
            if failures > self.retries:
                advice = " Set or lower the Api's rate." if throttled else ""
                raise reply_error(response, f"{answered(response)}. Gave up after attempt {tries}.{advice}")
            response.close()
            if not (throttled or asked):
                time.sleep(wait)

    def _asked_wait(self, response: requests.Response) -> float | None:
        now = datetime.now(UTC)
        wait = retry.retry_after(response.headers, now)
        if wait is None and response.status_code == 429:
            wait = retry.limit_reset(response.headers, now)
        if wait and wait > self.max_wait:
            raise reply_error(
                response,
                f"{answered(response)} and asks for a wait of {wait:,.0f}s, which is longer than max_wait"
                f" ({spell(self.max_wait)}). Resume the run later, or raise the Api's max_wait.",
            )
        return wait

    def _backoff(self, failures: float) -> float:
        return backoff(max(1, int(failures)), self.retry_delay, 30)


def _timeouts(timeout: Any) -> Any:
    """Seconds to connect, and seconds of silence while reading."""
    if not isinstance(timeout, Duration | int):
        return timeout
    if not (length := seconds(timeout)):
        raise NbflowError("A timeout must be longer than 0.")
    return min(length, _CONNECT_TIMEOUT), length


def _rewind(request: requests.PreparedRequest) -> bool:
    """Whether the body can be sent again. A generator's can't."""
    if isinstance(request.body, bytes | str | None):
        return True
    try:
        rewind_body(request)
    except requests.exceptions.UnrewindableBodyError:
        return False
    return True
