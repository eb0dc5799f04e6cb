"""Gives a value its parameter's declared type, or refuses it."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

from nbflow.model.errors import NbflowError
from nbflow.model.times import parse_date, parse_moment
from nbflow.model.values import Typed
from nbflow.project.folder import paste_hints, read_text, refuse_curly_quotes

MOST_REPEATED = 100_000

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_NOTHING = ("null", "none", "~")
_COLLECTIONS: dict[str, Any] = {"list": list, "sequence": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def read_yaml(text: str) -> Any:
    """YAML whose bare scalars stay `Typed`, so that `007` and `NO` can still become what was meant."""
    import yaml

    class Loader(yaml.SafeLoader):
        def compose_mapping_node(self, anchor: Any) -> Any:
            node = super().compose_mapping_node(anchor)
            _refuse_repeats(key.value for key, _ in node.value if isinstance(key.value, str) and key.value != "<<")
            return node

    def scalar(loader: Any, node: Any) -> str:
        value = loader.construct_scalar(node)
        return str(value) if node.style else Typed(refuse_curly_quotes(value, f"line {node.start_mark.line + 1}"))

    for kind in ("bool", "int", "float", "timestamp", "str", "value"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", scalar)
    try:
        value = yaml.load(text, Loader)
        _limit(value, len(text) + MOST_REPEATED)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise NbflowError(problem + paste_hints(text)) from None
    except RecursionError:
        raise NbflowError("it is nested too deeply, or contains itself.") from None
    return value


def _limit(value: Any, room: int) -> int:
    """Counts values, since nested aliases let a few lines stand for billions. Returns the room that is left."""
    if room <= 0:
        raise NbflowError(f"its aliases repeat more than {MOST_REPEATED:,} values.")
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            room = _limit(inner, room)
    return room - 1


def _read_json(text: str) -> Any:
    """Parses JSON without YAML, which refuses tabs and splits an escaped emoji in two."""

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        _refuse_repeats(name for name, _ in pairs)
        return dict(pairs)

    try:
        return json.loads(text, parse_int=Typed, parse_float=Typed, object_pairs_hook=table)
    except (ValueError, RecursionError) as error:
        loose = re.search(r",\s*[]}]|^[ \t]*(//|/\*|#)", text, re.MULTILINE)
        advice = " JSON allows no comments, and no comma before a closing bracket." if loose else ""
        raise NbflowError(f"{error}.{paste_hints(text)}{advice}") from None


def _refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise NbflowError(f"{repeated[0]!r} is given twice.")


def read_params(path: Path) -> dict[str, Any]:
    if not (text := read_text(path)).strip():
        raise NbflowError(f"{path.name} is empty. To run on the defaults, leave the file out.")
    form, read = ("JSON", _read_json) if path.suffix.lower() == ".json" else ("YAML", read_yaml)
    try:
        params = read(text)
    except NbflowError as error:
        raise NbflowError(f"{path.name} is not valid {form}: {error}") from None
    if not isinstance(params, dict | None):
        raise NbflowError(f"{path.name} must hold one `name: value` for each parameter.{paste_hints(text)}")
    return {str(name): value for name, value in (params or {}).items()}


def coerce(value: Any, annotation: str) -> Any:
    """Converts a value to the type in `annotation`, which is parsed and never run. Unknown types accept anything."""
    try:
        node = ast.parse(annotation, mode="eval").body
    except (SyntaxError, ValueError):
        return guess(value)
    return _coerce(value, node)


def guess(value: Any) -> Any:
    """With no declared type, typed text becomes a number, truth value or date only if nothing is lost."""
    if type(value) is list:
        return [guess(inner) for inner in value]
    if type(value) is dict:
        return {str(key) if isinstance(key, Typed) else key: guess(inner) for key, inner in value.items()}
    if not isinstance(value, Typed):
        return value
    if value.lower() in ("true", "false", *_NOTHING):
        return _TRUTH.get(value.lower())
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,99})", value):
        return int(value)
    # Without a point or a sign, `12e34` is as likely a code.
    number = re.fullmatch(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)", value)
    return float(value) if number else str(value)


def _coerce(value: Any, node: ast.expr) -> Any:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return coerce(value, node.value)
    if isinstance(node, ast.BinOp):
        return _either(value, [node.left, node.right])
    base, arguments = node, []
    if isinstance(node, ast.Subscript):
        base, arguments = node.value, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    name = ast.unparse(base).rpartition(".")[2].lower()
    if name in ("optional", "union") and arguments:
        return _either(value, [*arguments, ast.Constant(None)] if name == "optional" else arguments)
    if name in ("annotated", "final") and arguments:
        return _coerce(value, arguments[0])
    if name == "whentyped" and arguments:
        return _coerce(value, arguments[0]) if isinstance(value, Typed) else guess(value)
    if name == "literal":
        return _choice(value, arguments)
    if name in _COLLECTIONS:
        return _collection(value, name, arguments)
    if name in ("dict", "mapping"):
        value = read_yaml(value) if isinstance(value, Typed) else value
        if not isinstance(value, Mapping):
            raise NbflowError(f'{_show(value)} is not a dict. Write it like {{"key": "value"}}.')
        if len(arguments) != 2:
            return guess(value)
        pairs = [(_coerce(key, arguments[0]), _coerce(inner, arguments[1])) for key, inner in value.items()]
        return _build(dict, pairs)
    if name not in _SCALARS:
        return guess(value)
    if type(value).__module__ == "numpy" and value.ndim == 0:
        value = value.astype("datetime64[us]").item() if value.dtype.kind == "M" else value.item()
    try:
        return _SCALARS[name](value)
    except (ValueError, TypeError, ArithmeticError, KeyError):
        raise NbflowError(f"{_show(value)} is not {'an' if name == 'int' else 'a'} {ast.unparse(base)}.") from None


def _either(value: Any, options: list[ast.expr]) -> Any:
    """Coerces to a union: None if allowed and meant, else the value's own type, else the first that accepts it."""
    names = [ast.unparse(option) for option in options]
    if "None" in names and (value is None or (isinstance(value, Typed) and value.lower() in _NOTHING)):
        return None
    errors = []
    for name in sorted(names, key=lambda name: (name == "None", type(value).__name__ not in re.findall(r"\w+", name))):
        try:
            return coerce(value, name)
        except NbflowError as error:
            errors.append(error)
    raise errors[0]


