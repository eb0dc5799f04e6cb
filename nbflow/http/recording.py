"""Puts recorded replies between an `Api` and the network: an item's transcript, `--record` and `--replay`."""

import io
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

import msgspec
import requests
from msgspec.structs import replace
from requests import Response
from requests.structures import CaseInsensitiveDict
from requests.utils import get_encoding_from_headers

from nbflow.client import ledger, scope
from nbflow.client.link import driven, link
from nbflow.client.transcripts import Transcript
from nbflow.http.errors import ApiError
from nbflow.http.fingerprints import Outgoing, substitute_for
from nbflow.model import replies
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import Replies
from nbflow.model.replies import RecordedReply

_CREDENTIAL_HEADERS = frozenset({"set-cookie", "cookie", "authorization", "proxy-authorization"})

Send = Callable[[], Response]


class ReplySource(Protocol):
    def reply_to(self, request: Outgoing) -> RecordedReply: ...


source: ContextVar[ReplySource | None] = ContextVar("nbflow_reply_source", default=None)
"""Set inside `with nbflow.replies(...)`."""

_sending: ContextVar[bool] = ContextVar("nbflow_sending", default=False)
_reported: set[str] = set()  # the credentials that the driver has been told of


def is_replaying() -> bool:
    """Whether this run has `--replay`."""
    return driven() and link().briefing.run.replay is not None


def _is_recording() -> bool:
    return driven() and link().briefing.run.record is not None


def takes_every_request() -> bool:
    """Whether a request made now must go through `exchange`, for `--record` or `--replay`."""
    # What is sent on behalf of another request, such as a redirect or a token request, is part of that one.
    return not _sending.get() and (_is_recording() or is_replaying())


def exchange(request: Outgoing, send: Send) -> Response:
    """Returns the reply to a request that is not one of `Api.rows`."""
    if is_replaying():
        return _deliver(_from_recording(request))
    return _send_and_keep(request, send, None)


class PageExchange:
    """Gets the replies of one `Api.rows` call. It belongs to the item that made the call."""

    def __init__(self) -> None:
        self._transcript = _current_transcript()
        self.replayed = False

    def exchange(self, request: Outgoing, send: Send) -> Response:
        if _sending.get():
            return send()
        if reply := self._recorded(request):
            self.replayed = True
            return _deliver(reply)
        ledger.note_fetch()
        transcript, reader = self._transcript, _current_transcript()
        if transcript:
            transcript.fetched_live = True
        if reader and reader is not transcript:  # these pages are not in the transcript of the item that reads them
            reader.fetched_live = True
            reader.mark_incomplete()
        if not (transcript and transcript.active and transcript.keeps_replies):
            transcript = None
        return _send_and_keep(request, send, transcript)

    def _recorded(self, request: Outgoing) -> RecordedReply | None:
        transcript = self._transcript
        if chosen := source.get():
            reply = chosen.reply_to(request)
        elif is_replaying():
            reply = _from_recording(request)
        elif transcript and transcript.active:
            return transcript.replay(request.digest) if transcript.keeps_replies else None
        elif self.replayed:
            raise NbflowError(
                "These rows began from an item's recorded replies, and that item has ended."
                " Read them inside the loop's body, like list(api.rows(...))."
            )
        else:
            return None
        if transcript:
            transcript.replayed_from = min(transcript.replayed_from or reply.fetched, reply.fetched)
        return reply


def _send_and_keep(request: Outgoing, send: Send, transcript: Transcript | None) -> Response:
    # Before sending, which may change the state of a credential.
    digest = request.digest if transcript else ""
    portable_digest = request.portable_digest if _is_recording() else ""

    def keep(response: Response, error: str = "") -> None:
        if not (digest or portable_digest):
            return
        reply = _record_of(request, response, error)
        if transcript:
            transcript.append(replace(reply, request=digest, query=request.query_digest))
        if portable_digest:
            _record(request, replace(reply, request=portable_digest))

    if transcript and request.is_opaque:
        transcript.mark_incomplete()
    token = _sending.set(True)
    try:
        response = send()
    except BaseException as error:
        if isinstance(error, requests.HTTPError) and error.response is not None:
            keep(error.response, str(error))
        elif transcript:
            transcript.mark_incomplete()
        raise
    finally:
        _sending.reset(token)
    keep(response)
    return response


def _record(request: Outgoing, reply: RecordedReply) -> None:
    task = scope.task_id()
    for credential in request.credentials - _reported:
        link().tell(Replies(task, replies.ReplaceCredential(credential, substitute_for(credential))))
        _reported.add(credential)
    link().ask(Replies(task, replies.RecordReply(reply, request.for_rows)))


def _current_transcript() -> Transcript | None:
    item = scope.item.get()
    return item.transcript if item else None


def _from_recording(request: Outgoing) -> RecordedReply:
    found = link().ask(Replies(scope.task_id(), replies.ReplayReply(request.portable_digest)))
    if found is None:
        folder = link().briefing.run.replay
        raise NbflowError(
            f"{request} is not recorded in {folder}, or was with other headers, another body or another credential."
            f" Nothing was sent. To add it, run with --record {folder}."
        )
    return msgspec.convert(found, RecordedReply)


def _record_of(request: Outgoing, response: Response, error: str = "") -> RecordedReply:
    content = response.content or b""
    if request.options.get("stream"):
        response.raw = io.BytesIO(content)  # in place of the stream that has just been read
    return RecordedReply(
        request="",
        method=request.method.upper(),
        url=request.without_credentials(response.url),
        fetched=time.time(),
        status=response.status_code,
        reason=response.reason or "",
        headers={name: value for name, value in response.headers.items() if name.lower() not in _CREDENTIAL_HEADERS},
        body=replies.compress(content),
        error=error,
        retry=request.retry,
    )


def response_of(reply: RecordedReply) -> Response:
    if reply.secret:
        raise NbflowError(
            f"The reply to {reply.method} {reply.url} held the secret {reply.secret}, so it was not kept."
        )
    response = Response()
    response.status_code, response.reason, response.url = reply.status, reply.reason, reply.url
    response.headers = CaseInsensitiveDict(reply.headers)
    response.encoding = get_encoding_from_headers(response.headers)
    response.request = requests.PreparedRequest()
    response.request.method, response.request.url = reply.method, reply.url
    response.request.prepare_headers({})
    response.raw = io.BytesIO(replies.decompress(reply.body))
    response.content  # noqa: B018  # loads it, as a Session does
    response.raw.seek(0)
    return response


def _deliver(reply: RecordedReply) -> Response:
    response = response_of(reply)
    if reply.error:
        raise ApiError(reply.error, response=response)
    return response
