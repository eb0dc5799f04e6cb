"""Runs a loop's items, and has each recorded as it ends."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from nbflow.client import printing, scope
from nbflow.client.captures import Captures
from nbflow.client.link import link
from nbflow.client.outputs import Stop
from nbflow.client.results import Results
from nbflow.client.transcripts import Transcript
from nbflow.model.backoff import backoff
from nbflow.model.errors import NbflowError, describe, user_traceback
from nbflow.model.keys import Keys
from nbflow.model.protocol import Begun, Plan, Record
from nbflow.model.tasks import Failure, Kind, Status, Task
from nbflow.model.values import Unstorable, brief, decode, encode

_QUICK = 0.001
"""While items take less than this, their start is not worth a record."""


class Todo(NamedTuple):
    position: int
    id: str
    value: Any
    encoded: Any


class Items:
    def __init__(
        self, begun: Any, name: str, body: Callable[[Any], Any], captures: Captures, retries: int, retry_delay: float
    ) -> None:
        self._begun = msgspec.convert(begun, Begun)
        self._body = body
        self._captures = captures
        self._retries = retries
        self._retry_delay = retry_delay
        self._link = link()
        self._outer = scope.item.get()
        self._keys = Keys(self._begun.id)
        self._quick = False
        self._lock = threading.Lock()
        self._unchecked: list[Task] = []
        self._next_check = 0.0
        self._reused = 0
        self.id = self._begun.id
        self.results = Results(name)
        self.parallel = bool(self._outer and self._outer.parallel)
        self.stopping = threading.Event()
        self.first_error: BaseException | None = None  # in item order
        self._first_failed = math.inf

    def add(self, value: Any) -> Todo | None:
        """None if an earlier attempt's result stands."""
        try:
            encoded = encode(value)
        except Unstorable as error:
            raise NbflowError(
                f"Item {len(self.results)} can't be stored: {error}. Loop over names or ids instead."
            ) from None
        id, position = self._keys.next(encoded)[0], self.results.expect(value)
        if id not in self._begun.results:
            return Todo(position, id, value, encoded)
        reason = self._begun.skipped.get(id)
        status = Status.SUCCEEDED if reason is None else Status.SKIPPED
        self.results.settle(position, status, decode(self._begun.results.pop(id)), reason or "")
        self._reused += 1
        return None

    def plan(self, todos: list[Todo]) -> None:
        """Call when no more items will be added, with those that have not started."""
        dropped = (self._begun.results.keys() | self._begun.attempts.keys()) - {todo.id for todo in todos}
        self._link.tell(Plan(self.id, len(self.results), self._reused, tuple(dropped)))
        if self._reused:
            scope.worked()

    def forget(self) -> None:
        """Let no more recorded results stand."""
        self._begun.attempts.update(dict.fromkeys(self._begun.results, 1))
        self._begun.results.clear()

    def run(self, todo: Todo) -> Status:
        earlier = self._begun.attempts.pop(todo.id, 0)
        for failures in range(self._retries + 1):
            task, result, error = self._attempt(todo, earlier + failures + 1)
            if not error or failures == self._retries or self.stopping.is_set():
                break
            self._link.tell(Record(self.id, replace(task, retrying=True)))
            self.stopping.wait(backoff(failures + 1, self._retry_delay))
        with self._lock:
            if error and todo.position < self._first_failed:
                self._first_failed, self.first_error = todo.position, error
            self.results.settle(todo.position, task.status, result, task.error.message if task.error else task.note)
            self._unchecked.append(task)
        if self._captures.weight < 4096 or time.monotonic() > self._next_check:
            self.flush()
        return task.status

    def flush(self) -> None:
        """An item is recorded as reusable only once it is known to have changed nothing that it captured.

        Where that is a lot to compare, quick items share a check.
        """
        with self._lock:
            self._captures.check()
            for task in self._unchecked:
                self._link.tell(Record(self.id, replace(task, reusable=False) if self._captures.changed else task))
            self._unchecked.clear()
            self._next_check = time.monotonic() + self._captures.weight * 1e-7

    def _attempt(self, todo: Todo, attempt: int) -> tuple[Task, Any, BaseException | None]:
        started = time.time()
        task = Task(
            todo.id, self._link.briefing.run.id, self.id, Kind.ITEM, brief(todo.encoded), Status.RUNNING, todo.position,
            {"item": todo.encoded}, attempt=attempt, started=started, code=self._captures.code,
        )  # fmt: skip
        item = scope.Item(todo.id, task.name, todo.value, todo.position, attempt, self._outer, self.parallel, [])
        item.announce = lambda: self._link.tell(Record(self.id, task))
        token = scope.item.set(item)
        status, result, note, error, failure = Status.SUCCEEDED, None, "", None, None
        try:
            if not self._quick:
                scope.task_id()
            item.transcript = Transcript(todo.id, attempt > 1, self._link.briefing.run.replay_failed)
            with item.transcript:
                result = self._body(todo.value)
        except Stop as stop:
            status, result, note, item.worked = stop.status, stop.result, stop.note, True
        except (Exception, SystemExit) as raised:
            status, error, failure = Status.FAILED, raised, Failure(describe(raised), user_traceback(raised))
        finally:
            scope.item.reset(token)
            printed = printing.release(item)
        outputs, reusable = {}, False
        with suppress(Unstorable):  # such a result is still returned, but only running again can bring it back
            outputs = {} if error else {"result": encode(result)}
            reusable = not error and item.restorable and (item.worked or result is not None)
        ended = time.time()
        self._quick = ended - started < _QUICK
        changes = {"outputs": outputs, "reusable": reusable, "ended": ended, "note": note, "printed": printed}
        return replace(task, status=status, error=failure, **changes), result, error
