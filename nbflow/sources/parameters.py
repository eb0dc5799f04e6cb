"""What a notebook or function declares, and which value each parameter gets."""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct

from nbflow.model.date_tokens import expand, refuse_airflow_macro
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.masking import Secrets, is_secret_name, placeholder
from nbflow.model.tasks import Values
from nbflow.model.values import Typed, Unstorable, decode, encode, tag
from nbflow.sources.coercion import coerce

_SECRET_TYPE = re.compile(r"\bSecret\b")
_MADE_BY = re.compile(r"(?:\w+\.)?(date|datetime|Decimal|Path|str|int|float|list|dict|set)(?:\.(?:today|now|from\w+))?")


class Origin(StrEnum):
    CALLER = "caller"  # a parent notebook or flow
    COMMAND = "command line"
    SCHEDULE = "schedule"
    PROJECT = "project"  # [params] in nbflow.toml
    DEFAULT = "default"


class Parameter(Struct, frozen=True):
    name: str
    annotation: str = ""  # source text: as written, else the default's type
    default: Any = UNSET  # encoded; unset when only running the notebook would tell
    secret: bool = False
    inferred: bool = True  # the type is only the default's, so None is welcome too

    @property
    def known_by_name(self) -> bool:
        """Whether it is annotated `Secret`, so that a new value means the same work. A name alone is only a guess."""
        return bool(_SECRET_TYPE.search(self.annotation))


class Binding(Struct, frozen=True):
    """The values of one task's parameters."""

    values: Values  # with the known defaults
    origins: dict[str, str]
    injected: Values  # those that the notebook does not hold already
    secret: frozenset[str]

    def masked(self, secrets: Secrets, values: Values) -> Values:
        """A secret parameter is hidden whole, however short."""
        return {
            name: placeholder(name) if name in self.secret and value not in (None, "") else secrets.value(value)
            for name, value in values.items()
        }


def declare(name: str, annotation: ast.expr | None, default: ast.expr | None) -> Parameter:
    try:
        value = encode(ast.literal_eval(default)) if default else UNSET
    except (ValueError, TypeError, Unstorable):
        value = UNSET
    written = ast.unparse(annotation) if annotation else _type_of(default)
    if written and value is None:
        written += " | None"
    secret = bool(_SECRET_TYPE.search(written)) or (is_secret_name(name) and not re.search("int|bool", written))
    return Parameter(name, written, value, secret=secret, inferred=not annotation)


def declared_in(module: ast.Module) -> dict[str, Parameter]:
    """The names that a parameters cell assigns."""
    found = []
    for statement in module.body:
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name)):
                found.append(declare(name, statement.annotation, statement.value))
            case ast.Assign():
                for target in statement.targets:
                    found += [declare(name, None, value) for name, value in _pairs(target, statement.value)]
    return {parameter.name: parameter for parameter in found}


def _pairs(target: ast.expr, value: ast.expr | None) -> Iterable[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List):
        parts = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        for index, inner in enumerate(target.elts):
            yield from _pairs(inner, parts[index] if len(parts) == len(target.elts) else None)


def _type_of(default: ast.expr | None) -> str:
    match default:
        case ast.Constant(value=str() | int() | float() as value):
            return type(value).__name__
        case ast.JoinedStr():
            return "str"
        case ast.UnaryOp(op=ast.USub()):
            return _type_of(default.operand)
        case ast.BinOp(op=ast.Add() | ast.Sub()) if _type_of(default.left) in ("date", "datetime"):
            return _type_of(default.left) if "timedelta" in ast.unparse(default.right) else ""
        case ast.List() | ast.Tuple() | ast.Set():
            container, members = type(default).__name__.lower(), {_type_of(member) for member in default.elts}
            # A default's members are only a hint: they say how to read typed text.
            return f"{container}[WhenTyped[str], ...]" if members == {"str"} else container
        case ast.Dict():
            return "dict"
        case ast.Call() if made := _MADE_BY.fullmatch(ast.unparse(default.func)):
            return made[1]
    return ""


