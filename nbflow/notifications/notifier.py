"""Turns a run's progress into notifications, and has them sent while it lasts."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from nbflow.model.errors import AlreadyNotified, DiskError, NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.public_url import public_url
from nbflow.model.settings import Settings
from nbflow.model.tasks import Kind, LoopTask, Observer, Run, Status, Task
from nbflow.notifications import delivery, templates
from nbflow.notifications.channel_urls import COMMAND_LINE, REPORTS, all_urls, channel_urls, conceal, report_urls
from nbflow.notifications.formatting import FAILURES_LISTED, NotificationFormatter, notification, unusual_data
from nbflow.notifications.sender import Sender, drain
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.store import Store
from nbflow.store.notifications import Addressed, NewNotification, NotificationStore, Outbox
from nbflow.views.text import causes

if TYPE_CHECKING:
    from nbflow.notifications.channels import Channel

SHOWN = 40
"""How many of each kind and level the terminal shows, so that thousands of successes don't hide a failure."""


def check_channels(project: Project, run: Run, secrets: Secrets, *, settings: Settings) -> list["Channel"]:
    """Refuse a URL or template that can't work, and have the URLs masked."""
    public_url(settings)
    for kind, template in settings.notify.templates.items():
        try:
            templates.parse(template, kind)
        except NbflowError as error:
            raise NbflowError(f"{SETTINGS_FILE}: {error}") from None
    _readers(project, run, secrets, settings=settings)
    return delivery.connect(channel_urls(settings, [run.schedule], run.notify), project, secrets)


def _readers(project: Project, run: Run, secrets: Secrets, *, settings: Settings) -> dict[str, list["Channel"]]:
    """The channels that get a report if this run succeeds, by its notebook."""
    readers: dict[str, dict[str, Channel]] = {}
    is_trial = run.by_hand or run.replay or run.only
    for address in [] if is_trial else report_urls(settings, [run.schedule]):
        if not (project.folder / address.report).is_file():
            raise NbflowError(f"{SETTINGS_FILE}: {address.origin}: there is no notebook {address.report}.")
        for channel in delivery.connect([address], project, secrets):
            if not channel.mail:
                raise NbflowError(
                    f"{SETTINGS_FILE}: {address.origin}: a report goes only by mail."
                    " Write its URL like mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS."
                )
            readers.setdefault(project.relative(project.folder / address.report), {})[channel.id] = channel
    return {source: list(channels.values()) for source, channels in readers.items()}


@asynccontextmanager
async def notifying(
    store: Store, run: Run, secrets: Secrets, *, echo: Callable[[str], None], settings: Settings
) -> AsyncIterator[Observer]:
    """An observer that sends the run's notifications. Leaving the block waits a short while for the last ones."""
    notifier = RunNotifier(store, run, secrets, echo=echo, settings=settings)
    try:
        yield notifier
        await notifier.finish()
    except NbflowError as refusal:
        if not notifier.root_ended or isinstance(refusal, DiskError):
            raise
        await notifier.finish()
        raise AlreadyNotified(str(refusal)) from None
    finally:
        notifier.stop()


