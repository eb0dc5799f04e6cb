"""Files that a run writes: replaced whole or not at all, with large values kept beside the notebooks."""

import hashlib
import os
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

import msgspec

from nbflow.model.values import tag

LARGE = 1 << 20


def replace(path: Path, content: bytes) -> None:
    """A reader, a kill or a full disk sees the old file or the new one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def spill(encoded: Any, folder: Path) -> Any:
    """The value itself if it is small; else a reference to a file, named for its content, in `folder`."""
    content, suffix = msgspec.json.encode(encoded), ".json"
    if len(content) <= LARGE:
        return encoded
    if tag(encoded) == "$frame":
        content, suffix = b64decode(encoded["$frame"]), ".parquet"
    path = folder / f"value-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
    if not path.exists():
        replace(path, content)
    return {"$file": path.name}


def unspill(encoded: Any, folder: Path) -> Any:
    return load(folder / encoded["$file"]) if tag(encoded) == "$file" else encoded


def load(path: Path) -> Any:
    content = path.read_bytes()
    return {"$frame": b64encode(content).decode()} if path.suffix == ".parquet" else msgspec.json.decode(content)
