"""The types that a caller names in `schema=`, and the fields that they are for."""

import difflib
import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from nbflow.in_notebook.saving.conversions import convert
from nbflow.in_notebook.saving.widening import DIGITS, JSON, portable
from nbflow.model.errors import NbflowError

_NAMED: dict[object, pa.DataType] = {
    spelling: kind
    for kind, spellings in [
        (pa.string(), [str, "text"]),
        (pa.int64(), [int, "int", "integer", "bigint"]),
        (pa.float64(), [float, "float"]),
        (pa.bool_(), [bool]),
        (pa.binary(), [bytes]),
        (pa.date32(), [date, "date"]),
        (pa.timestamp("us"), ["timestamp_ntz"]),
        (pa.timestamp("us", "UTC"), [datetime, "timestamp"]),
        (JSON, [dict, list, "json"]),
    ]
    for spelling in spellings  # type: ignore[attr-defined]
}
_DECIMAL = re.compile(r"(?:decimal|decimal128|numeric)\((\d+), *(\d+)\)")


class Declarations:
    """Applies the declared types to the rows of one save. A dotted name is a field inside a column."""

    def __init__(self, kinds: Mapping[str, pa.DataType], *, json_as_text: bool) -> None:
        """Without `json_as_text`, a field that is declared as JSON stays a value, for its column is JSON as a whole."""
        self.kinds = kinds
        self._json_as_text = json_as_text
        self._parents = {name[: dot.start()] for name in kinds for dot in re.finditer(r"\.", name)}
        self._seen: set[str] = set()

    def reaches_into(self, name: str) -> bool:
        return name in self._parents

    def inside(self, name: str) -> dict[str, str]:
        """The declared fields of a column, for messages."""
        return {path: str(kind) for path, kind in self.kinds.items() if path.startswith(f"{name}.")}

    def notice(self, names: Iterable[str]) -> None:
        self._seen.update(names)

    def apply(self, name: str, value: Any) -> Any:
        """A plain value, with its declared parts converted. Raises ValueError if one would change."""
        if name in self.kinds:
            kind = self.kinds[name]
            return value if kind == JSON and not self._json_as_text else convert(value, kind)
        if name not in self._parents:
            return value
        if type(value) is list:
            return [self.apply(name, element) for element in value]
        if type(value) is dict:
            self.notice(f"{name}.{key}" for key in value)
            return {key: self.apply(f"{name}.{key}", inner) for key, inner in value.items()}
        return value

    def absent(self) -> dict[str, pa.DataType]:
        """The declared columns that no row had."""
        return {name: kind for name, kind in self.kinds.items() if name not in self._seen and "." not in name}

    def check_spelling(self, argument: str, name: str) -> None:
        """Refuses a name that no row has, if the rows have an undeclared one that is nearly the same."""
        parts = name.split(".")
        for depth, part in enumerate(parts):
            prefix = "".join(f"{parent}." for parent in parts[:depth])
            if name in self._seen or prefix + part in self._seen:
                continue
            others = self._seen - self.kinds.keys() - self._parents
            siblings = {other.removeprefix(prefix).lower(): other for other in others if other.startswith(prefix)}
            for close in difflib.get_close_matches(part.lower(), siblings, cutoff=0.8):
                if close == part.lower() or re.sub(r"[\d_]+$", "", close) != re.sub(r"[\d_]+$", "", part.lower()):
                    meant = ".".join([siblings[close], *parts[depth + 1 :]])
                    raise NbflowError(
                        f"{argument} names {name!r}, which no row has, so nothing was saved. Did you mean {meant!r}? "
                        f"If they are different fields, give {siblings[close]!r} a type in schema= too."
                    )
            return


def declared_types(schema: Mapping[str, object] | pa.Schema | None) -> dict[str, pa.DataType]:
    if isinstance(schema, pa.Schema):
        schema = dict(zip(schema.names, schema.types, strict=True))
    if schema is not None and not (isinstance(schema, Mapping) and all(isinstance(name, str) for name in schema)):
        raise NbflowError(
            'schema= gives the types of columns, as in {"price": "decimal(12,2)"}, or is an Arrow schema. '
            "A Postgres schema goes in the table's name: table='sales.orders'."
        )
    return {name: portable(_parse(name, spelling)) for name, spelling in (schema or {}).items()}


def _parse(name: str, spelling: object) -> pa.DataType:
    if isinstance(spelling, pa.DataType):
        return spelling
    if isinstance(spelling, type) and spelling in _NAMED:
        return _NAMED[spelling]
    word = str(spelling).strip().lower()
    if (decimal := _DECIMAL.fullmatch(word)) and max(1, int(decimal[2])) <= int(decimal[1]) <= DIGITS:
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    try:
        return _NAMED[word] if word in _NAMED else pa.type_for_alias(word)
    except ValueError:
        raise NbflowError(
            f"schema= gives {name!r} the unknown type {spelling!r}. Use string, int, float, bool, date, timestamp, "
            "timestamp_ntz, json, a decimal such as decimal(12,2), or an Arrow type."
        ) from None
