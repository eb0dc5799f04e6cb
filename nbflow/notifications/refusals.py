"""The failure message for a run that has no record to report from: it was refused, or its store is full."""

import asyncio
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.settings import NotifySettings, Settings
from nbflow.notifications.batching import single
from nbflow.notifications.channel_urls import channel_urls
from nbflow.notifications.delivery import connect, deliver, enqueue, secrets_in_variables
from nbflow.notifications.formatting import notification
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.notifications import NewNotification


def notify_failure(file: Path | None, cause: str, *, urls: Sequence[str], params: Mapping[str, Any]) -> None:
    """Send the cause to the project's channels and `urls`. It never raises: the cause is the error to show."""
    try:
        project, name = Project.find(file), file.name if file else "nbflow run"
    except NbflowError:
        return
    settings = _notify_settings(project)
    if settings.notify.run == "never" or not (found := channel_urls(settings, (), urls)):
        return
    with suppress(NbflowError):
        secrets = secrets_in_variables(project)
        for parameter, value in params.items():
            secrets.find(parameter, value)
        channels = connect(found, project, secrets, strict=False)
        message = notification(
            "run", "failure", name, title=f"{name} failed", body=secrets.text(f"{name} failed. {cause}")
        )
        try:
            with Store(project, create=True) as store:
                enqueue(store, NewNotification(message, topic=digest(name, message.created)), channels)
        except (NbflowError, OSError, sqlite3.Error):  # with no outbox, each channel gets one try
            for channel in channels:
                channel.send(single(message))
        else:
            asyncio.run(deliver(project, urls, hurry=True, settings=settings))


def _notify_settings(project: Project) -> Settings:
    """Only the channels and when to use them, since a mistake in the other settings may be the cause."""
    try:
        table = project.settings_table().get("notify", {})
        needed = {key: value for key, value in msgspec.convert(table, dict).items() if key in ("urls", "run")}
        return Settings(notify=msgspec.convert(needed, NotifySettings))
    except (NbflowError, msgspec.ValidationError):
        return _notify_settings(Project(project.folder)) if project.profile else Settings()
