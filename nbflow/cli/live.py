"""The live tree on a terminal."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nbflow.cli.show import COLOURS
from nbflow.model.tasks import Kind, LoopTask, Observer, Task
from nbflow.views import text

_ENDED_SHOWN = 3


class LiveTree(Observer):
    """Shows what is under way, and the last few tasks that ended beside it. It is drawn from another thread."""

    def __init__(self) -> None:
        self._children: dict[str | None, dict[str, Task]] = defaultdict(dict)
        self._console = Console(stderr=True)
        self._live = Live(get_renderable=self._draw, console=self._console, transient=True, redirect_stdout=False)

    def changed(self, task: Task, parent: Task | None) -> None:
        siblings = self._children[task.parent]
        siblings[task.id] = task
        if not task.status.active:
            ended = (
                [task.id]
                if task.kind == Kind.ITEM and not task.error
                else [id for id, other in siblings.items() if not other.status.active][:-_ENDED_SHOWN]
            )
            for id in ended:
                del siblings[id]
                self._children.pop(id, None)

    def echo(self, text: str) -> None:
        self._console.print(Text(text))

    def _draw(self) -> RenderableType:
        return Group(*islice(self._rows(None, ""), max(self._console.height - 2, 5)))

    def _rows(self, parent: str | None, indent: str) -> Iterator[RenderableType]:
        for task in list(self._children.get(parent, {}).values()):
            if task.kind != Kind.ITEM or task.error or self._children.get(task.id):
                yield _row(task, indent)
                yield from self._rows(task.id, indent + "  ")

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()


def _row(task: Task, indent: str) -> RenderableType:
    words = Text(indent + text.line(task), COLOURS[task.status] or "", no_wrap=True, overflow="ellipsis")
    if not isinstance(task, LoopTask) or not task.status.active:
        return words
    row = Table.grid(padding=(0, 2))
    row.add_row(words, ProgressBar(task.total, sum(task.counts.values()), width=30))
    return row
