"""A place in the running cell's output that is rewritten as work goes on."""

from typing import Any, ClassVar

from nbflow.in_notebook.interactive import shell


class Panel:
    _latest: ClassVar[tuple[int, "Panel"] | None] = None

    def __init__(self) -> None:
        self._handle: Any = None

    @classmethod
    def of_cell(cls) -> "Panel":
        """The one panel that this cell's subtasks share."""
        if not shell():
            return cls()
        if not cls._latest or cls._latest[0] != shell().execution_count:
            cls._latest = shell().execution_count, cls()
        return cls._latest[1]

    def update(self, text: str, html: str | None = None) -> None:
        if not hasattr(shell(), "kernel"):
            return
        from IPython.display import display

        bundle = {"text/plain": text} | ({"text/html": html} if html else {})
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)

    def finish(self, text: str, html: str | None = None) -> None:
        """Outside a kernel, only this last state is shown."""
        if hasattr(shell(), "kernel"):
            self.update(text, html)
        else:
            print(text)
