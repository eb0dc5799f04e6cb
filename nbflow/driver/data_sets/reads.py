"""The driver's side of `missing`, `latest` and `load`."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec

from nbflow.driver.node import AttemptNode
from nbflow.driver.run_state import RunState
from nbflow.model.errors import NbflowError
from nbflow.model.locations import on_disk
from nbflow.model.protocol import LedgerState, ReceiptSummary
from nbflow.model.receipts import DataSet, Partition
from nbflow.project.folder import Project
from nbflow.store.watermarks import WatermarkStore


def ledger_state(state: RunState, node: AttemptNode, data_set: DataSet) -> LedgerState:
    """A folder's format is not known before it is listed, so this covers them all."""
    store, tasks = WatermarkStore(state.store.database), state.store.tasks
    formats = ["sql"] if data_set.format == "sql" else ["parquet", "csv", "jsonl"]
    keys = [state.receipts.data_set_key(msgspec.structs.replace(data_set, format=format)) for format in formats]
    began = node.task.started or 0
    saves = sorted((save for key in keys for save in store.last_saves(key)), key=lambda save: save.time)
    receipts = [
        ReceiptSummary(unsealed(state, save.partition), save.stamp, save.fetched, is_new=save.time >= began)
        for save in saves
    ]
    ahead = tasks.stale_children(node.task.id) if node.task.attempt > 1 else []
    paths = [f"{node.path}/{child.id}" for child in ahead]
    return LedgerState(
        receipts,
        saved_before=[
            unsealed(state, save.partition) for key in keys for path in paths for save in store.saves_below(key, path)
        ],
        owed=[item.params.get("item") for child in ahead for item in tasks.failed_items(child.id)],
    )


def unsealed(state: RunState, partition: Partition) -> Partition:
    """A value whose secret this run doesn't know stays sealed, and so matches nothing."""
    return {name: state.tree.digests.unseal(text, ()) or text for name, text in partition.items()}


async def read_in_project(project: Project, content: bytes) -> Any:
    """Runs the query of a task on another machine, whose copy of the project has no data."""
    from nbflow.in_notebook.reading.queries import Query

    query: Query = msgspec.json.decode(content, type=Query)
    local = on_disk(query.source.resolved())
    path = Path(local.path if local else "/")
    if not path.is_relative_to(project.folder.resolve()) or path.is_relative_to(project.runs.resolve()):
        raise NbflowError(f"A task on another machine can read only the project's own data, not {path}.")
    return await asyncio.to_thread(lambda: query.pack(query.run()))  # type: ignore[arg-type]
