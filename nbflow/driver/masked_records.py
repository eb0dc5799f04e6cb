"""Masks the secrets in a task's record before it is stored or shown."""

from msgspec.structs import replace

from nbflow.model.masking import Secrets
from nbflow.model.tasks import Evidence, ItemTask, Kind, LoopTask, StepTask, Task


def masked_task(task: Task, secrets: Secrets) -> Task:
    """The record without its secrets. If its outputs held one, it is marked so that a resume runs the task again."""
    if not secrets.known:
        return task
    text, value = secrets.text, secrets.value
    outputs = value(task.outputs)
    whole = outputs == task.outputs
    masked = replace(
        task,
        name=text(task.name) if task.kind in (Kind.ITEM, Kind.SHELL) else task.name,
        params=value(task.params),
        outputs=outputs,
        error=task.error
        and replace(task.error, message=text(task.error.message), traceback=text(task.error.traceback)),
        note=text(task.note),
        reason=text(task.reason),
        evidence=_masked_evidence(task.evidence, secrets, whole),
    )
    if isinstance(masked, ItemTask):
        return replace(masked, printed=text(masked.printed))
    if isinstance(masked, LoopTask):
        return replace(masked, message=masked.message and text(masked.message))
    assert isinstance(masked, StepTask)
    followers = [[then.path, then.values, then.variables, then.environment] for then in masked.then or ()]
    then = masked.then if whole and value(followers) == followers else None
    plan = tuple(replace(each, name=text(each.name)) if each.kind == Kind.SHELL else each for each in masked.plan)
    return replace(masked, plan=plan, warnings=tuple(map(text, masked.warnings)), docs=text(masked.docs), then=then)


def _masked_evidence(evidence: Evidence, secrets: Secrets, whole: bool) -> Evidence:
    text = secrets.text
    if not whole:
        evidence = replace(evidence, incomplete="the result holds a secret, which is not stored")
    if evidence.effect or evidence.reads or evidence.left:
        reads, left = tuple(map(text, evidence.reads)), tuple(path for path in evidence.left if text(path) == path)
        evidence = replace(evidence, effect=text(evidence.effect), reads=reads, left=left)
    return evidence
