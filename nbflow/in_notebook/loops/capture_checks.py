"""Compares a body's captured variables after its items, as often as the loop can afford."""

import threading
import time

from msgspec.structs import replace

from nbflow.in_notebook.runtime import driver
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.captures import Captures
from nbflow.model.protocol import ItemsChecked
from nbflow.model.tasks import ItemTask

_CHECK_SHARE = 0.05
"""Where comparing the captured variables is slow, it gets this share of the loop's time."""


class CaptureChecks:
    def __init__(self, loop: str, captures: Captures, lock: threading.Lock) -> None:
        """`lock` is the loop's, since two threads must not compare at once."""
        self._loop = loop
        self._captures = captures
        self._lock = lock
        self._unchecked: list[str] = []  # items that have ended since the last comparison
        self._cost = 0.0
        self._next_check = 0.0

    def note_changes(self, task: ItemTask, quick: bool) -> ItemTask:
        """Returns the ended item's record. Until the variables have been compared, it says that one has changed."""
        captures = self._captures
        affordable = 0.002 if task.evidence.effect or not quick else 0.0001  # seconds
        if task.evidence.changes:
            captures.changes = captures.changes or task.evidence.changes
        if captures.watched and self._cost > affordable and time.monotonic() < self._next_check:
            self._unchecked.append(task.id)
        elif self._unchecked:
            self.catch_up()
        elif captures.watched:
            self._compare()
        if changes := captures.changes or (captures.watched if self._unchecked else ""):
            return replace(task, evidence=replace(task.evidence, changes=changes))
        return task

    def catch_up(self) -> None:
        """Compares the variables, if any item has ended since that was last done."""
        if self._unchecked:
            self._compare()
            driver().tell(ItemsChecked(self._loop, tuple(self._unchecked), self._captures.changes))
            self._unchecked.clear()

    def compare_now(self) -> None:
        """Compares the variables from inside an attempt, which does not hold the lock."""
        with self._lock:
            self._compare()

    def _compare(self) -> None:
        start = time.thread_time()
        with effects.ignored():
            self._captures.check()
        self._cost = time.thread_time() - start
        self._next_check = time.monotonic() + self._cost / _CHECK_SHARE
