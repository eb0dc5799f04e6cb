"""Opens channels, and sends what waits in the outbox. Outside a run, the scheduler and `nbflow outbox` use it."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.masking import Secrets
from nbflow.model.settings import Settings
from nbflow.model.wording import counted
from nbflow.notifications.channel_urls import COMMAND_LINE, ChannelUrl, all_urls, channel_urls, conceal
from nbflow.notifications.formatting import notification
from nbflow.notifications.sender import Sender, drain
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.notifications import ChannelState, NewNotification, Outbox

if TYPE_CHECKING:
    from nbflow.notifications.channels import Channel

PATIENCE = 2.5  # seconds to wait for a silent channel
LIMIT = 10  # seconds to wait for all of them


def connect(found: Sequence[ChannelUrl], project: Project, secrets: Secrets, *, strict: bool = True) -> list["Channel"]:
    """Opens the URLs' channels. Unless `strict`, a faulty URL is skipped: the runs that use it report the fault."""
    if not found:
        return []
    from nbflow.notifications.channels import open_channels

    conceal(found, project, secrets)
    if strict:
        return open_channels(found, project, secrets)
    usable = []
    for address in found:
        with suppress(NbflowError):
            usable += open_channels([address], project, secrets)
    return list({channel.id: channel for channel in usable}.values())


def post(store: Store, schedule_name: str, key: str, text: str, *, settings: Settings | None = None) -> None:
    """Commit a message that belongs to no run, once for each key. It goes out with the next `deliver`."""
    project, secrets = store.project, secrets_in_variables(store.project)
    channels = connect(channel_urls(settings or project.settings(), [schedule_name]), project, secrets, strict=False)
    message = notification("schedule", "warning", schedule_name, title=schedule_name, body=secrets.text(text))
    enqueue(store, NewNotification(message, topic=digest(schedule_name, key)), channels)


def enqueue(store: Store, news: NewNotification, channels: Sequence["Channel"]) -> None:
    outbox = Outbox(store.database)
    for channel in channels:
        outbox.register(channel.id, channel.label)
    outbox.add(news, [channel.id for channel in channels])
    store.database.flush()


def secrets_in_variables(project: Project) -> Secrets:
    secrets = Secrets()
    for name, value in project.variables().items():
        if len(value) >= 8:
            secrets.find(name, value)
    return secrets


async def deliver(
    project: Project, urls: Sequence[str] = (), *, hurry: bool = False, settings: Settings | None = None
) -> None:
    """Sends the due messages, or with `hurry` all unsent ones. It never raises: what fails stays in the outbox."""
    with suppress(Exception), Store(project) as store:
        outbox = Outbox(store.database)
        if outbox.channels_with_unsent():
            channels = await asyncio.to_thread(known_channels, project, settings or project.settings(), Secrets(), urls)
            await drain(_start_senders(store, channels, hurry), PATIENCE, LIMIT)


def send_all(store: Store, urls: Sequence[str]) -> list[str]:
    """Sends all that is unsent, however long that takes. Returns a line for each channel that got some, or crashed."""
    settings, secrets = store.project.settings(), Secrets()
    if not urls and not Outbox(store.database).channels_with_unsent():
        return []
    connect(channel_urls(settings, (), urls), store.project, secrets)
    senders = _start_senders(
        store, known_channels(store.project, settings, secrets, urls=urls), hurry=True, patient=True
    )
    asyncio.run(drain(senders, patience=35, limit=math.inf))
    lines = [f"Sent {counted(sender.sent, 'message')} to {sender.channel.label}." for sender in senders if sender.sent]
    lines += dict.fromkeys(sender.problem for sender in senders if sender.problem)
    return lines + [f"{sender.channel.label}: {sender.crash}" for sender in senders if sender.crash]


def known_channels(project: Project, settings: Settings, secrets: Secrets, urls: Sequence[str] = ()) -> list["Channel"]:
    return connect(all_urls(settings, urls), project, secrets, strict=False)


def move(store: Store, name: str, urls: Sequence[str]) -> int:
    """Hand a channel's unsent messages to these URLs, or to nobody. Returns how many there were."""
    outbox = Outbox(store.database)
    named = [channel for channel in outbox.channels_with_unsent() if len(name) >= 6 and channel.id.startswith(name)]
    if not named:
        raise NbflowError("No such channel has anything unsent. `nbflow outbox --list` shows each one's six-digit id.")
    found = [ChannelUrl(url, COMMAND_LINE) for url in urls]
    others = connect(found, store.project, Secrets())
    for other in others:
        outbox.register(other.id, other.label)
    count = outbox.backlog(named[0].id)
    outbox.move(named[0].id, [other.id for other in others])
    store.database.flush()
    return count


def describe(outbox: Outbox, channel: ChannelState) -> str:
    return f"{channel.label} has {counted(outbox.backlog(channel.id), 'message')} unsent. {channel.error}".rstrip()


def _start_senders(store: Store, channels: Sequence["Channel"], hurry: bool, *, patient: bool = False) -> list[Sender]:
    outbox = Outbox(store.database)
    behind = {channel.id for channel in outbox.channels_with_unsent()}
    senders = [Sender(store.project, channel, patient=patient) for channel in channels if channel.id in behind]
    for sender in senders:
        sender.finish(outbox.latest(), hurry)
        sender.start()
    return senders
