"""The shape of a SQL table: creating it, and growing it to take new rows. Nothing here drops anything."""

import zlib
from collections.abc import Sequence

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.engine.interfaces import ReflectedColumn

from nbflow.model.errors import NbflowError
from nbflow.saving.destination import Destination
from nbflow.saving.sqltypes import has_fractions, sql_type

_GUESSED = "nbflow chose this type before the column had any values."
_PARTITION_INDEX = "nbflow_partition_"
_LONGEST_POSTGRES_NAME = 63


class SqlTable:
    def __init__(self, connection: sa.Connection, destination: Destination) -> None:
        self.connection, self.destination = connection, destination
        self.dialect = connection.dialect.name
        schema, _, name = destination.table.rpartition(".")
        self.schema, self.name = (None, destination.table) if self.dialect == "sqlite" else (schema or None, name)
        self._quote = connection.dialect.identifier_preparer.quote_identifier
        self._quoted = ".".join(self._quote(part) for part in (self.schema, self.name) if part)
        self._columns = self._reflect()

    @property
    def exists(self) -> bool:
        return bool(self._columns)

    def column(self, name: str) -> ReflectedColumn | None:
        """People write SQL names in either case."""
        alike = (column for known, column in self._columns.items() if known.lower() == name.lower())
        return self._columns.get(name) or next(alike, None)

    def partition_names(self) -> list[str]:
        """What the table was created to be partitioned by."""
        indexes = sa.inspect(self.connection).get_indexes(self.name, self.schema) if self._columns else []
        ours = (index for index in indexes if (index["name"] or "").startswith(_PARTITION_INDEX))
        return [name for index in ours for name in index["column_names"] if name]

    def changes(self, data: pa.Table) -> list[str]:
        """The statements after which the table can take `data`."""
        for name in [self.name, *data.column_names]:
            if not name or (self.dialect == "postgresql" and len(name.encode()) > _LONGEST_POSTGRES_NAME):
                raise NbflowError(f"{name!r} can't be a name in this database: it is empty or too long. Rename it.")
        if not self._columns:
            return self._creation(data.schema) + self._key_index()
        growth = [statement for name in data.column_names for statement in self._growth(name, data[name])]
        return growth + self._key_index()

    def alter(self, statements: list[str]) -> None:
        for statement in statements:
            self.connection.exec_driver_sql(statement)
        self._columns = self._reflect()

    def _reflect(self) -> dict[str, ReflectedColumn]:
        try:
            return {found["name"]: found for found in sa.inspect(self.connection).get_columns(self.name, self.schema)}
        except sa.exc.NoSuchTableError:
            return {}

    def _creation(self, schema: pa.Schema) -> list[str]:
        columns = ", ".join(f"{self._quote(field.name)} {self._spelled(field.type)}" for field in schema)
        statements = [f"create table {self._quoted} ({columns})"]
        statements += [note for field in schema for note in self._note(field.name, field.type)]
        if partition := self.destination.partition_names:
            statements.append(self._index(_PARTITION_INDEX, partition))
        return statements

    def _key_index(self) -> list[str]:
        """Without one, an upsert reads the whole table for each row."""
        key = self._spellings(self.destination.row_key)
        if not key or (self._columns and (self._leading_columns() & set(key) or not self._is_ours_to_change())):
            return []
        return [self._index("nbflow_key_", key + self._spellings(self.destination.partition_names))]

    def _spellings(self, names: Sequence[str]) -> list[str]:
        return [column["name"] if (column := self.column(name)) else name for name in names]

    def _leading_columns(self) -> set[str | None]:
        inspector, table = sa.inspect(self.connection), (self.name, self.schema)
        indexes = inspector.get_indexes(*table, include_auto_indexes=True)
        leading = {index["column_names"][0] for index in indexes}
        return leading.union(inspector.get_pk_constraint(*table)["constrained_columns"][:1])

    def _is_ours_to_change(self) -> bool:
        if self.dialect != "postgresql":
            return self.dialect == "sqlite"
        owned = sa.text(
            "select pg_has_role(relowner, 'usage') and has_schema_privilege(relnamespace, 'create') from pg_class "
            "where oid = to_regclass(concat_ws('.', quote_ident(:schema), quote_ident(:name)))"
        )
        return bool(self.connection.scalar(owned, {"schema": self.schema, "name": self.name}))

    def _index(self, prefix: str, names: Sequence[str]) -> str:
        index = f"{prefix}{zlib.crc32(repr([self.name, *names]).encode()):08x}"
        return f"create index {index} on {self._quoted} ({', '.join(map(self._quote, names))})"

    def _growth(self, name: str, values: pa.ChunkedArray) -> list[str]:
        kind, column = values.type, self.column(name)
        if column is None:
            if name in self.destination.key:
                raise NbflowError(f"Table {self.name!r} has no column {name!r} to upsert by.")
            return [
                f"alter table {self._quoted} add {self._quote(name)} {self._spelled(kind)}",
                *self._note(name, kind),
            ]
        if self.dialect != "postgresql" or pa.types.is_null(kind):
            return []
        name = column["name"]
        retype = f"alter table {self._quoted} alter {self._quote(name)} type {self._spelled(kind)}"
        if column.get("comment") == _GUESSED:
            retyping = [] if self._any(sa.column(name).is_not(None)) else [f"{retype} using null"]
            return [*retyping, f"comment on column {self._quoted}.{self._quote(name)} is null"]
        if isinstance(column["type"], sa.Integer) and has_fractions(values.to_pylist()):
            if pa.types.is_floating(kind) and self._any(~sa.column(name).between(-(2**53), 2**53)):
                raise NbflowError(
                    f"Column {name!r} holds integers that floats would round. Declare it as a decimal in schema=."
                )
            return [retype]
        return []

    def _note(self, name: str, kind: pa.DataType) -> list[str]:
        if self.dialect == "postgresql" and pa.types.is_null(kind):
            return [f"comment on column {self._quoted}.{self._quote(name)} is '{_GUESSED}'"]
        return []

    def _spelled(self, kind: pa.DataType) -> str:
        return sql_type(kind, self.dialect).compile(self.connection.dialect)

    def _any(self, condition: sa.ColumnElement[bool]) -> bool:
        table = sa.table(self.name, schema=self.schema)
        return self.connection.scalar(sa.select(1).select_from(table).where(condition).limit(1)) is not None
