"""The IPython shell that the code may be running in, and what is shown in a cell's output."""

import contextvars
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from html import escape
from typing import Any

from nbflow.model.errors import NbflowError

REDRAW_INTERVAL = 0.25


def shell() -> Any:
    """The IPython shell, if this code runs in one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def in_kernel() -> bool:
    return hasattr(shell(), "kernel")


def marked(html: str) -> str:
    """Marks a display as nbflow's own, which a report for readers leaves out."""
    return f'<div class="nbflow">{html}</div>'


def explain_stop(interrupt: KeyboardInterrupt, message: str) -> None:
    """Has IPython show the message in place of the interrupt's traceback."""
    vars(interrupt)["_render_traceback_"] = lambda: [message]


class Panel:
    """A place in the running cell's output that is rewritten as work goes on."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._bundle: dict[str, str] = {}

    def update(self, text: str, html: str | None = None) -> None:
        bundle = {"text/plain": text} | {"text/html": marked(html or f"<pre>{escape(text)}</pre>")}
        if not in_kernel() or bundle == self._bundle:
            return
        from IPython.display import display

        self._bundle = bundle
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)

    def finish(self, text: str, html: str | None = None) -> None:
        """Outside a kernel, only this last state is shown."""
        if in_kernel():
            self.update(text, html)
        else:
            print(text)

    @contextmanager
    def redrawing(self, describe: Callable[[], tuple[str, str]]) -> Iterator[None]:
        """Keeps the panel current during the block, from a thread that takes at most a tenth of the time."""
        ended, drawing = threading.Event(), threading.Lock()

        def redraw() -> None:
            pause = REDRAW_INTERVAL
            with suppress(NbflowError):  # the block's own work reports a driver that has gone
                while not ended.wait(pause):
                    start = time.thread_time()
                    shown = describe()
                    with drawing:
                        if not ended.is_set():
                            self.update(*shown)
                    pause = max(REDRAW_INTERVAL, 10 * (time.thread_time() - start))

        if in_kernel():
            # The context says which cell the thread's output belongs to.
            threading.Thread(target=contextvars.copy_context().run, args=(redraw,), daemon=True).start()
        try:
            yield
        finally:
            with drawing:
                ended.set()
