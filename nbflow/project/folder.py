"""The project folder: where settings, secrets and runs live."""

import os
import re
import shlex
import tempfile
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from nbflow.model.env_variables import UnsetVariable, fill_variables
from nbflow.model.errors import NbflowError, closest, suggestion
from nbflow.model.settings import Section, Settings

SETTINGS_FILE = "nbflow.toml"
RUNS_FOLDER = "nbflow-runs"
PROFILE_VARIABLE = "NBFLOW_PROFILE"

_PASTED = {"\xa0": "a no-break space", "[\u201c\u201d]": "curly quotes", "(?m)^```": "a Markdown fence"}


class Project(msgspec.Struct, frozen=True):
    folder: Path
    profile: str = ""  # each has its own settings and store

    @classmethod
    def find(cls, notebook: Path | None = None) -> "Project":
        """Finds the nearest project above the notebook or the working directory. Without one, uses the latter."""
        here = Path.cwd()
        above = notebook.resolve().parents if notebook else ()
        for folder in (*above, here, *here.parents):
            if (folder / SETTINGS_FILE).is_file() or (folder / RUNS_FOLDER).is_dir():
                return cls(folder)._with_profile()
        return cls(here)._with_profile()

    def _with_profile(self) -> "Project":
        name = os.environ.get(PROFILE_VARIABLE)
        if name is None:
            with suppress(OSError):  # a look at the bytes spares most commands the parser's import
                if PROFILE_VARIABLE.encode() in (self.folder / ".env").read_bytes():
                    name = self.variables().get(PROFILE_VARIABLE)
        name = (name or "").strip()
        if not re.fullmatch(r"[\w-]{0,64}", name):
            raise NbflowError(f"{name!r} can't be a profile's name. Use up to 64 letters, digits, - and _.")
        return Project(self.folder, name)

    @property
    def runs(self) -> Path:
        return self.folder / RUNS_FOLDER / "profiles" / self.profile if self.profile else self.folder / RUNS_FOLDER

    @property
    def has_runs(self) -> bool:
        """Whether any profile has run here, or one has been chosen."""
        return bool(self.profile) or (self.folder / RUNS_FOLDER).is_dir()

    def command(self, *arguments: str) -> str:
        """A command line that works on this profile, for a hint."""
        return shlex.join(["nbflow", *arguments, *(["--profile", self.profile] if self.profile else [])])

    def digest_key(self) -> bytes:
        """The key of the digests that stand for values in the store. Only this user can read it."""
        path = self.runs / ".key"
        if not path.exists():
            self.runs.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.runs, prefix=".key.") as draft, suppress(FileExistsError):
                draft.write(os.urandom(32))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)  # of two processes, the first one wins
        return path.read_bytes()

    def relative(self, path: Path) -> str:
        """Returns the path as it is stored: relative, so that a project can be moved."""
        return os.path.relpath(path.resolve(), self.folder)

    def settings(self) -> Settings:
        """The settings under this profile, with the variables in their parameters filled in."""
        try:
            table = self.settings_table()
            if not table:
                return Settings()
            _check_keys(table, Settings, "")
            _fill_parameters(table, cache(self.variables))
        except RecursionError:
            raise NbflowError(f"{SETTINGS_FILE}: its tables are nested too deeply.") from None
        return msgspec.convert(table, Settings)

    def settings_table(self) -> dict[str, Any]:
        """What nbflow.toml holds, unchecked, with this profile's settings over the others."""
        path, table = self.folder / SETTINGS_FILE, {}
        if path.exists():
            import tomllib

            text = read_text(path)
            try:
                table = tomllib.loads(text)
            except (ValueError, RecursionError) as error:
                raise NbflowError(f"{SETTINGS_FILE}: {error}.{paste_hints(text)}") from None
        profiles = table.pop("profiles", {})
        if not isinstance(profiles, dict) or not all(isinstance(each, dict) for each in profiles.values()):
            raise NbflowError(f"{SETTINGS_FILE}: profiles: each is a table, like [profiles.dev].")
        if not self.profile:
            return table
        if self.profile not in profiles:
            advice = suggestion(self.profile, profiles) or f" Add [profiles.{self.profile}] to {path}."
            raise NbflowError(f"{SETTINGS_FILE} has no profile {self.profile!r}.{advice}")
        if "profiles" in profiles[self.profile]:
            raise NbflowError(f"{SETTINGS_FILE}: profiles.{self.profile}: a profile can't hold profiles.")
        return _merged(table, profiles[self.profile])

    def variables(self) -> dict[str, str]:
        """Where secrets come from: the environment, over the project's .env file."""
        path = self.folder / ".env"
        if not path.is_file():
            return dict(os.environ)
        from io import StringIO

        from dotenv import dotenv_values

        # No interpolation: a password may hold `${`.
        saved = dotenv_values(stream=StringIO(read_text(path)), interpolate=False)
        return {name: value for name, value in saved.items() if value is not None} | dict(os.environ)

    def secret(self, name: str) -> str:
        if not (value := self.variables().get(name)):
            raise NbflowError(f"The secret {name} is not set. Put it in the environment, or in {self.folder / '.env'}.")
        return refuse_curly_quotes(value, f"The secret {name}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise NbflowError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise NbflowError(f"Can't read {path}: {error.strerror}.") from None


def paste_hints(text: str) -> str:
    """Returns sentences for a syntax error, on what pasting from a document or a chat may have left in the text."""
    found = ((re.search(pattern, text), name) for pattern, name in _PASTED.items())
    return "".join(f" Line {len(text[: match.end()].splitlines())} has {name}." for match, name in found if match)


def refuse_curly_quotes(value: str, where: str) -> str:
    """Returns the value, unless it is in curly quotes, which would silently become part of it."""
    if re.fullmatch("[\u2018\u201c\u201e].*[\u2019\u201c\u201d]", value):
        raise NbflowError(f"{where} has curly quotes around its value. Use straight ones.")
    return value


def _fill_parameters(table: dict[str, Any], variables: Callable[[], dict[str, str]]) -> None:
    table["params"] = fill_variables(table.get("params", {}), variables, key=f"{SETTINGS_FILE}: params")
    for name, schedule in table.get("schedules", {}).items():
        params = schedule.get("params", {})
        for key, value in params.items():
            try:
                params[key] = fill_variables(value, variables, key=f"{SETTINGS_FILE}: schedules.{name}.params.{key}")
            except UnsetVariable as error:  # it stops only this schedule
                params[key] = error


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key. Any other value, and a parameter's value of any kind, is replaced whole."""
    merged = base | over
    for key in base.keys() & over.keys():
        if isinstance(base[key], dict) and isinstance(over[key], dict):
            merged[key] = base[key] | over[key] if key == "params" else _merged(base[key], over[key])
    return merged


def _check_keys(value: Any, expected: Any, where: str) -> None:
    """Name the key at fault in full, with what is allowed; msgspec's own errors leave out table names."""
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if isinstance(value, dict) and isinstance(expected, type) and issubclass(expected, Section):
        fields = {field.name: field.type for field in msgspec.structs.fields(expected)}
        for key, inner in value.items():
            if key not in fields:
                known = [*fields] if where else [*fields, "profiles"]
                raise NbflowError(
                    f"{SETTINGS_FILE}: unknown key '{where}{key}'.{closest(key, known)} Allowed: {', '.join(known)}."
                )
            _check_keys(inner, fields[key], f"{where}{key}.")
    elif isinstance(value, dict) and origin is dict:
        for key, inner in value.items():
            _check_keys(key, arguments[0], f"{where}{key}.")
            _check_keys(inner, arguments[1], f"{where}{key}.")
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        problem = f"{value!r} is not one of {', '.join(arguments)}" if origin is typing.Literal else str(error)
        raise NbflowError(f"{SETTINGS_FILE}: {where[:-1]}: {re.sub('`', '', problem)}.") from None


def own_files(project: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[Path]:
    """Yields the user's files in a project, other than hidden ones and those in the folders that `skip` names."""
    for parent, folders, names in os.walk(project):
        folders[:] = [name for name in folders if _is_own_folder(folder := Path(parent, name)) and not skip(folder)]
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def _is_own_folder(folder: Path) -> bool:
    """Whether a folder of the project holds the user's files: it is not hidden, an environment, a cache or the runs."""
    if folder.name.startswith((".", RUNS_FOLDER)) or folder.name in ("node_modules", "__pycache__"):
        return False
    return not any((folder / mark).exists() for mark in ("pyvenv.cfg", "conda-meta"))
