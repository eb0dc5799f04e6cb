"""One reply of `Api.rows`: its records, and the fields around them."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult
from msgspec import Raw
from requests import Response

from nbflow.in_notebook.http import formats
from nbflow.in_notebook.http.errors import ApiError, reply_error
from nbflow.in_notebook.http.hints import Hint, HintRole, read_hints
from nbflow.model.errors import suggestion
from nbflow.model.exactjson import loads

_RECORD_KEYS = ("data", "results", "items", "records", "rows", "value")
_PROJECTIONS = ("projection", "filter_projection", "value_projection", "flatten", "pipe")
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_RECORDS = msgspec.json.Decoder(list[Raw])
_LINES = msgspec.json.Decoder(Raw)


class Page:
    """A parsed reply. Where `select` is a plain path into JSON, the records stay text until they are needed."""

    def __init__(self, response: Response, select: str | None, options: formats.ParseOptions) -> None:
        self.response = response
        self._body = formats.Body(response, options)
        self._list_text: bytes | None = None
        self.select = select
        # The parsed reply, in which the records may still be `Raw`.
        self._outline = self._parse_outline()
        self.select = self.select or _only_list(self._outline)
        found = find(self._outline, self.select) if self.select else self._outline
        if self.select is None and not isinstance(found, list):
            found = None
        self._found = found
        self.lacks_list = found is None
        self.is_one_object = isinstance(found, dict)
        self.envelope: dict[str, Any] = {}
        if isinstance(self._outline, dict) and found is not self._outline:
            self.envelope = self._outline
        self.path = [self.select] if self.select in self.envelope else re.findall(r"[\w-]+", self.select or "data")
        self.records: list[Any] = []  # `Raw` where they could stay text, else parsed
        if isinstance(found, list):
            self.records = found
        elif isinstance(found, dict) and found:
            self.records = [found]
        self._listed = _listed(self._outline, self.select) or self.records
        self.size = len(self._listed)  # as the server counts rows, before `select` filters or flattens them
        self.hints: dict[HintRole, Hint] = read_hints(response, self.envelope, self.path)

    @cached_property
    def document(self) -> Any:
        """The whole reply, parsed."""
        return self._outline if self._list_text is None else self._body.parse()

    def rows(self) -> list[Any]:
        """Returns the records as Python values."""
        if self._list_text is None:
            return self.records
        with self._body.explaining_errors():
            return list(loads(self._list_text))

    def find(self, path: str) -> Any:
        """Returns the value at a key or JMESPath, parsing no more records than that needs."""
        if self._list_text is None or path in self.envelope or _DOTTED.fullmatch(path):
            return find(self._outline, path)
        last = f"{self.select or ''}[-1]."
        if path.startswith(last) and _DOTTED.fullmatch(inside := path.removeprefix(last)):
            return find(loads(self.records[-1]), inside) if self.records else None
        return find(self.document, path)

    def hint(self, role: HintRole) -> Any:
        return self.hints[role].value if role in self.hints else None

    def rows_text(self) -> bytes:
        """Returns the rows as JSON with commas between them, by which repeated rows are recognised."""
        text = self._list_text
        if text is None:
            try:
                text = msgspec.json.encode(self._listed, enc_hook=lambda number: Raw(number.text))
            except UnicodeEncodeError:
                text = json.dumps(self._listed).encode()
        return text[1:-1].strip()

    def overlaps(self, earlier: "Page") -> bool:
        """Whether its first row is the earlier page's last, and neither page has that row twice."""
        row = self._listed[0]
        return row == earlier._listed[-1] and self._listed.count(row) == earlier._listed.count(row) == 1

    def shares_rows(self, other: "Page") -> bool:
        """Whether the other page has this one's first row."""
        return bool(self._listed) and self._listed[0] in other._listed

    def check_select(self) -> None:
        """Raises if `select` finds something that can't be records."""
        if self.lacks_list:
            level = self._outline
            for key in self.path:
                if isinstance(level, dict):
                    level = level.get(key)
            if level and not isinstance(level, dict):  # such as a message in place of an object on the way
                raise self.no_records_error()
        elif not self.records and (self._found != [] or _projects_nothing(self._outline, self.select)):
            raise self.no_records_error()
        elif nulls := self._nulls_left_out():
            raise reply_error(
                self.response,
                f"has null at select={self.select!r} in {nulls:,} of its entries. To leave such entries out, say so"
                " with a filter, like edges[?node].node.",
            )

    def _nulls_left_out(self) -> int:
        """Counts the entries that a projection such as `edges[].node` drops because it finds null in them."""
        if not self.select or "?" in self.select or "|" in self.select:
            return 0
        entries = next(_projected(self._outline, self.select), None)
        return max(len(entries) - len(self.records), 0) if isinstance(entries, list) else 0

    def no_records_error(self) -> ApiError:
        if self.select is None:
            lists = [key for key, value in self.envelope.items() if isinstance(value, list)]
            example = f"select={lists[0]!r}" if lists else "select='data.items'"
            problem = f"is not a list of records. Say where they are, like {example}, or select='@' for one."
            return reply_error(self.response, problem)
        hint = "" if self.select in self.envelope else suggestion(self.select, self.envelope)
        return reply_error(self.response, f"has no records at select={self.select!r}.{hint}")

    def _parse_outline(self) -> Any:
        if self.response.status_code == 204:
            self.select = None
            return []
        try:
            if self._body.format == "json":
                return self._outline_json(self._body.utf8)
            if self._body.format == "jsonl" and not self.select:
                records = _LINES.decode_lines(self._body.utf8)
                self._list_text = b"[%b]" % b",".join(records)
                return records
        except (ValueError, LookupError, RecursionError):
            self._list_text = None  # the full parse reads it, or says what is wrong
        return self._body.parse()

    def _outline_json(self, text: bytes) -> Any:
        if not self.select and text[:64].lstrip().startswith(b"["):
            return self._outline_at(text.strip(), [])
        fields = _FIELDS.decode(text)
        select = self.select or next((key for key in _RECORD_KEYS if key in fields), "")
        if select not in fields and not _DOTTED.fullmatch(select):
            raise LookupError(select)
        outline = self._outline_fields(fields, [select] if select in fields else select.split("."))
        if not self.select and _only_list(outline) != select:
            raise LookupError(select)
        return outline

    def _outline_at(self, text: bytes | Raw, keys: list[str]) -> Any:
        if keys:
            return self._outline_fields(_FIELDS.decode(text), keys)
        self._list_text = bytes(text)
        return _RECORDS.decode(text)

    def _outline_fields(self, fields: dict[str, Raw], keys: list[str]) -> dict[str, Any]:
        inner = self._outline_at(fields[keys[0]], keys[1:])
        return {name: inner if name == keys[0] else loads(text) for name, text in fields.items()}


