"""Sets up a kernel before a notebook's first cell, and ends a task's process after its last line.

A kernel may have no nbflow to import, so it is sent this file's source. Import only the standard library here.
"""

import atexit
import gc
import importlib
import io
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, NoReturn

WORK_LIMIT = 600.0
"""Seconds to wait for what is left in pools, and for threads that save."""

THREAD_LIMIT = 5.0
"""Seconds to wait for any other thread."""

CELLS_VARIABLE = "NBFLOW_CELL_NUMBERS"
"""The place in the source notebook of each cell that will run, in order."""

_WRITES = re.compile(r"write\w*|to_(csv|parquet|sql|json|excel|feather)|dump|execute(many)?|commit|post|upload\w*")
_STANDARD_LIBRARY = os.__file__.removesuffix("os.py")


def install(shell: Any) -> None:
    """Set up an ipykernel's shell for running unattended."""
    from ipykernel import zmqshell

    with suppress(ImportError):
        importlib.import_module("nbflow.in_notebook.runtime").runtime().observe_task()
    run_command, own_threads = vars(zmqshell)["system"], threading.enumerate()

    def run_and_report(command: str) -> Any:
        if status := run_command(command):
            payload = {"source": "nbflow.command", "command": command, "status": status}
            shell.payload_manager.write_payload(payload, single=False)
        return status

    def finish_and_report() -> None:
        error, warnings = finish_background_work(own_threads)
        shell.payload_manager.write_payload({"source": "nbflow.background", "error": error, "warnings": warnings})

    def report_if_idle() -> None:
        """Saves the driver a request after the last cell."""
        if not _has_pools() and not _user_threads(own_threads):
            shell.payload_manager.write_payload({"source": "nbflow.idle"})

    # IPython has no event for a `!command`. Wrapping `shell.system` would hide the caller's variables from it.
    vars(zmqshell)["system"] = run_and_report
    # IPython's own `exit(1)` lets the notebook go on, and then succeed.
    shell.ask_exit = lambda: sys.exit(shell.keepkernel_on_exit or 0)
    shell.finish_background_work = finish_and_report
    shell.events.register("post_execute", report_if_idle)
    _number_cells(shell.compile, os.environ.pop(CELLS_VARIABLE, "").split())


def _number_cells(compiler: Any, numbers: list[str]) -> None:
    """Has tracebacks name a cell by its place in the source notebook, as all of nbflow does, and not as `In[3]`."""
    names = {("Cell", f"In[{count}]"): ("Cell", number) for count, number in enumerate(numbers, 1)}
    if by_count := getattr(compiler, "format_code_name", None):  # IPython before 8.5 has none
        compiler.format_code_name = lambda file: names.get(name := by_count(file), name)


def finish_background_work(own_threads: Collection[threading.Thread] = ()) -> tuple[str, list[str]]:
    """Wait for the work that the task has left in pools and threads. Returns an error or "", and warnings."""
    start = time.monotonic()
    while pending := _pool_work():  # it may submit more
        for result in pending:
            while not _is_done(result):
                if time.monotonic() - start > WORK_LIMIT:
                    return _unfinished("Work left in a pool"), []
                time.sleep(0.01)
        errors = [error for result in pending if (error := _error(result))]
        if errors:
            cause = traceback.format_exception_only(errors[0])[0].strip()
            return f"Work left in a pool failed after the task's code had ended: {cause}", []
    start = time.monotonic()
    while threads := _user_threads(own_threads):
        waited, saving = time.monotonic() - start, [thread for thread in threads if _saves(thread)]
        if saving and waited > WORK_LIMIT:
            return _unfinished(f"The thread {saving[0].name}"), []
        if not saving and waited > THREAD_LIMIT:
            names = ", ".join(thread.name for thread in threads[:5])
            return "", [f"Threads were still running at its end, and were stopped: {names}. Join them to wait."]
        time.sleep(0.01)
    return "", []


def exit_quickly(clear_variables: Callable[[], None]) -> NoReturn:
    """Ends a forked child with the effects of a normal exit, but without tearing down each module.

    `clear_variables` drops the user's objects, so that open writers finish their files.
    """
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        clear_variables()
        gc.collect()
        for leftover in gc.get_objects():  # few: all that was imported before the fork is frozen
            if type(leftover) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(Exception):
                    leftover.flush()
    finally:
        os._exit(0)


def _unfinished(subject: str) -> str:
    return f"{subject} was still running {WORK_LIMIT:.0f}s after the task's code had ended. Wait for it in that code."


def _pool_threads() -> list[threading.Thread]:
    """The threads of concurrent.futures, which has no public list of them or of its work."""
    threads = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    processes = getattr(sys.modules.get("concurrent.futures.process"), "_threads_wakeups", ())
    return [*threads, *processes]


def _has_pools() -> bool:
    return bool(_pool_threads()) or "multiprocessing.pool" in sys.modules


def _pool_work() -> list[Any]:
    """The unfinished futures of concurrent.futures, and the unfinished results of multiprocessing's pools."""
    if not _has_pools():
        return []
    modules = [sys.modules.get(f"concurrent.futures.{name}") for name in ("thread", "process")]
    work_items = {module._WorkItem for module in modules if module}
    pools: Any = sys.modules.get("multiprocessing.pool")
    pool_classes = {pools.Pool, pools.ThreadPool} if pools else set()
    found = []
    for candidate in gc.get_objects():
        if type(candidate) in work_items:
            found.append(candidate.future)
        elif type(candidate) in pool_classes and getattr(candidate, "_state", None) in (pools.RUN, pools.CLOSE):
            found += [result for result in list(candidate._cache.values()) if isinstance(result, pools.ApplyResult)]
    return [result for result in found if not _is_done(result)]


def _is_done(result: Any) -> bool:
    return bool(result.done() if isinstance(result, Future) else result.ready())


def _error(result: Any) -> BaseException | None:
    try:
        if isinstance(result, Future):
            return result.exception()
        result.get()
    except CancelledError:
        pass
    except Exception as error:
        return error
    return None


def _user_threads(own_threads: Collection[threading.Thread]) -> list[threading.Thread]:
    """Returns the threads that Python would wait for at its exit."""
    others = {threading.current_thread(), *own_threads, *_pool_threads()}
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in others]


def _saves(thread: threading.Thread) -> bool:
    """Whether the thread is in a `save`, in a function that calls one, or in one of the user's that writes."""
    frame = sys._current_frames().get(thread.ident or 0)
    stack = traceback.walk_stack(frame) if frame else ()
    for code in (caller.f_code for caller, _ in stack):
        is_users = "-packages" not in code.co_filename and not code.co_filename.startswith(_STANDARD_LIBRARY)
        if "save" in (code.co_name, *code.co_names) or (is_users and any(map(_WRITES.fullmatch, code.co_names))):
            return True
    return False
