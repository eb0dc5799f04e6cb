"""What a loop returns, and how it shows."""

from collections import Counter, defaultdict, deque
from html import escape
from typing import Any, NamedTuple

from nbflow.in_notebook.jupyter import marked
from nbflow.model.tasks import Status

SHOWN = 100
_LINE, _WHOLE = 200, 5000  # the characters of a value that a table shows at first, and when it is opened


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
        self._settled: list[Any] = []  # the results in item order, whatever the user does to the list
        self.under_way: set[int] = set()  # positions
        self.ended = 0
        self.kept = 0  # how many an earlier attempt had finished

    def expect(self, item: Any) -> int:
        self._items.append(item)
        self._settled.append(None)
        self.append(None)
        return len(self) - 1

    def settle(self, index: int, status: Status, result: Any, reason: str) -> None:
        self[index] = self._settled[index] = result
        self.under_way.discard(index)
        self.ended += status != Status.CANCELLED
        if status != Status.SUCCEEDED:
            self._unsuccessful[index] = status, reason

    def keep(self, index: int, result: Any) -> None:
        """Takes the stored result of an item that an earlier attempt finished."""
        self[index] = self._settled[index] = result
        self.ended += 1

    @property
    def failures(self) -> list[Setback]:
        return self._with(Status.FAILED)

    @property
    def skipped(self) -> list[Setback]:
        return self._with(Status.SKIPPED)

    def _with(self, wanted: Status) -> list[Setback]:
        entries = sorted(self._unsuccessful.copy().items())
        return [Setback(self._items[index], reason) for index, (status, reason) in entries if status == wanted]

    def progress(self, stopping: bool = False) -> tuple[str, str]:
        """As text and as HTML."""
        if not self:
            return f"{self._name}: no items", f"<code>{escape(self._name)}</code>: no items"
        counts = Counter(status for status, _ in self._unsuccessful.copy().values())
        summary = f"{self.ended} of {len(self)} items" + "".join(f", {n} {status}" for status, n in counts.items())
        if self.kept:
            summary += f" ({self.kept} kept from before)"
        lines = [f"{item}: {reason}" for item, reason in self.failures[:10]]
        if under_way := sorted(self.under_way.copy()):
            names = ", ".join(_ends(str(self._items[position]), 40) for position in under_way[:4])
            lines.append(f"Under way: {names}{', …' if under_way[4:] else ''}")
            if stopping:
                lines.append("Stopping after the items under way. To leave them unfinished, press Stop again.")
        html = (
            f'<code>{escape(self._name)}</code> <progress value="{self.ended}" max="{len(self)}"></progress> {summary}'
        )
        return "\n".join([f"{self._name}: {summary}", *lines]), html + "".join(map(_readable, lines))

    def _repr_html_(self) -> str | None:
        """A table that pairs each result with its item. A list that has gained other values shows as a plain one."""
        positions: dict[int, deque[int]] = defaultdict(deque)
        for position, result in enumerate(self._settled):
            positions[id(result)].append(position)
        rows = []
        for result in self[:SHOWN]:
            if not positions[id(result)]:
                return None
            position = positions[id(result)].popleft()
            status, shown = self._unsuccessful.get(position, (Status.SUCCEEDED, result))
            cells = (_readable(str(value)) for value in (self._items[position], status, shown))
            rows.append(f"<tr><td>{'</td><td>'.join(cells)}</td></tr>")
        more = f"<p>and {len(self) - SHOWN:,} more</p>" if len(self) > SHOWN else ""
        return marked(f"<table><tr><th>item</th><th>status</th><th>result</th></tr>{''.join(rows)}</table>{more}")


def _readable(text: str) -> str:
    """The text as HTML. A long one shows its two ends, and opens at a click."""
    style = 'style="text-align: left; white-space: pre-wrap; overflow-wrap: anywhere"'
    if len(text) <= _LINE:
        return f"<div {style}>{escape(text)}</div>"
    line = " ".join(_ends(text, _LINE).split())
    return f"<details {style}><summary>{escape(line)}</summary>{escape(_ends(text, _WHOLE))}</details>"


def _ends(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"
