"""The state of this process's task, and all that differs between running under a driver and running by hand."""

import os
import socket
import sys
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from nbflow.in_notebook import scope
from nbflow.in_notebook.connection import DriverConnection
from nbflow.in_notebook.jupyter import Panel, in_kernel, shell
from nbflow.in_notebook.process.environment import set_baseline
from nbflow.in_notebook.tracking import effects
from nbflow.in_notebook.tracking.dependencies import DependencyReporter
from nbflow.model import date_tokens, protocol
from nbflow.model.dependencies import Dependency, DependencyKind
from nbflow.model.settings import Settings
from nbflow.model.tasks import Status, Values
from nbflow.model.values import decode
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.project.rate_budgets import Budgets

if TYPE_CHECKING:
    from nbflow.in_notebook.open_notebook import OpenNotebook


@dataclass
class SeenSecrets:
    """The credentials that this process has handled."""

    named: dict[str, str] = field(default_factory=dict)  # value -> name, from calls of `secret`
    concealed: set[str] = field(default_factory=set)
    unsent: list[tuple[str, str]] = field(default_factory=list)  # name and value, until there is a driver to tell


class Runtime(ABC):
    """Owns the task's connection, outputs, secrets and effects.

    Both subclasses have the same public methods. `runtime` returns their union, so mypy checks each call against both.
    """

    is_interactive: ClassVar[bool]

    def __init__(self, secrets: SeenSecrets) -> None:
        self.secrets = secrets
        self.outputs: Values = {}
        self.effects: effects.TaskEffects | None = None  # what the task has done outside any item, if that is observed
        self._observing = False
        self._dependencies: DependencyReporter | None = None
        self.forget_connection()

    def forget_connection(self) -> None:
        self._connection: DriverConnection | None = None
        self._connecting = threading.Lock()

    def connection(self) -> DriverConnection:
        if connection := self._connection:
            return connection
        with self._connecting:
            self._connection = self._connection or self._connect()
            return self._connection

    def task_id(self) -> str:
        """The id to name in a request: the running item's, else the task's."""
        for _ in range(len(self.secrets.unsent)):
            self._register_secret(*self.secrets.unsent.pop())
        item = scope.item.get()
        if item is None:
            return self._own_id()
        if item.announce:
            item.announce()
            item.announce = None
        return item.id

    def conceal(self, name: str, value: str) -> None:
        """Masks a credential in all that the run writes from now on."""
        if value and value not in self.secrets.concealed:
            self._register_secret_soon(name, value)
            self.secrets.concealed.add(value)

    def observe_task(self) -> None:
        """Starts to note the task's own files and requests. Call before its code runs."""
        self.effects = effects.TaskEffects(self.connection)
        if protocol.REPORT_VARIABLE in os.environ:
            self._dependencies = DependencyReporter(self.connection, self.effects)
        self.observe_items()

    def depends_on(self, kind: DependencyKind, name: str, **details: Any) -> None:
        """Notes what the task has read, for `inputs=`."""
        if self._dependencies:
            self._dependencies.report(Dependency(kind, name, **details))

    def logical_date(self) -> datetime:
        self.depends_on(DependencyKind.CONTEXT, "logical_date")
        return self._moment()

    def fill_dates(self, text: str) -> str:
        """Fills in date tokens. The task then depends only on as much of the logical date as they show."""
        for token in date_tokens.tokens(text):
            self.depends_on(DependencyKind.DATE, token)
        return date_tokens.expand(text, self._moment())

    def observe_items(self) -> None:
        """An audit hook can't be removed, so a process gets one at most."""
        if not self._observing:
            self._observing = True
            reporting = self._dependencies.audit_handlers() if self._dependencies else {}
            effects.add_audit_hook(lambda: self.effects, also=reporting)

    def note_fetch(self) -> None:
        """Notes that an `Api` has sent a request from this process."""
        self.depends_on(DependencyKind.UNCHECKABLE, "it calls an Api")
        if self.effects:
            self.effects.fetched = True

    def _own_id(self) -> str:
        return self.connection().task_context.task

    def _register_secret(self, name: str, value: str) -> None:
        connection = self.connection()
        connection.ask(protocol.RegisterSecret(connection.task_context.task, name, value))

    def _register_secret_soon(self, name: str, value: str) -> None:
        self._register_secret(name, value)

    @abstractmethod
    def _connect(self) -> DriverConnection: ...

    @abstractmethod
    def _moment(self) -> datetime: ...


