"""Any other database that SQLAlchemy knows. Its types are not tested, so nothing is created or altered there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import sqlalchemy as sa

from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql import column_types as ct
from nbflow.in_notebook.saving.sql.connections import writer_lock
from nbflow.in_notebook.saving.sql.table import Chunk, Column, Filter, Table, rows_of, same_name
from nbflow.model.errors import NbflowError, suggestion

_UNTESTED = "Outside Postgres, SQLite, MySQL, MariaDB and DuckDB, save"


class OtherTable(Table):
    errors = (sa.exc.SQLAlchemyError,)

    def __init__(self, connection: sa.Connection, name: str) -> None:
        self._connection = connection
        schema, _, self.name = name.rpartition(".")
        inspector = sa.inspect(connection)
        self.columns = {}
        if found := same_name(self.name, inspector.get_table_names(schema or None)):
            self.name = found
            described = inspector.get_columns(found, schema or None)
            self.columns = {c["name"]: Column(c["name"], repr(c["type"]), _column_type(c["type"])) for c in described}
            # JSON is text by the time that it is bound.
            kinds = {c["name"]: sa.Text() if isinstance(c["type"], sa.JSON) else c["type"] for c in described}
            self._table = sa.table(found, *map(sa.column, kinds, kinds.values()), schema=schema or None)
        self._key: Sequence[Column] = ()
        self._staged: list[Filter] = []

    @classmethod
    @contextmanager
    def open(cls, destination: Destination, *, alone: bool) -> Iterator[Self]:
        with writer_lock(destination.data_set().location), _engine(destination).begin() as connection:
            yield cls(connection, destination.table)

    @classmethod
    @contextmanager
    def open_to_read(cls, destination: Destination) -> Iterator[Self]:
        with _engine(destination).connect() as connection:
            yield cls(connection, destination.table)

    def needs_altering(self, rows: Rows) -> bool:
        if not self.columns:
            raise NbflowError(f"{_UNTESTED} needs a table that exists. Create {self.name!r} first.")
        if rows.destination.newest and rows.destination.delete:
            raise NbflowError(f"{_UNTESTED} has no place for deleted keys, so it can't take newest= with delete=.")
        for name in rows.schema.names:
            if not self.column(name):
                hint = suggestion(name, self.columns)
                raise NbflowError(f"{_UNTESTED} adds no columns, and table {self.name!r} lacks {name!r}.{hint}")
        return False

    def has_rows(self, partition: Filter) -> bool:
        return self._connection.scalar(self._select(sa.literal(1), partition).limit(1)) is not None

    def count_by(self, columns: Sequence[Column]) -> Iterable[Sequence[Any]]:
        groups = [self._table.c[column.name] for column in columns]
        return self._connection.execute(sa.select(*groups, sa.func.count()).select_from(self._table).group_by(*groups))

    def select(self, columns: Sequence[Column], partitions: Sequence[Filter]) -> Iterable[Sequence[Any]]:
        within = sa.or_(*(sa.and_(sa.true(), *self._conditions(partition)) for partition in partitions))
        return self._connection.execute(sa.select(*(self._table.c[column.name] for column in columns)).where(within))

    def delete(self, partition: Filter) -> None:
        self._check_exact(partition)
        self._connection.execute(self._table.delete().where(*self._conditions(partition)))

    def prepare_insert(self, chunks: Iterator[Chunk]) -> Callable[[], None]:
        def insert() -> None:
            for chunk in chunks:
                names = [column.name for column in chunk]
                rows = [dict(zip(names, row, strict=True)) for row in rows_of(chunk)]
                self._connection.execute(self._table.insert(), rows)

        return insert

    def stage(self, chunk: Chunk, key: Sequence[Column], absent: dict[Column, list[bool]]) -> None:
        self._key = key
        self._staged = [dict(zip(chunk, row, strict=True)) for row in rows_of(chunk)]
        for column, flags in absent.items():
            for row, is_absent in zip(self._staged, flags, strict=True):
                if is_absent:
                    del row[column]

    def count_matches(self) -> int:
        return sum(self.has_rows(self._key_of(row)) for row in self._staged)

    def matched_values(self, column: Column) -> Iterable[Sequence[Any]]:
        for place, row in enumerate(self._staged):
            for value in self._connection.scalars(self._select(self._table.c[column.name], self._key_of(row))).all():
                yield place, value

    def delete_matches(self) -> None:
        for row in self._staged:
            self.delete(self._key_of(row))

    def merge(self) -> None:
        for row in self._staged:
            key = self._key_of(row)
            if not self._check_exact(key):
                self._connection.execute(self._table.insert().values({c.name: value for c, value in row.items()}))
            elif values := {column.name: value for column, value in row.items() if column not in key}:
                self._connection.execute(self._table.update().where(*self._conditions(key)).values(values))

    def _check_exact(self, wanted: Filter) -> bool:
        """Returns whether any row has these values. Refuses them if `=` also matches others, as "US" may "us"."""
        if not wanted:
            return self.has_rows(wanted)
        query = sa.select(*(self._table.c[column.name] for column in wanted)).where(*self._conditions(wanted))
        matched = False
        for row in self._connection.execute(query):
            matched = True
            for (column, value), stored in zip(wanted.items(), row, strict=True):
                if isinstance(column.type, ct.Text) and column.type.read(stored) != value:
                    raise NbflowError(
                        f"Column {column.name!r} can't tell {value!r} from {stored!r}. Nothing was saved."
                    )
        return matched

    def _key_of(self, row: Filter) -> Filter:
        return {column: row[column] for column in self._key}

    def _select(self, what: sa.ColumnElement[Any], wanted: Filter) -> sa.Select[Any]:
        return sa.select(what).select_from(self._table).where(*self._conditions(wanted))

    def _conditions(self, wanted: Filter) -> list[sa.ColumnElement[bool]]:
        return [self._table.c[column.name] == value for column, value in wanted.items()]


def _engine(destination: Destination) -> sa.Engine:
    try:
        return sa.create_engine(destination.resolved(), poolclass=sa.NullPool)
    except (ValueError, sa.exc.ArgumentError):
        raise NbflowError(
            "That is not a database URL that SQLAlchemy knows. It should look like "
            "postgresql://user:password@host/name, with any of @ : / in the password percent-encoded."
        ) from None


def _column_type(kind: sa.types.TypeEngine[Any]) -> ct.ColumnType:
    match kind:
        case sa.Boolean():
            return ct.Boolean()
        case sa.Integer():
            return ct.Integer()
        case sa.REAL():
            return ct.Float(ct.single)
        case sa.Float():
            return ct.Float()
        case sa.Numeric():
            return ct.Numeric(kind.precision, kind.scale)
        case sa.String():
            return ct.Text(kind.length, padded=isinstance(kind, sa.CHAR | sa.NCHAR))
        case sa.DateTime():
            # Where the type doesn't say how much of a second it keeps, only whole seconds are safe.
            return ct.Timestamp(kind.timezone, getattr(kind, "precision", None) or 0)
        case sa.Date():
            return ct.Date()
        case sa.JSON():
            return ct.Json(doubles=True)
        case sa.LargeBinary() | sa.VARBINARY():
            return ct.Binary()
    return ct.ColumnType()