class RunNotifier(Observer):
    def __init__(
        self, store: Store, run: Run, secrets: Secrets, *, echo: Callable[[str], None], settings: Settings
    ) -> None:
        conceal(all_urls(settings, run.notify), store.project, secrets)
        self._store = store
        self._run = run
        self._secrets = secrets
        self._echo = echo
        self._settings = settings
        self._outbox = Outbox(store.database)
        self._formatter = NotificationFormatter(
            store.project,
            run,
            templates={str(kind): text for kind, text in settings.notify.templates.items()},
            secrets=secrets,
        )
        self._terminal = TerminalOutput(self._outbox, run.id, echo)
        self._senders: list[Sender] = []
        self._readers = _readers(store.project, run, secrets, settings=settings)
        self._report_senders: list[Sender] = []
        self._loop_names: dict[str, str] = {}  # what to call each open loop that reports
        self._notes: Counter[int] = Counter()
        self._cancelled = False
        self.root_ended = False
        self._sends = not run.by_hand or settings.notify.by_hand
        if not run.by_hand:  # by hand, a faulty channel is reported in the first cell that notifies
            _ = self._channels

    def changed(self, task: Task, parent: Task | None) -> None:
        if parent is None:
            self._root_changed(task)
        elif isinstance(task, LoopTask) and task.notify:
            self._loop_changed(task)
        elif isinstance(parent, LoopTask) and parent.notify and not task.retrying:
            each = parent.notify == "each" and task.status.ok
            if each or (task.status == Status.FAILED and parent.notify != "summary"):
                self._outbox.add(self._formatter.item(task, parent, self._loop_names[parent.id]), self._recipients())

    def notified(self, task: Task, text: str, send: bool) -> None:
        # Saying the same thing twice in one attempt is two messages.
        self._notes[said := hash((task.id, task.attempt, text))] += 1
        self._outbox.add(self._formatter.note(task, text, self._notes[said]), self._recipients(send))

    async def finish(self) -> None:
        self._terminal.close()
        last = self._outbox.latest()
        senders = self._senders + self._report_senders
        for sender in senders:
            sender.finish(last, hurry=True)
        with suppress(asyncio.CancelledError):  # the run has ended already, so Ctrl-C only ends the wait
            await drain(senders, delivery.PATIENCE, 1 if self._cancelled else delivery.LIMIT)
        crashes = {sender.channel.id: sender.crash for sender in senders}
        for problem in {sender.problem for sender in senders if sender.problem}:
            self._echo(problem)
        if self._run.by_hand:
            return
        for channel in self._outbox.channels_with_unsent():
            if channel.id in crashes or channel.id in self._channels:
                options = ("--notify", "URL") if COMMAND_LINE in channel.label else ()
                command = self._store.project.command("outbox", *options)
                words = [delivery.describe(self._outbox, channel), crashes.get(channel.id), f"To send them: {command}"]
                self._echo(" ".join(filter(None, words)))

    def stop(self) -> None:
        for sender in self._senders + self._report_senders:
            sender.stop()

    @cached_property
    def _channels(self) -> list[str]:
        """The ids of the channels that this run notifies. The first use starts their senders."""
        project, outbox = self._store.project, self._outbox
        opened = check_channels(project, self._run, self._secrets, settings=self._settings)
        channels = {channel.id: channel for channel in opened}
        absent = [channel for channel in outbox.subscribers(self._run.id) if channel.id not in channels]
        for missing in absent:
            self._echo(
                f"This run also notifies {missing.label}, whose URL is not stored."
                f" Its messages wait for: {project.command('outbox', '--notify', 'URL')}"
            )
        recipients = [*channels, *(missing.id for missing in absent)]
        for channel in channels.values():
            outbox.register(channel.id, channel.label)
            if channel.origin == COMMAND_LINE:
                outbox.subscribe(self._run.id, channel.id)
        behind = {state.id for state in outbox.channels_with_unsent()} - channels.keys()
        if behind:
            others = delivery.known_channels(project, self._settings, self._secrets)
            channels |= {other.id: other for other in others if other.id in behind}
        self._senders = [Sender(project, channel) for channel in channels.values()]
        for sender in self._senders:
            sender.start()
        return recipients

    def _recipients(self, send: bool = False) -> list[str]:
        channels = self._channels if self._sends or send else []
        if not self._senders and not self._run.by_hand:
            self._terminal.show_soon()
        return channels

    def _loop_changed(self, loop: LoopTask) -> None:
        if loop.status.active and loop.id not in self._loop_names:
            templates.parse(loop.message or "", "summary" if loop.notify == "summary" else "item")
            self._recipients()
            names = [task.name for task in self._store.tasks.lineage(loop.id) if task.kind == Kind.ITEM]
            self._loop_names[loop.id] = " > ".join([*reversed(names), loop.name])
        elif not loop.status.active:
            name = self._loop_names.pop(loop.id, None)
            if name and loop.notify == "summary" and loop.status != Status.CANCELLED:
                failed = partial(self._store.tasks.children_after, loop.id, only_failed=True)
                recipients = self._recipients()
                self._outbox.add_after_reading(
                    lambda: [(self._formatter.summary(loop, name, failed(limit=FAILURES_LISTED + 1)), recipients)]
                )

    def _root_changed(self, root: Task) -> None:
        if root.status.active or root.retrying or self._run.by_hand:
            return
        self.root_ended = True
        self._cancelled = root.status == Status.CANCELLED
        readers = self._readers if root.status == Status.SUCCEEDED else {}
        self._serve([channel for channels in readers.values() for channel in channels])
        if readers or self._settings.notify.run != "never":
            self._outbox.add_after_reading(lambda: self._last_messages(root, readers))

    def _serve(self, readers: list["Channel"]) -> None:
        for channel in readers:
            self._outbox.register(channel.id, channel.label)
            if all(sender.channel.id != channel.id for sender in self._senders + self._report_senders):
                self._report_senders.append(sender := Sender(self._store.project, channel))
                sender.start()

    def _last_messages(self, root: Task, readers: dict[str, list["Channel"]]) -> Iterator[Addressed]:
        if self._settings.notify.run != "never" and (ended := self._run_ended(root)):
            yield ended, self._channels
        for source, channels in readers.items():
            yield from self._report(root, source, channels)

    def _report(self, root: Task, source: str, readers: list["Channel"]) -> Iterator[Addressed]:
        """Yields the mail for a notebook's readers or, if it can't be made, a warning for the run's channels."""
        from nbflow.notifications import reports
        from nbflow.rendering.reader_report import NotInRun, find_notebook

        try:
            task = find_notebook(self._store, self._run, source)
            yield reports.compose(self._store, self._run, task), [channel.id for channel in readers]
        except NbflowError as error:
            if isinstance(error, NotInRun) and all(channel.origin == REPORTS for channel in readers):
                return  # the project's reports wait for a run that has their notebook
            words = f"No report was mailed. {error}"
            self._echo(words)
            warning = notification(
                "report", "warning", source, title=f"{source} was not mailed", body=words, run=root.run, task=root.id
            )
            yield NewNotification(warning, topic=f"report {source}", outcome=words), self._channels

    def _run_ended(self, root: Task) -> NewNotification | None:
        not_ok = self._store.tasks.not_ok(root.run, limit=1000)
        if self._settings.notify.run == "failure" and not not_ok and not unusual_data(root):
            return None
        return self._formatter.run(root, self._store.tasks.without_items(root.run), causes(not_ok))


class TerminalOutput:
    """Shows notifications when no channel is set. It reads them from the store, which drops the repeated ones."""

    def __init__(self, notifications: NotificationStore, run_id: str, echo: Callable[[str], None]) -> None:
        self._notifications = notifications
        self._run_id = run_id
        self._echo = echo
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
            self._echo(f"… and {hidden:,} more notifications, which are kept with the run.")

    def _show_if_possible(self) -> None:
        with suppress(DiskError):  # the run stops, and says so
            self._show()

    def _show(self) -> None:
        self._timer = None
        for each in self._notifications.since(self._run_id, self._seen):
            self._seen, group = each.id, (each.kind, each.level)
            self._counts[group] += 1
            if self._counts[group] <= SHOWN and each.kind not in ("run", "report"):  # the run's end says the same
                self._echo(f"[{each.kind}] {each.line}")