def find(document: Any, path: str) -> Any:
    """Returns the value under a key, which may be one like `@odata.nextLink`, else at a JMESPath."""
    if isinstance(document, dict) and path in document:
        return document[path]
    if _DOTTED.fullmatch(path):
        for key in path.split("."):
            document = document.get(key) if isinstance(document, dict) else None
        return document
    try:
        return jmespath.search(path, _with_plain_floats(document) if "(" in path else document)
    except JMESPathError:
        return None


def _with_plain_floats(value: Any) -> Any:
    """Replaces each `LongFloat` by a float, since JMESPath's functions go by the name of a value's class."""
    if isinstance(value, dict):
        return {key: _with_plain_floats(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_plain_floats(inner) for inner in value]
    return float(value) if isinstance(value, float) else value


def _only_list(document: Any) -> str | None:
    """The key of the reply's only list, if its name is one that servers give to records."""
    lists = [key for key, value in document.items() if isinstance(value, list)] if isinstance(document, dict) else []
    return lists[0] if len(lists) == 1 and lists[0] in _RECORD_KEYS else None


def _projected(document: Any, select: str | None) -> Iterator[Any]:
    """Yields what each projection in `select` starts from, the last one first."""
    if not select or "[" not in select or (isinstance(document, dict) and select in document):
        return
    try:
        node: Any = jmespath.compile(select).parsed
        while node["type"] in (*_PROJECTIONS, "subexpression"):
            if node["type"] == "subexpression":  # in `hits.hits[*].source`, the projection is the last of two steps
                *steps, node = node["children"]
                for step in steps:
                    document = ParsedResult(select, step).search(document)
            else:
                node = node["children"][0]
                yield ParsedResult(select, node).search(document)
    except JMESPathError:
        return


def _listed(document: Any, select: str | None) -> list[Any] | None:
    lists = [value for value in _projected(document, select) if isinstance(value, list)]
    return lists[-1] if lists else None


def _projects_nothing(document: Any, select: str | None) -> bool:
    """Whether a projection such as the mistyped `edges[].nod` finds nothing in a list that has entries."""
    if not select or "?" in select:
        return False
    select = select.removesuffix("[]")
    return not find(document, select) and bool(next(_projected(document, select), None))
