"""The notebook that someone runs by hand: where it is, and what a driver would have done for its parameters."""

import os
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from nbflow.in_notebook import scope
from nbflow.in_notebook.jupyter import in_kernel
from nbflow.model import date_tokens
from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets, is_secret_name
from nbflow.model.tasks import Run, notebook_of
from nbflow.model.values import Unstorable, brief, decode, encode
from nbflow.project.folder import PROFILE_VARIABLE, RUNS_FOLDER, SETTINGS_FILE, Project
from nbflow.sources.notebooks import Notebook, read_notebook
from nbflow.sources.parameters import Origin, Parameter, bind


class OpenNotebook:
    def __init__(self) -> None:
        self.run: Run | None = None  # the one that wrote it, if it is an output notebook
        self._cell_ids: set[str] = set()  # of the cells that this kernel has run
        self._renamed: Path | None = None
        self._saved: tuple[tuple[Path, int], Notebook] | None = None  # with the path and time that it was read at
        self._filled: dict[str, object] = {}  # the values that `prepare_parameters` has set
        self._remarks: set[str] = set()

    def watch(self, shell: Any) -> None:
        """Call when a kernel imports nbflow. The parameters cell may run before that, or at any time after."""
        shell.events.register("pre_run_cell", lambda info: self._note_cell(info.cell_id))
        shell.events.register("post_run_cell", lambda _: self.prepare_parameters())
        self._note_cell(shell.get_parent().get("metadata", {}).get("cellId"))
        self._leave_runs_folder()
        self.prepare_parameters()

    def path(self) -> Path:
        """Editors say which notebook a kernel serves; papermill and plain scripts don't."""
        variables = scope.variables()
        session = variables.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME")
        if not (session and Path(session).is_absolute() and Path(session).parent.is_dir()):
            return Path.cwd() / Path(session or variables.get("__file__") or "by hand").name
        path = self._renamed or Path(session)
        if path.suffix == ".ipynb" and not path.exists():
            self._renamed = self._find_renamed(path.parent) or self._renamed
        return self._renamed or path

    def remark_if_gone(self) -> None:
        if (path := self.path()).suffix == ".ipynb" and not path.exists():
            self._remark(
                f"This kernel was started for {path.name}, which is no longer there, so its runs go by that name."
                " If you have renamed or moved the notebook, save it and restart the kernel."
            )

    def prepare_parameters(self) -> None:
        """Fills in the defaults' date tokens, and says where `[params]` would give a run another value."""
        try:
            shared = Project.find().settings().params
        except (NbflowError, OSError):  # the first call that needs the settings reports it
            shared = {}
        variables = scope.variables()
        with_tokens, overridden = self._token_variables(), shared.keys() & variables.keys()
        if not (with_tokens or overridden):
            return
        notebook = self._read()
        declared = notebook.parameters or {} if notebook else {}
        for name in with_tokens.keys() & declared.keys():
            self._fill_default(declared[name], variables)
        for name in sorted(overridden & declared.keys() if notebook else overridden):
            self._compare(declared.get(name, Parameter(name)), shared[name], variables[name])

    def fill_tokens(self, value: Any) -> Any:
        """Returns the value with the date tokens filled in that it has from a parameter's default.

        This is for a parameters cell that `prepare_parameters` can't read: the notebook is unknown, or not yet saved.
        """
        variables = self._token_variables()
        notebook = self._read() if variables and in_kernel() else None
        defaults = {
            text
            for name, variable in variables.items()
            for text in _texts_with_tokens(variable)
            if not notebook or name in (notebook.parameters or {}) or text not in notebook.text
        }
        return _replaced(value, sorted(defaults, key=len, reverse=True), _now()) if defaults else value

    def _token_variables(self) -> dict[str, object]:
        return {
            name: value
            for name, value in list(scope.variables().items())
            if not name.startswith("_") and name not in ("In", "Out") and _texts_with_tokens(value)
            if value is not self._filled.get(name)
        }

    def _fill_default(self, parameter: Parameter, variables: dict[str, Any]) -> None:
        name = parameter.name
        try:
            default = encode(variables[name])
            value = _bound(parameter, default, Origin.DEFAULT)
        except (NbflowError, Unstorable) as error:
            self._remark(str(error))
            return
        if value != default:
            variables[name] = self._filled[name] = decode(value)
            print(f"{name} = {brief(value)}  (from {brief(default)})")

    def _compare(self, parameter: Parameter, setting: object, variable: object) -> None:
        name = parameter.name
        with suppress(NbflowError, Unstorable):
            theirs, ours = _bound(parameter, encode(setting), Origin.PROJECT), encode(variable)
            if theirs == ours:
                return
            secrets = Secrets()
            secrets.find(name, [theirs, ours], parameter.secret or is_secret_name(name))
            hidden = parameter.secret or secrets.value([theirs, ours]) != [theirs, ours]
            written = Project.find().settings_table()["params"][name]  # a ${VARIABLE} may hold a secret
            sets, has = ("another value", "its own") if hidden else (brief(encode(written)), brief(ours))
            self._remark(
                f"[params] in {SETTINGS_FILE} gives {name} {sets} in `nbflow run` and in subtasks."
                f" This notebook, run by hand, keeps {has}.",
                topic=f"{name} = {setting!r}",
            )

    def _read(self) -> Notebook | None:
        """The notebook as it was last saved, if it is known and its parameters can be read."""
        with suppress(NbflowError, OSError):
            path = self.path()
            stamp = path, path.stat().st_mtime_ns
            if not self._saved or self._saved[0] != stamp:
                self._saved = stamp, read_notebook(path)
            _ = self._saved[1].parameters
            return self._saved[1]
        return None

    def _note_cell(self, id: str | None) -> None:
        if id:
            self._cell_ids.add(id)

    def _find_renamed(self, folder: Path) -> Path | None:
        """Jupyter doesn't tell a kernel of a rename, but it sends the id of each cell that it runs."""
        found = []
        for path in folder.glob("*.ipynb") if self._cell_ids else ():
            with suppress(NbflowError):
                if any(cell["id"] in self._cell_ids for cell in read_notebook(path).document["cells"]):
                    found.append(path)
        return found[0] if len(found) == 1 else None

    def _leave_runs_folder(self) -> None:
        """Jupyter starts an output notebook's kernel in the run's folder, where its relative paths mean nothing."""
        here = Path.cwd()
        runs = next((folder for folder in here.parents[:3] if folder.name == RUNS_FOLDER), None)
        if not runs:
            return
        project = Project(runs.parent, "" if here.parent == runs else here.parent.name)
        if found := _run_and_folder(project, here.name, self.path().name):
            self.run, folder = found
            os.environ[PROFILE_VARIABLE] = project.profile
            os.chdir(folder)
            self._remark(
                f"This is an output notebook. It now works in {folder}, as it did in its run, and saves there."
                f" Its logical date is that run's, {self.run.moment:%Y-%m-%d %H:%M}."
            )
        else:
            self._remark(f"This is an output notebook, so relative paths lead into {here}. Run its source instead.")

    def _remark(self, text: str, topic: str = "") -> None:
        """Prints the text, once for each topic."""
        if (topic or text) not in self._remarks:
            self._remarks.add(topic or text)
            print(text, file=sys.stderr)


