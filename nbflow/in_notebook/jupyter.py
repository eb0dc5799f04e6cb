"""The IPython shell that the code may be running in: its notebook, and progress shown in a cell's output."""

import os
import socket
import sys
from pathlib import Path
from typing import Any, ClassVar

from nbflow.model.environment import set_baseline


def shell() -> Any:
    """The IPython shell, if this code runs in one."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def notebook_path() -> Path:
    """Editors say which notebook a kernel serves; papermill and plain scripts don't."""
    variables = vars(sys.modules["__main__"])
    named = variables.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME") or variables.get("__file__")
    return Path.cwd() / Path(named or "by hand").name


def start_driver() -> socket.socket:
    import subprocess

    set_baseline()
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.Popen(
            [sys.executable, "-P", "-m", "nbflow.driver.interactive", str(theirs.fileno()), notebook_path()],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Jupyter's stop button signals the kernel's whole group
        )
    return ours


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
