"""Checks a save's rows against `expect=`.

An error's message goes into notifications, so it holds no value. The offending rows are a note on the error, which
only its traceback shows.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbflow.in_notebook.reading.columns import frame, stored_columns
from nbflow.in_notebook.saving.columns import values_of
from nbflow.in_notebook.saving.expect import Expect, is_schema
from nbflow.in_notebook.saving.plain_values import json_text, text
from nbflow.in_notebook.saving.rows import Rows
from nbflow.in_notebook.saving.widening import JSON
from nbflow.model.errors import ExpectationFailed, NbflowError, describe, suggestion
from nbflow.model.wording import counted

if TYPE_CHECKING:
    import pandas

SHOWN = 10
_WIDEST_CELL, _MOST_COLUMNS = 200, 20


class _FailedCheck(NamedTuple):
    sentence: str
    places: Sequence[int] = ()  # of the offending rows
    detail: str = ""  # it may hold values
    columns: tuple[str, ...] = ()  # to show first


def check(rows: Rows, expected: list[Any]) -> None:
    """Raises ExpectationFailed, with every problem that was found."""
    problems: list[_FailedCheck] = []
    for each in expected:
        if isinstance(each, Expect):
            problems += [*_count(rows, each), *_nulls(rows, each), *_repeats(rows, each)]
        elif not is_schema(each):
            problems += _by_function(rows, each)
        elif rows.count:  # no rows have no columns either
            problems += _by_schema(rows, each)
    if not problems:
        return
    sentences = " ".join(problem.sentence for problem in problems)
    error = ExpectationFailed(f"Nothing was saved to {rows.destination.target()}, because of expect=. {sentences}")
    for problem in problems:
        if shown := "\n".join(filter(None, [problem.detail, _offending(rows, problem)])):
            error.add_note(f"\n{problem.sentence}\n{shown}" if len(problems) > 1 else f"\n{shown}")
    raise error


def _count(rows: Rows, expect: Expect) -> Iterator[_FailedCheck]:
    least, most = expect.rows
    if least is not None and rows.count < least:
        yield _FailedCheck(f"It has {counted(rows.count, 'row')}, and at least {least:,} are expected.")
    if most is not None and rows.count > most:
        yield _FailedCheck(f"It has {counted(rows.count, 'row')}, and at most {most:,} are expected.")


def _nulls(rows: Rows, expect: Expect) -> Iterator[_FailedCheck]:
    yield from _absent(rows, expect.required)
    places: dict[str, list[int]] = {name: [] for name in expect.required if name in rows.schema.names}
    counts, start = dict.fromkeys(places, 0), 0
    for batch in rows if places else ():
        for name in places:
            nulls = pc.is_null(batch.table[name], nan_is_null=True)
            if batch.deleted is not None:  # such a row may bring nothing but its key
                nulls = pc.and_not(nulls, batch.deleted)
            found = pc.indices_nonzero(nulls)
            counts[name] += len(found)
            places[name] += [start + place for place in found[: SHOWN - len(places[name])].to_pylist()]
        start += len(batch.table)
    for name, count in counts.items():
        if count:
            yield _FailedCheck(
                f"{name!r} is null in {counted(count, 'row')} of {rows.count:,}.", places[name], columns=(name,)
            )


def _repeats(rows: Rows, expect: Expect) -> Iterator[_FailedCheck]:
    """Only the key's columns are held in memory. As in SQL, a null repeats nothing."""
    for names in expect.keys:
        yield from _absent(rows, names)
        if not rows.count or not set(names) <= set(rows.schema.names):
            continue
        codes, valid = np.zeros(rows.count, np.int64), np.ones(rows.count, bool)
        for name in names:
            encoded = _comparable(rows, name).dictionary_encode(null_encoding="encode")
            own = np.frombuffer(encoded.indices.buffers()[1], np.int32, rows.count)
            is_null = np.frombuffer(encoded.dictionary.is_null().cast(pa.uint8()).buffers()[1], np.uint8)
            valid &= is_null[own] == 0
            codes = np.unique(codes * len(encoded.dictionary) + own, return_inverse=True)[1]
        repeated = np.flatnonzero(valid & (np.bincount(codes)[codes] > 1))
        if len(repeated):
            together = repeated[np.argsort(codes[repeated], kind="stable")][:SHOWN].tolist()
            sentence = (
                f"{' with '.join(map(repr, names))} repeats in {counted(len(repeated), 'row')} of {rows.count:,}."
            )
            if len(names) == 1 and len(expect.keys) > 1:
                sentence += ' For a combination of columns, write unique=[("a", "b")].'
            yield _FailedCheck(sentence, together, columns=names)


