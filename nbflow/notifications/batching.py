"""Packs notifications into messages, and limits how often people get one."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat

from msgspec import Struct
from msgspec.structs import replace

from nbflow.model.keys import digest
from nbflow.store.notifications import Level, Notification

BURST = 5
"""People get this many messages in a row, and then one for each `PAUSE`."""
PAUSE = 60.0

_MORE = "…"
_SEVERITY: tuple[Level, ...] = ("info", "success", "warning", "failure")


class Attachment(Struct, frozen=True):
    name: str
    html: bytes


class Message(Struct, frozen=True):
    """One message, and the notifications that it delivers."""

    ids: tuple[int, ...]
    key: str  # the same each time that it is tried
    level: Level
    title: str
    body: str
    part: int = 0  # how many characters of its notification it holds, if more are to come
    attachment: Attachment | None = None


def allowance(rested: float, now: float) -> int:
    """How many messages may go out now. `rested` is when a whole burst is allowed again."""
    return max(0, int(BURST - max(0, rested - now) / PAUSE))


def after_sending(rested: float, now: float) -> float:
    """Returns `rested` after one more message. Even after a long digest, the next waits at most one pause."""
    return min(max(rested, now) + PAUSE, now + BURST * PAUSE)


def single(notification: Notification, public_url: str = "") -> Message:
    key = digest(notification.id, notification.created)
    body = "\n".join([notification.body, *_link(notification, public_url)])
    return Message((notification.id,), key, notification.level, title=notification.title, body=body)


def pack(
    waiting: Sequence[Notification], allowed: int, room: int, size: Callable[[str], int], *, public_url: str = ""
) -> list[Message]:
    """A message for each notification if that many are allowed, else digests that fit `room`.

    The notification of a run's end is never part of a digest. It goes before digests that will take long to send.
    """
    alone = partial(_parts, room=room, size=size, public_url=public_url)
    if len(waiting) <= allowed:
        return [message for each in waiting for message in alone(each)]
    last = waiting[-1:] if waiting[-1].kind == "run" else []
    pages: list[list[Notification]] = []
    used = 0
    for each in waiting[: len(waiting) - len(last)]:
        needs = size(_entry(each, pages[-1][-1] if pages else None, public_url))
        if not pages or used + needs > room:
            pages.append([])
            used, needs = 0, size(_entry(each, None, public_url))
        pages[-1].append(each)
        used += needs
    if last:
        pages.insert(0 if len(pages) > BURST else len(pages), list(last))
    return [message for page in pages for message in ([_digest(page, public_url)] if page[1:] else alone(page[0]))]


def _parts(notification: Notification, *, room: int, size: Callable[[str], int], public_url: str) -> list[Message]:
    """One notification, in as many messages as `room` requires. Each has its title, and the last has its link."""
    around = size("\n".join([notification.title, _MORE, *_link(notification, public_url)]))
    room, rest, messages = max(room - around, room // 2), notification.body, []
    while size(rest) > room and len(rest) > 1:
        fits = max(1, bisect_right(range(1, min(len(rest), room + 1)), room, key=lambda end: size(rest[:end])))
        end = rest.rfind("\n", fits // 2, fits) + 1 or rest.rfind(" ", fits // 2, fits) + 1 or fits
        messages.append(replace(single(notification), body=rest[:end] + _MORE, part=end))
        rest = rest[end:]
    return [*messages, single(replace(notification, body=rest), public_url)]


def _link(notification: Notification, public_url: str) -> list[str]:
    """The line that links to the notification's run, if there is a page for it. The reader signs in there."""
    return [f"{public_url}/runs/{notification.run}"] if public_url and notification.run else []


def _entry(notification: Notification, previous: Notification | None, public_url: str) -> str:
    lines = [f"Run {notification.run}", *_link(notification, public_url)] if notification.run else []
    heading = "\n".join(["", *lines, ""])
    if previous and previous.run == notification.run:
        heading = ""
    return f"{heading}- {notification.line}\n"


def _digest(page: Sequence[Notification], public_url: str) -> Message:
    failures = sum(each.level == "failure" for each in page)
    kinds = "items" if all(each.kind == "item" for each in page) else "messages"
    title = f"[nbflow digest] {len(page):,} {kinds}"
    if failures:
        title += f", {failures:,} failed"
    body = "".join(map(_entry, page, [None, *page], repeat(public_url))).strip()
    ids = tuple(each.id for each in page)
    return Message(ids, digest(ids), max((each.level for each in page), key=_SEVERITY.index), title=title, body=body)