def _run_and_folder(project: Project, id: str, output_notebook: str) -> tuple[Run, Path] | None:
    """The run, and the folder in which the task of that output notebook worked, or else all its tasks did."""
    from nbflow.store import Store

    with suppress(NbflowError), Store(project) as store:
        run, tasks = store.runs.find(id), [task for task in store.tasks.steps(id) if task.source]
        stem = output_notebook.partition(".")[0]  # without the attempt
        named = [task for task in tasks if str(notebook_of(task)).partition(".")[0] == stem]
        folders = {(project.folder / (run.cwd or Path(task.source).parent)).resolve() for task in named or tasks}
        if len(folders) == 1 and (folder := folders.pop()).is_dir():
            return run, folder
    return None


def _now() -> datetime:
    return datetime.now().astimezone()


def _bound(parameter: Parameter, encoded: Any, origin: Origin) -> Any:
    """The value that a run that starts now would give the parameter."""
    name = parameter.name
    binding = bind("This notebook", {name: parameter}, {name: (encoded, origin)}, moment=_now(), secrets=Secrets())
    return binding.values[name]


def _texts_with_tokens(value: Any, depth: int = 3) -> list[str]:
    """Looks no further than a default that someone typed would go, since every variable passes here after each cell."""
    if type(value) is str:
        return [value] if len(value) < 10_000 and "${" in value and date_tokens.tokens(value) else []
    if type(value) in (list, tuple, dict) and depth and len(value) <= 30:
        members = list(value.values() if type(value) is dict else value)
        return [text for member in members for text in _texts_with_tokens(member, depth - 1)]
    return []


def _replaced(value: Any, defaults: list[str], moment: datetime) -> Any:
    if type(value) is str:
        for default in defaults:
            if default in value:
                value = value.replace(default, date_tokens.expand(default, moment))
    elif type(value) in (list, tuple):
        return type(value)(_replaced(member, defaults, moment) for member in value)
    elif type(value) is dict:
        return {key: _replaced(member, defaults, moment) for key, member in value.items()}
    return value
