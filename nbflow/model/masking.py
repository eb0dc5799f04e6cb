"""Keeps secrets out of everything that is written."""

import html
import json
import re
from base64 import b64decode
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote

from nbflow.model.values import BINARY, tag

Secret = Annotated[str, "secret"]
Secret.__doc__ = """Annotates a parameter as a secret: it is masked in all that the run writes, and is not stored.

    token: nbflow.Secret = ""

To read one from the environment or .env, see `nbflow.secret`.
"""

SHORTEST = 4
"""The shortest text that is masked. Anything shorter would match all over every output."""

MASK = re.compile(r"\[secret:([^\[\]\n]{0,200})\]")
"""What `placeholder` makes. The group is the secret's name."""

SEALED = re.compile(r"\[sealed:([^\]:]*):([0-9a-f]{20})\]")
"""What `Digests.seal` stores in place of a secret. The groups are the secret's name and its keyed digest."""

_ANCHOR = 8  # characters
_SHORTEST_END = 8  # ordinary text after an ellipsis often starts as some password ends: with a year, say
_FEW = 100  # up to so many anchors, searching a text for each is quicker than reading it once in Python
_LONGEST_SPELLING = 32  # of one character
_ELLIPSIS = re.compile(r"( ?(?:\.{3,}|…) ?)")
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:password|passwd|passphrase|secret|credentials?|(?:api|access|private|secret)_?key"
    r"|(?<!page_)(?<!next_)(?<!continuation_)(?<!sync_)token)$|^(?:secret_|pgpassword$)"
    r"|_pwd$|(?-i:_PASS)$",  # as in DB_PASS; `first_pass` is no secret
    re.IGNORECASE,
)
_BASIC_LOGIN = re.compile(r"Basic ((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?)")
_URL_PASSWORD = re.compile(r"\w://[^/@:\s]*:([^/\s]+)@")


def is_sealed(text: str) -> bool:
    return "[sealed:" in text


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name)))


def placeholder(name: str) -> str:
    return f"[secret:{name}]"


@cache
def _spellings(character: str) -> str:
    """A pattern for the character in a URL, in HTML, or escaped for Python, JSON or SQL, even several times over."""
    if character.isascii() and character.isalnum():
        return character
    if character[0] == "\\":  # a whole run at once: a pattern for each could split the text in countless ways
        return rf"(?i:\\|(?<=\\)u005c|%5c|%255c|&#92;){{{len(character)},{16 * len(character)}}}"
    quoted, entity = quote(character, safe="", errors="replace"), html.escape(character)
    escapes = (json.dumps(character)[1:-1], ascii(character)[1:-1], f"\\u{ord(character):04x}")
    forms = {character, quoted, quote(quoted), quote_plus(character, errors="replace"), entity, html.escape(entity)}
    forms |= {f"&#{ord(character)};", *escapes}
    patterns = (re.escape(form).replace(r"\\", r"\\{1,8}") for form in sorted(forms, key=len, reverse=True))
    backslashes = r"\\{0,8}" if character in "'\"/" else ""
    return backslashes + f"(?i:{'|'.join(patterns)})"


def _usual_spellings(secret: str) -> set[str]:
    """Returns the forms in which a secret is recognised even in part: plain, URL, HTML and Python-escaped."""
    escaped = (secret, repr(secret)[1:-1], secret.replace("\n", r"\n"))
    in_html = (html.escape(form, quote=quotes) for form in escaped for quotes in (True, False))
    return {*escaped, *in_html, quote(secret, safe="", errors="replace")}


class _Match(NamedTuple):
    start: int
    end: int
    secret: str


class _Index:
    """Finds secrets in text, in a time that does not grow with their number.

    Every spelling of a secret has its ASCII letters and digits unchanged. So each secret is filed under a few of those,
    its anchor, and its pattern is built and tried only where the text has that anchor.
    """

    def __init__(self) -> None:
        self._secrets: dict[str, list[str]] = {}  # by anchor
        self._sizes: set[int] = set()  # of the anchors
        self._patterns: dict[str, re.Pattern[str]] = {}

    def add(self, secret: str) -> None:
        words = re.findall("[A-Za-z0-9]+", secret)
        anchors = [word[at : at + _ANCHOR] for word in words for at in range(max(len(word) - _ANCHOR, 0) + 1)]
        anchor = min(anchors, key=lambda anchor: (len(self._secrets.get(anchor, ())), -len(anchor)), default="")
        self._secrets.setdefault(anchor, []).append(secret)
        self._sizes.add(len(anchor))

    def matches(self, text: str) -> Iterator[_Match]:
        for anchor, (first, last) in self._anchors_in(text).items():
            for secret in self._secrets[anchor]:
                reach = _LONGEST_SPELLING * len(secret)
                for match in self._pattern(secret).finditer(text, max(first - reach, 0), last + reach):
                    yield _Match(match.start(), match.end(), secret)

    def _anchors_in(self, text: str) -> dict[str, tuple[int, int]]:
        """Returns the first and the last offset of each anchor that the text contains."""
        if len(self._secrets) <= _FEW:
            return {anchor: (text.find(anchor), text.rfind(anchor)) for anchor in self._secrets if anchor in text}
        found: dict[str, tuple[int, int]] = {}
        for size in self._sizes:
            for at in range(len(text) - size + 1):
                if (anchor := text[at : at + size]) in self._secrets:
                    found[anchor] = (found[anchor][0] if anchor in found else at, at)
        return found

    def _pattern(self, secret: str) -> re.Pattern[str]:
        if secret not in self._patterns:
            characters = re.findall(r"\\+|.", secret.strip(), re.DOTALL)
            self._patterns[secret] = re.compile("".join(map(_spellings, characters)))
        return self._patterns[secret]


