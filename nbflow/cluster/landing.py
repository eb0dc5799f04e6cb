"""The driver's half of a `save` that a task on another machine aims at the project."""

from pathlib import Path

import msgspec

from nbflow.cluster.original import Original
from nbflow.in_notebook.connection import RemoteSave
from nbflow.in_notebook.saving import saver
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.rows import Rows
from nbflow.model.receipts import Written


def land(request: RemoteSave, original: Original) -> Written:
    destination, refusal = msgspec.json.decode(request.destination, type=tuple[Destination, str])
    parts = saver.on_disk(destination)
    assert parts, "only paths are sent home"
    path = parts[1]
    original.inside(Path(path))
    rows = Rows.deserialize(request.rows, destination)
    if destination.format != "sql":
        for partition in rows.partitions:
            original.inside(Path(path, *(level.folder for level in partition)))
    return saver.write(rows, refusal)
