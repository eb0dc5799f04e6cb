import json
import socket
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

import numpy
import pandas
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.cell_outputs import from_scrap, to_scrap
from nbflow.model.keys import Keys
from nbflow.model.values import Unstorable, decode, encode, encode_all, encode_exactly, plain, source
from nbflow.project.files import spill, unspill

keys = st.text() | st.sampled_from(["$date", "$file", "$"]) | st.integers() | st.dates()
scalars = st.one_of(
    st.none(), st.booleans(), st.floats(), st.binary(), st.times(), st.timedeltas(), st.uuids(), keys,
    st.decimals(allow_nan=False), st.datetimes().map(lambda moment: moment.replace(fold=0)),
)  # fmt: skip
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner))


def through_json(encoded):
    return json.loads(json.dumps(encoded, allow_nan=False))


def same(one, other):
    return repr(one).replace(", fold=1", "") == repr(other).replace(", fold=1", "")


@given(values)
def test_value_survives_strict_json(value):
    assert same(decode(through_json(encode(value))), value)


@given(values)
def test_value_survives_as_python_source(value):
    assert same(eval(source(encode(value)), {}), value)


@given(values)
def test_value_survives_as_a_scrap(value):
    assert from_scrap(*through_json(to_scrap("x", encode(value)))) == ("x", encode(value))


@given(values)
def test_plain_form_is_strict_json(value):
    assert through_json(plain(encode(value))) == plain(encode(value))


@pytest.mark.parametrize(
    "value",
    [
        numpy.float32(0.1),
        numpy.float64("nan"),
        numpy.bool_(True),
        numpy.str_("é"),
        numpy.datetime64("2024-01-01T00:00:00.000000001"),
        numpy.timedelta64(3, "D"),
        numpy.arange(6, dtype="int8").reshape(2, 3),
        numpy.array([date(2024, 1, 1), None]),
        pandas.Timestamp("2024-03-31 12:00", tz=ZoneInfo("Europe/Berlin")),
        pandas.NaT,
        pandas.Series([1, 2], index=["a", "b"]),
        pyarrow.table({"n": [1]}),
        {3, 1},
    ],
)
def test_library_values_keep_their_type(value):
    assert repr(decode(through_json(encode(value)))) == repr(value)


def test_named_tuple_keeps_its_fields():
    assert decode(encode(namedtuple("Point", "x y")(1, 2))).y == 2


def test_what_cannot_be_stored_is_refused():
    endless = []
    endless.append(endless)
    for value, cause in ((endless, "contains itself"), ([socket.socket], "type is not"), ("\ud800", "Unicode")):
        with pytest.raises(Unstorable, match=cause):
            encode(value)


def test_large_value_goes_in_a_file(tmp_path):
    large = encode(["x" * 2_000_000])
    assert spill([1], tmp_path) == [1]
    assert list(spill(large, tmp_path)) == ["$file"]
    assert unspill(spill(large, tmp_path), tmp_path) == large


@given(st.lists(st.integers(0, 5) | st.booleans() | st.text(max_size=1)), st.randoms())
def test_keys_are_distinct_and_do_not_depend_on_order(items, random):
    def assign(ordered):
        keys = Keys("parent")
        return {keys.next(item)[0]: repr(item) for item in ordered}

    assert len(assign(items)) == len(items)
    assert assign(items) == assign(random.sample(items, len(items)))


@pytest.mark.parametrize("value", [{"\ud800": 1}, 10**5000], ids=["key", "digits"])
def test_what_json_cannot_hold_is_refused_by_name(value):
    with pytest.raises(Unstorable, match="output 'x'"):
        encode_all({"x": value}, "output")


Point = namedtuple("Point", "x y")
Colour, Level, Region = Enum("Colour", "RED BLUE"), IntEnum("Level", "LOW HIGH"), StrEnum("Region", "EU US")
Name, Count, Rows = type("Name", (str,), {}), type("Count", (int,), {}), type("Rows", (list,), {})


