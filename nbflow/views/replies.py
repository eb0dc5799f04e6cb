"""The replies that an item of a past run got: to read, and to try a fix on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Self

from requests import Response

from nbflow.in_notebook.connection import ProjectCopy
from nbflow.in_notebook.http import recording
from nbflow.in_notebook.http.fingerprints import Outgoing
from nbflow.model.errors import NbflowError, closest
from nbflow.model.keys import keyed_digest
from nbflow.model.replies import RecordedReply
from nbflow.model.tasks import Task, day_of
from nbflow.model.times import day_in
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.replies import Transcripts, read_reply, remove_expired, reply_offsets, transcript_key

_WHAT_IS_KEPT = "Inside a loop, `Api.rows` keeps its replies until the run succeeds, or for seven days."


class Replies(Sequence[Response]):
    """An item's replies in order, each a `requests.Response`. Inside `with`, `Api.rows` answers from them."""

    def __init__(self, item: Task, path: Path, key: bytes) -> None:
        offsets = reply_offsets(path)
        self.item = item
        self.recorded = [reply for offset in offsets if (reply := read_reply(path, offset))]
        if not offsets or len(self.recorded) < len(offsets):
            raise NbflowError(f"The replies of {item.name} in run {item.run} are damaged.")
        self._key = key
        self._asked: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self.recorded)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [recording.response_of(reply) for reply in self.recorded[index]]
        return recording.response_of(self.recorded[index])

    def __repr__(self) -> str:
        lines = [f"{self.item.name} in run {self.item.run}: {self.item.status}"]
        lines += [f"[{index}] {summary(reply)}" for index, reply in enumerate(self.recorded)]
        return "\n".join(lines)

    def __enter__(self) -> Self:
        self._asked.clear()
        self._token = recording.source.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        recording.source.reset(self._token)

    def reply_to(self, request: Outgoing) -> RecordedReply:
        """Finds a request's reply. Headers and credentials need not match, since by hand they seldom do."""
        digest = keyed_digest(self._key, request.query_digest())
        matching = [reply for reply in self.recorded if reply.query == digest]
        if not matching:
            raise NbflowError(f"{request} is not among the replies, and nothing was sent. They are those of {self!r}")
        self._asked[digest] += 1
        return matching[min(self._asked[digest], len(matching)) - 1]


def replies(name: object = None, run: str | None = None) -> Replies:
    """Returns the replies that a loop's item got, by default the first failed item of the latest run that has one.

    `name` is the item's date, name or id. `replies(day)[-1].text` reads the last reply, and `with replies(day):`
    has `Api.rows` answer from them and send nothing. `run` picks another run by its id.

        nbflow.replies("2024-01-05")[-1].json()
    """
    if ProjectCopy.find():
        raise NbflowError("replies() reads the project's store, which a task on another machine can't reach.")
    project = Project.find()
    with Store(project) as store:
        item, path = _find(store, name, run)
    return Replies(item, path, transcript_key(project))


def summary(reply: RecordedReply) -> str:
    withheld = f" (not kept: it held the secret {reply.secret})" if reply.secret else ""
    return f"{reply.status} {reply.method} {reply.url}{withheld}"


def items_with_replies(store: Store, run: str | None) -> Iterator[list[tuple[Task, Path]]]:
    """Yields, for each run from the latest back, its items that have a transcript. Those that failed come first."""
    remove_expired(store.project)
    for id in [store.runs.find(run).id] if run else Transcripts.runs(store.project):
        found = ((store.tasks.get(item), path) for item, path in Transcripts(store.project, id).paths().items())
        if items := [(task, path) for task, path in found if task]:
            yield sorted(items, key=lambda pair: (pair[0].status.ok, pair[0].position))


def nothing_kept(what: str, run: str | None) -> str:
    return f"{f'Run {run} has no' if run else 'No run has'} replies of {what}. {_WHAT_IS_KEPT}"


def _find(store: Store, name: object, run: str | None) -> tuple[Task, Path]:
    """Finds the item. A failed one is preferred, even to one that succeeded in a later run such as a try by hand."""
    text = name.isoformat() if isinstance(name, date) else str(name)
    found: list[tuple[Task, Path]] = []
    names: set[str] = set()
    for items in items_with_replies(store, run):
        names.update(task.name for task, _ in items[:1000])
        matching = items if name is None else _named(items, text)
        if failed := [(task, path) for task, path in matching if not task.status.ok]:
            found = failed[:1] if name is None else failed
            break
        if name is not None and not found:
            found = matching
    if not found:
        raise NbflowError(nothing_kept("a failed item" if name is None else repr(text), run) + closest(text, names))
    if len(found) > 1:
        listed = "".join(f"\n  {task.id}  {label(store, task)}" for task, _ in found[:20])
        raise NbflowError(f"Several items of run {found[0][0].run} match {text!r}. Name one by its id:{listed}")
    return found[0]


def _named(items: list[tuple[Task, Path]], name: str) -> list[tuple[Task, Path]]:
    day = day_in(name)
    exact = [(task, path) for task, path in items if name in (task.id, task.name)]
    return exact or [(task, path) for task, path in items if day and day == day_of(task)]


def label(store: Store, item: Task) -> str:
    """Returns the item's name, after those of the items around it."""
    return " / ".join(task.name for task in reversed(store.tasks.lineage(item.id)) if task.kind == item.kind)