def _choice(value: Any, options: list[ast.expr]) -> Any:
    try:
        choices = [ast.literal_eval(option) for option in options]
    except (ValueError, TypeError):  # such as an enum's members, which only the notebook knows
        return guess(value)
    for meant in (value, guess(value)):
        if not getattr(meant, "ndim", 0) and meant in choices:  # an array has no one truth value
            return choices[choices.index(meant)]
    raise NbflowError(f"{_show(value)} is not one of {', '.join(map(repr, choices))}.")


def _collection(value: Any, name: str, arguments: list[ast.expr]) -> Any:
    if isinstance(value, Typed):
        value = _members(value.strip())
    if isinstance(value, str | bytes | Mapping) or hasattr(value, "columns") or not hasattr(value, "__iter__"):
        raise NbflowError(f"{_show(value)} is not a {name}.")
    members = list(value)
    if name != "tuple" or not arguments or ast.unparse(arguments[-1]) == "...":
        arguments = (arguments[:1] or [ast.Name("Any")]) * len(members)
    if len(members) != len(arguments):
        raise NbflowError(f"{_show(value)} does not have {len(arguments)} members.")
    return _build(_COLLECTIONS[name], list(map(_coerce, members, arguments)))


def _members(text: str) -> Any:
    """Reads a list as people type it: `[a, b]`, `a, b`, `"a", "b"`, `("a", "b")`, or a member on each line."""
    if text.startswith("["):
        return read_yaml(text)
    if enclosed := re.fullmatch(r"""[({]\s*(["'].*)[)}]""", text, re.DOTALL):
        text = enclosed[1]
    parts = [part.strip() for part in re.split(r"[,\n]", text) if part.strip()]
    if any(part[0] in "\"'\u2018\u201c\u201e" for part in parts):
        lines = [line.strip().removesuffix(",") for line in text.split("\n") if line.strip()]
        return read_yaml(f"[{', '.join(lines)}]")
    return list(map(Typed, parts))


def _build(kind: type, members: list[Any]) -> Any:
    try:
        return kind(members)
    except TypeError as error:
        raise NbflowError(f"{_show(members)} can't be a {kind.__name__}: {error}.") from None


def _text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool) or not isinstance(value, str | int | Decimal | Path):
        raise TypeError
    return str(value)


def _number(value: Any) -> Decimal:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal):
        raise TypeError
    return Decimal(str(value))


def _whole(value: Any) -> int:
    if isinstance(value, str) and re.fullmatch(r"-?[1-9][0-9]{0,2}\.000", value.strip()):
        raise NbflowError(f"{value!r} is ambiguous: the point could mark thousands. Write it without the point.")
    number = _number(value)
    if number.adjusted() > 4000 or number != number.to_integral_value():
        raise ValueError
    return int(number)


def _none(value: Any) -> None:
    raise TypeError


_SCALARS: dict[str, Callable[[Any], Any]] = {
    "str": _text,
    "secret": _text,
    "int": _whole,
    "float": lambda value: float(_number(value)),
    "decimal": _number,
    "bool": lambda value: _TRUTH[str(value).strip().lower()],
    "date": lambda value: parse_date(_text(value)),
    "datetime": lambda value: value if isinstance(value, datetime) else parse_moment(_text(value)),
    "path": lambda value: Path(_text(value)),
    "none": _none,
}


def _show(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 80 else f"this {type(value).__name__}"
