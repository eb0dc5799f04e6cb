"""Finds the user's own line, for errors to point at."""

import os
import sys
from dis import opname
from types import FrameType

import nbflow
from nbflow.in_notebook.jupyter import shell

_OURS = nbflow.__path__[0] + os.sep
_STANDARD = os.__file__.removesuffix("os.py")


def label(filename: str, line: int | None) -> str:
    cell = shell() and shell().compile.format_code_name(filename)
    return f"{' '.join(cell) if cell else os.path.basename(filename)}, line {line}"  # noqa: PTH119


def here() -> str:
    frame = _caller()
    return label(frame.f_code.co_filename, frame.f_lineno)


def is_discarded() -> bool:
    """Whether the user's code drops the value of the call that it is making."""
    frame = _caller()
    return (
        next(name for code in frame.f_code.co_code[frame.f_lasti + 2 :: 2] if (name := opname[code]) != "CACHE")
        == "POP_TOP"
    )


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return frame


def raised_at(error: BaseException) -> str:
    """The innermost line of the user's in its traceback."""
    found, step = "", error.__traceback__
    while step:
        filename = step.tb_frame.f_code.co_filename
        if not filename.startswith((_OURS, _STANDARD, "<frozen")) and f"-packages{os.sep}" not in filename:
            found = label(filename, step.tb_lineno)
        step = step.tb_next
    return found
