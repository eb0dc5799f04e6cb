"""Notices that what finished subtasks wrote without a receipt, as with Spark or a connection, has been cleared.

It goes by the notebooks' text, which is a guess. So it only ever asks.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nbflow.driver.node import AttemptNode
from nbflow.driver.resuming.receipts import Receipts
from nbflow.driver.tree import TaskTree
from nbflow.model.errors import NbflowError, ResumeRefused
from nbflow.model.reuse import subtask_question
from nbflow.model.tasks import Kind, StepTask, Task, source_of
from nbflow.sources.flow_files import read_source

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_CALL = re.compile(r"\b(invoke|notebook|loop|repeat)\(")
_IMPORT = re.compile(r"^\s*(?:from|import) ([\w.]+)", re.MULTILINE)
_FUNCTION = re.compile(r"^(def (\w+)\(.*(?:\n(?:[ \t)].*)?$)*)", re.MULTILINE)
_TASK = re.compile(r"^@(?:\w+\.)*task\b.*\n" + _FUNCTION.pattern, re.MULTILINE)
_FLOW = re.compile(r"@(?:\w+\.)*flow\b.*\n\Z")
_PATH = re.compile(r"(?=.*\w)[\w./ =-]{1,200}")
_QUOTED_PATH = re.compile(r"""(?:["']|:///)([\w./=-]+(?=["'])|[\w./=-]+/(?=[\w=.-]*[{$]))""")
_MOST_ENTRIES = 200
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


def note_files_left(tree: TaskTree, receipts: Receipts, node: AttemptNode) -> None:
    """If an ended subtask's code writes without receipts, notes a new file in each place that it names."""
    if not node.parent or node.task.kind == Kind.FLOW or not node.task.started:
        return
    code = _source_around(receipts, node.lineage())
    if (names := _named_paths(code)) is None:
        return
    passed = (value for value in node.params.values() if isinstance(value, str))
    found = {_new_file(node.folder / name, node.task.started) for name in {*names, *passed} if _PATH.fullmatch(name)}
    left = tuple(sorted(receipts.locations.relative(path) for path in found - node.opened if path))
    node.task = replace(node.task, evidence=replace(node.task.evidence, left=left))
    tree.files_left |= {path: tree.files_left.get(path, True) for path in left}


@lru_cache(maxsize=64)
def _named_paths(code: str) -> list[str] | None:
    """The quoted texts that may be paths, up to their first variable. None if the code writes only with receipts."""
    return _QUOTED_PATH.findall(code) if _WRITES_FILES.search(code) or _WRITES_TABLE.search(code) else None


def _new_file(path: Path, since: float) -> str:
    """The file, or the folder's newest entry, if it was changed after that time. Else ""."""
    with suppress(OSError):
        entries = islice(path.glob("[!._]*"), _MOST_ENTRIES) if path.is_dir() else [path]
        changed, newest = max(((each.stat().st_mtime, each) for each in entries), default=(0, path))
        return os.path.abspath(newest) if changed >= since - 0.02 else ""  # noqa: PTH100
    return ""


def check_not_cleared(tree: TaskTree, receipts: Receipts, node: AttemptNode) -> None:
    """Raises ResumeRefused if the work of this task or its subtasks may have been cleared since they finished."""
    lineage, body = node.lineage(), node.task.name if node.task.kind == Kind.LOOP else ""
    clearings = [
        (caller.task.name, clearing)
        for below, caller in pairwise(lineage)
        if source_of(caller.task) and tree.restarted(caller.task.id, since=0)
        for clearing in _clearings_by(
            receipts, caller.task, whole=isinstance(below.task, StepTask) and below.task.follows, body=body
        )
    ]
    for task in tree.tasks.subtree(node.task.id, stale=True) if clearings or tree.files_left else ():
        if not (isinstance(task, StepTask) and task.status.ok):
            continue
        if task.evidence.reopened == "redo" or tree.resume.keeps(task):
            continue
        for path in task.evidence.left:
            was_gone = (task.ended or 0) < tree.began and not tree.files_left.get(path, True)
            if was_gone or not Path(receipts.locations.absolute(path)).exists():
                raise ResumeRefused(subtask_question(task, f"{path}, which it may have written, is gone"))
        code = _own_code(receipts, task, lineage) if clearings else ""
        for caller, clearing in clearings:
            if clearing.writes.search(code) and clearing.name.lower() in f"{code} {task.params}".lower():
                doubt = f"{caller} has run `{clearing.words}` again, which may have cleared what it wrote"
                raise ResumeRefused(subtask_question(task, doubt))


def _path_of(receipts: Receipts, task: Task) -> Path:
    return Path(receipts.locations.absolute(source_of(task)))


def _source_around(receipts: Receipts, lineage: list[AttemptNode]) -> str:
    """The text of a task's notebook, or of the file that calls its function."""
    return next((_text(_path_of(receipts, each.task)) for each in lineage if source_of(each.task)), "")


def _own_code(receipts: Receipts, task: StepTask, lineage: list[AttemptNode]) -> str:
    """A notebook's text, or a function's definition in the file that calls it."""
    if task.kind == Kind.NOTEBOOK:
        return _text(_path_of(receipts, task))
    functions = _FUNCTION.findall(_source_around(receipts, lineage))
    return "".join(code for code, name in functions if re.fullmatch(rf"{name}(__\d+)?(\[.*)?", task.name))


def _text(source: Path) -> str:
    with suppress(NbflowError, OSError):
        return _COMMENT.sub("", read_source(source).text)
    return ""


def _clearings_by(receipts: Receipts, caller: Task, *, whole: bool, body: str) -> list[_Clearing]:
    """A file's own clearing statements, and those of the functions that it calls from modules beside it."""
    source, is_flow = _path_of(receipts, caller), caller.kind == Kind.FLOW
    text = _TASK.sub("", _text(source))  # a skipped task doesn't run its statements
    if is_flow:  # nor those of the functions that it calls
        text = _FUNCTION.sub(lambda found: found[0] if _FLOW.search(found.string[: found.start()]) else "", text)
    found = list(_clearings(text, whole=whole or is_flow, body=body))
    for name in _IMPORT.findall(text):
        with suppress(OSError):
            module = (source.parent / f"{name.replace('.', '/')}.py").read_text(errors="replace")
            for function, called in _FUNCTION.findall(_COMMENT.sub("", module)):
                found += _statements(function) if called != body and f"{called}(" in text else ()
    return found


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
