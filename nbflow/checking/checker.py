"""Walks from a file to all that it calls, and gathers every mistake on the way."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from nbflow.checking import flows, notebooks
from nbflow.driver.followers import passed_on
from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.tasks import Values
from nbflow.model.values import decode, encode_all
from nbflow.project.folder import SETTINGS_FILE, Project
from nbflow.scheduler.schedules import read_schedules
from nbflow.sources.flow_files import FlowFile, read_source
from nbflow.sources.notebooks import Notebook
from nbflow.sources.outputs import outputs_of_notebook
from nbflow.sources.parameters import Origin, bind, check_names


class Checker:
    def __init__(self, project: Project) -> None:
        self.problems: dict[str, None] = {}
        self.unchecked: dict[str, None] = {}  # sentences on what could not be checked
        self.checked: dict[str, None] = {}
        self._project = project
        self._shared: Values = {}
        self._visited: set[Path] = set()

    def schedules(self, follow: bool) -> None:
        """Checks the schedules in nbflow.toml and, with `follow`, all that their files call."""
        if not (self._project.folder / SETTINGS_FILE).exists():
            return
        self.checked[SETTINGS_FILE] = None
        with self._collecting_problems():
            settings = self._project.settings()
            self._shared = encode_all(settings.params, "parameter")
            for name, entry in read_schedules(settings).items():
                if entry.unset:
                    self.problems[entry.unset] = None
                files = [self._project.folder / file for file in (entry.config.run, *entry.config.then)]
                self.run(files, entry.params, {}, where=f"{SETTINGS_FILE}: schedules.{name}: ", follow=follow)

    def run(
        self, files: Sequence[Path], params: Values, renames: Mapping[str, str], *, where: str = "", follow: bool = True
    ) -> None:
        """Checks a file, and those that `--then` would run after it."""
        with self._collecting_problems(where):
            sources = [read_source(file.resolve()) for file in files]
            for source in sources:
                with self._collecting_problems(where):
                    values = self._bound(source, params)
                    if follow:
                        self._visit(source, values, ())
            declared = {name: each for source in sources for name, each in (source.parameters or {}).items()}
            title = " or ".join(source.path.name for source in sources)
            check_names(title, declared if len(sources) > 1 else sources[0].parameters, params)
            followers = {name: each for source in sources[1:] for name, each in (source.parameters or {}).items()}
            check_names("--then", followers, renames)
            for earlier, later in pairwise(sources):
                if isinstance(earlier, Notebook) and (outputs := outputs_of_notebook(earlier)) is not None:
                    passed_on(earlier.path.name, dict.fromkeys(sorted(outputs)), later, renames=renames)

    def _bound(self, source: Notebook | FlowFile, params: Values) -> Values:
        offered = {name: (value, Origin.COMMAND) for name, value in (self._shared | params).items()}
        return bind(
            source.path.name, source.parameters or {}, offered, moment=datetime.now().astimezone(), secrets=Secrets()
        ).injected

    def _visit(self, source: Notebook | FlowFile, params: Values, above: tuple[Path, ...]) -> None:
        """Checks a file and all that it calls. `above` holds the notebooks that always lead to it."""
        if source.path in self._visited:
            return
        self._visited.add(source.path)
        self.checked[source.path.name] = None
        if isinstance(source, FlowFile):
            found = flows.examine(source, decode(params))
            self.problems |= dict.fromkeys(found.problems)
            self.unchecked |= dict.fromkeys(found.unchecked)
            for path in (path for path in found.notebooks if path.is_file()):
                with self._collecting_problems():
                    called = read_source(path)
                    self._visit(called, self._bound(called, {}), ())
            return
        self.problems |= dict.fromkeys(notebooks.syntax_errors(source))
        above = (*above, source.path)
        for call in source.subtasks:
            with self._collecting_problems(f"{source.path.name}, cell {call.cell}: "):
                called = read_source((source.path.parent / call.path).resolve())
                certain = notebooks.is_certain(source, call)
                if certain and called.path in above:
                    cycle = " > ".join(path.name for path in (*above[above.index(called.path) :], called.path))
                    raise NbflowError(f"this makes a cycle that would never end: {cycle}.")
                self._visit(called, self._bound(called, {}), above if certain else ())
                self.problems |= dict.fromkeys(notebooks.misuses(source, call, called))

    @contextmanager
    def _collecting_problems(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except NbflowError as problem:
            self.problems[f"{where}{problem}"] = None
