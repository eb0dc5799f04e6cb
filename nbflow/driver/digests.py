"""Keyed digests, which stand in the store for values that may hold a secret."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from nbflow.model.keys import keyed_digest
from nbflow.model.masking import SEALED, SHORTEST, Secrets, placeholder
from nbflow.project.folder import Project

Names = dict[str, str]
"""Secrets that are known by their names, so that a new value is the same input: each value, and its name."""


def add_name(names: Names, name: str, encoded: Any, whole: bool = True) -> None:
    """Name the secret that a value is, or with `whole=False` holds. One name never stands for two values."""
    found = Secrets()
    found.find(name, encoded, secret=whole)
    values = [encoded] if whole and isinstance(encoded, str) else list(found.known)
    if len(values) == 1 and len(values[0]) >= SHORTEST and name not in names.values():
        names.setdefault(values[0], name)


class Digests:
    def __init__(self, project: Project, secrets: Secrets) -> None:
        self.names: Names = {}
        self._project = project
        self._secrets = secrets

    @cached_property
    def _key(self) -> bytes:
        return self._project.digest_key()

    def exact(self, *parts: Any) -> str:
        return keyed_digest(self._key, *parts)

    def of(self, encoded: Any, names: Mapping[str, str] = {}) -> str:
        """A digest in which the run's named secrets, and those in `names`, count by their names."""
        known = self.names | dict(names)
        return self.exact(_by_name(encoded, known) if known else encoded)

    def seal(self, text: str, passwords: Iterable[str] = ()) -> str:
        """The text with a digest in place of each secret, so that `unseal` can put the secret back."""
        secrets = dict.fromkeys(passwords, "password")
        if self._secrets.text(text) != text:
            secrets |= {value: name for value, name in self._secrets.known.items() if value in text}
        if not secrets:
            return text
        pattern = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
        names = {value: re.sub(r"[\]:]", "_", self.names.get(value, name)) for value, name in secrets.items()}
        return re.sub(pattern, lambda match: f"[sealed:{names[match[0]]}:{self.exact(match[0])}]", text)

    def sealed_forms(self, sealed: Iterable[str], texts: Iterable[str]) -> dict[str, str]:
        """For each of the texts that one of the sealed texts stands for, that sealed text."""
        values = {self.exact(value): value for value in (*self._secrets.known, *texts)}
        return {SEALED.sub(lambda match: values.get(match[2], match[0]), each): each for each in sealed}

    def unseal(self, text: str, candidates: Iterable[str], rotated: bool = False) -> str | None:
        """None unless each secret is among the known ones or the candidates. With `rotated`, its successor will do."""
        if not SEALED.search(text):
            return text
        candidates = [*self._secrets.known, *candidates]
        values = {self.exact(value): value for value in candidates if value.isprintable()}
        if all(digest in values for _, digest in SEALED.findall(text)):
            return SEALED.sub(lambda match: values[match[2]], text)
        if not rotated:
            return None
        plain_parts = SEALED.split(text)[::3]
        shape = re.compile(".+".join(map(re.escape, plain_parts)))
        # A URL that is sealed whole has no shape: any text at all would fit it.
        if any(plain_parts) and (same_but_for_secrets := next(filter(shape.fullmatch, candidates), None)):
            return same_but_for_secrets
        current = self._project.variables() | {name: value for value, name in self.names.items()}
        if all(digest in values or name in current for name, digest in SEALED.findall(text)):
            return SEALED.sub(lambda match: values.get(match[2]) or current[match[1]], text)
        return None


def _by_name(encoded: Any, names: Names) -> Any:
    if isinstance(encoded, str):
        if encoded in names:
            return [placeholder(names[encoded])]
        for value in sorted((value for value in names if value in encoded), key=len, reverse=True):
            encoded = encoded.replace(value, placeholder(names[value]))
        return encoded
    if isinstance(encoded, list | tuple):
        return [_by_name(inner, names) for inner in encoded]
    if isinstance(encoded, dict):
        return {key: _by_name(inner, names) for key, inner in encoded.items()}
    return encoded
