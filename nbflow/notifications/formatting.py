"""What each kind of notification says."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import PurePath

from nbflow.model.keys import digest
from nbflow.model.masking import Secrets
from nbflow.model.receipts import UNUSUAL
from nbflow.model.tasks import LoopTask, Run, Status, StepTask, Task
from nbflow.model.times import spell
from nbflow.model.values import brief
from nbflow.model.wording import counted
from nbflow.notifications.templates import render
from nbflow.project.folder import Project
from nbflow.store.notifications import Level, MessageKind, NewNotification, Notification
from nbflow.views import facts, text

LONGEST = 30_000
FAILURES_LISTED = 50
_LONGEST_VALUE = 1000
_SHORTEST_DAY = timedelta(hours=23)  # when the clocks go forward
_LEVELS: dict[Status, Level] = {Status.SUCCEEDED: "success", Status.FAILED: "failure", Status.CANCELLED: "warning"}


class NotificationFormatter:
    def __init__(self, project: Project, run: Run, *, templates: Mapping[str, str], secrets: Secrets) -> None:
        self._project = project
        self._run = run
        self._templates = templates
        self._secrets = secrets
        self._notebook = PurePath(run.source).name
        self._date = run.moment.date().isoformat()

    def item(self, item: Task, loop: LoopTask, loop_name: str) -> NewNotification:
        subject = f"{loop_name} {item.name}"
        if template := loop.message or self._templates.get("item"):
            values = {"item": brief(item.params.get("item"), _LONGEST_VALUE), "index": item.position, "loop": loop.name}
            body = render(template, "item", self._values(item) | values | {"attempt": item.attempt})
        else:
            body = f"{subject} {item.status}: {_error(item) or item.note or _result(item)}".removesuffix(": ")
        return NewNotification(self._ended("item", item, subject, body=body), outcome=item.status)

    def summary(self, loop: LoopTask, loop_name: str, failed: Sequence[Task]) -> NewNotification:
        template = loop.message or self._templates.get("summary")
        return self._report("summary", loop, loop_name, template=template, counts=loop.counts, failed=failed)

    def run(self, root: Task, outline: Sequence[Task], failed: Sequence[Task]) -> NewNotification:
        counts: Counter[Status] = Counter()
        remarks = []
        for task in outline:
            if isinstance(task, LoopTask):
                counts.update(task.counts)
                if left := facts.count_not_started(task):
                    remarks.append(f"{task.name}: {text.not_started(facts.NotStarted(left, task.not_started), 5)}")
            remarks += [f"{task.name}: {words}" for words in facts.remarks(task)]
        template = self._templates.get("run")
        return self._report(
            "run", root, root.name, template=template, counts=counts, failed=failed, remarks=remarks[:10]
        )

    def note(self, task: Task, words: str, ordinal: int) -> NewNotification:
        title = f"{task.name}: {brief(words)}"
        note = self._notification("note", "info", task, subject=task.name, title=title, body=words)
        return NewNotification(note, topic=digest(words, ordinal))

    def _report(
        self,
        kind: MessageKind,
        task: Task,
        subject: str,
        *,
        template: str | None,
        counts: Mapping[Status, int],
        failed: Sequence[Task],
        remarks: Sequence[str] = (),
    ) -> NewNotification:
        lines = [
            f"{each.name}: {brief(_error(each) or each.status, 600 if each.error and each.error.decisive else 200)}"
            for each in failed[:FAILURES_LISTED]
        ]
        if len(failed) > FAILURES_LISTED:
            lines.append(f"… and more: {self._project.command('show', task.run)}")
        tally = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts.get(status))
        if template:
            values = {status.value: counts.get(status, 0) for status in Status} | {"total": sum(counts.values())}
            extra = {"loop": task.name, "failures": "\n".join(lines), "result": tally}
            body = render(template, kind, self._values(task) | values | extra)
        else:
            saved = "" if task.rows is None else f"Saved {counted(task.rows, 'row')}."
            details = [tally and f"Items: {tally}.", task.note, saved]
            took = f" after {spell(seconds)}" if (seconds := facts.seconds(task)) else ""
            paragraph = " ".join(filter(None, [f"{subject} {task.status}{took}.", *details]))
            unfinished = kind == "run" and (failed or not task.status.ok)
            advice = f"To finish it: {self._project.command('resume', task.run)}" if unfinished else ""
            body = "\n".join(filter(None, [paragraph, *(lines or [_error(task)]), *remarks, advice]))
        unusual = unusual_data(task)
        caveat = "" if not task.status.ok else "failures" if failed else "unusual data" if unusual else ""
        if template:
            body = "\n".join([body, *unusual])
        outcome = digest(task.status, tally, sorted(each.id for each in failed), *unusual)
        return NewNotification(self._ended(kind, task, subject, body=body, caveat=caveat), outcome=outcome)

    def _values(self, task: Task) -> dict[str, object]:
        return {
            "status": task.status,
            "result": brief(value, _LONGEST_VALUE) if (value := task.outputs.get("result")) is not None else task.note,
            "error": _error(task),
            "rows": task.rows or 0,
            "duration": spell(facts.seconds(task) or 0),
            "notebook": self._notebook,
            "run": self._run.id,
            "date": self._date,
            "schedule": self._run.schedule or "",
        }

    def _ended(self, kind: MessageKind, task: Task, subject: str, body: str, caveat: str = "") -> Notification:
        level = "warning" if caveat else _LEVELS.get(task.status, "info")
        title = f"{subject} {task.status} with {caveat}" if caveat else f"{subject} {task.status}"
        return self._notification(kind, level, task, subject=subject, title=title, body=body)

    def _notification(
        self, kind: MessageKind, level: Level, task: Task, subject: str, title: str, body: str
    ) -> Notification:
        mask, run = self._secrets.text, self._run
        when = f"{run.moment:%Y-%m-%d %H:%M}" if run.interval[1] - run.interval[0] < _SHORTEST_DAY else self._date
        slot = f"{run.schedule} for {when}, " if run.schedule else ""
        where = f"{slot if kind == 'run' else self._notebook + ', '}{run.id}"
        return notification(
            kind, level, mask(subject), title=mask(f"{title} ({where})"), body=mask(body), run=task.run, task=task.id
        )


def notification(
    kind: MessageKind, level: Level, subject: str, title: str, body: str, run: str = "", task: str = ""
) -> Notification:
    title = " ".join(f"[nbflow {kind}] {title}".split())
    # Services refuse an empty message.
    return Notification(
        run,
        task,
        kind,
        level=level,
        subject=subject,
        title=title,
        body=_cut(body.strip(), LONGEST) or title,
        created=time.time(),
    )


def unusual_data(root: Task) -> list[str]:
    """The run's warnings about unusual partitions."""
    return [each for each in root.warnings if each.startswith(UNUSUAL)] if isinstance(root, StepTask) else []


def _result(item: Task) -> str:
    return "" if (result := text.result(item)) == item.status else result


def _error(task: Task) -> str:
    return _cut(task.error.message, _LONGEST_VALUE) if task.error else ""


def _cut(words: str, most: int) -> str:
    return words if len(words) <= most else f"{words[:most]}… ({len(words) - most:,} more characters)"
