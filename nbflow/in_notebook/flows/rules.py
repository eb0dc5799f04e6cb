"""Whether a task runs, given how those before it ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nbflow.in_notebook.flows.results import as_value
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.tasks import Failure, Status, Values
from nbflow.model.values import decode


@dataclass
class Ending:
    """How one node ended."""

    id: str
    status: Status
    outputs: Values = field(default_factory=dict)
    error: Failure | None = None
    culprit: str = ""  # the task whose failure this is, or kept this one from running
    worked: float = 0  # when it, or anything before it, last did work that a resume keeps
    note: str = ""

    @cached_property
    def value(self) -> Any:
        return as_value(self.outputs) if self.status == Status.SUCCEEDED else None

    def part(self, name: str, path: tuple[Any, ...]) -> Any:
        """What `result[a][b]` stands for. A task that did not succeed gives None."""
        value = self.value
        for depth, key in enumerate(path if self.status == Status.SUCCEEDED else ()):
            try:
                value = value[key]
            except (LookupError, TypeError):
                if not depth and isinstance(key, str) and key in self.outputs:
                    value = decode(self.outputs[key])
                    continue
                known = [
                    str(each) for each in (*(value if isinstance(value, dict) else ()), *[*self.outputs] * (not depth))
                ]
                what = name + "".join(f"[{each!r}]" for each in path[:depth])
                raise NbflowError(
                    f"{what} has no output {key!r}.{suggestion(str(key), dict.fromkeys(known))}"
                ) from None
        return value


def objection(trigger: str, upstream: Mapping[str, Ending]) -> tuple[str, str] | None:
    """Why the task does not run, and the failed task that is to blame if one is."""
    culprit = next((ending.culprit for ending in upstream.values() if ending.culprit), "")
    if trigger == "one_failed":
        return None if culprit else ("nothing before it failed", "")
    if culprit and trigger != "all_done":
        return f"{culprit} failed", culprit
    skipped = next((name for name, ending in upstream.items() if ending.status == Status.SKIPPED), "")
    return (f"{skipped} was skipped", "") if skipped and trigger == "all_succeeded" else None
