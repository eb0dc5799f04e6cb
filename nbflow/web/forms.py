"""The form that starts a notebook or a flow, built from the parameters that it declares."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from nbflow.driver.resuming.withheld import known_secrets
from nbflow.driver.runs import new_run
from nbflow.model.errors import NbflowError
from nbflow.model.masking import MASK, Secrets
from nbflow.model.tasks import Run
from nbflow.model.times import parse_moment
from nbflow.model.values import Typed, encode, encode_all, plain
from nbflow.project.folder import RUNS_FOLDER, Project, read_text
from nbflow.sources.flow_files import read_source
from nbflow.sources.parameters import Origin, Parameter

PREFIX = "p."
"""Before a parameter's name in a form, so that none is mistaken for the form's own fields."""

_MOST_FOLDERS = 2000
_SUFFIXES = (".ipynb", ".py", ".md", ".qmd", ".rmd", ".r")
_SIGNS = re.compile(r"^(@(\w+\.)?flow\b|# ?%%|# \+($| .*tags=)|(# )?jupyte(r|xt):$|```\{code-cell)", re.MULTILINE)
"""A flow's decorator, or a cell marker or header of jupytext."""


class Field(NamedTuple):
    name: str
    type: str
    control: str  # an input's type, "select" or "textarea"
    preset: str = ""  # what the notebook gets if the field is left alone; empty if that is unknown or secret
    choices: list[str] = []  # noqa: RUF012
    hint: str = ""


class Form:
    def __init__(self, project: Project, source: str) -> None:
        self._project = project
        self._path = _inside(project, source)
        self.source = project.relative(self._path)
        self.file = read_source(self._path)
        secrets = known_secrets(project)
        shared = encode_all(project.settings().params, "parameter")
        self.fields = [
            _field(parameter, shared.get(name, parameter.default), shared=name in shared, secrets=secrets)
            for name, parameter in (self.file.parameters or {}).items()
        ]

    def run(self, sent: Mapping[str, str], like: Run | None = None) -> Run:
        """The run that the form asks for. Only changed fields are passed, so that defaults keep their exact values.

        It takes the options of the run that it is `like`, and that run's very logical date unless another is picked.
        """
        presets = {field.name: field.preset for field in self.fields}
        for name, text in given(sent).items():
            if mask := MASK.search(text):
                raise NbflowError(f"The value of {name} was not stored whole. Type what {mask[0]} stands for.")
        params = {name: encode(Typed(text)) for name, text in given(sent).items() if text != presets.get(name)}
        options = (
            {name: getattr(like, name) for name in ("cwd", "env", "timeout", "retries", "cluster")} if like else {}
        )
        if like and sent.get("date") == like.moment.date().isoformat():
            options |= {"logical_date": like.logical_date, "interval": like.interval, "timezone": like.timezone}
        elif sent.get("date"):
            moment = parse_moment(sent["date"])
            options["logical_date"] = moment if moment.tzinfo else moment.astimezone()
        return new_run(self._project, self._path, params, **options)


def given(sent: Mapping[str, str]) -> dict[str, str]:
    return {name.removeprefix(PREFIX): text for name, text in sent.items() if name.startswith(PREFIX)}


def typed_for(run: Run) -> dict[str, str]:
    """What to type for another run like this one. A masked value keeps its mask, which `Form.run` refuses."""
    names = [name for name, origin in run.origins.items() if origin != Origin.PROJECT]
    return {name: _text(run.params[name]) for name in names}


def _inside(project: Project, source: str) -> Path:
    path = Path(os.path.realpath(project.folder / source.replace("\0", "")))
    if not path.is_relative_to(project.folder.resolve()):
        raise NbflowError(f"{source} is outside the project. The page starts only notebooks inside it.")
    if path.suffix.lower() not in _SUFFIXES:
        raise NbflowError(f"{source} is not a notebook or a flow file.")
    return path


def _field(parameter: Parameter, default: Any, *, shared: bool, secrets: Secrets) -> Field:
    name, written = parameter.name, re.sub(r"\[WhenTyped\[str\], \.\.\.\]", "", parameter.annotation)
    home = "nbflow.toml" if shared else "the file"
    left_empty = f"Leave it empty for the value in {home}."
    if default is not UNSET:
        secrets.find(name, default, parameter.secret)
    if parameter.secret or (default is not UNSET and secrets.value(default) != default):
        return Field(name, written, "password", hint=f"Secret: it is not stored. {left_empty}")
    preset, hint = "", left_empty
    if default is not UNSET and default is not None:
        preset, hint = _text(default), "From nbflow.toml." if shared else ""
    if choices := _choices(written):
        offered = choices if preset in choices else [preset, *choices]
        return Field(name, written, "select", preset=preset, choices=offered, hint=hint)
    if re.fullmatch(r"(\w+\.)?date( \| None)?", written) and re.fullmatch(r"(\d{4}-\d\d-\d\d)?", preset):
        return Field(name, written, "date", preset=preset, hint=hint)
    control = "textarea" if "\n" in preset or len(preset) > 90 else "text"
    return Field(name, written, control, preset=preset, hint=hint)


def _text(encoded: Any) -> str:
    value = plain(encoded)
    text = value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return re.sub(r"\r\n?", "\n", text)


def _choices(annotation: str) -> list[str]:
    if re.fullmatch(r"bool( \| None)?", annotation):
        return ["true", "false"]
    match ast.parse(annotation.removesuffix(" | None") or "Any", mode="eval").body:
        case ast.Subscript(value=base, slice=members) if ast.unparse(base).endswith("Literal"):
            return [_text(encode(node.value)) for node in ast.walk(members) if isinstance(node, ast.Constant)]
    return []


def notebooks_in(project: Project) -> Iterator[str]:
    for folder, folders, files in islice(os.walk(project.folder), _MOST_FOLDERS):
        # Environments and saved partitions hold thousands of folders, and nothing to start.
        folders[:] = sorted(name for name in folders if not re.match(rf"\.|.*=|({RUNS_FOLDER}|node_modules)$", name))
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
        for name in sorted(files):
            if name.isprintable() and _can_start(Path(folder, name)):
                yield os.path.relpath(Path(folder, name), project.folder)


def _can_start(path: Path) -> bool:
    """Tells a notebook or flow file from a helper module or a README."""
    if (suffix := path.suffix.lower()) not in _SUFFIXES or not path.is_file():
        return False
    with suppress(NbflowError):
        return suffix in (".ipynb", ".qmd", ".rmd") or bool(_SIGNS.search(read_text(path)))
    return False
