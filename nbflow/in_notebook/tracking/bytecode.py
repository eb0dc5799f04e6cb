"""Reads from compiled code which names a function uses, and which `for` statements surround a call."""

import dis
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from nbflow.in_notebook.tracking.libraries import is_users_file

_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")


class Usage(NamedTuple):
    """What a function's code refers to, that of the functions inside it included."""

    globals: set[tuple[str, ...]]  # each with the attributes that follow it, like ("os", "path", "join")
    free: set[tuple[str, ...]]  # likewise, of enclosing functions
    assigned: set[str]  # the outer names that it binds
    imports: set[str]
    names: set[str]  # of all variables, attributes and keywords
    texts: set[str]  # its text constants
    content: list[Any]  # its bytecode, names and constants, without its position in a file


@lru_cache(maxsize=1024)
def usage(code: CodeType) -> Usage:
    found = Usage(
        set(), set(), set(), imports=set(), names=set(code.co_names), texts=set(), content=[code.co_code, code.co_names]
    )
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in _GLOBAL:
            found.globals.add(_chain(steps, index))
        elif step.opname in ("LOAD_DEREF", "STORE_DEREF"):
            found.free.add(_chain(steps, index))
        elif step.opname == "IMPORT_NAME":
            level = steps[index - 2].argval
            found.imports.add("." * level + step.argval if isinstance(level, int) else step.argval)
        if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_DEREF"):
            found.assigned.add(step.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = usage(constant)
            for ours, theirs in zip(found[:-1], inner[:-1], strict=True):
                ours.update(theirs)  # type: ignore[attr-defined]
            constant = inner.content
        elif isinstance(constant, str):
            found.texts.add(constant)
        elif isinstance(constant, tuple):  # the names of a call's keywords, among others
            found.names.update(member for member in constant if isinstance(member, str))
        found.content.append(ascii(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant))
    return found


def _chain(steps: list[dis.Instruction], start: int) -> tuple[str, ...]:
    end = start + 1
    while end < len(steps) and steps[end].opname in _ATTRIBUTE and not steps[end].is_jump_target:
        end += 1
    return tuple(step.argval for step in steps[start:end])


def users_frames(frame: FrameType | None) -> list[FrameType]:
    """The nearest unbroken series of the user's frames, innermost first."""
    while frame and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    frames = []
    while frame and is_users_file(frame.f_code.co_filename):
        frames.append(frame)
        frame = frame.f_back
    return frames


def for_variables(frame: FrameType | None) -> dict[str, Any]:
    """The variables of the user's `for` statements that the calling code is inside."""
    found: dict[str, Any] = {}
    for caller in users_frames(frame):
        for name in _for_targets(caller.f_code, caller.f_lasti):
            if name in caller.f_locals:
                found.setdefault(name, caller.f_locals[name])
    return found


@lru_cache(maxsize=1024)
def _for_targets(code: CodeType, offset: int) -> list[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names: list[str] = []
    for index, step in enumerate(steps):
        if step.opname == "FOR_ITER" and step.offset < offset < step.argval:
            for target in steps[index + 1 :]:
                if not target.opname.startswith(("UNPACK_", "STORE_")):
                    break
                if target.opname.startswith("STORE_"):
                    names += target.argval if isinstance(target.argval, tuple) else [target.argval]
    return names
