"""The driver's half of a `save` that a task on another machine aims at the project."""

from pathlib import Path

import msgspec

from nbflow.client.link import SaveHome
from nbflow.cluster.original import Original
from nbflow.model.receipts import Written
from nbflow.saving import saver
from nbflow.saving.destination import Destination
from nbflow.saving.rows import Rows


def land(request: SaveHome, original: Original) -> Written:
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