def _comparable(rows: Rows, name: str) -> pa.Array:
    kind = rows.schema.field(name).type
    column = pa.chunked_array([chunk for batch in rows for chunk in batch.table[name].chunks], kind)
    if pa.types.is_nested(kind):
        return pa.array([None if value is None else json_text(value) for value in values_of(column)], pa.large_string())
    if kind in (JSON, pa.string(), pa.null()):
        column = column.cast(pa.string()).cast(pa.large_string())  # all of it may pass 2 GB
    return column.combine_chunks()


def _absent(rows: Rows, names: Sequence[str]) -> Iterator[_FailedCheck]:
    for name in names:
        if rows.count and name not in rows.schema.names:
            yield _FailedCheck(f"The rows have no column {name!r}.{suggestion(name, rows.schema.names)}", range(3))


def _by_function(rows: Rows, function: Any) -> Iterator[_FailedCheck]:
    name = f"The check {function.__name__}" if getattr(function, "__name__", "<")[0] != "<" else "The check"
    table = _frame(rows)
    try:
        result = function(table)
    except (KeyError, AttributeError):
        if rows.count:
            raise
        return  # no rows have no columns to look at
    except (AssertionError, ValueError) as error:
        yield _FailedCheck(f"{name} raised {type(error).__name__}.", detail=describe(error))
        return
    if result is None or result is table:  # it would have raised
        return
    if isinstance(result, bool | np.bool_):
        if not result:
            yield _FailedCheck(f"{name} returned False.", range(min(rows.count, SHOWN)))
        return
    if np.ndim(result) != 1 or len(result) != rows.count or (truths := _truths(result, table)) is None:
        raise NbflowError(
            f"{name} in expect= returned a value of type {type(result).__name__}, so nothing was saved."
            " It must return True or False, for the table or for each of its rows."
        )
    if len(failed := np.flatnonzero(~truths)):
        yield _FailedCheck(
            f"{name} is false for {counted(len(failed), 'row')} of {rows.count:,}.", failed[:SHOWN].tolist()
        )


def _truths(result: Any, table: "pandas.DataFrame") -> Any:
    """A truth value for each row, with False for a null. None if the result is of another kind."""
    import pandas

    series = pandas.Series(result)
    if pandas.api.types.infer_dtype(series, skipna=True) not in ("boolean", "empty"):
        return None
    in_order = series.sort_index() if series.index.sort_values().equals(table.index) else series
    return in_order.astype("boolean").to_numpy(bool, na_value=False)


def _by_schema(rows: Rows, schema: Any) -> Iterator[_FailedCheck]:
    from pandera.errors import SchemaErrors

    try:
        schema.validate(_frame(rows), lazy=True)
    except SchemaErrors as error:
        cases = error.failure_cases
        checks = cases[["column", "check"]].fillna("the table").astype(str).drop_duplicates().head(SHOWN)
        listed = "; ".join(f"{column}: {check:.80}" for column, check in checks.itertuples(index=False))
        places = cases["index"].dropna().drop_duplicates().head(SHOWN).astype(int).tolist()
        detail = cases[["column", "check", "failure_case"]].head(SHOWN).to_string(index=False)
        yield _FailedCheck(f"The rows fail the schema ({listed}).", places, detail)


def _frame(rows: Rows) -> "pandas.DataFrame":
    """The rows as `load` would give them."""
    table = pa.concat_tables([batch.table for batch in rows] or [pa.Table.from_batches([], rows.schema)])
    return frame(stored_columns(table, rows.destination.format))


def _offending(rows: Rows, problem: _FailedCheck) -> str:
    """The rows as a table of text."""
    if not problem.places:
        return ""
    names = list(dict.fromkeys([*problem.columns, *rows.schema.names]))[:_MOST_COLUMNS]
    found, start = {}, 0
    for batch in rows:
        for place in problem.places:
            if start <= place < start + len(batch.table):
                found[place] = [_cell(values_of(batch.table[name].slice(place - start, 1))[0]) for name in names]
        start += len(batch.table)
    lines = [["row", *names], *([f"{place + 1:,}", *found[place]] for place in problem.places if place in found)]
    if rows.destination.partition_columns:  # its rows have been sorted, so their numbers would mislead
        lines = [line[1:] for line in lines]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _cell(value: Any) -> str:
    """A long value is left out whole, since masking might miss a secret that is cut short."""
    spelled = "null" if value is None else text(value)
    if len(spelled) > _WIDEST_CELL:
        return f"<{len(spelled):,} characters>"
    return spelled if spelled.isprintable() else repr(spelled)
