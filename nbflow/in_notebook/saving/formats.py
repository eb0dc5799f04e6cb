"""Writes and reads each file format. In CSV every column is text, and in JSON Lines every column is JSON."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import IO, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from nbflow.in_notebook.saving import columns
from nbflow.in_notebook.saving.columns import text_scalar
from nbflow.in_notebook.saving.inference import field_of, keys_of
from nbflow.in_notebook.saving.rows import BATCH_BYTES, coalesced
from nbflow.in_notebook.saving.widening import JSON, portable

# What a spreadsheet would run: not a signed number or a phone number. Apostrophes already in front count too, so
# that taking one off again is never ambiguous.
_FORMULA = re.compile(r"'*\s*(?:[=@]|[+-](?!(?:[\d .,()-]*|[\d.]+[eE][+-]?\d+|inf)\Z))")
_PERHAPS_FORMULA = (
    r"^[^!-&(-*,.-<>?A-~]*[=@+-]"  # for Arrow: only apostrophes, spaces and the like come before the sign
)
_BATCH_ROWS = 10_000
_TOO_FEW_FOR_DICTIONARY = 100  # rows


class Format(NamedTuple):
    write: Callable[[pa.Schema, Iterable[pa.Table], IO[bytes]], None]
    read: Callable[[IO[bytes]], Iterator[pa.Table]]  # the first has no rows, and may be all that is asked for


def _write_parquet(schema: pa.Schema, tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    groups = coalesced(tables, BATCH_BYTES)
    group = next(groups, None)
    with (
        _as_arrow_file(file) as sink,
        pyarrow.parquet.ParquetWriter(
            sink,
            schema,
            use_dictionary=group is not None and len(group) > _TOO_FEW_FOR_DICTIONARY,
            dictionary_pagesize_limit=1 << 15,  # a column of mostly distinct values soon stops paying for one
        ) as writer,
    ):
        while group is not None:
            writer.write_table(group)
            group = next(groups, None)


@contextmanager
def _as_arrow_file(file: IO[bytes]) -> Iterator[pa.NativeFile]:
    """Buffers a Python file, because each write to one waits for the interpreter."""
    if isinstance(file, pa.NativeFile):
        yield file
        return
    sink = pa.BufferedOutputStream(pa.PythonFile(file, "w"), 1 << 20)
    try:
        yield sink
    finally:
        sink.detach()


def _read_parquet(file: IO[bytes]) -> Iterator[pa.Table]:
    source = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    schema = pa.schema({field.name: portable(field.type) for field in source.schema_arrow})
    yield pa.Table.from_batches([], schema)
    for group in range(source.num_row_groups):
        yield columns.conform(source.read_row_group(group, use_threads=False), schema)


def _write_csv(schema: pa.Schema, tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    file.write(_csv_header(tuple(schema.names)))
    for batch in _batches(tables):
        cells = _csv_cells(pa.concat_arrays(batch.columns))
        if batch.num_columns == 1:  # readers skip an empty line
            cells = cells.fill_null(text_scalar('""'))
        parts = [cells[start : start + len(batch)] for start in range(0, len(cells), len(batch))]
        file.write(columns.delimited(parts, ",", null="", line_end="\r\n"))


@lru_cache(maxsize=16)
def _csv_header(names: tuple[str, ...]) -> bytes:
    cells = _csv_cells(columns.strings("a name", list(names)).combine_chunks())
    return ",".join(cells.to_pylist()).encode() + b"\r\n"


def _csv_cells(cells: pa.Array) -> pa.Array:
    """Defuses formulas and quotes the cells that need it. Arrow's own CSV writer quotes all text or none."""
    cells = _change(cells, _PERHAPS_FORMULA, lambda found: _respell(found, _defused))
    return _change(cells, '[",\r\n]|^$', _quoted)


def _change(cells: pa.Array, pattern: str, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    import pyarrow.compute as pc  # slow to import, and only CSV needs it

    matches = pc.match_substring_regex(cells, pattern)
    return pc.replace_with_mask(cells, matches, change(cells.filter(matches))) if matches.true_count else cells


def _respell(cells: pa.Array, change: Callable[[str], str]) -> pa.Array:
    return columns.strings("", list(map(change, cells.to_pylist()))).combine_chunks()


def _defused(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _restored(cell: str) -> str:
    return cell[1:] if _FORMULA.match(cell) else cell


def _quoted(cells: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(
        text_scalar('"'), pc.replace_substring(cells, '"', '""'), text_scalar('"'), text_scalar("")
    )


def _read_csv(file: IO[bytes]) -> Iterator[pa.Table]:
    content = file.read()
    names = next(filter(None, csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline=""))), [])
    schema = pa.schema([(_restored(name) if name.startswith("'") else name, pa.string()) for name in names])
    yield pa.Table.from_batches([], schema)
    if names:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content + b"\n"),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(content) + 2, columns.LARGEST_BLOCK)),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        for batch in table.to_batches():
            cells = [_change(column, "^'", lambda found: _respell(found, _restored)) for column in batch.columns]
            yield pa.Table.from_arrays(cells, schema=schema)


def _write_jsonl(schema: pa.Schema, tables: Iterable[pa.Table], file: IO[bytes]) -> None:
    keys = [msgspec.json.encode(name).decode() for name in schema.names]
    openings = [text_scalar(f"{',' if place else '{'}{key}:") for place, key in enumerate(keys)]
    for batch in _batches(tables):
        parts = [
            part for opening, column in zip(openings, batch.columns, strict=True) for part in (opening, column.storage)
        ]
        file.write(columns.delimited(parts, "", null="null", line_end="}\n"))


def _read_jsonl(file: IO[bytes]) -> Iterator[pa.Table]:
    # Cells stay unparsed, so that a number keeps every digit when its file is written again.
    rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines(file.read().decode("utf-8-sig"))
    schema = pa.schema(dict.fromkeys(keys_of(rows), JSON))
    yield pa.Table.from_batches([], schema)
    encoder, remaining = msgspec.json.Encoder(), iter(rows)
    while some := list(islice(remaining, _BATCH_ROWS)):
        lines = {name: encoder.encode_lines(field_of(some, name)) for name in schema.names}
        cells = columns.build({name: columns.JsonLines(content, len(some), JSON) for name, content in lines.items()})
        yield pa.Table.from_arrays(list(cells.values()), schema=schema)


def _batches(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    return (batch for table in tables for batch in table.to_batches(_BATCH_ROWS) if len(batch))


FORMATS = {
    "parquet": Format(_write_parquet, _read_parquet),
    "csv": Format(_write_csv, _read_csv),
    "jsonl": Format(_write_jsonl, _read_jsonl),
}
