"""What goes into one message, and how often people get one."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from nbflow.model.keys import digest
from nbflow.store.notifications import Level, Notification

BURST = 5
"""People get this many messages in a row, and then one for each `PAUSE`."""
PAUSE = 60.0

_GRAVITY: tuple[Level, ...] = ("info", "success", "warning", "failure")


class Message(Struct, frozen=True):
    """One message, and the notifications that it delivers."""

    ids: tuple[int, ...]
    key: str  # the same each time that it is tried
    level: Level
    title: str
    body: str


def allowance(rested: float, now: float) -> int:
    return max(0, int(BURST - max(0, rested - now) / PAUSE))


def after_sending(rested: float, now: float) -> float:
    """However many pages a digest had, the next is at most one pause away."""
    return min(max(rested, now) + PAUSE, now + BURST * PAUSE)


def alone(notification: Notification) -> Message:
    key = digest(notification.id, notification.created)
    return Message((notification.id,), key, notification.level, notification.title, notification.body)


def pack(waiting: Sequence[Notification], allowed: int, room: int, size: Callable[[str], int]) -> list[Message]:
    """Each by itself if that many are allowed, else as digests whose bodies fit `room`. A run's end stays apart."""
    if len(waiting) <= allowed:
        return [alone(each) for each in waiting]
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
    return [*(_digest(page) if len(page) > 1 else alone(page[0]) for page in pages), *map(alone, last)]


def _entry(notification: Notification, previous: Notification | None) -> str:
    same_run = previous and previous.run == notification.run
    heading = "" if same_run else f"\nRun {notification.run}\n" if notification.run else "\n"
    return f"{heading}- {notification.line}\n"


def _digest(page: Sequence[Notification]) -> Message:
    failures = sum(each.level == "failure" for each in page)
    kinds = "items" if all(each.kind == "item" for each in page) else "messages"
    title = f"[nbflow digest] {len(page):,} {kinds}" + f", {failures:,} failed" * bool(failures)
    body = "".join(map(_entry, page, [None, *page])).strip()
    ids = tuple(each.id for each in page)
    return Message(ids, digest(ids), max((each.level for each in page), key=_GRAVITY.index), title, body)
