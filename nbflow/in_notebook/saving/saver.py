"""`save`, and its arguments. It loads Arrow at its first call, so that the wait for an API can hide that."""

import importlib
import os
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from nbflow.in_notebook.runtime import runtime
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.expect import expectations
from nbflow.in_notebook.tracking import effects
from nbflow.model.locations import FileFormat, passwords

if TYPE_CHECKING:
    import pyarrow as pa

_STEPS = "nbflow.in_notebook.saving.steps"
_HEAD_START = 0.008
"""Seconds for the first requests to go out, since they would otherwise wait for the GIL behind the import."""


def save(
    rows: Any,
    to: str | os.PathLike[str],
    partition: Mapping[str, object] | Sequence[str] | None = None,
    table: str | None = None,
    key: str | Sequence[str] | None = None,
    schema: "Mapping[str, object] | pa.Schema | None" = None,
    *,
    newest: str | None = None,
    delete: str | None = None,
    replace: bool = False,
    format: FileFormat | None = None,
    allow_empty: bool = False,
    expect: Any = None,
) -> int:
    """Store rows durably, all or nothing, and return how many.

        nbflow.save(rows, "data/orders", partition={"date": day})
        nbflow.save(rows, "sqlite:///shop.db", table="orders", key="id")

    Args:
        rows: Dicts, from a list or a generator, or a pandas, Polars, Arrow or Spark table.
        to: A folder, a file, an fsspec URL, or a database URL.
        partition: The part to replace, such as `{"date": day}`, or the columns by which each row names its own,
            such as `["date"]`. Without it, all rows are replaced.
        table: The table, for a database URL.
        key: The column or columns to upsert by. Other rows then stay, and so do the fields that a row lacks.
        schema: Types for some or all columns, such as `{"price": "decimal(12,2)", "items.id": "string"}`.
        newest: In an upsert, a column such as `"updated_at"`. An older row never replaces a newer.
        delete: In an upsert, a column that is true in the rows that remove their key.
        replace: Let rows that name their own partitions replace what those hold, or let rows replace all of a table
            that `save` didn't create.
        format: `"parquet"`, `"csv"` or `"jsonl"`. By default the suffix of `to`, else Parquet.
        allow_empty: Let no rows replace some.
        expect: Checks that the rows must pass first: `nbflow.Expect(...)`, a function of a DataFrame, a pandera
            schema, or a list of them.
    """
    expected = expectations(expect)
    destination = Destination.parse(
        to,
        partition=partition,
        table=table,
        key=key,
        format=format,
        allow_empty=allow_empty,
        newest=newest,
        delete=delete,
        replace=replace,
    )
    for password in passwords(destination.location):
        runtime().conceal("password", password)
    if not hasattr(sys.modules.get(_STEPS), "save_rows") and hasattr(type(rows), "read_ahead"):
        importing = threading.Thread(target=_import_steps, name="nbflow-import", daemon=True)
        importing.start()
        try:
            rows.read_ahead(importing.is_alive)
        finally:
            importing.join()
    from nbflow.in_notebook.saving.steps import save_rows

    return save_rows(rows, destination, schema=schema, expected=expected)


def _import_steps() -> None:
    time.sleep(_HEAD_START)
    with effects.ignored(), suppress(Exception):  # the caller's own import reports it
        importlib.import_module(_STEPS)
