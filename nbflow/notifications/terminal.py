"""With no channel set, notifications show in the terminal."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from nbflow.model.errors import DiskError

SHOWN = 40
"""Of each kind and level, so that thousands of successes don't hide a failure. The rest are counted."""


class Terminal:
    """Reads them back from the store, which alone knows what is news."""

    def __init__(self, notifications: NotificationStore, run_id: str, remark: Callable[[str], None]) -> None:
        self._notifications = notifications
        self._run_id = run_id
        self._remark = remark
        self._seen = notifications.latest()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def show_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(0.1, self._show_if_possible)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._show()
        if hidden := sum(max(0, count - SHOWN) for count in self._counts.values()):
            self._remark(f"… and {hidden:,} more notifications, which are kept with the run.")

    def _show_if_possible(self) -> None:
        with suppress(DiskError):  # the run stops, and says so
            self._show()

    def _show(self) -> None:
        self._timer = None
        for notification in self._notifications.since(self._run_id, self._seen):
            self._seen, group = notification.id, (notification.kind, notification.level)
            self._counts[group] += 1
            if self._counts[group] <= SHOWN and notification.kind != "run":  # the closing report says the same
                self._remark(f"[{notification.kind}] {notification.line}")
