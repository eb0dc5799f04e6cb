"""Packs notifications into messages, and limits how often people get one."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from nbflow.model.keys import digest
from nbflow.store.notifications import Level, Notification

BURST = 5
"""People get this many messages in a row, and then one for each `PAUSE`."""
PAUSE = 60.0

_SEVERITY: tuple[Level, ...] = ("info", "success", "warning", "failure")


class Message(Struct, frozen=True):
    """One message, and the notifications that it delivers."""

    ids: tuple[int, ...]
    key: str  # the same each time that it is tried
    level: Level
    title: str
    body: str


def allowance(rested: float, now: float) -> int:
    """How many messages may go out now. `rested` is when a whole burst is allowed again."""
    return max(0, int(BURST - max(0, rested - now) / PAUSE))


def after_sending(rested: float, now: float) -> float:
    """The new `rested`. However many pages a digest had, the next message is at most one pause away."""
    return min(max(rested, now) + PAUSE, now + BURST * PAUSE)


def single(notification: Notification) -> Message:
    key = digest(notification.id, notification.created)
    return Message((notification.id,), key, notification.level, notification.title, notification.body)


def pack(waiting: Sequence[Notification], allowed: int, room: int, size: Callable[[str], int]) -> list[Message]:
    """A message for each notification if that many are allowed, else digests that fit `room`.

    The notification of a run's end is never part of a digest.
    """
    if len(waiting) <= allowed:
        return [single(each) for each in waiting]
    last = waiting[-1:] if waiting[-1].kind == "run" else []
    pages: list[list[Notification]] = []
    used = 0
    for each in waiting[: len(waiting) - len(last)]:
        needs = size(_entry(each, pages[-1][-1] if pages else None))
        if not pages or used + needs > room:
            pages.append([])
            used, needs = 0, size(_entry(each, None))
        pages[-1].append(each)
        used += needs
    return [*(_digest(page) if len(page) > 1 else single(page[0]) for page in pages), *map(single, last)]


def _entry(notification: Notification, previous: Notification | None) -> str:
    heading = f"\nRun {notification.run}\n" if notification.run else "\n"
    if previous and previous.run == notification.run:
        heading = ""
    return f"{heading}- {notification.line}\n"


def _digest(page: Sequence[Notification]) -> Message:
    failures = sum(each.level == "failure" for each in page)
    kinds = "items" if all(each.kind == "item" for each in page) else "messages"
    title = f"[nbflow digest] {len(page):,} {kinds}"
    if failures:
        title += f", {failures:,} failed"
    body = "".join(map(_entry, page, [None, *page])).strip()
    ids = tuple(each.id for each in page)
    return Message(ids, digest(ids), max((each.level for each in page), key=_SEVERITY.index), title, body)
