"""The SQL that Postgres, SQLite, MySQL and DuckDB share. In these, `save` also creates and extends tables."""

import hashlib
import json
import secrets
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from functools import reduce
from itertools import takewhile
from typing import Any, ClassVar

import pyarrow as pa
from pyarrow import types

from nbflow.in_notebook.saving.plain_values import text
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql.column_types import Date, Float, Integer, Numeric, Text, Timestamp, spelling
from nbflow.in_notebook.saving.sql.table import Chunk, Column, Filter, Table
from nbflow.model.errors import NbflowError, suggestion

CREATED = "Created by nbflow."
GUESSED = "nbflow chose this type before the column had any values."
PARTITION_INDEX, KEY_INDEX = "nbflow_partition_", "nbflow_key_"
STAGE = "nbflow_stage"

# The stage's own columns. No column of a table can have these names.
_ABSENT = Column("\0absent", "text", Text())
_PLACE = Column("\0place", "bigint", Integer())


class ManagedTable(Table):
    """A subclass reads the catalogue, spells types and loads rows, each in its database's way."""

    longest_name: ClassVar[int] = 2**20  # bytes
    drop_stage: ClassVar[str] = f"drop table {STAGE}"

    schema: str = ""
    indexes: dict[str, list[str]]  # each with its columns
    loads_directly = True  # otherwise new rows go through a temporary table

    def __init__(self) -> None:
        self._staged: dict[Column, str] = {}  # each staged column's name in the stage
        self._staged_count = 0
        self._key: Sequence[Column] = ()
        self._absent: list[Column] = []
        self.reflect()

    @abstractmethod
    def execute(self, statement: str) -> Sequence[Sequence[Any]]:
        """Runs a statement that has no parameters, and returns its rows."""

    @abstractmethod
    def load(self, target: str, columns: list[str], chunk: Chunk) -> None:
        """Appends rows to a table. The names are quoted already."""

    @abstractmethod
    def literal(self, value: Any) -> str: ...

    @abstractmethod
    def reflect(self) -> None:
        """Reads the table's name, columns and indexes."""

    @abstractmethod
    def has_table(self, name: str) -> bool:
        """Whether another table is in the same schema."""

    @abstractmethod
    def spell(self, kind: pa.DataType) -> str:
        """The type of a new column for such values."""

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def qualified(self, name: str) -> str:
        return ".".join(self.quote(part) for part in (self.schema, name) if part)

    @property
    def target(self) -> str:
        return self.qualified(self.name)

    def strict(self, expression: str) -> str:
        """The text of a `loose` column, in a form that is compared byte by byte."""
        return f'({expression}::text collate "C")'

    def equal(self, column: Column, stored: str, given: str) -> str:
        """The condition that two values of the column are the same. An index on the column can serve it."""
        if column.loose:
            return f"{stored} = {given} and {self.strict(stored)} = {self.strict(given)}"
        return f"{stored} = {given}"

    # The table's shape

    def partition_names(self) -> list[str]:
        return [name for index, names in self.indexes.items() if index.startswith(PARTITION_INDEX) for name in names]

    def needs_altering(self, rows: Rows) -> bool:
        return bool(self._column_changes(rows) or self._needs_key_index(rows) or self._needs_tombstones(rows))

    def alter(self, rows: Rows) -> None:
        is_new = not self.columns
        for statement in self._column_changes(rows):
            self.execute(statement)
        self.reflect()
        if is_new:
            if tombstones := Tombstones.of(self):
                tombstones.clear({})  # they are those of a dropped table with the same name
            if (names := rows.destination.partition_names) and self.may_index():
                self.create_index(PARTITION_INDEX, self.named(names))
        if self._needs_key_index(rows):
            self.create_index(KEY_INDEX, self.named([*rows.destination.row_key, *rows.destination.partition_names]))
        if self._needs_tombstones(rows):
            Tombstones(self).create()
        self.reflect()

    def creation(self, rows: Rows) -> list[str]:
        """The statements that create the table, and mark it as created by `save`."""
        statements = [f"create table {self.target} ({self.definitions(rows.schema)})"]
        statements += [self._note(field.name, GUESSED) for field in rows.schema if types.is_null(field.type)]
        return [*statements, f"comment on table {self.target} is {self.literal(self.description(rows))}"]

    def description(self, rows: Rows) -> str:
        return CREATED

    def definitions(self, fields: Iterable[pa.Field]) -> str:
        return ", ".join(f"{self.quote(field.name)} {self.spell(field.type)}" for field in fields)

    def addition(self, field: pa.Field) -> list[str]:
        statement = f"alter table {self.target} add column {self.definitions([field])}"
        return [statement, self._note(field.name, GUESSED)] if types.is_null(field.type) else [statement]

    def retyping(self, column: Column, kind: pa.DataType) -> list[str]:
        """The statements that give a column the type for such values."""
        statement = f"alter table {self.target} alter {self.quote(column.name)} type {self.spell(kind)}"
        return [f"{statement} using null", self._note(column.name, None)] if column.guessed else [statement]

    def is_indexed(self, key: set[str], known: set[str]) -> bool:
        """Whether an index begins with columns whose values are `known`, and all of the key's are among those."""
        return any(key <= set(takewhile(known.__contains__, names)) for names in self.indexes.values())

    def may_index(self) -> bool:
        return True

    def create_index(self, prefix: str, columns: list[Column]) -> None:
        name = prefix + secrets.token_hex(4)  # not from the table's name, since a renamed table keeps its indexes
        self.execute(f"create index {name} on {self.target} ({', '.join(self.index_parts(prefix, columns))})")

    def index_parts(self, prefix: str, columns: list[Column]) -> list[str]:
        return [self.quote(column.name) for column in columns]

    def _note(self, name: str, note: str | None) -> str:
        return f"comment on column {self.target}.{self.quote(name)} is {self.literal(note) if note else 'null'}"

    def _needs_key_index(self, rows: Rows) -> bool:
        """Without one, each upsert reads the whole table."""
        key = {column.name for column in self.named(rows.destination.row_key)}
        known = key | {column.name for column in self.named(rows.destination.partition_names)}
        return bool(key) and not self.is_indexed(key, known) and self.may_index()

    def _needs_tombstones(self, rows: Rows) -> bool:
        return bool(rows.destination.newest and rows.destination.delete) and not Tombstones.of(self)

    def _column_changes(self, rows: Rows) -> list[str]:
        for name in [self.name, *rows.schema.names]:
            if not name or "\0" in name or len(name.encode()) > self.longest_name:
                raise NbflowError(f"{name!r} can't be a name in this database: it is empty or too long. Rename it.")
        if not self.columns:
            return self.creation(rows)
        statements = []
        for field in rows.schema:
            if column := self.column(field.name):
                if (kind := self._wider_type(column, field, rows)) is not None:
                    statements += self.retyping(column, kind)
            elif field.name in rows.destination.key:
                hint = suggestion(field.name, self.columns)
                raise NbflowError(f"Table {self.name!r} has no column {field.name!r} to upsert by.{hint}")
            else:
                statements += self.addition(field)
        return statements

    def _wider_type(self, column: Column, field: pa.Field, rows: Rows) -> pa.DataType | None:
        """The type that the column has to change to, if there is one that also keeps every stored value."""
        kind, name = field.type, self.quote(column.name)
        if column.guessed:
            return None if types.is_null(kind) or self._any(f"{name} is not null") else kind
        match column.type:
            case Integer():
                widens = types.is_floating(kind) or types.is_decimal(kind)
            case Numeric(scale=int(scale)):
                widens = types.is_decimal(kind) and kind.scale > scale
            case Timestamp(zoned=False, digits=digits):
                widens = types.is_timestamp(kind) and not kind.tz and digits < 6
            case _:
                widens = False
        if not widens or _all_fit(column, field.name, rows) or not self.created_by_save():
            return None
        if types.is_floating(kind) and self._any(f"{name} not between {-(2**53)} and {2**53}"):
            raise NbflowError(
                f"Column {column.name!r} holds integers that floats would round. Declare it as a decimal in schema=."
            )
        return kind

    def _any(self, condition: str) -> bool:
        return bool(self.execute(f"select 1 from {self.target} where {condition} limit 1"))

    # Partitions

    def has_rows(self, partition: Filter) -> bool:
        return self._any(self._within(partition))

    def count_by(self, columns: Sequence[Column]) -> Iterable[Sequence[Any]]:
        names = [self.quote(column.name) for column in columns]
        groups = [*names, *(self.strict(self.quote(column.name)) for column in columns if column.loose)]
        query = f"select {', '.join([*names, 'count(*)'])} from {self.target}"
        return self.execute(f"{query} group by {', '.join(groups)}" if groups else query)

    def select(self, columns: Sequence[Column], partitions: Sequence[Filter]) -> Iterable[Sequence[Any]]:
        return self.execute(f"select {', '.join(map(self.readable, columns))} {self._from(partitions)}")

    def readable(self, column: Column) -> str:
        """The expression that gives a column's values with nothing lost."""
        return self.quote(column.name)

    def greatest_by(
        self, groups: Sequence[Column], column: Column, partitions: Sequence[Filter]
    ) -> Iterable[Sequence[Any]]:
        name, names = self.quote(column.name), [self.quote(group.name) for group in groups]
        if self.holds_text(column):
            # Texts that differ only in their digits, and not in a zone's offset or an exponent, sort as they mean.
            shape = reduce(lambda inner, digit: f"replace({inner}, '{digit}', '0')", "123456789", name)
            exponent = f"when lower({name}) like '%e%' then {name}"
            offset = f"when {name} like '%:%+%' or {name} like '%:%-%' then substr({name}, length({name}) - 5)"
            alike = [shape, f"case {exponent} {offset} end"]
        elif self.holds_ordered(column):
            alike = []
        else:
            return super().greatest_by(groups, column, partitions)
        grouping = f" group by {', '.join([*names, *alike])}" if names or alike else ""
        bounds = [f"min({name})", f"max({name})"]  # among negative numbers as text, the least is the greatest
        rows = self.execute(f"select {', '.join([*names, *bounds])} {self._from(partitions)}{grouping}")
        return [(*row[:-2], bound) for row in rows for bound in row[-2:]]

    def holds_text(self, column: Column) -> bool:
        return isinstance(column.type, Text) and not column.type.choices

    def holds_ordered(self, column: Column) -> bool:
        return isinstance(column.type, Integer | Float | Numeric | Date | Timestamp)

    def _from(self, partitions: Sequence[Filter]) -> str:
        return f"from {self.target} where ({') or ('.join(map(self._within, partitions))})"

    def delete(self, partition: Filter) -> None:
        self.execute(f"delete from {self.target} where {self._within(partition)}")

    def prepare_insert(self, chunks: Iterator[Chunk]) -> Callable[[], None]:
        def insert() -> None:
            for chunk in chunks:
                self.load(self.target, [self.quote(column.name) for column in chunk], chunk)

        if self.loads_directly or (first := next(chunks, None)) is None:
            return insert
        self.stage(first, (), {})
        for chunk in chunks:
            self.load(STAGE, list(self._staged.values()), chunk)
        return lambda: self._insert_staged(list(first), [])

    def _within(self, partition: Filter) -> str:
        conditions = [
            self.equal(column, self.quote(column.name), self.literal(value)) for column, value in partition.items()
        ]
        return " and ".join(conditions) or "1 = 1"

    # Upserts

    def stage(self, chunk: Chunk, key: Sequence[Column], absent: dict[Column, list[bool]]) -> None:
        if self._staged:
            self.execute(self.drop_stage)
        self._staged = {column: f"c{place}" for place, column in enumerate(chunk)}
        self._staged_count = len(next(iter(chunk.values())))
        self._key, self._absent = key, list(absent)
        names = dict(self._staged)
        if absent:
            # One character for each column, since a table has room for only so many columns.
            flags = ["".join(["1" if flag else "0" for flag in row]) for row in zip(*absent.values(), strict=True)]
            chunk, names = chunk | {_ABSENT: flags}, names | {_ABSENT: "absent"}
        if key and len(key) == len(chunk):
            chunk, names = chunk | {_PLACE: list(range(self._staged_count))}, names | {_PLACE: "place"}
        self.create_stage(", ".join(f"{name} {column.declared}" for column, name in names.items()))
        self.load(STAGE, list(names.values()), chunk)

    def create_stage(self, definitions: str) -> None:
        self.execute(f"create temporary table {STAGE} ({definitions})")

    def count_matches(self) -> int:
        return int(self.execute(f"select count(*) from {STAGE} s where {self._has_match()}")[0][0])

    def matched_values(self, column: Column) -> Iterable[Sequence[Any]]:
        value = f"t.{self.quote(column.name)}"
        return self.execute(f"select s.place, {value} from {STAGE} s cross join {self.target} t where {self.match()}")

    def delete_matches(self) -> None:
        self.execute(f"delete from {self.target} t using {STAGE} s where {self.match()}")

    def merge(self) -> None:
        # Not ON CONFLICT, which needs a unique index that an existing table may not have.
        matches = self.count_matches()
        updated = [column for column in self._staged if column not in self._key]
        if matches and updated:
            self.update_matches({self.quote(column.name): self._new_value(column) for column in updated})
        if matches == self._staged_count:
            return
        unmatched = [f"not {self._has_match()}"] if matches else []
        # An absent value becomes the column's default, which only an INSERT that omits the column gives.
        optional = [column for column in self._absent if column.has_default]
        if not optional:
            self._insert_staged(list(self._staged), unmatched)
            return
        for flags in self.execute(f"select distinct {', '.join(map(self._flag, optional))} from {STAGE} s"):
            pattern = dict(zip(optional, flags, strict=True))
            conditions = [f"{self._flag(column)} = '{flag}'" for column, flag in pattern.items()]
            present = [column for column in self._staged if pattern.get(column) != "1"]
            self._insert_staged(present, conditions + unmatched)

    def update_matches(self, values: dict[str, str]) -> None:
        assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
        self.execute(f"update {self.target} as t set {assignments} from {STAGE} s where {self.match()}")

    def match(self) -> str:
        """The condition that the stored row `t` and the staged row `s` have the same key."""
        pairs = ((column, f"t.{self.quote(column.name)}", f"s.{self._staged[column]}") for column in self._key)
        return " and ".join(self.equal(*pair) for pair in pairs)

    def _has_match(self) -> str:
        return f"exists (select 1 from {self.target} t where {self.match()})"

    def _flag(self, column: Column) -> str:
        return f"substr(s.absent, {self._absent.index(column) + 1}, 1)"

    def _new_value(self, column: Column) -> str:
        staged = f"s.{self._staged[column]}"
        if column in self._absent:
            return f"case when {self._flag(column)} = '1' then t.{self.quote(column.name)} else {staged} end"
        return staged

    def _insert_staged(self, columns: list[Column], conditions: list[str]) -> None:
        names = ", ".join(self.quote(column.name) for column in columns)
        query = f"select {', '.join(self._staged[column] for column in columns)} from {STAGE} s"
        self.execute(f"insert into {self.target} ({names}) {query} where {' and '.join(conditions) or '1 = 1'}")


