"""The versions whose private parts `compat` is known to fit. Beside any other, nbflow uses only what is public."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

Version = tuple[int, ...]

TESTED: dict[str, tuple[Version, Version]] = {
    "ipykernel": ((6, 29), (7, 4)),
    "IPython": ((8,), (9,)),
    "papermill": ((2, 6), (2, 7)),
    "pyspark": ((4, 0), (4, 3)),
}
"""The first and the last release of each library, to as many numbers as matter."""


def is_tested(library: str) -> bool:
    first, last = TESTED[library]
    return first <= installed(library)[: len(last)] <= last


@cache
def installed(library: str) -> Version:
    """Returns the library's major and minor version, or () if it is unknown.

    It reads the name of the library's metadata folder. Each run asks before it starts its fork server, and importing
    `importlib.metadata` would hold that up.
    """
    spec = find_spec(library)
    folders = list(Path(spec.origin).parent.parent.glob(f"{library.lower()}-*-info")) if spec and spec.origin else []
    return minor(folders[0].name) if len(folders) == 1 else ()


def minor(text: str) -> Version:
    """Returns the major and minor number of the first version in the text, or () if it has none."""
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else ()
