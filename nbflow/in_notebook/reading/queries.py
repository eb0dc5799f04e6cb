"""The reads that `missing`, `latest` and `load` make. Each runs on the machine that has the data."""

from typing import Any

import msgspec

from nbflow.in_notebook.reading.listing import list_partitions, truncated_files
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.tracking import effects
from nbflow.model.data_sets.listings import Listing, Selection
from nbflow.model.errors import NbflowError, suggestion
from nbflow.model.receipts import Partition
from nbflow.model.values import decode, encode


class _DataSetQuery(msgspec.Struct, frozen=True, tag=True):
    source: Destination
    selection: Selection

    def pack(self, answer: Any) -> Any:
        """The answer in a form that can go to another machine."""
        return encode(answer)

    def unpack(self, packed: Any) -> Any:
        return decode(packed)


class ListPartitions(_DataSetQuery, frozen=True):
    def run(self) -> Listing:
        return list_partitions(self.source.data_set(), self.source.resolved(), self.selection)

    def pack(self, answer: Listing) -> Any:
        return answer

    def unpack(self, packed: Any) -> Listing:
        return msgspec.convert(packed, Listing)


class FindTruncated(_DataSetQuery, frozen=True):
    paths: list[str]

    def run(self) -> list[str]:
        return truncated_files(self.source.data_set(), self.source.resolved(), self.paths)


class ReadRows(_DataSetQuery, frozen=True):
    def run(self) -> tuple[str, dict[str, Any] | None]:
        """The format, and the columns, or None for them if the source doesn't exist."""
        return _read(self)

    def pack(self, answer: tuple[str, dict[str, Any] | None]) -> Any:
        import pyarrow as pa

        format, columns = answer
        tables = {
            name: each if isinstance(each, list) else pa.table({"": each}) for name, each in (columns or {}).items()
        }
        return encode((format, columns and tables))

    def unpack(self, packed: Any) -> tuple[str, dict[str, Any] | None]:
        format, tables = decode(packed)
        return format, tables and {name: each if isinstance(each, list) else each[0] for name, each in tables.items()}


class FindGreatest(_DataSetQuery, frozen=True):
    column: str
    without: list[Partition] = []

    def run(self) -> tuple[str, Any]:
        """The format, and the greatest value, or None for it if there is none."""
        from nbflow.in_notebook.reading.columns import greatest

        format, columns = _read(self, column=self.column, without=self.without)
        if not columns:
            return format, None
        if self.column not in columns:
            raise NbflowError(
                f"{self.source.data_set()} has no column {self.column!r}.{suggestion(self.column, columns)}"
            )
        return format, greatest(self.column, columns[self.column])


Query = ListPartitions | FindTruncated | ReadRows | FindGreatest


def _read(query: _DataSetQuery, **options: Any) -> tuple[str, dict[str, Any] | None]:
    if query.source.format == "sql":
        from nbflow.in_notebook.saving.sql import reader

        with effects.ignored():
            return "sql", reader.read(query.source, query.selection, **options)
    from nbflow.in_notebook.reading import columns, files

    if (rows := files.read(query.source, query.selection, **options)) is None:
        return query.source.format, None
    if (column := options.get("column")) and not rows.table.column_names and column not in rows.partition_columns:
        return rows.format, {}  # no save has brought a row yet, so any column may come
    return rows.format, columns.stored_columns(rows.table, rows.format) | rows.partition_columns
