"""Postgres, through psycopg. Rows go in by COPY, in the text format, which the server reads faster than CSV."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, Self

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg import sql
from pyarrow import types

from nbflow.in_notebook.saving.columns import delimited, strings
from nbflow.in_notebook.saving.destination import Destination
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.sql import column_types as ct
from nbflow.in_notebook.saving.sql.connections import Address, Pool
from nbflow.in_notebook.saving.sql.managed import (
    CREATED,
    GUESSED,
    KEY_INDEX,
    STAGE,
    ManagedTable,
    input_text,
    standard_type,
)
from nbflow.in_notebook.saving.sql.table import CONNECT_TIMEOUT, LOCK_TIMEOUT, Chunk, Column, Filter, Values, same_name
from nbflow.in_notebook.saving.widening import JSON

_MOST_PARTITION_LOCKS = 32  # the server has room for 64 locks a transaction, on average
_COPY_ESCAPES = {"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r"}

_TABLES = """
    select c.relname, n.nspname, c.oid, obj_description(c.oid, 'pg_class'),
        c.relkind in ('r', 'p') and not c.relrowsecurity and not c.relhasrules,
        c.relkind in ('r', 'p') and pg_has_role(c.relowner, 'usage') and has_schema_privilege(n.oid, 'create')
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'f') and lower(c.relname) = lower(%(name)s::name)
        and case when %(schema)s = '' then pg_table_is_visible(c.oid) else n.nspname = %(schema)s end
"""
# A domain is followed down to the type that it is made from.
_COLUMNS = """
    with recursive typed (number, type, modifier, is_array) as (
        select attnum, atttypid, atttypmod, false from pg_attribute
        where attrelid = %(table)s and attnum > 0 and not attisdropped
        union all
        select number, case when typtype = 'd' then typbasetype else typelem end,
            case when typtype = 'd' then typtypmod else modifier end, is_array or typtype <> 'd'
        from typed join pg_type on oid = type where typtype = 'd' or typcategory = 'A'
    )
    select attname, format_type(atttypid, atttypmod), format_type(type, modifier), is_array,
        atthasdef or attidentity <> '', col_description(attrelid, attnum),
        typname = 'citext' or not coalesce(collisdeterministic, true)
    from typed join pg_type t on t.oid = type and typtype <> 'd' and typcategory <> 'A'
        join pg_attribute on attrelid = %(table)s and attnum = number
        left join pg_collation c on c.oid = attcollation
    order by number
"""
_INDEXES = """
    select relname, array(
        select attname::text from unnest(indkey) with ordinality as part (number, place)
        left join pg_attribute on attrelid = indrelid and attnum = number order by place
    )
    from pg_index join pg_class on oid = indexrelid where indrelid = %(table)s and indisvalid and indpred is null
"""
# nbflow 0.1 left no mark on a table without partitions. It made the key's index in the transaction that created the
# table. Without a key, it wrote all rows in one transaction: any CREATE or ALTER, one DELETE, and an INSERT a row.
_UNMARKED = """
    with written as (
        select count(distinct xmin::text) = 1 and count(distinct cmin::text) = count(*) as singly,
            min(xmin::text) as transaction, min(cmin::text::bigint) as first from {target}
        where (  -- a sample spares reading a large table that plainly came about in another way
            select count(distinct xmin::text) = 1 and count(distinct cmin::text) = count(*)
            from (select xmin, cmin from {target} limit 1000) as sample
        )
    ), catalogued as (
        select xmin, cmin from pg_attribute where attrelid = {oid}
        union all select xmin, cmin from pg_depend where refclassid = 'pg_class'::regclass and refobjid = {oid}
        union all select xmin, cmin from pg_description where classoid = 'pg_class'::regclass and objoid = {oid}
    )
    select singly and (
        select first = 2 + coalesce(max(cmin::text::bigint), -1)
            or count(*) > 0 and pg_relation_filenode({oid}) <> {oid}  -- an ALTER that rewrote it took more commands
        from catalogued where xmin::text = transaction
    ) or exists (
        select from pg_index join pg_class i on i.oid = indexrelid join pg_type t on t.typrelid = indrelid
        where indrelid = {oid} and starts_with(i.relname, '{key_index}') and i.xmin = t.xmin
    ) from written