def containers(inner):
    mappings = st.dictionaries(keys | st.sampled_from([*Region, *Level]), inner, max_size=3)
    return st.one_of(
        st.lists(inner, max_size=3), st.builds(Point, inner, inner), st.lists(inner, max_size=3).map(deque), mappings,
        mappings.map(OrderedDict), mappings.map(lambda pairs: defaultdict(list, pairs)), st.tuples(inner),
    )  # fmt: skip


common = st.one_of(
    st.none(), st.booleans(), st.floats(), keys, st.sampled_from([*Colour, *Level, *Region]), st.complex_numbers(),
    st.binary().map(bytearray), st.text().map(Counter), st.integers().map(range),
)  # fmt: skip
awkward = st.one_of(
    scalars, st.text().map(Name), st.integers().map(Count), st.just(Rows([1])), st.just(PurePosixPath("a")),
    st.datetimes(timezones=st.timezones()), st.times(timezones=st.timezones()), st.just(defaultdict(lambda: 1)),
    st.just(datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET"))), st.just({Name("a"): 1}),
)  # fmt: skip


def described(value):
    """The value with its types at every depth."""
    if isinstance(value, dict):
        return type(value), repr(value), described(list(value.items()))
    if isinstance(value, list | tuple | deque):
        return type(value), [described(inner) for inner in value]
    return type(value), repr(value)


@given(st.recursive(common, containers, max_leaves=8))
def test_common_values_come_back_exactly(value):
    encoded = through_json(encode_exactly(value))
    assert described(decode(encoded)) == described(value)
    assert through_json(plain(encoded)) == plain(encoded)


@given(st.recursive(common | awkward, containers, max_leaves=4))
def test_any_value_comes_back_exactly_or_is_refused(value):
    try:
        encoded = encode_exactly(value)
    except Unstorable:
        return
    assert described(decode(through_json(encoded))) == described(value)


@given(
    st.recursive(keys | st.floats(), lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner))
)
def test_plain_values_have_one_encoding(value):
    assert encode_exactly(value) == encode(value)


@pytest.mark.parametrize(
    "cells",
    [
        [9007199254740993, None],
        [{"a": 1}, {"b": 2}],
        [[1, 2], [3, 4]],
        [Decimal("1.5"), Decimal("1.250")],
        [1, 2.5],
        ["a", None],
        ["a", float("nan")],
        [date(2024, 1, 1), None],
        [],
    ],
    ids=repr,
)
@pytest.mark.parametrize("encoder", [encode, encode_exactly])
def test_python_objects_in_a_frame_are_unchanged(encoder, cells):
    column = pandas.Series(cells, dtype=object, index=[7] * len(cells) or None)
    frame = column.to_frame("x").assign(n=1)
    decoded = decode(through_json(encoder(frame)))
    assert described(decoded["x"].tolist()) == described(decode(encoder(column)).tolist()) == described(cells)
    assert decoded.attrs == frame.attrs == {}


@pytest.mark.parametrize(
    "value",
    [
        pandas.DataFrame({"x": [Counter("a")]}),
        pandas.Series([1], index=pandas.date_range("2024-01-01", periods=1)),
        pandas.Timedelta(1),
        numpy.ma.array([1], mask=[True]),
        10**5000,
    ],
    ids=lambda value: type(value).__name__,
)
def test_library_values_that_would_change_are_refused(value):
    with pytest.raises(Unstorable):
        encode_exactly(value)


@pytest.mark.parametrize("name", ["gone:Point", f"{__name__}:Point", "builtins:print"])
def test_value_of_a_missing_or_changed_class_is_not_decoded(name):
    with pytest.raises(Unstorable, match=name):
        decode({"$instance": [name, [1, 2, 3]]})


def test_a_value_is_encoded_while_another_thread_imports_pandas():
    code = """
import sys, threading, time, pyarrow, pyarrow.parquet
from nbflow.model.values import encode
table = pyarrow.Table.from_batches([], pyarrow.schema({"n": pyarrow.int8()}))
threading.Thread(target=__import__, args=["pandas"]).start()
while "pandas" not in sys.modules: time.sleep(0.001)
encode(table)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