class DriverRuntime(Runtime):
    """A task that a driver started. The driver has its run, parameters and settings."""

    is_interactive = False
    is_script = False
    has_ledger = True

    def _connect(self) -> DriverConnection:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(os.environ[protocol.ADDRESS_VARIABLE])
        return DriverConnection(connection, os.environ[protocol.TASK_VARIABLE])

    @property
    def _context(self) -> protocol.TaskContext:
        return self.connection().task_context

    def settings(self) -> Settings:
        return self._context.settings

    def _moment(self) -> datetime:
        return self._context.run.moment

    def data_interval(self) -> tuple[datetime, datetime]:
        self.depends_on(DependencyKind.CONTEXT, "data_interval")
        (start, end), zone = self._context.run.interval, self._moment().tzinfo
        return start.astimezone(zone), end.astimezone(zone)

    def params(self) -> dict[str, Any]:
        self.depends_on(DependencyKind.CONTEXT, "params")
        params: dict[str, Any] = decode(self._context.params)
        return params

    def started_by_hand(self) -> bool:
        self.depends_on(DependencyKind.CONTEXT, "by_hand")
        return self._context.run.by_hand

    def is_recording(self) -> bool:
        return self._context.run.record is not None

    def is_replaying(self) -> bool:
        return self._context.run.replay is not None

    def secret_names(self) -> dict[str, str]:
        return self._context.secret_names | self.secrets.named

    def read_secret(self, name: str) -> str:
        request = protocol.RegisterSecret(self._context.task, name, os.environ.get(name), by_name=True)
        return str(self.connection().ask(request))

    def expand_default(self, value: Any) -> Any:
        return value  # the driver has filled in its date tokens

    def locate(self, path: str) -> str:
        return path  # the driver knows the task's folder

    def cell_panel(self) -> Panel | None:
        return None

    def report_outputs(self, outputs: Values) -> None:
        self.connection().tell(protocol.SetOutputs(self._context.task, outputs))

    def show_notification(self, text: str) -> None:
        """The driver shows it."""

    def report_exit(self, status: Status, note: str) -> None:
        self.connection().tell(protocol.ExitEarly(self.task_id(), status, note))

    def reserve_request(self, host: str, rate: float | None) -> float:
        """The task may be on another machine, so its driver opens the budget's file."""
        return float(self.connection().ask(protocol.ReserveRequest(self._context.task, host, rate)))

    def pause_host(self, host: str, seconds: float) -> None:
        self.connection().ask(protocol.PauseHost(self._context.task, host, seconds))


