"""Sends a channel's messages from a thread, whose own connection to the store sees only what has committed."""

import asyncio
import fcntl
import threading
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nbflow.model.errors import NbflowError, describe
from nbflow.model.public_url import public_url
from nbflow.model.retry import backoff
from nbflow.notifications import batching
from nbflow.notifications.batching import Message
from nbflow.project.folder import Project
from nbflow.store import Store, locks
from nbflow.store.notifications import Outbox

if TYPE_CHECKING:
    from nbflow.notifications.channels import Channel

_POLL = 0.1
_GATHER = 2.0
"""How long a message to people waits for more, so that a flood starts as a digest."""
_LONGEST_BACKOFF = 900
_REPORT_PATIENCE = 60  # seconds to render a report and upload it
_MINUTE = 65  # a service counts a message when it arrives, which may be seconds after it was counted here
_SPARE = 2  # of a minute's messages, kept for the end of a run


class Sender:
    def __init__(self, project: Project, channel: "Channel", *, patient: bool = False) -> None:
        """A `patient` sender that is finishing waits out its channel's rate limit."""
        self.channel = channel
        self.sent = 0
        self.crash = ""
        self.problem = ""  # why a report went without its attachment
        self._project = project
        self._patient = patient
        self._attaching = False
        self._last: int | None = None  # once it is finishing, the newest notification that it waits for
        self._hurry = False
        self._stopping = False
        self._tried = False
        self._failing = False
        self._first = 0  # the notification that was next in turn when it last looked
        self._last_progress = time.monotonic()
        self._wake = threading.Event()
        # A daemon, since a channel that hangs must not keep the process.
        self._thread = threading.Thread(target=self._work, daemon=True, name=f"sender {channel.id}")

    def start(self) -> None:
        self._thread.start()

    def finish(self, last: int, hurry: bool) -> None:
        """Has the thread end at a failure, or once all up to `last` is sent. `hurry` skips backoff and pauses."""
        self._hurry, self._last = hurry, last
        self._wake.set()

    def stop(self) -> None:
        """Send nothing after the message that is under way."""
        self._stopping = True
        self._wake.set()

    def is_responsive(self, patience: float) -> bool:
        """Whether the thread is alive, and its channel has answered within `patience` seconds."""
        patience = _REPORT_PATIENCE if self._attaching else patience * (2 if self.channel.human else 1)
        patience = 1 if self._failing else patience
        return self._thread.is_alive() and time.monotonic() - self._last_progress < patience

    @cached_property
    def _public_url(self) -> str:
        try:
            return public_url(self._project.settings())
        except NbflowError:  # the message may be about those very settings, and goes out without a link
            return ""

    def _work(self) -> None:
        try:
            with Store(self._project) as store:
                while not self._stopping:
                    last = self._last
                    more = self._send_next(store, last)
                    if last is not None and not more:
                        return
                    if self._wake.wait(0.005 if more else _POLL):
                        self._wake.clear()
        except Exception as error:  # such as a full disk; the messages stay in the outbox
            self.crash = describe(error)

    def _send_next(self, store: Store, last: int | None) -> bool:
        """Sends the channel's next messages. Returns True if more may be waiting."""
        outbox, id = Outbox(store.database), self.channel.id
        first = outbox.unsent(id, 1)
        if not first or (last is not None and first[0].id > last):
            self._last_progress = time.monotonic()
            return False
        # Only the process that holds this lock sends to the channel. The system lets go of it on any death.
        with locks.attempt_lock(self._project.runs / ".channels" / id, fcntl.LOCK_EX) as ours:
            if not ours:
                if first[0].id != self._first:
                    self._first, self._last_progress = first[0].id, time.monotonic()
                return last is not None
            self._last_progress = time.monotonic()
            quota = self._quota(outbox, finishing=last is not None)
            if quota == 0:
                if self._patient:
                    self._wake.wait(1)
                return self._patient
            messages = self._due(outbox, finishing=last is not None)[:quota]
            return bool(messages) and all(not self._stopping and self._send(store, message) for message in messages)

    @property
    def _title_suffix(self) -> str:
        """Profiles may share a channel, and a failure in dev must not look like one in prod."""
        return f" [{self._project.profile}]" if self._project.profile else ""

    def _quota(self, outbox: Outbox, finishing: bool) -> int | None:
        """How many more messages the service takes in this minute, if it has a limit."""
        if not self.channel.per_minute:
            return None
        used = outbox.sends_since(self.channel.id, time.time() - _MINUTE)
        return max(0, self.channel.per_minute - used - (0 if finishing else _SPARE))

    def _due(self, outbox: Outbox, finishing: bool) -> list[Message]:
        channel, state, now = self.channel, outbox.state(self.channel.id), time.time()
        hurry = finishing and self._hurry
        if now < state.due and not hurry and (self._tried or finishing):
            return []
        if not channel.human:
            return [batching.single(each, self._public_url) for each in outbox.unsent(channel.id, 200)]
        allowed = batching.allowance(state.rested, now)
        gathering = any(0 <= now - each.created < _GATHER for each in outbox.unsent(channel.id, 1))
        if not hurry and (not allowed or (gathering and not finishing)):
            return []
        waiting = outbox.unsent(channel.id, 10_000)
        others = [each for each in waiting if each.kind != "report"]
        room = channel.room - channel.size(self._title_suffix)
        packed = batching.pack(others, allowed, room, size=channel.size, public_url=self._public_url)
        return packed + [batching.single(each) for each in waiting if each.kind == "report"]

    def _send(self, store: Store, message: Message) -> bool:
        outbox, id = Outbox(store.database), self.channel.id
        if self.channel.per_minute:  # counted first, so that one that a kill interrupts counts too
            outbox.count_send(id, time.time(), forget_before=time.time() - _MINUTE)
            store.database.flush()
        if content := outbox.attachment(message.ids[0]):
            self._attaching = True
            from nbflow.notifications import reports

            message, self.problem = reports.attach(message, content, self._project.folder)
        else:
            message = replace(message, title=message.title + self._title_suffix)
        error = self.channel.send(message)
        state, now = outbox.state(id), time.time()
        if error:
            outbox.failed(id, message.ids, error, due=now + backoff(state.failures + 1, longest=_LONGEST_BACKOFF))
        else:
            outbox.sent(id, message.ids, batching.after_sending(state.rested, now), part=message.part)
            self.sent += 0 if message.part else len(message.ids)
        store.database.flush()
        self._tried, self._failing, self._last_progress = True, bool(error), time.monotonic()
        self._attaching = False
        return not error


async def drain(senders: Sequence[Sender], patience: float, limit: float) -> None:
    """Wait for finishing senders, but not for a channel that is silent for `patience` seconds.

    Each message that is delivered adds a little to `limit`, so a quick channel may drain a long queue.
    """
    start, before = time.monotonic(), [sender.sent for sender in senders]
    try:
        while any(sender.is_responsive(patience) for sender in senders):
            for sender, sent in zip(senders, before, strict=True):
                if time.monotonic() - start > limit + min(5 * limit, 0.01 * limit * (sender.sent - sent)):
                    sender.stop()
            await asyncio.sleep(0.005)
    finally:
        for sender in senders:
            sender.stop()
