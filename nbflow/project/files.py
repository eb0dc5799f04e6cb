"""Files that a run writes: replaced whole or not at all, with large values kept beside the notebooks."""

import hashlib
import os
import zlib
from base64 import b64decode
from pathlib import Path
from typing import Any

import msgspec

from nbflow.model.values import read_spilled, tag

LARGE = 1 << 20


def replace(path: Path, content: bytes) -> None:
    """Writes the file atomically: even after a kill or a full disk, it has its old content or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def spill(encoded: Any, folder: Path) -> Any:
    """Returns a small value as it is. Writes a large one to a file in `folder`, and returns a reference to that."""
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
    return read_spilled(folder / encoded["$file"]) if tag(encoded) == "$file" else encoded


def file_stamp(path: Path, start: int = 0, end: int | None = None) -> str:
    """Returns the range and checksum of a part of a file, or of that part's last 8 MB; "" if it can't be read.

    The file's time is left out, since it differs between a cluster's copy and the project's.
    """
    if not path.is_file():
        return "0:0:0" if path.is_dir() else ""
    try:
        with path.open("rb") as file:
            end = path.stat().st_size if end is None else end
            first = file.seek(max(start, end - (8 << 20)))
            checksum = zlib.crc32(file.read(max(0, end - first)))
            return f"{first}:{file.tell()}:{checksum}"
    except OSError:
        return ""
