"""Sending through apprise. Importing this takes half a second, so a run with no channel doesn't."""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import apprise
from apprise.attachment.memory import AttachMemory
from apprise.conversion import convert_between

from nbflow.model.errors import NbflowError, describe
from nbflow.model.keys import digest
from nbflow.model.masking import Secrets
from nbflow.notifications.batching import Message
from nbflow.notifications.channel_urls import ChannelUrl
from nbflow.project.folder import Project

_WEBHOOKS = ("NotifyJSON", "NotifyXML", "NotifyForm")
_MAIL_SIZE = 500_000
_READ_TIMEOUT = 30
_PER_MINUTE = {"NotifyWeComBot": 20, "NotifyDingTalk": 20}  # the limits that these services publish for a robot

# apprise doesn't know these services' own URLs. As plain webhooks they would answer 200 and show nothing.
_NATIVE = {
    r"https://oapi\.dingtalk\.com/robot/send\?access_token=(\w+)&?": r"dingtalk://\1?",
    r"https://open\.feishu\.cn/open-apis/bot/v2/hook/": "feishu://",
}
_CHAT_HOST = re.compile(
    r"(?:^|\.)(?:slack\.com|webhook\.office\.com|qyapi\.weixin\.qq\.com|dingtalk\.com|larksuite\.com|feishu\.cn)$"
)
# Chat services act on mentions and links even in plain text. A space of no width after the first mark stops that.
_MARKUP = re.compile(r"(?<=<)(?=[@!#]|/?at\b)|(?<=@)(?=(?:all|everyone|here|channel)\b)|(?<=\])(?=\()", re.IGNORECASE)

apprise.logger.propagate = False  # its lines may hold tokens


class Channel:
    """One recipient of notifications. Only one thread at a time may use it."""

    def __init__(self, id: str, origin: str, service: Any, secrets: Secrets) -> None:
        self._service = service
        self._secrets = secrets
        self.mail = _is_mail(service)
        self.id = id
        self.origin = origin
        self.human = type(service).__name__ not in _WEBHOOKS
        self.per_minute = _PER_MINUTE.get(type(service).__name__)
        self.label = f"{service.service_name if self.human else 'Webhook'} {id[:6]} ({origin})"
        # Some services count the title, and all may get a heading.
        self.room = _MAIL_SIZE if self.mail else max(service.body_maxlen - 200, service.body_maxlen // 2)

    def size(self, text: str) -> int:
        """The text's size in bytes once escaped, which is the most that a service may count."""
        form = self._service.resolve_format(apprise.NotifyFormat.TEXT)
        escaped = convert_between(apprise.NotifyFormat.TEXT, form, self._without_mentions(text))  # type: ignore[no-untyped-call]
        return len(escaped.encode())

    def send(self, message: Message) -> str | None:
        """Sends the message. Returns why that failed, or None."""
        if not self.human:
            self._service.headers["Idempotency-Key"] = message.key
        with _apprise_warnings() as logged:
            try:
                if self._service.notify(
                    title=self._without_mentions(message.title),
                    body=self._without_mentions(message.body),
                    attach=AttachMemory(file.html, file.name, "text/html") if (file := message.attachment) else None,
                    notify_type=message.level,
                    body_format=apprise.NotifyFormat.TEXT,
                    overflow="split" if self.human and not self.mail else "upstream",
                ):
                    return None
            except Exception as error:
                logged.append(describe(error))
        return self._secrets.text(" ".join(logged[-1:]))[:300] or "It refused the message."

    def _without_mentions(self, text: str) -> str:
        return _MARKUP.sub("\u200b", text) if self.human and not self.mail else text


def open_channels(found: Sequence[ChannelUrl], project: Project, secrets: Secrets) -> list[Channel]:
    """The URLs' channels, with nothing sent yet. `secrets` must mask the URLs already."""
    channels: dict[str, Channel] = {}
    seen = set()
    for address in found:
        url = address.url(project)
        if url in seen:
            continue
        seen.add(url)
        for recipient, service in _by_recipient(url, address.origin, secrets):
            id = digest(address.identity, recipient)[:12]
            channels.setdefault(id, Channel(id, address.origin, service, secrets=secrets))
    return list(channels.values())


def _by_recipient(url: str, origin: str, secrets: Secrets) -> Iterator[tuple[str, Any]]:
    """Splits a mail URL by recipient, so that retrying a refused one doesn't mail the others again."""
    with _apprise_warnings() as logged:
        try:
            service = _service(url)
        except Exception as error:
            service = None
            logged.append(describe(error))
    if service is None or (_is_mail(service) and not service.targets):
        scheme = re.match(r"\w{1,12}://", url)
        # apprise's remarks on a URL that it can't read quote it, half hidden.
        reason = next((f" {line.rstrip('.')}." for line in logged if "URL" not in line), "")
        raise NbflowError(
            secrets.text(
                f"{origin}: the {scheme[0] + ' ' if scheme else ''}URL is not one that can be notified.{reason}"
                " Write it like https://HOST/PATH, mailtos://USER:PASSWORD@HOST?to=ADDRESS or slack://A/B/C."
            )
        )
    if not _is_mail(service):
        yield "", service
        return
    for target in service.targets:
        single = _service(url)
        single.targets = [target]
        yield target[1], single


def _service(url: str) -> Any:
    for native, known in _NATIVE.items():
        url = re.sub(f"^{native}", known, url)
    service: Any = apprise.Apprise.instantiate(url)
    if service is None and re.match("https?://", url, re.IGNORECASE):
        parts = urlsplit(url)
        if _CHAT_HOST.search(parts.hostname or ""):
            return None
        if service := apprise.Apprise.instantiate(f"json{parts.scheme[4:]}://{parts.netloc}"):
            # Verbatim: apprise would take the query for its own options, and it may be signed.
            service.fullpath = f"{parts.path}?{parts.query}" if parts.query else parts.path
    if service is None:
        return None
    if "rto=" not in url:  # giving up on a slow answer sends the message twice
        service.socket_read_timeout = _READ_TIMEOUT
    if type(service).__name__ in _WEBHOOKS:
        service.redirects = False  # a redirected POST becomes a GET, which would look like success
    if _is_mail(service):
        service.request_rate_per_sec = 0  # digests keep mails few
    return service


def _is_mail(service: Any) -> bool:
    return type(service).__name__ == "NotifyEmail"


@contextmanager
def _apprise_warnings() -> Iterator[list[str]]:
    """Collects what apprise logs on this thread, since only its log says why something failed."""
    logged: list[str] = []
    thread = threading.get_ident()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                logged.append(record.getMessage())

    apprise.logger.addHandler(collector := Collector(logging.WARNING))
    try:
        yield logged
    finally:
        apprise.logger.removeHandler(collector)
