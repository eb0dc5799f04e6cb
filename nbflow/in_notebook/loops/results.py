"""What a loop returns, and how it shows."""

from collections import Counter
from html import escape
from typing import Any, NamedTuple

from nbflow.model.tasks import Status

SHOWN = 100


class Setback(NamedTuple):
    """An item that failed or was skipped. The class's name is part of stored results and of captured values."""

    item: Any
    reason: str


class Results(list[Any]):
    """The results in item order, with None for an item that failed or was skipped."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._items: list[Any] = []
        self._unsuccessful: dict[int, tuple[Status, str]] = {}
        self._ended = 0

    def expect(self, item: Any) -> int:
        self._items.append(item)
        self.append(None)
        return len(self) - 1

    def settle(self, index: int, status: Status, result: Any, reason: str) -> None:
        self[index] = result
        self._ended += 1
        if status != Status.SUCCEEDED:
            self._unsuccessful[index] = status, reason

    @property
    def failures(self) -> list[Setback]:
        return self._with(Status.FAILED)

    @property
    def skipped(self) -> list[Setback]:
        return self._with(Status.SKIPPED)

    def _with(self, wanted: Status) -> list[Setback]:
        entries = sorted(self._unsuccessful.copy().items())
        return [Setback(self._items[index], reason) for index, (status, reason) in entries if status == wanted]

    def progress(self) -> tuple[str, str]:
        """As text and as HTML."""
        if not self:
            return f"{self._name}: no items", f"<code>{escape(self._name)}</code>: no items"
        counts = Counter(status for status, _ in self._unsuccessful.copy().values())
        summary = f"{self._ended} of {len(self)} items" + "".join(f", {n} {status}" for status, n in counts.items())
        failed = [f"{item}: {reason}" for item, reason in self.failures[:10]]
        html = (
            f'<code>{escape(self._name)}</code> <progress value="{self._ended}" max="{len(self)}"></progress> {summary}'
        )
        return "\n".join([f"{self._name}: {summary}", *failed]), "<br>".join([html, *map(escape, failed)])

    def _repr_html_(self) -> str:
        rows = []
        for index, (item, result) in enumerate(zip(self._items[:SHOWN], self, strict=False)):
            status, shown = self._unsuccessful.get(index, (Status.SUCCEEDED, result))
            cells = (escape(text if len(text) < 200 else "…") for text in map(str, (item, status, shown)))
            rows.append(f"<tr><td>{'</td><td>'.join(cells)}</td></tr>")
        more = f"<p>and {len(self) - SHOWN:,} more</p>" if len(self) > SHOWN else ""
        return f"<table><tr><th>item</th><th>status</th><th>result</th></tr>{''.join(rows)}</table>{more}"
