"""For a task with `inputs=`, tells the driver of the files, modules and servers that its code uses."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from nbflow.in_notebook.connection import DriverConnection, ProjectCopy
from nbflow.in_notebook.tracking import effects, libraries
from nbflow.in_notebook.tracking.effects import AuditHandlers, OpenedFor
from nbflow.model import locations
from nbflow.model.dependencies import Dependency, DependencyKind
from nbflow.model.errors import NbflowError
from nbflow.model.protocol import ADDRESS_VARIABLE, DependsOn
from nbflow.model.receipts import Mode

_STARTING_PROGRAMS = frozenset(
    {"IPython", "ipykernel", "pexpect", "ptyprocess", "nbflow.in_notebook.process.task_hooks", *sys.stdlib_module_names}
)
"""The modules that may stand between the user's code and a program that it starts."""


class DependencyReporter:
    def __init__(self, driver: Callable[[], DriverConnection], task_effects: effects.Effects) -> None:
        from nbflow.in_notebook.tracking.native_code import NativeCodeObserver  # only for tasks with `inputs=`

        self._driver = driver
        self._task_effects = task_effects
        self._reported: set[tuple[Dependency, bool]] = set()
        self._read: set[str] = set()
        self._created: set[str] = set()
        driver()  # by connecting, a process shows that it reports
        self._native_code = NativeCodeObserver(self._read_natively, self._wrote_natively)

    def report(self, dependency: Dependency, *, rewritten: bool = False) -> None:
        """Waits for the driver's fingerprint, so that it is of what the task goes on to read."""
        if (dependency, rewritten) not in self._reported:
            self._reported.add((dependency, rewritten))
            with effects.ignored(), suppress(NbflowError):
                self._driver().ask(DependsOn(self._driver().task_context.task, dependency, rewritten))

    def audit_handlers(self) -> AuditHandlers:
        return {
            "open": self._opened,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "exec": self._executed,
            "http.client.send": self._sent,
            "socket.connect": self._connected,
            "import": self._native_code.loaded,
            "subprocess.Popen": self._started_program,
            "os.system": self._started_program,
            "os.forkpty": self._started_program,  # a notebook's `!command`
        }

    def _opened(self, file: Any, _: Any, flags: int) -> None:
        path = effects.users_path(file)
        if not path or path in self._created or not effects.called_by_user():
            return
        access = OpenedFor.of(flags)
        if access == OpenedFor.READ:
            self._read.add(path)
            self._report_path(DependencyKind.FILE, path)
        elif path in self._read or access == OpenedFor.UPDATE:
            self._report_path(DependencyKind.FILE, path, rewritten=True)
        elif access != OpenedFor.APPEND:
            self._created.add(path)

    def _listed(self, folder: Any) -> None:
        if (path := effects.users_path(folder)) and effects.called_by_user():
            self._report_path(DependencyKind.FOLDER, path)

    def _executed(self, code: Any) -> None:
        file = getattr(code, "co_filename", "")
        if libraries.is_users_file(file) and os.path.isfile(file):  # noqa: PTH113
            self._report_path(DependencyKind.MODULE, os.path.abspath(file))  # noqa: PTH100

    def _sent(self, connection: Any, _: Any) -> None:
        self.report(Dependency(DependencyKind.UNCHECKABLE, f"it sends requests to {connection.host}"))

    def _connected(self, _: Any, address: Any) -> None:
        if libraries.called_from(libraries.DATA_CLIENTS):
            self.report(Dependency(DependencyKind.UNSEEN_READS, "it connects to Spark or a database"))
        elif address != os.environ.get(ADDRESS_VARIABLE):
            host = address[0] if isinstance(address, tuple) else "a local server"
            self.report(Dependency(DependencyKind.UNCHECKABLE, f"it sends requests to {host}"))

    def _read_natively(self, dependency: Dependency) -> None:
        if dependency.name not in self._created:
            is_clause = dependency.kind in (DependencyKind.UNCHECKABLE, DependencyKind.UNSEEN_READS)
            self.report(dependency if is_clause else on_driver(dependency))

    def _wrote_natively(self, path: str) -> None:
        self._created.add(path)
        (effects.current.get(None) or self._task_effects).note_write(path, Mode.WRITE)

    def _started_program(self, *_: Any) -> None:
        """A library's own program, such as one that lists fonts, counts as part of that library."""
        frame: FrameType | None = sys._getframe(2)
        while frame and libraries.listed(frame.f_globals.get("__name__", ""), _STARTING_PROGRAMS):
            frame = frame.f_back
        if not frame or libraries.is_users_file(frame.f_code.co_filename):  # `%%bash` starts it from a thread
            self.report(Dependency(DependencyKind.UNCHECKABLE, "it starts a program, whose reads can't be seen"))

    def _report_path(self, kind: DependencyKind, path: str, *, rewritten: bool = False) -> None:
        self.report(on_driver(Dependency(kind, path)), rewritten=rewritten)


def on_driver(dependency: Dependency) -> Dependency:
    """The dependency on a path or URL, as the driver's machine names it."""
    if not (local := locations.on_disk(dependency.name)):
        return dependency
    copy = ProjectCopy.find()
    path = copy.path(local.path) if copy else local.path
    if path is None:
        return Dependency(DependencyKind.UNCHECKABLE, f"it reads {local.path} on another machine")
    if not path.isprintable():  # JSON can't hold a name that isn't UTF-8
        return Dependency(DependencyKind.UNCHECKABLE, f"it reads {path!a}, whose name is not plain text")
    return Dependency(dependency.kind, local.moved_to(path), dependency.table)
