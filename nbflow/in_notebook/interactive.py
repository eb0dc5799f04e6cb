"""What differs when nobody but Jupyter, VS Code or papermill runs the notebook."""

import os
import socket
import sys
from pathlib import Path
from typing import Any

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
