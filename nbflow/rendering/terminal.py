"""Printed text as a terminal shows it: in colour, and with only the last drawing of each progress bar."""

import html
import re
from functools import lru_cache

from markupsafe import Markup
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style

_MOVES = re.compile(r"(\r|\n|\x08+|\x1b\[\d{0,4}A|\x1b\[[012]?K)")
# A change of style, whose codes are the group; any other control sequence; a link or title.
_ESCAPES = re.compile(r"\x1b(?:\[([\d;]*)m|\[[0-?]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def to_html(text: str) -> Markup:
    first, *rest = _ESCAPES.split(html.escape(redraw(text), quote=False))
    style, pieces = Style.null(), [first]
    for codes, words in zip(rest[::2], rest[1::2], strict=True):
        style, attributes = _restyle(style, codes)
        pieces.append(f"<span{attributes}>{words}</span>" if attributes and words else words)
    return Markup("".join(pieces))


def redraw(text: str) -> str:
    """Follows carriage returns, backspaces and moves up. What is printed after a return replaces the whole line."""
    if not re.search(r"[\r\x08\x1b]", text):
        return text
    lines, row, at_start = [""], 0, False
    for index, piece in enumerate(_MOVES.split(text)):
        if index % 2 == 0:
            if piece:
                lines[row], at_start = piece if at_start else lines[row] + piece, False
        elif piece == "\r":
            at_start = True
        elif piece == "\n":
            row, at_start = row + 1, True
            if row == len(lines):
                lines.append("")
        elif piece[0] == "\x08":
            lines[row] = lines[row][: -len(piece)]
        elif piece[-1] == "A":
            row = max(0, row - int(piece[2:-1] or 1))
        elif at_start or piece == "\x1b[2K":
            lines[row] = ""
    return "\n".join(lines)


@lru_cache(maxsize=4096)  # a log repeats a few changes of colour, and decoding one is slow
def _restyle(style: Style, codes: str | None) -> tuple[Style, str]:
    """The style that follows these codes, and its HTML attributes."""
    decoder = AnsiDecoder()
    decoder.style = style
    if codes is not None:
        decoder.decode_line(f"\x1b[{codes or 0}m")
    return decoder.style, _attributes(decoder.style)


def _attributes(style: Style) -> str:
    classes = [f"ansi-{name}" for name in ("bold", "dim", "italic", "underline") if getattr(style, name)]
    rules = []
    for colour, side, rule in ((style.color, "fg", "color"), (style.bgcolor, "bg", "background")):
        if colour and (name := _name(colour)):
            classes.append(f"ansi-{name}-{side}")
        elif colour and not colour.is_default:
            rules.append(f"{rule}:{colour.get_truecolor().hex}")
    return "".join(
        f' {name}="{value}"' for name, value in (("class", " ".join(classes)), ("style", ";".join(rules))) if value
    )


def _name(colour: Color) -> str | None:
    """The name of one of the sixteen colours that a theme may change."""
    return _COLOURS[colour.number % 8] if colour.number is not None and colour.number < 16 else None
