"""Mails a notebook to its readers. The outbox holds what the report shows, and the sender makes the HTML of it."""

import threading
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nbflow.model.errors import NbflowError
from nbflow.model.keys import digest
from nbflow.model.tasks import Run, StepTask
from nbflow.notifications.batching import Attachment, Message
from nbflow.notifications.formatting import notification
from nbflow.rendering.reader_report import ReaderReport
from nbflow.store import Store
from nbflow.store.notifications import NewNotification

LARGEST = 10_000_000
"""Bytes of HTML. Mail makes it over a third larger, and many servers refuse 20 MB."""

_rendering = threading.Lock()  # each reader has a sender of their own, and one rendering serves them all


def compose(store: Store, run: Run, task: StepTask) -> NewNotification:
    """The mail with this task's notebook. The outbox drops it if the last one showed the same."""
    report = ReaderReport.of(store, run, task)
    content = msgspec.json.encode(report)
    _check_size(report, len(content))
    body = f"{report.about}\nThe report is attached. Open it in a browser for its interactive charts."
    mail = notification("report", "info", report.source, title=report.title, body=body, run=run.id, task=task.id)
    return NewNotification(mail, topic="report", outcome=digest(content.decode()), attachment=content)


def attach(message: Message, content: bytes, project: Path) -> tuple[Message, str]:
    """Returns the message with its report attached, and "". If that fails: a message that says so, and the reason."""
    try:
        with _rendering:
            return replace(message, attachment=_render(content, project)), ""
    except NbflowError as error:
        return replace(message, body=f"The report could not be attached. {error}"), str(error)


@lru_cache(maxsize=1)
def _render(content: bytes, project: Path) -> Attachment:
    report = msgspec.json.decode(content, type=ReaderReport)
    html = report.to_html(project).encode()
    _check_size(report, len(html))
    return Attachment(report.filename, html)


def _check_size(report: ReaderReport, size: int) -> None:
    if size > LARGEST:
        raise NbflowError(
            f"The report of {report.source} has {size / 1e6:,.1f} MB, and a mailed one may have {LARGEST // 10**6}."
            f" To write it as a file: nbflow report {report.run} --notebook {report.source}"
        )
