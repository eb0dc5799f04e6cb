"""The IPython shell that the code may be running in: its notebook, and progress shown in a cell's output."""

import os
import sys
from pathlib import Path
from typing import Any


def shell() -> Any:
    """The IPython shell, if this code runs in one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def in_kernel() -> bool:
    return hasattr(shell(), "kernel")


def notebook_path() -> Path:
    """Editors say which notebook a kernel serves; papermill and plain scripts don't."""
    variables = vars(sys.modules["__main__"])
    named = variables.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME") or variables.get("__file__")
    return Path.cwd() / Path(named or "by hand").name


class Panel:
    """A place in the running cell's output that is rewritten as work goes on."""

    def __init__(self) -> None:
        self._handle: Any = None

    def update(self, text: str, html: str | None = None) -> None:
        if not in_kernel():
            return
        from IPython.display import display

        bundle = {"text/plain": text} | ({"text/html": html} if html else {})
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