def check_names(title: str, declared: Mapping[str, Parameter] | None, names: Iterable[str]) -> None:
    """`declared` is None for a notebook with no parameters cell."""
    for name in names:
        if declared is None:
            raise NbflowError(
                f"{title} has no cell tagged 'parameters', so it can't take {name!r}. In JupyterLab, select the cell"
                " that sets the defaults and add the tag under Property Inspector > Common Tools."
            )
        if name not in declared:
            raise NbflowError(f"{title} has no parameter {name!r}.{suggestion(name, declared)}")


def bind(
    title: str,
    declared: Mapping[str, Parameter],
    offered: Mapping[str, tuple[Any, str]],
    moment: datetime,
    secrets: Secrets,
) -> Binding:
    """Type the offered (value, origin) pairs that are declared, and fill in the defaults."""
    values, origins, injected = {}, {}, {}
    for name, parameter in declared.items():
        given, origin = offered.get(name, (parameter.default, Origin.DEFAULT))
        if given is UNSET:
            continue
        secrets.find(name, given, parameter.secret)
        try:
            value = _typed(given, parameter, origin=origin, moment=moment)
        except NbflowError as error:
            raise NbflowError(f"{title}: parameter {name!r}: {secrets.text(str(error))}") from None
        secrets.find(name, value, parameter.secret)  # typing may have split it
        values[name], origins[name] = value, str(origin)
        if origin != Origin.DEFAULT or value != given:
            injected[name] = value
    return Binding(values, origins, injected, secret=frozenset(name for name in values if declared[name].secret))


def _typed(given: Any, parameter: Parameter, *, origin: str, moment: datetime) -> Any:
    annotation = parameter.annotation
    # What a notebook passes is data, and stays text unless only a date would do.
    if not parameter.secret and (origin != Origin.CALLER or re.search(r"\bdate(time)?\b", annotation)):
        expanded = _expanded(given, moment, is_default=origin == Origin.DEFAULT)
        if origin == Origin.DEFAULT and expanded == given:
            return _typed_default(given, parameter)
        given = expanded
    elif origin == Origin.DEFAULT:
        return given
    if parameter.inferred and (given is None or (given == {"$typed": "null"} and annotation != "str")):
        return None
    if tag(given) in ("$frame", "$table") and (not annotation or re.search("DataFrame|Table", annotation)):
        return given
    value = decode(given)
    return encode(coerce(value, annotation or ("str" if parameter.secret and isinstance(value, Typed) else "")))


def _typed_default(default: Any, parameter: Parameter) -> Any:
    """A default like `end: date = "2024-01-31"` gets its declared type, as that text does when it is given."""
    if not parameter.inferred:
        with suppress(NbflowError):  # such as "" for no date, which the notebook itself deals with
            typed = coerce(decode(default), parameter.annotation)
            if _texts(encode(typed)) < _texts(default):
                return encode(typed)
    return default


def _texts(encoded: Any) -> int:
    """Counts the plain texts in a value."""
    if isinstance(encoded, dict) and tag(encoded) in (None, "", "$tuple", "$set"):
        return _texts(list(encoded.values()))
    return sum(map(_texts, encoded)) if isinstance(encoded, list) else int(isinstance(encoded, str))


def _expanded(encoded: Any, moment: datetime, *, is_default: bool) -> Any:
    if isinstance(encoded, list):
        return [_expanded(inner, moment, is_default=is_default) for inner in encoded]
    if isinstance(encoded, dict):
        return {key: _expanded(inner, moment, is_default=is_default) for key, inner in encoded.items()}
    if isinstance(encoded, str) and "{{" in encoded:
        refuse_airflow_macro(encoded, whole=is_default)  # a longer default may be a template that its notebook renders
    return expand(encoded, moment) if isinstance(encoded, str) and "${" in encoded else encoded
