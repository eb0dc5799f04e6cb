"""Wraps libraries' functions that raise no audit event, so that their calls can be observed."""

import builtins
import functools
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

Observer = Callable[..., Any]
"""Takes the function and the call's arguments, and makes the call."""


def wrap_on_import(observers: Mapping[str, Mapping[str, Observer]], imported: Callable[[str], None]) -> None:
    """Wraps functions as soon as their module is loaded, and calls `imported` for each absolute import.

    `observers` goes by module, and then by a pattern like `read_.*` or `Class:read_.*`.
    """
    waiting, original = dict(observers), builtins.__import__

    def wrap_loaded() -> None:
        for name in waiting.keys() & sys.modules.keys():
            module = sys.modules[name]
            if module and not getattr(module.__spec__, "_initializing", False):
                for pattern, observer in waiting.pop(name, {}).items():
                    kind, _, members = pattern.rpartition(":")
                    _wrap(getattr(module, kind) if kind else module, members, observer)

    def observed_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = original(name, globals, locals, fromlist, level)
        wrap_loaded()
        if not level:
            imported(name)
        return module

    wrap_loaded()
    builtins.__import__ = observed_import


def _wrap(owner: Any, pattern: str, observer: Observer) -> None:
    for name in filter(re.compile(pattern).fullmatch, list(vars(owner))):
        function = getattr(owner, name)
        if isinstance(function, type) or not callable(function) or hasattr(function, "is_observed"):
            continue
        wrapper = _observed(function, observer)
        setattr(owner, name, wrapper)
        home = sys.modules.get(getattr(function, "__module__", None) or "")
        if getattr(home, name, None) is function:  # where pickle looks for it
            setattr(home, name, wrapper)
        for abilities in (os.supports_dir_fd, os.supports_effective_ids, os.supports_fd, os.supports_follow_symlinks):
            if owner is os and function in abilities:
                abilities.add(wrapper)


@functools.cache  # two modules may export one function, and pickle needs them to agree
def _observed(function: Callable[..., Any], observer: Observer) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return observer(function, *arguments, **options)

    wrapper.is_observed = True  # type: ignore[attr-defined]
    return wrapper