class InteractiveRuntime(Runtime):
    """Jupyter, papermill or a plain script. The first request starts a private driver, which ends with the process."""

    is_interactive = True

    def __init__(self, secrets: SeenSecrets) -> None:
        super().__init__(secrets)
        self._panel: tuple[int, Panel] | None = None
        self._own_budgets = Budgets()  # for use outside any project
        self._started_with: object = None  # what the driver read when it started
        self._told_secrets: list[tuple[str, str]] = []

    @cached_property
    def notebook(self) -> "OpenNotebook":
        from nbflow.in_notebook.open_notebook import OpenNotebook

        return OpenNotebook()

    def forget_connection(self) -> None:
        super().forget_connection()
        self._cell: int | None = None  # the last one that the driver was told of
        self._changing_cell = threading.Lock()

    def connection(self) -> DriverConnection:
        if not scope.item.get():
            with self._changing_cell:
                if (cell := shell() and shell().execution_count) != self._cell:
                    self._begin_cell()
                    self._cell = cell
        return super().connection()

    def task_id(self) -> str:
        self.connection()  # first, since a new driver must be told the secrets again
        return super().task_id()

    def _begin_cell(self) -> None:
        """A driver keeps the settings and name that it started with, so new ones get a new driver and a new run."""
        old = self._connection
        if old and self._configuration() != self._started_with and not old.ask(protocol.IsBusy("")):
            old.close()
            self._connection = None
            self.secrets.unsent += self._told_secrets
            self._told_secrets = []
        self.notebook.remark_if_gone()
        super().connection().tell(protocol.NewCell(""))

    def _configuration(self) -> object:
        """Raises NbflowError for a mistake in the settings, which the driver would have no way to show."""
        project = Project.find()
        variables = project.folder / ".env"
        return self.notebook.path(), project, project.settings(), variables.is_file() and variables.stat().st_mtime_ns

    def _register_secret(self, name: str, value: str) -> None:
        super()._register_secret(name, value)
        self._told_secrets.append((name, value))

    def _connect(self) -> DriverConnection:
        import subprocess

        self._started_with, notebook = self._configuration(), self.notebook.path()
        set_baseline()
        dated_as = [self.notebook.run.id] if self.notebook.run else []
        ours, theirs = socket.socketpair()
        with theirs:
            subprocess.Popen(
                [sys.executable, "-P", "-m", "nbflow.driver.interactive", str(theirs.fileno()), notebook, *dated_as],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Jupyter's stop button signals the kernel's whole group
            )
        return DriverConnection(ours, "")

    def _register_secret_soon(self, name: str, value: str) -> None:
        """A secret alone is no reason to start a driver."""
        if scope.item.get():
            self._register_secret(name, value)
        else:
            self.secrets.unsent.append((name, value))

    @property
    def is_script(self) -> bool:
        return not in_kernel()

    @property
    def has_ledger(self) -> bool:
        """A script outside any project has none."""
        if self._connection is not None or in_kernel():
            return True
        project = Project.find()
        return project.has_runs or (project.folder / SETTINGS_FILE).is_file()

    def settings(self) -> Settings:
        return Project.find().settings()

    def _moment(self) -> datetime:
        """The present, so that a kernel left open overnight moves on. An output notebook keeps its run's date."""
        return run.moment if (run := self.notebook.run) else datetime.now().astimezone()

    def data_interval(self) -> tuple[datetime, datetime]:
        moment, run = self._moment(), self.notebook.run
        return run.interval[0].astimezone(moment.tzinfo) if run else moment - timedelta(days=1), moment

    def params(self) -> dict[str, Any]:
        return {}

    def started_by_hand(self) -> bool:
        return True

    def is_recording(self) -> bool:
        return False

    def is_replaying(self) -> bool:
        return False

    def secret_names(self) -> dict[str, str]:
        return dict(self.secrets.named)

    def read_secret(self, name: str) -> str:
        value = Project.find().secret(name)
        self.conceal(name, value)
        return value

    def expand_default(self, value: Any) -> Any:
        """Fills in the date tokens that the value has from a parameter's default."""
        return self.notebook.fill_tokens(value)

    def locate(self, path: str) -> str:
        """Resolves a subtask's path against the script's folder, or else the kernel's working directory."""
        main = scope.variables()
        script = not shell() and not main.get("__spec__") and main.get("__file__", "").endswith(".py")
        return str(Path(main["__file__"]).parent.absolute() / path if script else Path(path).absolute())

    def cell_panel(self) -> Panel | None:
        """The panel that the running cell's subtasks share. Those of a loop's item show nothing."""
        if scope.item.get():
            return None
        if not shell():
            return Panel()
        if not self._panel or self._panel[0] != shell().execution_count:
            self._panel = shell().execution_count, Panel()
        return self._panel[1]

    def report_outputs(self, outputs: Values) -> None:
        """A script's outputs go no further than `self.outputs`."""

    def show_notification(self, text: str) -> None:
        print(text)

    def report_exit(self, status: Status, note: str) -> None:
        """The exception alone ends the cell or the script."""

    def reserve_request(self, host: str, rate: float | None) -> float:
        with effects.ignored():
            return self._budgets().reserve(host, rate)

    def pause_host(self, host: str, seconds: float) -> None:
        with effects.ignored():
            self._budgets().pause(host, seconds)

    def _budgets(self) -> Budgets:
        """A script that only uses an `Api` does not turn its folder into a project."""
        project = Project.find()
        folder = project.runs if project.runs.is_dir() else project.folder
        if (folder == project.runs or (folder / SETTINGS_FILE).is_file()) and os.access(folder, os.W_OK):
            return Budgets(project.runs)
        return self._own_budgets


_secrets = SeenSecrets()  # shared, since a library that a fork server imports may handle one for the tasks to come
_under_driver, _interactive = DriverRuntime(_secrets), InteractiveRuntime(_secrets)


@cache
def runtime() -> DriverRuntime | InteractiveRuntime:
    """This process's runtime. It is chosen at first use, because a fork server imports this before it has a task."""
    return _under_driver if protocol.ADDRESS_VARIABLE in os.environ else _interactive


def driver() -> DriverConnection:
    """The connection to this process's driver."""
    return runtime().connection()


def _after_fork() -> None:
    """A child must not use its parent's socket, and a fork server's child is about to get a task's environment."""
    runtime.cache_clear()
    _under_driver.forget_connection()
    _interactive.forget_connection()


os.register_at_fork(after_in_child=_after_fork)
