"""A recorded reply, and the messages by which a task has its driver keep and find such replies."""

import re
from functools import lru_cache

from msgspec import Struct

from nbflow.model.errors import NbflowError

DEFAULT_LIMIT = 2 * 10**9
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


class RecordedReply(Struct, frozen=True, omit_defaults=True, kw_only=True, tag="reply"):
    request: str  # a digest of the request and of where its credential came from
    query: str = ""  # in a transcript, a digest of only what the call asked for, whoever asked
    method: str
    url: str  # without credentials
    fetched: float
    status: int
    reason: str = ""
    headers: dict[str, str] = {}
    body: bytes = b""  # compressed
    error: str = ""  # the message of the error that was raised in place of returning this reply
    retry: bool = False  # it replaces the previous reply to this request, which was rejected
    secret: str = ""  # the name of a secret that it held; its headers and body were then not kept


class TranscriptEnd(Struct, frozen=True, tag="end"):
    """How the attempt that last used a transcript ended."""

    failed: bool
    whole: bool  # the transcript has a reply to every request that the attempt sent


class TranscriptIndex(Struct, frozen=True):
    """Where a transcript's replies lie in its file."""

    offsets: dict[str, list[int]]  # for each request, in the order that it was sent
    fetched: float  # when the first one arrived
    end: TranscriptEnd | None  # None if the attempt was killed


class KeptTranscripts(Struct, frozen=True):
    items: set[str]
    key: bytes  # for the digests of requests


class _ReplyMessage(Struct, frozen=True, tag=True):
    pass


class ListTranscripts(_ReplyMessage, frozen=True):
    """Answered with the `KeptTranscripts` of the asker's items."""


class ExtendTranscript(_ReplyMessage, frozen=True):
    item: str
    replies: list[RecordedReply]
    first: bool  # they begin a new transcript
    end: TranscriptEnd | None = None


class DiscardTranscript(_ReplyMessage, frozen=True):
    item: str


class IndexTranscript(_ReplyMessage, frozen=True):
    """Answered with a `TranscriptIndex`, or None."""

    item: str


class ReadReply(_ReplyMessage, frozen=True):
    """Answered with a `RecordedReply`, or None."""

    item: str
    offset: int


class RecordReply(_ReplyMessage, frozen=True):
    """For `--record`."""

    reply: RecordedReply
    has_rows: bool  # it answers `Api.rows`, so it is never altered


class ReplayReply(_ReplyMessage, frozen=True):
    """For `--replay`. Answered with a `RecordedReply`, or None."""

    request: str


class ReplaceCredential(_ReplyMessage, frozen=True):
    """For `--record`: a request carries this credential. If a login's reply issued it, that reply must lose it."""

    credential: str
    substitute: str


RepliesMessage = (
    ListTranscripts | ExtendTranscript | DiscardTranscript | IndexTranscript | ReadReply
    | RecordReply | ReplayReply | ReplaceCredential
)  # fmt: skip


def compress(content: bytes) -> bytes:
    import zstandard

    return zstandard.compress(content, level=1)


def decompress(body: bytes) -> bytes:
    import zstandard

    return zstandard.decompress(body)


@lru_cache(typed=True)
def size_limit(setting: str | int | bool) -> int:
    """Returns the bytes that the `replies` setting lets a run keep."""
    if isinstance(setting, bool):
        return DEFAULT_LIMIT if setting else 0
    text = str(setting).strip().lower()
    if text == "off":
        return 0
    if size := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmgt]?)b?", text):
        return int(float(size[1]) * _UNITS[size[2]])
    raise NbflowError(f'nbflow.toml: replies = {setting!r} is not a size. Write it like "500MB" or "2GB", or false.')
