"""Which task the running code belongs to: the process's own, or an item of a loop inside it."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TextIO

from nbflow.in_notebook.tracking.effects import Effects
from nbflow.in_notebook.tracking.transcripts import Transcript


@dataclass(slots=True)
class Item:
    """One attempt at an item, while its body runs."""

    id: str
    name: str
    value: Any
    index: int
    attempt: int
    outer: "Item | None"
    parallel: bool  # other items run beside it
    printed: list[tuple[TextIO, str]]
    announce: Callable[[], None] | None = None  # quick items are recorded only at their end, unless they ask something
    transcript: Transcript | None = None
    effects: Effects | None = None
    incomplete: str = ""  # why its record could not stand in for it
    reuse: bool | None = None  # its loop's, which the loops inside it go by unless they have their own


item: ContextVar[Item | None] = ContextVar("nbflow_item", default=None)


def mark_incomplete(reason: str) -> None:
    """Notes that the running item, and each around it, must run again on a resume: its record is not enough."""
    current = item.get()
    while current:
        current.incomplete, current = reason, current.outer


def variables() -> dict[str, Any]:
    """The notebook's variables, parameters among them."""
    import __main__

    return vars(__main__)
