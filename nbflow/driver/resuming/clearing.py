"""Notices a notebook that clears what its finished subtasks wrote without a receipt, as with Spark or a connection.

It goes by the notebooks' text, which is a guess. So it only ever asks.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.errors import NbflowError, ResumeRefused
from nbflow.model.reuse import subtask_question
from nbflow.model.tasks import Kind, StepTask
from nbflow.sources.notebooks import read_notebook

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_CALL = re.compile(r"\b(invoke|notebook|loop|repeat)\(")
_CLEARS_TABLE = re.compile(
    r"""(?:\b(?:drop table(?: if exists)?|delete from|truncate table|create or replace table)|["']truncate)"""
    r"""\s+(?:\w+\.)*(\w*)""",
    re.IGNORECASE,
)
_CLEARS_FILES = re.compile(
    r"""\brmtree\((?:["'][./]*([\w-]+))?|\brm -\w*r|(?=.*\.(?:db|sqlite3?|duckdb|parquet)\b).*\b(?:remove|unlink)\("""
)
_WRITES_TABLE = re.compile(
    r"\b(insert (or \w+ )?into|insert overwrite|merge into|create (or replace )?table)\b"
    r"|\.(to_sql|write_database|saveAsTable|insertInto|writeTo|jdbc)\(",
    re.IGNORECASE,
)
_WRITES_FILES = re.compile(
    r"\.write\s*\.|\b(write_(table|dataset|to_dataset|parquet|csv|feather)|sink_\w+|ParquetWriter)\("
    r"|\bpartition_cols\b|\b(sqlite3|duckdb)\.connect\([^)]|(?i:\bcopy\b.*\bto '\S)"
)


class _Clearing(NamedTuple):
    words: str  # as the notebook has them
    name: str  # of the table or folder, if the text gives it
    writes: re.Pattern[str]  # finds code that may have filled it


def check_not_cleared(tree: TaskTree, receipts: Receipts, node: AttemptNode) -> None:
    """Raises ResumeRefused if a notebook that has run again may have cleared the work of this task or its subtasks."""

    def text(task: StepTask) -> str:
        try:
            return read_notebook(Path(receipts.locations.absolute(task.source))).text
        except NbflowError:
            return ""

    lineage, body = node.lineage(), node.task.name if node.task.kind == Kind.LOOP else ""
    clearings = [
        (caller.task.name, clearing)
        for below, caller in pairwise(lineage)
        if caller.task.kind == Kind.NOTEBOOK and tree.restarted(caller.task.id, since=0)
        for clearing in _clearings(
            text(caller.step), whole=isinstance(below.task, StepTask) and below.task.follows, body=body
        )
    ]
    for task in tree.tasks.subtree(node.task.id, stale=True) if clearings else ():
        if not (isinstance(task, StepTask) and task.kind == Kind.NOTEBOOK and task.status.ok):
            continue
        if task.evidence.reopened == "redo" or tree.resume.keeps(task):
            continue
        code = _COMMENT.sub("", text(task))
        for caller, clearing in clearings:
            if clearing.writes.search(code) and clearing.name.lower() in f"{code} {task.params}".lower():
                doubt = f"{caller} has run `{clearing.words}` again, which may have cleared what it wrote"
                raise ResumeRefused(subtask_question(task, doubt))


@lru_cache(maxsize=64)
def _clearings(text: str, *, whole: bool, body: str) -> list[_Clearing]:
    """The statements that clear a table or files. Without `whole`, only those before the last call of a subtask.

    Those in a loop's `body` function are left out, since a skipped item doesn't run them.
    """
    text = re.sub(rf"(?m)^def {re.escape(body)}\(.*(\n([ \t].*)?$)*", "", _COMMENT.sub("", text))
    calls = [call.start() for call in _CALL.finditer(text)]
    return list(_statements(text[: calls[-1]] if calls and not whole else text))


def _statements(text: str) -> Iterator[_Clearing]:
    for line in text.splitlines():
        for clears, writes in ((_CLEARS_TABLE, _WRITES_TABLE), (_CLEARS_FILES, _WRITES_FILES)):
            for found in clears.finditer(line[:500]):
                yield _Clearing(line.strip()[:80], found[1] or "", writes)
