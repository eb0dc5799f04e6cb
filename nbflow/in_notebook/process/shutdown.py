"""Ends a forked child with the effects of a normal exit, but without tearing down each module."""

import atexit
import gc
import io
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


def exit_quickly(clear_variables: Callable[[], None]) -> NoReturn:
    """Exits the process. `clear_variables` drops the user's objects, so that open writers finish their files."""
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
