"""Turns a run's progress into notifications, and has them sent while it lasts."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

from nbflow.model.errors import AlreadyNotified, DiskError, NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.observer import Observer
from nbflow.model.settings import Settings
from nbflow.model.tasks import Kind, LoopTask, Run, Status, Task
from nbflow.notifications import delivery, templates
from nbflow.notifications.channel_urls import COMMAND_LINE, channel_urls, conceal
from nbflow.notifications.formatting import FAILURES_LISTED, NotificationFormatter
from nbflow.notifications.sender import Sender, drain
from nbflow.notifications.terminal import Terminal
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.store import Store
from nbflow.store.notifications import NewNotification, Outbox
from nbflow.views.text import causes

if TYPE_CHECKING:
    from nbflow.notifications.channels import Channel


def check_channels(project: Project, run: Run, secrets: Secrets, settings: Settings | None = None) -> list["Channel"]:
    """Refuse a URL or template that can't work, and have the URLs masked."""
    settings = settings or project.settings()
    for kind, template in settings.notify.templates.items():
        try:
            templates.parse(template, kind)
        except NbflowError as error:
            raise NbflowError(f"{SETTINGS_FILE}: {error}") from None
    return delivery.connect(channel_urls(settings, [run.schedule], run.notify), project, secrets)


@asynccontextmanager
async def notifying(
    store: Store, run: Run, secrets: Secrets, remark: Callable[[str], None], settings: Settings | None = None
) -> AsyncIterator[Observer]:
    reporter = Reporter(store, run, secrets, remark, settings or store.project.settings())
    try:
        yield reporter
        await reporter.finish()
    except NbflowError as refusal:
        if not reporter.root_ended or isinstance(refusal, DiskError):
            raise
        await reporter.finish()
        raise AlreadyNotified(str(refusal)) from None
    finally:
        reporter.stop()


class Reporter(Observer):
    def __init__(
        self, store: Store, run: Run, secrets: Secrets, remark: Callable[[str], None], settings: Settings
    ) -> None:
        conceal(channel_urls(settings, settings.schedules, run.notify), store.project, secrets)
        self._store = store
        self._run = run
        self._secrets = secrets
        self._remark = remark
        self._settings = settings
        self._box = Outbox(store.database)
        self._formatter = NotificationFormatter(
            run, {str(kind): text for kind, text in settings.notify.templates.items()}, secrets
        )
        self._terminal = Terminal(self._box, run.id, remark)
        self._senders: list[Sender] = []
        self._places: dict[str, str] = {}  # what to call each open loop that reports
        self._notes: Counter[int] = Counter()
        self._cancelled = False
        self.root_ended = False
        self._sends = not run.by_hand or settings.notify.by_hand
        if not run.by_hand:  # by hand there is no entry to refuse at, so a fault shows in the cell that notifies
            _ = self._channels

    def changed(self, task: Task, parent: Task | None) -> None:
        if parent is None:
            self._root_changed(task)
        elif isinstance(task, LoopTask) and task.notify:
            self._loop_changed(task)
        elif isinstance(parent, LoopTask) and parent.notify and not task.retrying:
            each = parent.notify == "each" and task.status.ok
            if each or (task.status == Status.FAILED and parent.notify != "summary"):
                self._box.add(self._formatter.item(task, parent, self._places[parent.id]), self._audience())

    def notified(self, task: Task, text: str, send: bool) -> None:
        # Saying the same thing twice in one attempt is two messages.
        self._notes[said := hash((task.id, task.attempt, text))] += 1
        self._box.add(self._formatter.note(task, text, self._notes[said]), self._audience(send))

    async def finish(self) -> None:
        self._terminal.close()
        last = self._box.latest()
        for sender in self._senders:
            sender.finish(last, hurry=True)
        with suppress(asyncio.CancelledError):  # the run has ended already, so Ctrl-C only ends the wait
            await drain(self._senders, delivery.PATIENCE, 1 if self._cancelled else delivery.LIMIT)
        crashes = {sender.channel.id: sender.crash for sender in self._senders}
        for channel in self._box.behind() if not self._run.by_hand else ():
            if channel.id in crashes or channel.id in self._channels:
                command = "nbflow outbox" + " --notify URL" * (COMMAND_LINE in channel.label)
                words = [delivery.describe(self._box, channel), crashes.get(channel.id), f"To send them: {command}"]
                self._remark(" ".join(filter(None, words)))

    def stop(self) -> None:
        for sender in self._senders:
            sender.stop()

    @cached_property
    def _channels(self) -> list[str]:
        """Whom this run's notifications are for. Asking starts the sending."""
        project, box = self._store.project, self._box
        channels = {
            channel.id: channel for channel in check_channels(project, self._run, self._secrets, self._settings)
        }
        absent = [channel for channel in box.subscribers(self._run.id) if channel.id not in channels]
        for missing in absent:
            self._remark(
                f"This run also notifies {missing.label}, whose URL is not stored."
                " Its messages wait for: nbflow outbox --notify URL"
            )
        audience = [*channels, *(missing.id for missing in absent)]
        for channel in channels.values():
            box.register(channel.id, channel.label)
            if channel.origin == COMMAND_LINE:
                box.subscribe(self._run.id, channel.id)
        behind = {state.id for state in box.behind()} - channels.keys()
        if behind and any(schedule.notify for schedule in self._settings.schedules.values()):
            others = delivery.known_channels(project, self._settings, self._secrets)
            channels |= {other.id: other for other in others if other.id in behind}
        self._senders = [Sender(project, channel) for channel in channels.values()]
        for sender in self._senders:
            sender.start()
        return audience

    def _audience(self, send: bool = False) -> list[str]:
        channels = self._channels if self._sends or send else []
        if not self._senders and not self._run.by_hand:
            self._terminal.show_soon()
        return channels

    def _loop_changed(self, loop: LoopTask) -> None:
        if loop.status.active and loop.id not in self._places:
            templates.parse(loop.message or "", "summary" if loop.notify == "summary" else "item")
            self._audience()
            names = [task.name for task in self._store.tasks.lineage(loop.id) if task.kind == Kind.ITEM]
            self._places[loop.id] = " > ".join([*reversed(names), loop.name])
        elif not loop.status.active:
            place = self._places.pop(loop.id, None)
            if place and loop.notify == "summary" and loop.status != Status.CANCELLED:
                failed = self._store.tasks.failed_children
                self._box.add_after_reading(
                    lambda: self._formatter.summary(loop, place, failed(loop, limit=FAILURES_LISTED + 1)),
                    self._audience(),
                )

    def _root_changed(self, root: Task) -> None:
        if root.status.active or root.retrying or self._run.by_hand:
            return
        self.root_ended = True
        self._cancelled = root.status == Status.CANCELLED
        if self._settings.notify.run != "never":
            self._box.add_after_reading(lambda: self._verdict(root), self._channels)

    def _verdict(self, root: Task) -> NewNotification | None:
        not_ok = self._store.tasks.not_ok(root.run, limit=1000)
        if self._settings.notify.run == "failure" and not not_ok:
            return None
        return self._formatter.run(root, self._store.tasks.without_items(root.run), causes(not_ok))
