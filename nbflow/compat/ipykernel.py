"""Builds an ipykernel in two steps: all that needs no thread or socket before the fork, and the rest after it.

ipykernel has no public way to do that, so beside a version that `versions.py` doesn't list, each notebook gets a
stock kernel instead. One more patch, of `zmqshell.system`, is in `in_notebook/process/task_hooks.py`, since stock
kernels are sent that file's source.
"""

import atexit
import fnmatch
import importlib
import os
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import comm
import zmq
from ipykernel import ipkernel
from ipykernel.compiler import XCachingCompiler
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.application import BaseIPythonApplication
from zmq.eventloop.zmqstream import ZMQStream


class _NoSubshells:
    """Stands in for the thread that routes requests to subshells, which nobody opens here."""

    parent_thread = threading.main_thread()

    def __bool__(self) -> bool:
        return False


class _Kernel(IPythonKernel):
    _supports_kernel_subshells = False
    msg_types = [*IPythonKernel.msg_types, "exit_request"]  # noqa: RUF012
    on_exit_request: Callable[[], None]

    def start(self) -> None:
        Kernel.start(self)  # IPythonKernel's only adds the debugger

    def exit_request(self, *_: object) -> None:
        self.on_exit_request()


class _App(IPKernelApp):
    """An `IPKernelApp` that skips the steps which `build_shell` has done, and those that nbflow doesn't need."""

    def parse_command_line(self, argv: Any = None) -> None:
        pass

    def init_profile_dir(self) -> None:
        pass

    def init_config_files(self) -> None:
        pass

    def load_config_file(self, *_: Any, **__: Any) -> None:
        pass

    def update_config(self, config: Any) -> None:
        if not ZMQInteractiveShell.initialized():
            super().update_config(config)

    def init_connection_file(self) -> None:
        pass

    def write_connection_file(self, **_: Any) -> None:
        pass

    def init_control(self, context: Any) -> None:
        """The driver interrupts with a signal and asks for an exit on the shell channel, and there is no debugger."""

    def init_kernel(self) -> None:
        # For that debugger, it would list every loaded module, and so copy a page of memory for each.
        vars(ipkernel)["sys"] = SimpleNamespace(modules={})
        shared = ("session", "iopub_thread", "iopub_socket", "stdin_socket", "log", "profile_dir", "user_ns")
        kernel = self.kernel = _Kernel.instance(
            parent=self,
            shell_stream=ZMQStream(self.shell_socket),
            shell_channel_thread=_NoSubshells(),
            **{name: getattr(self, name) for name in shared},
        )
        vars(ipkernel)["sys"] = sys
        self.displayhook.get_execution_count = lambda: kernel.execution_count

    def init_iopub(self, context: Any) -> None:
        context.setsockopt(zmq.SNDHWM, 0)  # or a flood of prints would drop messages, scraps among them
        super().init_iopub(context)  # type: ignore[no-untyped-call]


def build_shell() -> None:
    """Does the part of a kernel's start that is safe before a fork."""
    # Nobody attaches a debugger to these kernels, and importing one takes longer than all the rest.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    import ipykernel.debugger  # noqa: F401

    del sys.modules["debugpy"]
    sys.argv = ["ipykernel_launcher.py"]
    app: Any = _App.instance()
    app.config.HistoryManager.hist_file = ":memory:"  # which needs no thread
    app.config.Kernel._execute_sleep = 0  # the driver waits for the idle message, so order needs no pause
    for step in ("init_profile_dir", "init_config_files", "load_config_file"):
        getattr(BaseIPythonApplication, step)(app)
    shell: Any = ZMQInteractiveShell.instance(parent=app, profile_dir=app.profile_dir, compiler_class=XCachingCompiler)
    atexit.unregister(shell.atexit_operations)
    for module in ("faulthandler", "tornado.platform.asyncio", "IPython.core.logger", "IPython.extensions.storemagic"):
        importlib.import_module(module)
    if "StoreMagics" not in app.config:  # which can have it load the user's objects
        shell.extension_manager.load_extension("storemagic")
        app.default_extensions = []
    if not app.logging_config:
        app.log.setLevel(app.log_level)  # or each debug message is built, and only then dropped
    shell.builtin_trap.__enter__()  # pandas looks for get_ipython on import, to choose how it shows tables
    app.init_pdb()
    comm.get_comm_manager()
    app.session  # noqa: B018  (made on first use)
    shell.run_cell("get_ipython()", silent=True)
    # That first cell filled caches that each child would otherwise fill, and so do these.
    shell.display_formatter.format(0)
    for startup_files in ("*.py", "*.ipy"):
        fnmatch.filter([], startup_files)


def connect_kernel(address: str, on_exit_request: Callable[[], None]) -> Any:
    """Binds the forked kernel to the sockets `address`-1 to -5. Returns its application, ready to start."""
    app: Any = _App.instance()
    shell = ZMQInteractiveShell.instance()
    app.transport, app.ip = "ipc", address
    app.shell_port, app.iopub_port, app.stdin_port, app.control_port, app.hb_port = range(1, 6)
    app.parent_handle = os.getppid()
    app.session.key, app.session.pid = b"", os.getpid()  # only this user can reach the sockets
    shell.starting_dir = os.getcwd()  # noqa: PTH109
    app.initialize([])
    atexit.unregister(app.close)
    shell.kernel = shell.parent = app.kernel
    app.kernel.on_exit_request = on_exit_request
    return app
