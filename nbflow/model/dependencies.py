"""What a task's result depends on, for skipping it with `inputs=` when none of that has changed."""

from enum import StrEnum

from msgspec import Struct


class DependencyKind(StrEnum):
    INPUT = "input"  # a file, folder, pattern, bucket or table that the user declared, or that `load` read
    FILE = "file"  # one that the task opened, or tried to
    FOLDER = "folder"  # one whose names it listed
    EXISTENCE = "existence"  # a path that it tested for
    STATUS = "status"  # one whose size or time it asked for, or those of its entries
    MODULE = "module"  # a Python file of the user's that it ran
    NOTEBOOK = "notebook"  # the task's own, or a subtask's, with the parameters that were not passed to it
    DATE = "date"  # a date token that it filled in
    CONTEXT = "context"  # an attribute of `nbflow.context`
    UNCHECKABLE = "uncheckable"  # its name is a clause that says why the task must run each time
    UNSEEN_READS = "unseen reads"  # the same, unless the task names its inputs, which are then taken for all it read


class Dependency(Struct, frozen=True, omit_defaults=True):
    kind: DependencyKind
    name: str  # a path is absolute, and a URL may have a password
    table: str = ""
    selection: tuple[tuple[str, str], ...] = ()  # if `load` read only some partitions, each name and value
    passed: tuple[str, ...] = ()  # the parameters that a notebook's caller gave it


class CacheEntry(Struct, frozen=True):
    """The last success of a task with these parameters."""

    task: str  # its record has the outputs
    code: str  # a keyed digest of a function, and of what it takes from around it
    fingerprints: list[tuple[Dependency, str | None]]  # None for what could not be checked; names are sealed
    receipts: dict[str, int]  # the ledger's paths that hold what it saved, each with its number of receipts
