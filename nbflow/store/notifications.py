"""Notifications, as stored, and which channels have yet to get them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nbflow.store.database import Database

MessageKind = Literal["item", "summary", "run", "note", "schedule", "report"]
Level = Literal["info", "success", "warning", "failure"]

_FIELDS = "run, task, kind, level, subject, title, body, created"
_ADD = f"""INSERT INTO notifications ({_FIELDS}, topic, outcome, channels) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?
           WHERE ?10 IS NOT (SELECT outcome FROM notifications WHERE task = ?2 AND topic = ?9 ORDER BY id DESC)"""
_DROP_ATTACHMENTS = "DELETE FROM attachments WHERE notification NOT IN (SELECT notification FROM unsent)"
_SELECT = f"SELECT {_FIELDS}, id, EXISTS (SELECT 1 FROM unsent WHERE notification = id) FROM notifications"


class Notification(Struct, frozen=True):
    """A stored notification. Its text is masked, and plain: escape it before it goes into a page."""

    run: str  # empty, like `task`, if it belongs to no run
    task: str
    kind: MessageKind
    level: Level
    subject: str  # what it is about, like "fetch 2024-01-05"
    title: str
    body: str
    created: float
    id: int = 0
    unsent: bool = False  # some channel has yet to get it

    @property
    def line(self) -> str:
        """The body with its subject, for a list that shows no titles."""
        return self.body if self.subject in self.body else f"{self.subject}: {self.body}"


class NewNotification(Struct, frozen=True):
    """A notification that is dropped if the last one of its task and topic had the same outcome."""

    notification: Notification
    topic: str = ""
    outcome: str = ""
    attachment: bytes = b""


Addressed = tuple[NewNotification, Sequence[str]]
"""A notification, and the channels that are to get it."""


class ChannelState(Struct, frozen=True):
    id: str
    label: str
    failures: int = 0  # in a row
    error: str = ""  # the last one's
    due: float = 0  # when to try again
    rested: float = 0  # the earliest time for its next message


class NotificationStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, new: NewNotification, channels: Sequence[str]) -> None:
        """Queues a notification, to commit with the writes that are queued already."""
        self._database.later(_ADD, *_row(new, channels))

    def add_after_reading(self, compose: Callable[[], Iterable[Addressed]]) -> None:
        """Like `add`, for a `compose` that queries the store: the queued writes still commit with the notification."""
        with self._database.transaction() as connection:
            for new, channels in compose():
                added = connection.execute(_ADD, _row(new, channels))
                if added.rowcount and new.attachment:
                    connection.execute("INSERT INTO attachments VALUES (?, ?)", (added.lastrowid, new.attachment))

    def redo(self, task_id: str) -> None:
        """Forgets what a task and those below it reported, and how those above it ended, so that it is sent again."""
        self._database.later(
            """WITH RECURSIVE
               below(id) AS (SELECT ?1 UNION ALL SELECT tasks.id FROM tasks JOIN below ON parent = below.id),
               above(id) AS (SELECT ?1 UNION ALL SELECT parent FROM tasks JOIN above USING (id))
               UPDATE notifications SET outcome = NULL WHERE task IN below OR (task IN above AND topic = '')""",
            task_id,
        )

    def of_run(self, run_id: str, limit: int = -1) -> list[Notification]:
        return self.since(run_id, 0, limit)

    def of_tasks(self, task_ids: Sequence[str], limit: int = -1) -> list[Notification]:
        return self._select(f"WHERE task IN ({', '.join('?' * len(task_ids))}) ORDER BY id LIMIT ?", *task_ids, limit)

    def since(self, run_id: str, id: int, limit: int = -1) -> list[Notification]:
        return self._select("WHERE run = ? AND id > ? ORDER BY id LIMIT ?", run_id, id, limit)

    def count(self, run_id: str) -> int:
        return int(self._database.query("SELECT count(*) FROM notifications WHERE run = ?", run_id).fetchone()[0])

    def latest(self) -> int:
        return int(self._database.query("SELECT coalesce(max(id), 0) FROM notifications").fetchone()[0])

    def drop_run(self, run_id: str) -> None:
        """Queues the removal of a run's notifications. Unsent ones stay in the outbox."""
        later = self._database.later
        later("DELETE FROM notifications WHERE run = ? AND id NOT IN (SELECT notification FROM unsent)", run_id)
        later("UPDATE notifications SET run = '', task = '' WHERE run = ?", run_id)
        later("DELETE FROM run_channels WHERE run = ?", run_id)

    def _select(self, clauses: str, *arguments: Any) -> list[Notification]:
        rows = self._database.query(f"{_SELECT} {clauses}", *arguments)
        return [Notification(*row[:-1], unsent=bool(row[-1])) for row in rows]  # type: ignore[misc]


