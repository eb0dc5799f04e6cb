"""What an item's page shows of its recorded replies, to the owner alone."""

from pathlib import Path
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nbflow.in_notebook.http.recording import response_of
from nbflow.model.replies import RecordedReply
from nbflow.model.tasks import Kind, Task
from nbflow.store import Store
from nbflow.store.replies import Transcripts, read_reply, reply_offsets
from nbflow.views.replies import summary
from nbflow.web.handlers import locate, threaded
from nbflow.web.visitor import is_owner, require_owner

LISTED = 20
_PREVIEW = 2000  # bytes of the last reply


class ShownReply(NamedTuple):
    number: int
    summary: str
    fetched: float
    has_body: bool


class ItemReplies:
    def __init__(self, store: Store, lineage: list[Task]) -> None:
        """`lineage` goes from the root down to the task."""
        self._path = _transcript(store, lineage) if is_owner() else None
        self._offsets = reply_offsets(self._path) if self._path else []
        self.count = len(self._offsets)

    @property
    def last(self) -> tuple[list[ShownReply], str]:
        """The item's last replies, and the beginning of the very last."""
        numbered = list(enumerate(self._offsets, 1))[-LISTED:]
        found = [
            (number, reply) for number, offset in numbered if self._path and (reply := read_reply(self._path, offset))
        ]
        body = _body(found[-1][1]) if found else b""
        preview = body[:_PREVIEW].decode(errors="replace") + ("…" if len(body) > _PREVIEW else "")
        shown = [ShownReply(number, summary(each), each.fetched, has_body=not each.secret) for number, each in found]
        return shown, preview


def _transcript(store: Store, lineage: list[Task]) -> Path | None:
    """An item's transcript lies in the folder of one of the tasks above it: that whose process it ran in."""
    item = lineage[-1]
    transcripts = Transcripts(store.project, item.run)
    paths = (transcripts.path(above.id, item.id) for above in lineage[:-1] if item.kind == Kind.ITEM)
    return next((path for path in paths if path.is_file()), None)


def _body(reply: RecordedReply) -> bytes:
    return b"" if reply.secret else response_of(reply).content


def reply_body(request: Request, store: Store) -> Response:
    """Always as plain text, so that a server's HTML can't run on this origin."""
    require_owner()
    _, item = locate(request, store)
    path, number = _transcript(store, store.tasks.lineage(item.id)[::-1]), request.path_params["number"]
    offsets = reply_offsets(path) if path else []
    if not path or not 1 <= number <= len(offsets) or not (reply := read_reply(path, offsets[number - 1])):
        raise HTTPException(
            404, f"{item.name} has no reply {number}. Replies go when the run succeeds, or after a week."
        )
    return Response(_body(reply), media_type="text/plain")


ROUTES = [threaded("/tasks/{id}/replies/{number:int}", reply_body)]
