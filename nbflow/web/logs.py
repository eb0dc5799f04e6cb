"""A task's log as a terminal would have shown it."""

import re
from collections.abc import Iterator
from pathlib import Path

from markupsafe import Markup

from nbflow.rendering.terminal import redraw, to_html

TAIL = 64_000
_CHUNK = 1 << 20
_ESCAPES = re.compile(r"\x1b(\[[0-9;?]*[A-Za-z]|\][^\x07\x1b]*(\x07|\x1b\\))")


def log_tail(path: Path) -> tuple[Markup, bool]:
    """The end of a log in colour, and whether there is more before that."""
    with path.open("rb") as file:
        # A progress bar's thousands of drawings come to one line, so far more is read than is shown.
        start = file.seek(max(0, path.stat().st_size - 4 * TAIL))
        text = redraw(file.read(4 * TAIL).decode(errors="replace"))
    is_cut = start > 0 or len(text) > TAIL
    return to_html(text[-TAIL:]), is_cut


def readable_log(path: Path) -> Iterator[str]:
    """Streams a whole log as plain text, without colour codes and with the last drawing of each progress bar."""
    with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
        while text := file.read(_CHUNK) + file.readline(_CHUNK):
            yield _ESCAPES.sub("", redraw(text))
