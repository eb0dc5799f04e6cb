"""Parses a reply's bytes as JSON, JSON Lines or CSV."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from requests import Response

from nbflow.in_notebook.http.errors import reply_error
from nbflow.model.exactjson import loads

Format = Literal["json", "jsonl", "csv"]

_CHARSET = re.compile(r"""charset=["']?([\w.:-]+)""")
_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(\r\n|\r|\n|\Z)")
_COMMENT = re.compile(r"#+ (?!of\b)|#[^,;\t|\r\n]*[\r\n]")
_ONE_HEADER = ". If a title or notes stand above the header, pass skip_lines= with their number, or with their '#'"


class ParseOptions(NamedTuple):
    format: Format | None = None
    encoding: str | None = None
    skip_lines: int | str | None = None


class Body:
    """The body of a reply, in a known format and as valid UTF-8."""

    def __init__(self, response: Response, options: ParseOptions) -> None:
        self._response = response
        self._skip_lines = options.skip_lines
        content_type = response.headers.get("Content-Type", "").lower()
        self.format = options.format or _format(content_type, response.url)
        # Not `response.text`: it takes text/csv for Latin-1, and replaces the bytes that it can't read.
        declared = _CHARSET.search(content_type)
        encoding = options.encoding or (declared[1] if declared else "utf-8")
        try:
            self.utf8 = _as_utf8(response.content, encoding)
        except (UnicodeError, LookupError):
            problem = f"did not answer in {encoding}. Name its encoding, like encoding='cp1252'."
            raise reply_error(response, problem) from None
        if self.utf8[:1024].lstrip().startswith(b"<"):
            raise reply_error(response, "answered with HTML or XML, not records. Check the URL and the credentials.")

    def parse(self) -> Any:
        with self.explaining_errors():
            if self.format == "csv":
                return read_csv(self.utf8.decode(), self._skip_lines)
            if self.format == "jsonl":
                return [loads(line) for line in self.utf8.split(b"\n") if line.strip()]
            return loads(self.utf8)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, RecursionError, csv.Error) as error:
            advice = " If it is another format, pass format='csv' or 'jsonl'." if self.format == "json" else ""
            problem = f"did not answer with valid {self.format.upper()}: {error}.{advice}"
            raise reply_error(self._response, problem) from None


def _as_utf8(content: bytes, encoding: str) -> bytes:
    if codecs.lookup(encoding).name != "utf-8":
        content = content.decode(encoding).encode()
    elif not content.isascii():
        content.decode()  # only to check it
    return content.removeprefix(codecs.BOM_UTF8)


def _format(content_type: str, url: str) -> Format:
    if "ndjson" in content_type or "jsonl" in content_type:
        return "jsonl"
    if "json" in content_type:
        return "json"
    path = urlsplit(url).path.lower()
    if "csv" in content_type or "-separated-values" in content_type or path.endswith((".csv", ".tsv")):
        return "csv"
    return "jsonl" if path.endswith((".jsonl", ".ndjson")) else "json"


def read_csv(text: str, skip_lines: int | str | None = None) -> list[dict[str, str]]:
    """Parses CSV into records. Values stay text: only the caller knows whether 007 or 1.234 is a number."""
    text = _without_top_lines(text, skip_lines or 0).lstrip("\r\n")
    if skip_lines is None and _COMMENT.match(text):
        raise ValueError("it starts with a comment. Pass skip_lines='#', or skip_lines=0 if that line is the header")
    if re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        raise ValueError("it looks like JSON")
    if stated := re.match(r"sep=(.)\r?\n", text):  # Excel's way to name the delimiter
        delimiter, text = stated[1], text[stated.end() :]
    else:
        delimiter = _delimiter(text)
    header = text.partition("\n")[0]
    padded = 0 < header.count(delimiter) == header.count(f"{delimiter} ")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=padded, strict=True)
    lines = (cells for cells in reader if "".join(cells).strip())
    names = [name.strip() for name in next(lines, [])]
    if len(names) == 1:  # an empty value is written as "", which the reader tells from a blank line
        lines = (cells for cells in reader if cells == [""] or "".join(cells).strip())
    while names and not names[-1]:
        names.pop()
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"its header, line {reader.line_num}, names the column {repeated[0]!r} twice{_ONE_HEADER}")
    rows: list[dict[str, str]] = []
    for cells in lines:
        if len(cells) < len(names) or any(cells[len(names) :]):
            problem = f"line {reader.line_num} has {len(cells)} values, but the first line names {len(names)}"
            raise ValueError(problem if rows else problem + _ONE_HEADER)
        rows.append(dict(zip(names, cells, strict=False)))
    if len(names) == 1 and not rows and " " in names[0]:
        raise ValueError("it is one line of text")
    return rows


def _without_top_lines(text: str, skip_lines: int | str) -> str:
    """Drops that many lines, or all those at the top that are blank or start with that text."""
    for number, line in enumerate(_LINE.finditer(text)):
        if isinstance(skip_lines, int):
            skipped = number < skip_lines
        else:
            skipped = line[0].startswith(skip_lines) or not line[0].strip()
        if not skipped:
            return text[line.start() :]
    if isinstance(skip_lines, int) and text.strip():
        raise ValueError(f"it has fewer lines than skip_lines={skip_lines}")
    return ""


def _delimiter(text: str) -> str:
    """Returns the delimiter that splits the first lines evenly and most. `csv.Sniffer` trips on decimal commas."""
    lines = re.split(r"[\r\n]+", re.sub(r'"[^"]*(?:"|\Z)', "_", text[:65536]).strip("\r\n"), maxsplit=20)[:20]

    def fit(delimiter: str) -> tuple[int, int]:
        counts = [line.count(delimiter) for line in lines]
        # One that is missing from the header alone makes the read fail, rather than give one column under a title.
        return (counts.count(counts[0]), counts[0]) if counts[0] else (0, len(lines) > 2 and all(counts[1:]))

    return max(_DELIMITERS, key=fit)
