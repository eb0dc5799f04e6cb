import os
from datetime import datetime
from unittest import mock
from zoneinfo import ZoneInfo

import pandas
import pytest

from nbflow import Expect, NbflowError, load, save
from nbflow.in_notebook.saving import rows as kept_rows
from nbflow.model.errors import ExpectationFailed

GOOD = [{"id": 1, "city": "Lima", "total": 5}, {"id": 2, "city": "Pune", "total": 7}]
BAD = [*GOOD, {"id": 2, "city": "Oslo", "total": -1}, {"id": 3, "city": None, "total": 41}]


@pytest.fixture(autouse=True)
def outside_any_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused(rows, to="data", **options):
    """The message, and the note with the rows."""
    with pytest.raises(ExpectationFailed) as raised:
        save(rows, to, **options)
    return str(raised.value), "\n".join(getattr(raised.value, "__notes__", []))


@pytest.fixture
def pandera():
    """Importing it changes the environment, which other tests' processes would inherit."""
    with mock.patch.dict(os.environ):
        import pandera.pandas

        yield pandera.pandas


@pytest.fixture
def model(pandera):
    class Orders(pandera.DataFrameModel):
        total: int = pandera.Field(ge=0)

    return Orders


def asserting(table):
    if table.total.min() < 0:
        raise AssertionError(table.city[2])


@pytest.mark.parametrize("to", ["data", "one.csv", "one.jsonl", "memory://expect/data", "sqlite:///shop.db"])
def test_rows_that_fail_replace_nothing_and_show_only_in_the_note(to, pandera, model):
    table = {"table": "orders"} if "sqlite" in to else {}
    for expect, sentence, shown, hidden in [
        (Expect(not_null=["id", "city"]), "'city' is null in 1 row of 4.", "41", "Lima"),
        (Expect(unique="id"), "'id' repeats in 2 rows of 4.", "Oslo", "Lima"),
        (Expect(rows=(1, 3)), "It has 4 rows, and at most 3", "", "Lima"),
        (lambda table: table.total >= 0, "is false for 1 row of 4.", "Oslo", "Pune"),
        (lambda table: (table.total >= 0).all(), "returned False.", "Oslo", "?"),
        (asserting, "asserting raised AssertionError.", "Oslo", "Pune"),
        (model, "total: greater_than_or_equal_to(0)", "Oslo", "Pune"),
        (pandera.DataFrameSchema({"city": pandera.Column(str)}), "city: not_nullable", "41", "Pune"),
    ]:
        assert save(GOOD, to, **table, expect=expect) == 2
        message, note = refused(iter(BAD), to, **table, expect=expect)
        assert sentence in message
        assert not any(city in message for city in ("Lima", "Pune", "Oslo"))
        assert shown in note
        assert hidden not in note
        assert load(to, **table).to_dict("records") == GOOD


def test_spilled_rows_and_partition_columns_are_checked_as_one(monkeypatch, tmp_path):
    monkeypatch.setattr(kept_rows, "MOST_IN_MEMORY", 1000)

    def rows():
        return ({"day": n % 3, "id": n % 29_999, "note": None if n == 25_000 else "x"} for n in range(30_000))

    message, note = refused(rows(), partition=["day"], expect=Expect(not_null=["note", "day"], unique=["id"]))
    assert "'note' is null in 1 row of 30,000. 'id' repeats in 2 rows" in message
    assert "25000" in note
    assert not (tmp_path / "data").exists()
    expect = [Expect(unique=[("day", "id")], rows=(30_000, 30_000)), lambda table: table.day < 3]
    assert save(rows(), "data", partition=["day"], expect=expect) == 30_000


def test_no_rows_fail_only_a_count(model):
    assert "It has 0 rows" in refused([], expect=Expect(rows=(1, None)))[0]
    assert "returned False" in refused([], expect=lambda table: len(table) > 0)[0]
    assert save([], "data", expect=[Expect(not_null="id", unique="id"), model, lambda table: table.total > 0]) == 0


def test_nulls_repeat_nothing_and_a_deletion_needs_only_its_key():
    rows = [{"id": 1, "city": "Lima", "tags": None}, {"id": 2, "city": "Pune", "tags": [1]}, {"id": 3, "gone": True}]
    assert save(rows, "data", key="id", delete="gone", expect=Expect(not_null="city", unique=["tags", "city"])) == 3
    assert "'tags' repeats" in refused([{"tags": [1]}] * 2, expect=Expect(unique="tags"))[0]
    assert "null in 1 row" in refused([{"x": 1.0}, {"x": float("nan")}], expect=Expect(not_null="x"))[0]


def test_mistakes_are_named():
    assert "no column 'citty'. Did you mean 'city'?" in refused(GOOD, expect=Expect(not_null="citty"))[0]
    for call, message in [
        (lambda: Expect(rows=5), "the least and the most"),
        (lambda: Expect(rows=(5, 1)), "the least first"),
        (lambda: Expect(unique=[1]), "names of columns"),
        (lambda: save(GOOD, "data", expect={"not_null": ["id"]}), "expect= takes"),
        (lambda: save(GOOD, "data", expect=lambda table: table[table.total < 0]), "of type DataFrame"),
        (lambda: save(GOOD, "data", expect=lambda table: table.total), "of type Series"),
    ]:
        with pytest.raises(NbflowError, match=message):
            call()


def test_importing_pandera_shifts_no_time(monkeypatch):
    monkeypatch.setenv("PYARROW_IGNORE_TIMEZONE", "1")  # as it does
    noon = datetime(2024, 1, 1, 12, tzinfo=ZoneInfo("Europe/Berlin"))
    rows = [{"at": noon, "inner": {"times": [noon]}}]
    save(rows, "one.parquet")
    assert load("one.parquet").to_dict("records") == rows
    save(pandas.DataFrame({"at": [noon]}), "sqlite:///shop.db", table="t")
    assert load("sqlite:///shop.db", "t")["at"].tolist() == [noon]