class Outbox(NotificationStore):
    """The channels, and the notifications that each has yet to get. Writes are queued."""

    def register(self, channel: str, label: str) -> None:
        self._database.later(
            "INSERT INTO channels (id, label) VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET label = ?2", channel, label
        )

    def subscribe(self, run_id: str, channel: str) -> None:
        self._database.later("INSERT OR IGNORE INTO run_channels VALUES (?, ?)", run_id, channel)

    def subscribers(self, run_id: str) -> list[ChannelState]:
        return self._states("id IN (SELECT channel FROM run_channels WHERE run = ?)", run_id)

    def channels_with_unsent(self) -> list[ChannelState]:
        return self._states("EXISTS (SELECT 1 FROM unsent WHERE channel = id)")

    def state(self, channel: str) -> ChannelState:
        return self._states("id = ?", channel)[0]

    def backlog(self, channel: str) -> int:
        return int(self._database.query("SELECT count(*) FROM unsent WHERE channel = ?", channel).fetchone()[0])

    def unsent(self, channel: str, limit: int) -> list[Notification]:
        """A channel's unsent notifications, in the order for sending, without the parts that it has accepted."""
        turn = """SELECT notification AS id, tries, delivered FROM unsent WHERE channel = ?
                  ORDER BY tries / 3, notification LIMIT ?"""
        waiting = self._select(f"JOIN ({turn}) USING (id) ORDER BY tries / 3, id", channel, limit)
        query = f"SELECT id, delivered FROM ({turn}) WHERE delivered"
        begun = dict(self._database.query(query, channel, limit).fetchall())
        return [replace(each, body=each.body[begun[each.id] :]) if each.id in begun else each for each in waiting]

    def attachment(self, id: int) -> bytes | None:
        row = self._database.query("SELECT content FROM attachments WHERE notification = ?", id).fetchone()
        return row[0] if row else None

    def sends_since(self, channel: str, time: float) -> int:
        query = "SELECT count(*) FROM channel_sends WHERE channel = ? AND time > ?"
        return int(self._database.query(query, channel, time).fetchone()[0])

    def count_send(self, channel: str, time: float, *, forget_before: float) -> None:
        self._database.later("DELETE FROM channel_sends WHERE time < ?", forget_before)
        self._database.later("INSERT INTO channel_sends VALUES (?, ?)", channel, time)

    def sent(self, channel: str, ids: Sequence[int], rested: float, *, part: int = 0) -> None:
        """Records a message that was accepted. `part` is its length, if more of its notification is to come."""
        for id in ids:
            if part:
                update = "UPDATE unsent SET delivered = delivered + ? WHERE notification = ? AND channel = ?"
                self._database.later(update, part, id, channel)
            else:
                self._database.later("DELETE FROM unsent WHERE notification = ? AND channel = ?", id, channel)
        self._database.later(_DROP_ATTACHMENTS)
        self._database.later(
            "UPDATE channels SET failures = 0, error = '', due = 0, rested = ? WHERE id = ?", rested, channel
        )

    def failed(self, channel: str, ids: Sequence[int], error: str, due: float) -> None:
        for id in ids:
            self._database.later(
                "UPDATE unsent SET tries = tries + 1 WHERE notification = ? AND channel = ?", id, channel
            )
        self._database.later(
            "UPDATE channels SET failures = failures + 1, error = ?, due = ? WHERE id = ?", error, due, channel
        )

    def move(self, channel: str, others: Sequence[str]) -> None:
        """Hands a channel's unsent notifications to other channels. With none, they are dropped."""
        for other in others:
            self._database.later(
                "INSERT OR IGNORE INTO unsent SELECT notification, ?, 0, 0 FROM unsent WHERE channel = ?",
                other,
                channel,
            )
        if channel not in others:
            self._database.later("DELETE FROM unsent WHERE channel = ?", channel)
            self._database.later("DELETE FROM run_channels WHERE channel = ?", channel)
            self._database.later(_DROP_ATTACHMENTS)

    def _states(self, condition: str, *arguments: Any) -> list[ChannelState]:
        rows = self._database.query(f"SELECT * FROM channels WHERE {condition} ORDER BY label", *arguments)
        return [ChannelState(*row) for row in rows]


def _row(new: NewNotification, channels: Sequence[str]) -> tuple[Any, ...]:
    fields = msgspec.structs.astuple(new.notification)[:-2]
    return (*fields, new.topic, new.outcome, msgspec.json.encode(channels).decode())
