"""Printed text as a terminal shows it: in colour, and with only the last drawing of each progress bar."""

import re

from markupsafe import Markup, escape
from rich.ansi import AnsiDecoder
from rich.color import Color
from rich.style import Style

_MOVES = re.compile(r"(\r|\n|\x08+|\x1b\[\d{0,4}A|\x1b\[[012]?K)")
_COLOURS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")


def to_html(text: str) -> Markup:
    text = redraw(text)
    if "\x1b" not in text:
        return escape(text)
    decoder, lines = AnsiDecoder(), []
    for line in map(decoder.decode_line, text.split("\n")):
        plain, pieces, done = line.plain, [], 0
        for start, end, style in line.spans:
            assert isinstance(style, Style)
            pieces += [escape(plain[done:start]), f"<span{_attributes(style)}>", escape(plain[start:end]), "</span>"]
            done = end
        lines.append("".join([*pieces, escape(plain[done:])]))
    return Markup("\n".join(lines))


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
