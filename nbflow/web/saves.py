"""What a task's page shows of its saves, and of an item's replies."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nbflow.in_notebook.http.recording import response_of
from nbflow.model.receipts import Receipt
from nbflow.model.replies import RecordedReply
from nbflow.model.tasks import Kind, Task
from nbflow.store import Store
from nbflow.store.partitions import key_of
from nbflow.store.replies import Transcripts, read_index, read_reply
from nbflow.views import data_sets
from nbflow.views.replies import summary
from nbflow.web.data_calendar import calendar_link
from nbflow.web.handlers import locate, threaded
from nbflow.web.visitor import is_owner, require_owner

LISTED = 20
_PREVIEW = 2000  # bytes of the last reply


class ShownReceipt(NamedTuple):
    receipt: Receipt
    data_set: str
    partition: str
    link: str
    note: str

    @property
    def nulls(self) -> str:
        rows, nulls = self.receipt.rows, self.receipt.nulls
        return ", ".join(f"{name} {count / rows:.0%}" for name, count in nulls.items() if count and rows)


class ShownReply(NamedTuple):
    number: int
    summary: str
    fetched: float
    has_body: bool


class Saves:
    def __init__(self, store: Store, lineage: list[Task]) -> None:
        """`lineage` goes from the root down to the task."""
        self._store = store
        self._lineage = lineage
        self._path = _transcript(store, lineage) if is_owner() else None
        self._offsets = _offsets(self._path)
        self.reply_count = len(self._offsets)

    @property
    def receipts(self) -> list[ShownReceipt]:
        """One more than are listed, if there are more."""
        return list(self._receipts())

    def _receipts(self) -> Iterator[ShownReceipt]:
        task = self._lineage[-1]
        for stored in self._store.ledger.own("/".join(each.id for each in self._lineage), limit=LISTED + 1):
            receipt = stored.entry.receipt
            key = key_of(stored.data_set, receipt.partition)
            known, name = self._store.partitions.get(key), str(receipt.data_set)
            if known and not known.present:
                note = "no longer there"
            elif known and known.saved_by != f"{task.run}/{task.id}":
                note = "saved to again since"
            else:
                note = f"unusual: {known.unusual}" if known and data_sets.is_unusual(known) else ""
            link = calendar_link(name, key.series, key.moment) if known else ""
            partition = data_sets.title(receipt.partition) if receipt.partition else ""
            yield ShownReceipt(receipt, data_sets.shown(name), partition, link, note)

    @property
    def replies(self) -> tuple[list[ShownReply], str]:
        """The item's last replies, and the beginning of the very last."""
        numbered = list(enumerate(self._offsets, 1))[-LISTED:]
        found = [
            (number, reply) for number, offset in numbered if self._path and (reply := read_reply(self._path, offset))
        ]
        body = _body(found[-1][1]) if found else b""
        preview = body[:_PREVIEW].decode(errors="replace") + ("…" if len(body) > _PREVIEW else "")
        return [ShownReply(number, summary(reply), reply.fetched, not reply.secret) for number, reply in found], preview


def _transcript(store: Store, lineage: list[Task]) -> Path | None:
    """An item's transcript lies in the folder of one of the tasks above it: that whose process it ran in."""
    item = lineage[-1]
    transcripts = Transcripts(store.project, item.run)
    paths = (transcripts.path(above.id, item.id) for above in lineage[:-1] if item.kind == Kind.ITEM)
    return next((path for path in paths if path.is_file()), None)


def _offsets(path: Path | None) -> list[int]:
    index = read_index(path) if path else None
    return sorted(offset for sent in index.offsets.values() for offset in sent) if index else []


def _body(reply: RecordedReply) -> bytes:
    return b"" if reply.secret else response_of(reply).content


def reply_body(request: Request, store: Store) -> Response:
    """Always as plain text, so that a server's HTML can't run on this origin."""
    require_owner()
    _, item = locate(request, store)
    path, number = _transcript(store, store.tasks.lineage(item.id)[::-1]), request.path_params["number"]
    offsets = _offsets(path)
    if not path or not 1 <= number <= len(offsets) or not (reply := read_reply(path, offsets[number - 1])):
        raise HTTPException(
            404, f"{item.name} has no reply {number}. Replies go when the run succeeds, or after a week."
        )
    return Response(_body(reply), media_type="text/plain")


ROUTES = [threaded("/tasks/{id}/replies/{number:int}", reply_body)]
