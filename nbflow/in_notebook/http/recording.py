"""Puts recorded replies between an `Api` and the network: an item's transcript, `--record` and `--replay`."""

import io
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Protocol

import msgspec
import requests
from msgspec.structs import replace
from requests import Response
from requests.structures import CaseInsensitiveDict
from requests.utils import get_encoding_from_headers

from nbflow.in_notebook import scope
from nbflow.in_notebook.http.errors import ApiError
from nbflow.in_notebook.http.fingerprints import Outgoing, substitute_for
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking.transcripts import Transcript
from nbflow.model import replies
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import RepliesRequest
from nbflow.model.replies import RecordedReply

NO_REPLIES = ".no-replies"
"""The empty folder that the pytest fixture replays when a test names none."""

_CREDENTIAL_HEADERS = frozenset({"set-cookie", "cookie", "authorization", "proxy-authorization"})

Send = Callable[[], Response]
KeepReply = Callable[[RecordedReply | None], None]  # is given None if no reply came


class ReplySource(Protocol):
    def reply_to(self, request: Outgoing) -> RecordedReply: ...


source: ContextVar[ReplySource | None] = ContextVar("nbflow_reply_source", default=None)
"""Set inside `with nbflow.replies(...)`."""

_sending: ContextVar[bool] = ContextVar("nbflow_sending", default=False)
_reported: set[str] = set()  # the credentials that the driver has been told of


def is_replaying() -> bool:
    """Whether this run has `--replay`."""
    return runtime().is_replaying()


def takes_every_request() -> bool:
    """Whether a request made now must go through `exchange`, for `--record` or `--replay`."""
    # What is sent on behalf of another request, such as a redirect or a token request, is part of that one.
    return not _sending.get() and (runtime().is_recording() or is_replaying())


def exchange(request: Outgoing, send: Send) -> Response:
    """Returns the reply to a request that is not one of `Api.rows`."""
    if is_replaying():
        return _deliver(_from_recording(request))
    return _send_and_keep(send, request, [_recorder(request)])


class PageExchange:
    """Gets the replies of one `Api.rows` call. It belongs to the item that made the call."""

    def __init__(self) -> None:
        self._transcript = _current_transcript()
        self.replayed = False

    def exchange(self, request: Outgoing, send: Send) -> Response:
        if _sending.get():
            return send()
        if chosen := source.get():
            return self._replay(chosen.reply_to(request))
        if is_replaying():
            return self._replay(_from_recording(request))
        destinations = [_recorder(request)] if runtime().is_recording() else []
        transcript, reader = self._transcript, _current_transcript()
        if transcript and transcript.active and transcript.keeps_replies:
            query, caller = request.query_digest(), request.caller_digest()
            if reply := transcript.replay(query, caller):
                return self._replay(reply)
            destinations.append(partial(transcript.append, query, caller))
        elif self.replayed:
            raise NbflowError(
                "These rows began from an item's recorded replies, and that item has ended."
                " Read them inside the loop's body, like list(api.rows(...))."
            )
        runtime().note_fetch()
        if reader:
            reader.fetched_live = True
            if reader is not transcript:  # these pages are not in the transcript of the item that reads them
                reader.mark_incomplete()
        if transcript:
            transcript.fetched_live = True
        return _send_and_keep(send, request, destinations)

    def _replay(self, reply: RecordedReply) -> Response:
        self.replayed = True
        task = runtime().effects
        if transcript := self._transcript or (task and task.transcript):
            transcript.replayed_from = min(transcript.replayed_from or reply.fetched, reply.fetched)
        return _deliver(reply)


def _send_and_keep(send: Send, request: Outgoing, destinations: list[KeepReply]) -> Response:
    reply = None
    token = _sending.set(True)
    try:
        response = send()
        reply = _record_of(request, response) if destinations else None
        return response
    except requests.HTTPError as error:
        if destinations and error.response is not None:
            reply = _record_of(request, error.response, str(error))
        raise
    finally:
        _sending.reset(token)
        for keep in destinations:
            keep(reply)


def _recorder(request: Outgoing) -> KeepReply:
    """Returns what keeps this request's reply for `--record`."""
    digest = request.portable_digest()  # before sending, which may change the state of a credential

    def record(reply: RecordedReply | None) -> None:
        if reply is None:
            return
        task = runtime().task_id()
        for credential in request.credentials() - _reported:
            driver().tell(RepliesRequest(task, replies.ReplaceCredential(credential, substitute_for(credential))))
            _reported.add(credential)
        driver().ask(RepliesRequest(task, replies.RecordReply(replace(reply, request=digest), request.for_rows)))

    return record


def _current_transcript() -> Transcript | None:
    item = scope.item.get()
    return item.transcript if item else None


def _from_recording(request: Outgoing) -> RecordedReply:
    found = driver().ask(RepliesRequest(runtime().task_id(), replies.ReplayReply(request.portable_digest())))
    if found is None:
        folder = driver().task_context.run.replay
        if folder == NO_REPLIES:
            raise NbflowError(
                f"{request} is not recorded, and a test sends nothing. Pass replay= with a folder from"
                " `nbflow run --record`, or online=True."
            )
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
        method=request.method,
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
