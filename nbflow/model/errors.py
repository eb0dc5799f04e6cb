"""The errors that users see. Each says what happened, where, and what to do."""

import re
import sys
from collections.abc import Iterable
from typing import Any

_PLUMBING = (
    __file__.removesuffix("model/errors.py"),
    "IPython/core/",
    "concurrent/futures/",
    "/contextlib.py",
)


class NbflowError(Exception):
    """A mistake that the user can mend. Shown as its message, with no traceback through nbflow."""

    def _render_traceback_(self) -> list[str]:
        return user_traceback(self).splitlines()


class TaskFailed(NbflowError):
    """A subtask, loop, flow or run ended as failed. From `nbflow.run`, `tree` is the run's, unless it was refused."""

    tree: dict[str, Any] | None = None


class ExpectationFailed(NbflowError):
    """The rows of a save failed its `expect=`. It is not retried, since the same rows would fail again."""


class AlreadyNotified(NbflowError):
    """A run was refused after it had begun, and its channels have been told of its failure."""


class DiskError(NbflowError):
    """The store can't be written, usually because the disk is full. What was committed before is whole."""


class Outage(NbflowError):
    """A service is wholly down. A loop stops at it, since its other items would fail in the same way."""


class ResumeRefused(NbflowError):
    """A loop can't go on until the user has decided something. The loops around it stop too."""


class WriteConflict(NbflowError):
    """Another machine is rewriting the file that a save has read, or has done so since. The save starts over."""


class WorkerLost(NbflowError):
    """The worker or pod went away under a task. Another attempt elsewhere does not count as a retry."""


def closest(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest known name if any is near."""
    import difflib

    return "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, list(known), n=1))


def suggestion(name: str, known: Iterable[str]) -> str:
    """The nearest known name, or else a list of them."""
    names = list(known)
    return closest(name, names) or (f" It has: {', '.join(names[:20])}." if names else "")


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, NbflowError) else f"{type(error).__name__}: {error}".removesuffix(": ")


def last_line(printed: str) -> str:
    """The last line that a process printed, which usually says why it ended."""
    return printed.strip().rpartition("\n")[2]


def user_traceback(error: BaseException) -> str:
    """Python's own traceback, without nbflow's frames and with notebook cells named as Jupyter names them."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [frame for frame in link.stack if not any(part in frame.filename for part in _PLUMBING)]
        for frame in link.stack:
            if shell and (name := shell.compile.format_code_name(frame.filename)):
                frame.filename = " ".join(name)
        link = link.__cause__ or link.__context__
    return re.sub(r"(?m)^nbflow\.[a-z_.]+\.(?=[A-Z])", "", "".join(report.format())).rstrip()
