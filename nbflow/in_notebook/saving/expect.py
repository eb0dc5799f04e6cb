"""`Expect`: what the rows of a save must be like. It loads no Arrow, so a notebook's first cell can define one."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from nbflow.model.errors import NbflowError


@dataclass(frozen=True, kw_only=True)
class Expect:
    """Checks that `save` makes of its rows before it replaces anything.

        expect = nbflow.Expect(not_null=["id", "total"], unique=["id"], rows=(1, None))
        nbflow.save(rows, "data/orders", partition={"date": day}, expect=expect)

    Args:
        not_null: Columns in which every row must have a value.
        unique: Columns in each of which no value may repeat. A tuple in the list names a combination of columns.
        rows: The least and the most rows. None leaves that side open.
    """

    not_null: str | Sequence[str] = ()
    unique: str | Sequence[str | Sequence[str]] = ()
    rows: tuple[int | None, int | None] = (None, None)

    def __post_init__(self) -> None:
        _ = self.required, self.keys
        is_pair = isinstance(self.rows, list | tuple) and len(self.rows) == 2
        if not is_pair or not all(bound is None or (isinstance(bound, Real) and bound >= 0) for bound in self.rows):
            raise NbflowError(f"rows= takes the least and the most, as in (1, 5000) or (1, None), not {self.rows!r}.")
        least, most = self.rows
        if least is not None and most is not None and least > most:
            raise NbflowError(f"rows= takes the least first, but {least} is more than {most}.")

    @property
    def required(self) -> tuple[str, ...]:
        return _names("not_null", self.not_null)

    @property
    def keys(self) -> list[tuple[str, ...]]:
        """The columns, alone or together, whose values may not repeat."""
        groups = self.unique if isinstance(self.unique, list | tuple | set) else [self.unique]
        return [names for group in groups if (names := _names("unique", group))]


def expectations(expect: object) -> list[Any]:
    """The argument as a list. Call before reading any row."""
    found = [] if expect is None else list(expect) if isinstance(expect, list | tuple) else [expect]
    for each in found:
        if each is Expect or not (isinstance(each, Expect) or is_schema(each) or callable(each)):
            raise NbflowError(
                "expect= takes nbflow.Expect(...), a function of a DataFrame, a pandera schema, or a list of them,"
                f" not {each!r:.80}."
            )
    return found


def is_schema(expectation: object) -> bool:
    """Whether it is a pandera schema or model."""
    kinds = (expectation if isinstance(expectation, type) else type(expectation)).__mro__
    return any(kind.__module__.startswith("pandera.") for kind in kinds) and hasattr(expectation, "validate")


def _names(argument: str, given: object) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple | set) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise NbflowError(f"{argument}= takes the names of columns, not {given!r}.")
    return names
