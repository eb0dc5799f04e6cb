"""The reuse policy: whether a resume may skip a finished task and use its stored result, and if not, why."""

import shlex
from enum import Enum, auto
from functools import lru_cache
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from nbflow.model.tasks import Kind, StepTask


class Action(Enum):
    SKIP = auto()  # its stored result is used
    REPLAY = auto()  # it runs again, on the replies that it had
    FETCH = auto()  # it runs again, and fetches anew
    ASK = auto()  # the resume stops, and asks the user


class Facts(Struct, frozen=True, omit_defaults=True, gc=False, cache_hash=True):
    """What is known of one finished task. If every field has its default, the task is skipped."""

    redo: bool = False  # the user named it, or a task around it
    unfinished_below: bool = False  # a task inside it failed, or is to be redone
    other_inputs: str = ""  # names an input that has changed since it ran
    ambiguous: bool = False  # it differs from a sibling only in its position
    stale: bool = False  # it may depend on an earlier step that now has another result
    lost: str = ""  # a data set or file that no longer holds what it saved
    unchecked: str = ""  # a data set that could not be reached
    overtaken: str = ""  # a data set that it wrote, and that an earlier step has written again since
    newer_run: bool = False  # a later run has saved where it did
    incomplete: str = ""  # why its stored result is not enough
    changes: str = ""  # state in memory that its body changes
    unknown: str = ""  # an object or library that its body uses, whose effects nbflow can't see
    effect: str = ""  # an action that running it again would repeat, like "sent a POST request"


class Decision(Struct, frozen=True):
    action: Action
    reason: str = ""  # a clause that follows "because"; for ASK, the whole question


SKIP = Decision(Action.SKIP)
"""The one decision to skip. A loop tests for it by identity, which is quick enough to do for each item."""

STALE = "an earlier step now has another result"


class Resume(Struct, frozen=True):
    """What the user asked of a resume."""

    redo: tuple[str, ...] = ()  # names of tasks and dates to run again
    alone: bool = False  # run no other item
    drop: tuple[str, ...] = ()  # names of failed items that are no longer owed
    force: bool = False  # save over what later runs have saved
    keep: tuple[str, ...] = ()  # names of finished subtasks to skip, where the resume would ask

    def keeps(self, task: StepTask) -> bool:
        return any(name in (task.id, task.name, task.source, _short_name(task)) for name in self.keep)


@lru_cache(maxsize=256)
def decide(facts: Facts, reuse: bool | None = None) -> Decision:
    """Decides what a resume does with one finished task. `reuse` is the argument that its loop was given."""
    if facts.redo:
        return Decision(Action.FETCH, "a redo was asked for")
    if reuse and (facts.effect or facts.unknown):  # reuse=True: an earlier step is no reason to repeat the effect
        facts = replace(facts, overtaken="", stale=False)
    if reuse is None and facts.unknown:
        also = f" It also changes `{facts.changes}`, which skipping would leave out." if facts.changes else ""
        return Decision(
            Action.ASK,
            f"Its body uses `{facts.unknown}`, so skipping them may lose work, and running them again may repeat"
            f" it.{also} Pass reuse=True to the loop to skip them, or reuse=False to run them again.",
        )
    reason = _reason_to_run(facts)
    if not reason and reuse is False:
        reason = "the loop has reuse=False"
    if not reason and reuse is None and facts.changes:
        reason = f"the body changes `{facts.changes}`"
    if not reason:
        return SKIP
    if reuse is None and facts.effect:
        must_run = _reason_to_run(replace(facts, overtaken="", stale=False))
        otherwise = "run only those that must" if must_run else "skip them"
        return Decision(
            Action.ASK,
            f"They would run again because {reason}, but each {facts.effect}, which would then happen twice."
            f" Pass reuse=False to the loop to run them again, or reuse=True to {otherwise}.",
        )
    return Decision(Action.FETCH if facts.lost or facts.newer_run else Action.REPLAY, reason)


def _reason_to_run(facts: Facts) -> str:
    """Why the task must run again even with reuse=True, or ""."""
    if facts.lost:
        return f"what was saved to {facts.lost} is gone or has changed"
    if facts.unchecked:
        return f"what was saved to {facts.unchecked} could not be checked"
    if facts.other_inputs:
        return f"{facts.other_inputs} has changed"
    if facts.ambiguous:
        return "only their order tells two loops or calls apart"
    if facts.stale:
        return STALE
    if facts.overtaken and not facts.newer_run:
        return f"an earlier step has since saved to {facts.overtaken}, and order matters there"
    if facts.unfinished_below:
        return "work inside was unfinished"
    return facts.incomplete


def forecast(facts: Facts, reuse: bool | None) -> str:
    """A sentence, for a loop's first run, on what a resume of it would do. Empty if it would skip."""
    if reuse is not None:
        return ""
    if facts.unknown:
        return (
            f"Its body uses `{facts.unknown}`, so a resume will ask what to do with finished items."
            " Pass reuse=True (skip them) or reuse=False (run them again)."
        )
    if facts.changes and facts.effect:
        return (
            f"Its body changes `{facts.changes}` and {facts.effect}, so a resume will ask what to do with finished"
            " items. Return the value instead, or pass reuse=."
        )
    return f"Its body changes `{facts.changes}`, so a resume runs its items again." if facts.changes else ""


def subtask_question(task: StepTask, doubt: str) -> str:
    """The message for a finished subtask that can safely be neither skipped nor repeated."""
    name = shlex.quote(_short_name(task))
    return (
        f"The resume has stopped at {task.name}, which had finished: {doubt}."
        f" To run it again: nbflow resume --redo {name}. To skip it: nbflow resume --keep {name}"
    )


def _short_name(task: StepTask) -> str:
    return PurePath(task.source).stem if task.kind == Kind.NOTEBOOK else task.name


def still_owed(names: list[str]) -> str:
    """The message for failed items that the notebook's list no longer has."""
    listed = ", ".join(names[:10]) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
    return (
        f"The list of items no longer has {listed}, which failed before. Put it back,"
        f" or give it up with: nbflow resume --drop {shlex.quote(names[0])}"
    )
