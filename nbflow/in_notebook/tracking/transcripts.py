"""Keeps the replies that an item's `Api.rows` calls got, and gives them back when the item runs again."""

import threading
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn, Self

import msgspec
from msgspec.structs import replace

from nbflow.in_notebook.connection import DriverConnection
from nbflow.model import replies
from nbflow.model.keys import keyed_digest
from nbflow.model.protocol import RepliesRequest
from nbflow.model.replies import KeptTranscripts, RecordedReply, TranscriptEnd, TranscriptIndex

_BATCH = 100_000  # bytes; small replies reach the driver together, when their item ends


class ReplayDiverged(BaseException):
    """An item that was given recorded replies asked for something else. Its transcript has been discarded.

    Not an Exception, so that the body's own `except Exception` lets it through.
    """


class Transcript:
    """One attempt at one item. The loop enters it around the body.

    The driver stores the replies. It handles messages in order, so it has an item's transcript before its record.
    """

    def __init__(self, driver: Callable[[], DriverConnection], task: str, *, replay: bool, replay_failed: bool) -> None:
        """With `replay`, a whole transcript of a finished attempt is used; with `replay_failed`, a failed one's."""
        self.other_requests = False  # the body has sent a request that is not one of `Api.rows`
        self.fetched_live = False  # `Api.rows` has sent a request
        self.replayed_from: float | None = None  # if it has replayed, when those replies were fetched
        self.active = False  # the body is running
        self._driver = driver  # asked each time, since a body may fork
        self._item = task
        self._replay, self._replay_failed = replay, replay_failed
        self._lock = threading.Lock()
        self._unread: dict[str, deque[int]] = {}  # the offsets of the replies to each request
        self._fetched = 0.0
        self._in_use = False  # this attempt has read the stored transcript, or written it
        self._unsent: list[RecordedReply] = []
        self._unsent_size = 0
        self._whole = True
        self._diverged = False

    def __enter__(self) -> Self:
        self._kept = _kept_transcripts(self._driver())
        if self._item in self._kept.items and not self._open():
            self._discard()
        self.active = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.active = False
        if self._in_use:
            failed = isinstance(error, Exception | SystemExit | KeyboardInterrupt)  # `skip` and `exit` are neither
            self._flush(TranscriptEnd(failed, whole=self._whole and not self.other_requests))
        elif self._item in self._kept.items:
            self._discard()
        if self._diverged and not isinstance(error, ReplayDiverged | KeyboardInterrupt):
            raise ReplayDiverged  # the body caught it, and went on without those rows

    @property
    def keeps_replies(self) -> bool:
        return replies.size_limit(self._driver().task_context.settings.replies) > 0

    def replay(self, query: str, caller: str | None) -> RecordedReply | None:
        """Returns the recorded reply to the request with these digests, or None if it is to be sent."""
        with self._lock:
            offsets = self._unread.get(keyed_digest(self._kept.key, query, caller)) if self._unread else None
            if offsets and (found := self._ask(replies.ReadReply(self._item, offsets.popleft()))):
                self._in_use, self.replayed_from = True, self._fetched
                return msgspec.convert(found, RecordedReply)
            if self.replayed_from is not None:
                self._diverge()
            if self._unread:
                self._discard()
            return None

    def _diverge(self) -> NoReturn:
        """Ends a replay that can't go on, since old pages are never joined to live ones."""
        self._discard()
        self._diverged = True
        raise ReplayDiverged

    def append(self, query: str, caller: str | None, reply: RecordedReply | None) -> None:
        """A request that got no reply, or whose caller is unknown, can't be replayed."""
        if reply is None or caller is None:
            self.mark_incomplete()
        if reply is None:
            return
        key = self._kept.key
        reply = replace(reply, request=keyed_digest(key, query, caller), query=keyed_digest(key, query))
        with self._lock:
            self._in_use = True
            self._unsent.append(reply)
            self._unsent_size += len(reply.body)
            if self._unsent_size > _BATCH:
                self._flush(None)

    def mark_incomplete(self) -> None:
        """Notes that a request was sent which a replay could not answer."""
        self._whole = False

    def _flush(self, end: TranscriptEnd | None) -> None:
        message = replies.ExtendTranscript(self._item, self._unsent, first=self._item not in self._kept.items, end=end)
        if end:  # the item's record follows
            self._driver().tell_with_next(RepliesRequest(self._driver().task_context.task, message))
        else:
            self._tell(message)
        self._kept.items.add(self._item)
        self._unsent, self._unsent_size = [], 0

    def _open(self) -> bool:
        """Reads the stored transcript's index. Returns whether this attempt may replay it."""
        found = self._ask(replies.IndexTranscript(self._item)) if self._replay or self._replay_failed else None
        if found is None:
            return False
        index = msgspec.convert(found, TranscriptIndex)
        if not (index.end and index.end.whole and (self._replay_failed if index.end.failed else self._replay)):
            return False
        self._unread = {request: deque(offsets) for request, offsets in index.offsets.items()}
        self._fetched = index.fetched
        return True

    def _discard(self) -> None:
        self._tell(replies.DiscardTranscript(self._item))
        self._kept.items.discard(self._item)
        self._unread, self._in_use = {}, False

    def _tell(self, message: replies.RepliesMessage) -> None:
        self._driver().tell(RepliesRequest(self._driver().task_context.task, message))

    def _ask(self, message: replies.RepliesMessage) -> Any:
        return self._driver().ask(RepliesRequest(self._driver().task_context.task, message))


@lru_cache(maxsize=1)
def _kept_transcripts(connection: DriverConnection) -> KeptTranscripts:
    """Asked once for each process, so that an item with no transcript sends no message."""
    answer = connection.ask(RepliesRequest(connection.task_context.task, replies.ListTranscripts()))
    return msgspec.convert(answer, KeptTranscripts)
