"""Task keys. A key never depends on timing, so a resumed run meets the same tasks under the same keys."""

from hashlib import blake2b
from typing import Any

import msgspec

_canonical = msgspec.json.Encoder(order="sorted").encode


def digest(*parts: Any) -> str:
    return blake2b(_canonical(parts), digest_size=10).hexdigest()


def keyed_digest(key: bytes, *parts: Any) -> str:
    """A digest for values that may hold a secret: without the key, a guess at the value can't be tested."""
    return blake2b(_canonical(parts), digest_size=10, key=key).hexdigest()


class Keys:
    """Hands out the keys of one attempt's children."""

    def __init__(self, parent: str) -> None:
        self._parent = parent
        self._seen: dict[str, int] = {}

    def next(self, *identity: Any) -> tuple[str, str]:
        """The child's key, and the key of the first child that is equal to it."""
        first = digest(self._parent, *identity)
        ordinal = self._seen[first] = self._seen.get(first, -1) + 1
        # The ordinal goes first: the other way round is the key of the first one's item with that value.
        return (digest(ordinal, first) if ordinal else first), first
