"""A task's result: how it is stored as outputs, and read by later tasks."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.tasks import Failure, Status, Values
from nbflow.model.values import decode, encode_all

RESULT = "result"
MOST_OUTPUTS = 1000


def as_outputs(value: Any, pushed: bool = False) -> Values:
    """Encodes a result. A dict gives an output for each key, and also "result" if those alone can't rebuild it."""
    if value is None:
        return {}
    named = isinstance(value, dict) and all(isinstance(key, str) and key[:1] != "$" for key in value)
    if not named or len(value) > MOST_OUTPUTS:
        return encode_all({RESULT: value}, "output")
    outputs = encode_all(value, "output")
    return outputs | {RESULT: outputs} if pushed or not value or RESULT in value else outputs


def as_value(outputs: Values) -> Any:
    if RESULT in outputs:
        return decode(outputs[RESULT])
    return {name: decode(value) for name, value in outputs.items()} or None


@dataclass
class NodeResult:
    """How one node ended."""

    id: str
    status: Status
    outputs: Values = field(default_factory=dict)
    error: Failure | None = None
    failed_task: str = ""  # the task whose failure this is, or kept this one from running
    last_work: float = 0  # when it, or anything before it, last did work that a resume keeps
    note: str = ""

    @cached_property
    def value(self) -> Any:
        return as_value(self.outputs) if self.status == Status.SUCCEEDED else None

    def part(self, name: str, path: tuple[Any, ...]) -> Any:
        """The value of `result[a][b]`. A task that did not succeed gives None."""
        value = self.value
        for depth, key in enumerate(path if self.status == Status.SUCCEEDED else ()):
            try:
                value = value[key]
            except (LookupError, TypeError):
                if not depth and isinstance(key, str) and key in self.outputs:
                    value = decode(self.outputs[key])
                    continue
                known = [str(each) for each in value] if isinstance(value, dict) else []
                if not depth:
                    known += self.outputs
                what = name + "".join(f"[{each!r}]" for each in path[:depth])
                hint = suggestion(str(key), dict.fromkeys(known))
                raise NbflowError(f"{what} has no output {key!r}.{hint}") from None
        return value
