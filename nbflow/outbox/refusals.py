"""The failure message for a run that was refused before it began."""

import asyncio
import sqlite3
import time
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.masking import Secrets
from nbflow.model.project import SETTINGS_FILE, Project, read_text
from nbflow.model.settings import NotifySettings, Settings
from nbflow.outbox.addresses import addresses
from nbflow.outbox.backlog import deliver, post_to
from nbflow.outbox.wording import notification
from nbflow.store import Store
from nbflow.store.notifications import News


def notify_refusal(file: Path | None, cause: str, *, urls: Sequence[str], params: Mapping[str, str]) -> None:
    """Send the cause to the project's channels and `urls`. It never raises: the refusal is the error to show."""
    project, name = Project.find(file), file.name if file else "nbflow run"
    settings = _notify_settings(project)
    if settings.notify.run == "never" or not (found := addresses(settings, (), urls)):
        return
    secrets = Secrets()
    for parameter, value in params.items():
        secrets.find(parameter, value)
    message = notification("run", "failure", name, f"{name} failed to start", f"{name} failed to start. {cause}")
    with suppress(NbflowError, OSError, sqlite3.Error), Store(project, create=True) as store:
        post_to(store, found, News(message, topic=digest(name, time.time())), secrets)
        asyncio.run(deliver(project, urls, hurry=True, settings=settings))


def _notify_settings(project: Project) -> Settings:
    """Only the channels and when to use them, since a mistake in the other settings may be the cause."""
    try:
        table = tomllib.loads(read_text(project.folder / SETTINGS_FILE)).get("notify", {})
        needed = {key: value for key, value in msgspec.convert(table, dict).items() if key in ("urls", "run")}
        return Settings(notify=msgspec.convert(needed, NotifySettings))
    except (NbflowError, ValueError, RecursionError, msgspec.ValidationError):
        return Settings()