class Tombstones:
    """The keys that were deleted from a table, each with the `newest` value of the row that deleted it.

    They are in a table of their own, as digests, so that it suits any key and keeps none of a deleted row's data.
    """

    def __init__(self, table: ManagedTable) -> None:
        self._table = table
        self._name = f"nbflow_deleted_{table.name}"
        if len(self._name.encode()) > table.longest_name:
            self._name = f"nbflow_deleted_{hashlib.sha256(table.name.encode()).hexdigest()[:32]}"
        self._target = table.qualified(self._name)

    @classmethod
    def of(cls, table: Table) -> "Tombstones | None":
        """None if no save to the table has had both newest= and delete=."""
        if not isinstance(table, ManagedTable):
            return None
        tombstones = cls(table)
        return tombstones if table.has_table(tombstones._name) else None

    def create(self) -> None:
        columns = "digest varchar(32) primary key, partition_digest varchar(32) not null, newest text not null"
        self._table.execute(f"create table {self._target} ({columns})")

    def find(self, keys: list[Filter]) -> Iterator[tuple[int, str]]:
        """For each key that has a tombstone: its place in the list, and the tombstone's value."""
        places = {_digest(key): place for place, key in enumerate(keys)}
        for digest, newest in self._where_digest_in("select digest, newest", list(places)):
            yield places[digest], newest

    def add(self, keys: list[Filter], newest: list[str], partitioned_by: list[Column]) -> None:
        digests = [_digest(key) for key in keys]
        self._where_digest_in("delete", digests)
        partitions = [_digest({column: key[column] for column in partitioned_by}) for key in keys]
        columns = {"digest": digests, "partition_digest": partitions, "newest": newest}
        chunk: Chunk = {Column(name, "text", Text()): values for name, values in columns.items()}
        self._table.load(self._target, list(columns), chunk)

    def clear(self, partition: Filter) -> None:
        condition = f" where partition_digest = '{_digest(partition)}'" if partition else ""
        self._table.execute(f"delete from {self._target}{condition}")

    def _where_digest_in(self, verb: str, digests: list[str]) -> list[Sequence[Any]]:
        rows: list[Sequence[Any]] = []
        for start in range(0, len(digests), 2_000):
            listed = "', '".join(digests[start : start + 2_000])
            rows += self._table.execute(f"{verb} from {self._target} where digest in ('{listed}')")
        return rows


def _digest(values: Filter) -> str:
    pairs = sorted((column.name.lower(), spelling(value)) for column, value in values.items())
    return hashlib.sha256(json.dumps(pairs).encode()).hexdigest()[:32]


def standard_type(kind: pa.DataType) -> str | None:
    """The type of a new column, where the databases agree on its name."""
    if types.is_boolean(kind):
        return "BOOLEAN"
    if types.is_integer(kind):
        return "BIGINT"
    if types.is_floating(kind):
        return "DOUBLE PRECISION"
    return "DATE" if types.is_date(kind) else None


def input_text(value: Any) -> str:
    """A converted value as text that Postgres and DuckDB parse."""
    if isinstance(value, timedelta):
        return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    return text(value)


def _all_fit(column: Column, name: str, rows: Rows) -> bool:
    try:
        for batch in rows:
            column.fit(batch.table[name], long_floats=batch.long_floats.get(name))
    except NbflowError:
        return False
    return True
