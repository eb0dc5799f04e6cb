"""Keeps the replies that a run's tasks record, wherever they run, and hands them back for a replay."""

import re
from collections import Counter, deque
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nbflow.driver.node import AttemptNode
from nbflow.driver.run_state import RunState
from nbflow.model import replies
from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.masking import Secrets
from nbflow.model.replies import RecordedReply, compress, decompress
from nbflow.store import replies as disk

_LARGEST_LOGIN = 32_000  # bytes, compressed


class ReplyRecorder:
    def __init__(self, state: RunState) -> None:
        run, store = state.run, state.store
        self._run = run
        self._store = store
        self._tree = state.tree
        self._limit = replies.size_limit(state.settings.replies)
        self._transcripts = disk.Transcripts(store.project, run.id)
        self._sent: Counter[tuple[str, int, str]] = Counter()  # by task, attempt and request
        self._possible_logins: deque[tuple[disk.Caller, RecordedReply]] = deque(maxlen=256)
        self._issued: dict[str, str] = {}  # each credential that a login gave, and its substitute
        self._remarks: set[str] = set()
        if folder := run.record or run.replay:
            self._recording = disk.ReplyRecording(
                store.project.folder / folder, create=bool(run.record), began=run.created
            )
        disk.remove_expired(store.project)

    def close(self) -> None:
        """Removes the transcripts if nothing is left to resume."""
        if self._transcripts.folder.exists() and not self._store.tasks.not_ok(self._run.id, limit=1):
            self._transcripts.remove()

    def answer(self, node: AttemptNode, message: replies.RepliesMessage) -> Any:
        task = node.task.id
        match message:
            case replies.ListTranscripts():
                return replies.KeptTranscripts(self._transcripts.items(task), disk.transcript_key(self._store.project))
            case replies.ExtendTranscript():
                self._extend(self._transcripts.path(task, message.item), message)
            case replies.DiscardTranscript():
                self._discard(self._transcripts.path(task, message.item))
            case replies.IndexTranscript():
                return disk.read_index(self._transcripts.path(task, message.item))
            case replies.ReadReply():
                return disk.read_reply(self._transcripts.path(task, message.item), message.offset)
            case replies.RecordReply():
                self._record(node, message)
            case replies.ReplayReply():
                return self._recording.find(self._caller(node, message.request), message.request)
            case replies.ReplaceCredential():
                self._replace_credential(message)
        return None

    @cached_property
    def _size(self) -> int:
        return self._transcripts.size()

    def _extend(self, path: Path, message: replies.ExtendTranscript) -> None:
        """A transcript that can't be kept whole is dropped. That costs requests on a resume, and never the run."""
        if not (message.first or path.exists()):
            return
        content = b"".join(disk.encode_entry(self._safe(reply)) for reply in message.replies)
        if message.end:
            content += disk.encode_entry(message.end)
        if self._size + len(content) > self._limit:
            self._discard(path)
            self._echo("This run's replies have reached the `replies` limit. A resume fetches further ones anew.")
            return
        try:
            disk.write_private(path, content, append=not message.first)
            self._size += len(content)
        except OSError as error:
            self._discard(path)
            self._echo(f"Can't keep this run's replies: {error.strerror}. A resume fetches them anew.")

    def _discard(self, path: Path) -> None:
        if path.exists():
            self._size -= path.stat().st_size
            path.unlink()

    def _record(self, node: AttemptNode, message: replies.RecordReply) -> None:
        reply = self._safe(message.reply if message.has_rows else _substitute(message.reply, self._issued))
        if reply.secret:
            self._echo(f"Replies that hold the secret {reply.secret} are not recorded, so --replay will fail there.")
        caller = self._caller(node, reply.request, reply.retry)
        try:
            self._recording.add(caller, reply)
        except OSError as error:
            raise NbflowError(f"Can't record a reply in {self._run.record}: {error.strerror}.") from None
        if not message.has_rows and 0 < len(reply.body) < _LARGEST_LOGIN:
            self._possible_logins.append((caller, reply))

    def _replace_credential(self, message: replies.ReplaceCredential) -> None:
        substitutes = {message.credential: message.substitute}
        for index, (caller, reply) in enumerate(list(self._possible_logins)):
            if (changed := _substitute(reply, substitutes)) != reply:
                self._issued |= substitutes
                self._possible_logins[index] = caller, changed
                self._recording.write(caller, changed)

    def _caller(self, node: AttemptNode, request: str, retry: bool = False) -> disk.Caller:
        counted = (node.task.id, node.task.attempt, request)
        if not retry:
            self._sent[counted] += 1
        tasks = [above.task for above in node.lineage()]
        names, positions = digest([task.name for task in tasks]), digest([task.position for task in tasks])
        return disk.Caller(names, positions, self._sent[counted] - 1)

    def _safe(self, reply: RecordedReply) -> RecordedReply:
        """Returns the reply as it may be stored."""
        secrets = self._tree.secrets
        if not secrets.known:
            return reply
        reply = replace(reply, url=secrets.text(reply.url), error=secrets.text(reply.error))
        heading = "\n".join([reply.reason, *reply.headers.values()]).encode()
        if name := secret_in(heading, secrets) or secret_in(decompress(reply.body), secrets):
            return replace(reply, reason="", headers={}, body=b"", secret=name)
        return reply

    def _echo(self, text: str) -> None:
        if text not in self._remarks:
            self._remarks.add(text)
            self._tree.keep_remark(text)


def _substitute(reply: RecordedReply, substitutes: dict[str, str]) -> RecordedReply:
    original = content = decompress(reply.body)
    headers = reply.headers
    for old, new in substitutes.items():
        for spelling in (old, old.replace("/", "\\/")):  # JSON may escape a slash
            content = content.replace(spelling.encode(), new.encode())
        headers = {name: value.replace(old, new) for name, value in headers.items()}
    return replace(reply, headers=headers, body=reply.body if content == original else compress(content))


def secret_in(content: bytes, secrets: Secrets) -> str | None:
    """Returns the name of a known secret that `content` holds, in any spelling that masking knows."""
    if b"\0" in content[:64]:  # UTF-16 or UTF-32
        content = content.replace(b"\0", b"")
    for value, name in secrets.known.items():
        # Masking is too slow for whole replies. Letters and digits are never escaped, so look for those first.
        if _longest_word(value) in content:
            text = content.decode(errors="replace")
            if Secrets({value: name}).text(text) != text:
                return name
    return None


@cache
def _longest_word(value: str) -> bytes:
    return max(re.findall(rb"[A-Za-z0-9]+", value.encode(errors="replace")), key=len, default=b"")