class _Prefixes:
    """Finds the start of a secret at the end of a text."""

    def __init__(self) -> None:
        self._forms: list[tuple[str, str]] = []  # (a spelling, its secret), sorted
        self._heads: set[str] = set()
        self._longest = 0

    def add(self, form: str, secret: str) -> None:
        insort(self._forms, (form, secret))
        self._heads.update(form[:size] for size in range(1, SHORTEST + 1))
        self._longest = max(self._longest, len(form))

    def at_end(self, text: str, least: int) -> _Match | None:
        """Returns the longest such start, if it has at least `least` characters."""
        for start in range(max(len(text) - self._longest, 0), len(text) - least + 1):
            if text[start : start + SHORTEST] in self._heads:
                end = text[start:]
                at = bisect_left(self._forms, (end,))
                if at < len(self._forms) and self._forms[at][0].startswith(end):
                    return _Match(start, len(text), self._forms[at][1])
        return None


class Secrets:
    def __init__(self, known: Mapping[str, str] = {}) -> None:
        self.known: dict[str, str] = {}  # value -> name
        self._masks: set[str] = set()
        self._index = _Index()
        self._starts = _Prefixes()
        self._ends = _Prefixes()  # of the secrets spelled backwards
        self._renamable: set[str] = set()
        for value, name in known.items():
            self.add(name, value)
        self._renamable = set(known)

    def add(self, name: str, value: str) -> None:
        """Registers a secret. A value that is known already keeps its first name."""
        if len(value.strip()) < SHORTEST or (value in self.known and value not in self._renamable):
            return
        if value not in self.known:
            self._index.add(value)
            for form in _usual_spellings(value.strip()):
                self._starts.add(form, value)
                self._ends.add(form[::-1], value)
        self._renamable.discard(value)
        self._masks.add(placeholder(name))
        self.known[value] = name

    def find(self, name: str, encoded: Any, secret: bool = False) -> None:
        """Learn what a named value holds: text under a secret's name, at any depth, and passwords in URLs."""
        secret = secret or is_secret_name(name)
        if isinstance(encoded, str):
            for password in _URL_PASSWORD.findall(encoded) if "@" in encoded else ():
                self.add(name, password)
                self.add(name, unquote(password))
            if secret:
                self.add(name, encoded)
        elif isinstance(encoded, list):
            for inner in encoded:
                self.find(name, inner, secret)
        elif isinstance(encoded, dict):
            for key, inner in encoded.items():
                self.find(name if secret or key[:1] == "$" else key, inner, secret or key.lower() == "authorization")

    def text(self, text: str) -> str:
        """Mask each secret, and each part of one that is left where a display has cut it short."""
        if not self.known or not (matches := [*self._index.matches(text), *self._parts(text), *self._logins(text)]):
            return text
        # Masks stay as they are, so that masking twice changes nothing.
        masked = {at for mask in MASK.finditer(text) if mask[0] in self._masks for at in range(*mask.span())}
        pieces, done = [], 0
        for start, end, secret in sorted(matches, key=lambda match: (match.start, -match.end)):
            if end > done and start not in masked and end - 1 not in masked:
                pieces += [text[done:start], placeholder(self.known[secret])]
                done = end
        return "".join(pieces) + text[done:]

    def _logins(self, text: str) -> Iterator[_Match]:
        """The Base64 of Authorization headers that hold a secret."""
        for login in _BASIC_LOGIN.finditer(text) if "Basic " in text else ():
            decoded = b64decode(login[1] + "==")
            for inner in self._index.matches(f"{decoded.decode('latin-1')} {decoded.decode(errors='replace')}"):
                yield _Match(*login.span(1), inner.secret)

    def _parts(self, text: str) -> Iterator[_Match]:
        """The starts of secrets that end in an ellipsis, and the ends that follow one."""
        if "..." not in text and "…" not in text:
            return
        pieces = _ELLIPSIS.split(text)
        at = 0
        for before, ellipsis, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
            if part := self._starts.at_end(before, SHORTEST):
                yield _Match(at + part.start, at + part.end, part.secret)
            at += len(before) + len(ellipsis)
            if part := self._ends.at_end(after[::-1], _SHORTEST_END):
                yield _Match(at, at + part.end - part.start, part.secret)

    def value(self, encoded: Any) -> Any:
        """Mask an encoded value, or any JSON."""
        if not self.known:
            return encoded
        if isinstance(encoded, str):
            return self.text(encoded)
        if isinstance(encoded, list):
            return [self.value(inner) for inner in encoded]
        if not isinstance(encoded, dict):
            return encoded
        if (name := tag(encoded)) is None:
            return {self.text(key): self.value(inner) for key, inner in encoded.items()}
        if name in BINARY:
            content = b64decode(encoded[name])
            held = [secret for value, secret in self.known.items() if value.encode(errors="replace") in content]
            return placeholder(held[0]) if held else encoded
        masked = self.value(encoded[name])
        return masked if isinstance(masked, str) and masked != encoded[name] else {name: masked}

    def unfinished(self, text: str) -> int:
        """How many characters at the end of masked `text` could be the start of a secret."""
        part = self._starts.at_end(text, 1)
        return len(text) - part.start if part else 0
