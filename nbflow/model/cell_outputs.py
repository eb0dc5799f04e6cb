"""What an output notebook's cells hold: outputs as scrapbook scraps, and excerpts of what was printed.

scrapbook refuses a whole notebook over one encoder that it doesn't know. So a scrap holds the nearest of its own
kinds, and the exact value rides in the output's metadata.
"""

import json
import re
from typing import Any

from nbflow.model.values import brief, encode, plain, tag

PREFIX = "application/scrapbook.scrap."
INJECTED = "injected-parameters"  # papermill's tag
_CUT = "\n[... too long to keep here: the log has everything ...]\n"


def code_cell(id: str, source: str, tags: list[str]) -> dict[str, Any]:
    cell = {"cell_type": "code", "id": id, "metadata": {"tags": tags}, "execution_count": None}
    return cell | {"source": source, "outputs": []}


def error_output(message: str, traceback: list[str]) -> dict[str, Any]:
    return {"output_type": "error", "ename": "Error", "evalue": message, "traceback": traceback}


def to_scrap(name: str, encoded: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the data and metadata of the display output that holds this value."""
    if tag(encoded) == "$frame":
        encoder, data, exact = "pandas", encoded["$frame"], {}
    else:
        data = plain(encoded)
        exact = {} if data == encoded and data is not None else {"value": encoded}
        encoder = "text" if isinstance(data, str) and tag(encoded) != "$float" else "json"
        data = "null" if data is None else data  # scrapbook parses text under its json encoder
    payload = {"name": name, "data": data, "encoder": encoder, "version": 1}
    metadata = {"scrapbook": {"name": name, "data": True, "display": False}, "nbflow": exact}
    shown = "a DataFrame" if encoder == "pandas" else brief(encoded[:50] if isinstance(encoded, list) else encoded, 100)
    return {f"{PREFIX}{encoder}+json": payload, "text/plain": f"{name} = {shown}"}, metadata


def from_scrap(data: dict[str, Any], metadata: dict[str, Any]) -> tuple[str, Any] | None:
    """Returns the name and encoded value in a display output, whether nbflow or scrapbook glued it."""
    for kind, payload in data.items():
        if kind.startswith(PREFIX):
            name, value = payload["name"], payload["data"]
            if "value" in metadata.get("nbflow", ()):
                return name, metadata["nbflow"]["value"]
            if payload["encoder"] == "pandas":
                return name, {"$frame": value}
            return name, encode(_parsed(value) if payload["encoder"] == "json" and isinstance(value, str) else value)
    return None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


class Excerpt:
    """Keeps the first `head` and the last `tail` characters of a text that grows."""

    def __init__(self, head: int, tail: int, text: str = "") -> None:
        self._head, self._tail = head, tail
        self._text, self._cut = "", False
        self.add(text)

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) > self._head + self._tail:
            self._text, self._cut = self._text[: self._head] + self._text[-self._tail :], True

    def __str__(self) -> str:
        if not self._cut:
            return self._text
        # Cuts fall between words, so that they never leave half a secret.
        head, tail = self._text[: self._head], self._text[self._head :]
        return _whole_words(head[::-1])[::-1] + _CUT + _whole_words(tail)


def _whole_words(text: str) -> str:
    return re.sub(r"\A\S*\s?", "", text, count=1)