"""
_OWN_TYPES = re.compile(r"bigint|double precision|numeric|text|boolean|bytea|jsonb|date|interval|timestamp with.*")

_NAMED_TYPES = {
    "boolean": ct.Boolean(),
    "smallint": ct.Integer.of_bits(16),
    "integer": ct.Integer.of_bits(32),
    "bigint": ct.Integer(),
    "real": ct.Float(lambda value: float(str(np.float32(ct.single(value))))),
    "double precision": ct.Float(),
    "money": ct.Numeric(19, 2),
    "text": ct.Text(),
    "citext": ct.Text(),
    '"char"': ct.Text(size=1),
    "name": ct.Text(size=63),
    "bytea": ct.Binary(),
    "date": ct.Date(),
    "uuid": ct.Uuid(),
    "json": ct.Json(),
    "jsonb": ct.Json(),
}


def _connect(address: Address) -> psycopg.Connection[Any]:
    parts = {"user": address.user, "password": address.password, "host": address.host, "port": address.port}
    given = {name: value for name, value in (parts | {"dbname": address.database}).items() if value}
    options: dict[str, Any] = {"connect_timeout": CONNECT_TIMEOUT, **given, **address.options}
    options["client_encoding"] = "utf8"
    # Prepared statements don't survive a pooler such as PgBouncer.
    return psycopg.connect(**options, autocommit=True, prepare_threshold=None)


_pool = Pool(_connect, ping=lambda connection: connection.execute(""), lost=psycopg.OperationalError)


class PostgresTable(ManagedTable):
    errors = (psycopg.Error,)
    longest_name = 63

    def __init__(self, connection: psycopg.Connection[Any], name: str) -> None:
        self._connection = connection
        self.schema, _, self.name = name.rpartition(".")
        if self.schema:
            schemas = [row[0] for row in self.execute("select nspname from pg_namespace")]
            self.schema = same_name(self.schema, schemas) or self.schema
        super().__init__()

    @classmethod
    @contextmanager
    def open(cls, destination: Destination, *, alone: bool) -> Iterator[Self]:
        shape = _lock("shape", destination.table.rpartition(".")[2], shared=not alone)
        with _pool.borrow(destination.resolved()) as connection:
            # Each statement must see what the save before it committed, whatever the server's default.
            connection.execute(
                f"begin isolation level read committed; set local lock_timeout = '{LOCK_TIMEOUT}s';"
                f" set local jit = off; set local extra_float_digits = 3; {shape}".encode()
            )
            try:
                yield cls(connection, destination.table)
            except BaseException:
                with suppress(psycopg.Error):  # closing would do it too, but a moment later
                    connection.rollback()
                raise
            connection.commit()

    @classmethod
    @contextmanager
    def open_to_read(cls, destination: Destination) -> Iterator[Self]:
        with _pool.borrow(destination.resolved()) as connection:
            yield cls(connection, destination.table)

    def execute(self, statement: str) -> Sequence[Sequence[Any]]:
        cursor = self._connection.execute(statement.encode())
        return cursor.fetchall() if cursor.description else []

    def literal(self, value: Any) -> str:
        return sql.Literal(ct.spelling(value)).as_string(self._connection)

    def load(self, target: str, columns: list[str], chunk: Chunk) -> None:
        content = delimited([_for_copy(values) for values in chunk.values()], "\t", null=r"\N", line_end="\n")
        with self._connection.cursor().copy(f"copy {target} ({', '.join(columns)}) from stdin".encode()) as copy:
            copy.write(memoryview(content))

    def reflect(self) -> None:
        query = self._connection.execute
        tables = {row[0]: row[1:] for row in query(_TABLES, {"schema": self.schema, "name": self.name})}
        self.columns, self.indexes = {}, {}
        if (name := same_name(self.name, tables)) is None:
            return
        self.name = name
        # COPY refuses views and row-level security, and passes over rules, so only a plain table is loaded directly.
        self.schema, self._oid, self._comment, self.loads_directly, self._owned = tables[name]
        for name, declared, base, is_array, has_default, note, loose in query(_COLUMNS, {"table": self._oid}):
            kind = ct.Array(_column_type(base)) if is_array else _column_type(base)
            self.columns[name] = Column(
                name, declared, kind, has_default=has_default, guessed=note == GUESSED, loose=loose and not is_array
            )
        self.indexes = dict(query(_INDEXES, {"table": self._oid}).fetchall())

    def has_table(self, name: str) -> bool:
        return self.execute(f"select to_regclass({self.literal(self.qualified(name))})")[0][0] is not None

    def created_by_save(self) -> bool:
        if (self._comment or "").startswith(CREATED) or self.partition_names():
            return True
        plain = all(_OWN_TYPES.fullmatch(c.declared) and not c.has_default for c in self.columns.values())
        if self._comment or not plain or not self.loads_directly:
            return False
        if not self.execute(_UNMARKED.format(target=self.target, oid=self._oid, key_index=KEY_INDEX))[0][0]:
            return False
        if self._owned:
            self.execute(f"comment on table {self.target} is {self.literal(CREATED)}")
            self._comment = CREATED
        return True

    def alter(self, rows: Rows) -> None:
        if self.columns:
            self.created_by_save()  # marks an unmarked table, before a new type rewrites the rows that show its origin
        super().alter(rows)

    def spell(self, kind: pa.DataType) -> str:
        if types.is_timestamp(kind):
            return "timestamptz" if kind.tz else "timestamp"
        if types.is_decimal(kind):
            return "numeric"
        if types.is_duration(kind):
            return "interval"
        if types.is_binary(kind):
            return "bytea"
        return "jsonb" if kind == JSON else standard_type(kind) or "text"

    def readable(self, column: Column) -> str:
        name = self.quote(column.name)
        return f"{name}::text" if isinstance(column.type, ct.Json) else name  # psycopg would round its numbers

    def may_index(self) -> bool:
        return bool(self._owned)

    def lock(self, partitions: list[Filter]) -> None:
        if not all(partitions) or len(partitions) > _MOST_PARTITION_LOCKS:
            self.execute(_lock("rows", self.name))
            return
        names = ("/".join(sorted(f"{c.name}={ct.spelling(v)}" for c, v in found.items())) for found in partitions)
        locks = sorted(_lock(name, self.name) for name in names)  # one order for all, so that none deadlock
        self.execute("; ".join([_lock("rows", self.name, shared=True), *locks]))

    def stage(self, chunk: Chunk, key: Sequence[Column], absent: dict[Column, list[bool]]) -> None:
        super().stage(chunk, key, absent)
        names = {column.name for column in key}
        row_key = names - set(self.partition_names())
        if row_key and self.is_indexed(row_key, names):
            # The statistics of a table that is being filled lag behind, and lead to reading all of it for each save.
            self.execute("; ".join(f"set local enable_{plan} = off" for plan in ("hashjoin", "mergejoin", "seqscan")))

    def create_stage(self, definitions: str) -> None:
        self.execute(f"create temporary table {STAGE} ({definitions}) on commit drop")


def _lock(what: str, table: str, *, shared: bool = False) -> str:
    """An advisory lock: unlike LOCK TABLE, it works before the table exists, and keeps no reader waiting."""
    function = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
    number = zlib.crc32(f"nbflow {table.lower()}".encode()) << 31 ^ zlib.crc32(what.encode())
    return f"select {function}({number})"


def _column_type(declared: str) -> ct.ColumnType:
    if declared in _NAMED_TYPES:
        return _NAMED_TYPES[declared]
    name, sizes = re.sub(r"\(.*\)", "", declared), [int(size) for size in re.findall(r"-?\d+", declared)]
    digits = sizes[0] if sizes else 6
    match name.split():
        case ["numeric"]:
            return ct.Numeric(*sizes)
        case ["character", "varying"]:
            return ct.Text(sizes[0] if sizes else None)
        case ["character"] | ["bpchar"]:
            return ct.Text(sizes[0] if sizes else None, padded=True)
        case ["timestamp", zone, *_]:
            return ct.Timestamp(zone == "with", digits)
        case ["time", zone, *_]:
            return ct.Time(digits, zone == "with")
        case ["interval"] | ["interval", *_, "second"]:
            return ct.Interval(timedelta(seconds=10**-digits))
        case ["interval", *_, "minute" | "hour" | "day" as unit]:
            return ct.Interval(timedelta(**{f"{unit}s": 1}))
        case ["interval", *_]:
            return ct.Interval(timedelta.max)
    return ct.ColumnType()


def _for_copy(values: Values) -> pa.Array:
    if isinstance(values, list):
        values = strings("", [None if value is None else _input_text(value) for value in values])
    texts = pa.concat_arrays(values.cast(pa.string()).chunks)
    content = bytes(texts.buffers()[-1] or b"")
    for character, escape in _COPY_ESCAPES.items():
        if character.encode() in content:  # far quicker than replacing nothing
            texts = pc.replace_substring(texts, character, escape)
    return texts


def _input_text(value: Any) -> str:
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    if isinstance(value, list):
        return "{" + ",".join(map(_array_element, value)) + "}"
    return input_text(value)


def _array_element(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return _input_text(value)
    return '"' + _input_text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
