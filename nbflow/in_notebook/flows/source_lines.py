"""Finds the user's own line, for errors to point at."""

import os
import sys
from dis import opname
from traceback import walk_tb
from types import FrameType

import nbflow
from nbflow.in_notebook.jupyter import shell
from nbflow.in_notebook.tracking.libraries import is_users_file

_OURS = nbflow.__path__[0] + os.sep


def label(filename: str, line: int | None) -> str:
    cell = shell() and shell().compile.format_code_name(filename)
    return f"{' '.join(cell) if cell else os.path.basename(filename)}, line {line}"  # noqa: PTH119


def here() -> str:
    frame = _caller()
    return label(frame.f_code.co_filename, frame.f_lineno)


def is_discarded() -> bool:
    """Whether the user's code drops the value of the call that it is making."""
    frame = _caller()
    following = (opname[code] for code in frame.f_code.co_code[frame.f_lasti + 2 :: 2])
    return next(name for name in following if name != "CACHE") == "POP_TOP"


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return frame


def raised_at(error: BaseException) -> str:
    """The last of the user's lines in the error's traceback, or ""."""
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    return next((label(filename, line) for filename, line in reversed(lines) if is_users_file(filename)), "")
