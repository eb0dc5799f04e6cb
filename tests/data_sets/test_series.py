"""The pure parts: rhythms, unusual days, and the rules that name a task's partitions."""

import random
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbflow.model.data_sets.partition_rules import ITEM, apply, learn, named_texts, narrow
from nbflow.model.data_sets.series import gaps, position, speller
from nbflow.model.data_sets.unusual import Profile, unusual
from nbflow.model.receipts import DataSet, Receipt
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.views.data_sets import judge

RHYTHMS = ["D", "B", "W-MON", "2W-FRI", "ME", "MS", "BME", "QE", "h", "6h", "15min", "bh"]
starts = st.dates(datetime(2019, 1, 1).date(), datetime(2026, 1, 1).date())


def moments(start, count, rhythm):
    return list(pd.date_range(start, periods=count, freq=rhythm).to_pydatetime())


@given(starts, st.integers(1, 90), st.sampled_from(RHYTHMS[:-1]))
def test_a_complete_series_has_no_gaps(start, count, rhythm):
    assert gaps(moments(start, count, rhythm)) == []


@given(starts, st.sampled_from(RHYTHMS), st.sets(st.integers(1, 118), max_size=4))
def test_the_gaps_are_what_was_taken_out(start, rhythm, taken):
    series = moments(start, 120, rhythm)
    assert gaps([moment for index, moment in enumerate(series) if index not in taken]) == [
        series[i] for i in sorted(taken)
    ]


def test_a_long_hole_is_a_gap_and_scattered_days_have_none():
    assert len(gaps(moments("2024-01-01", 31, "D") + moments("2024-12-01", 31, "D"))) == 304
    assert gaps(sorted(random.Random(0).sample(moments("2024-01-01", 365, "D"), 20))) == []


@pytest.mark.parametrize(
    "spell",
    [
        lambda moment: {"account": "20240101", "date": f"{moment:%Y-%m-%d}"},
        lambda moment: {"ds": f"{moment:%Y%m%d}"},
        lambda moment: {"year": str(moment.year), "month": str(moment.month), "day": str(moment.day)},
        lambda moment: {"year": f"{moment:%Y}", "month": f"{moment:%m}", "day": f"{moment:%d}"},
        lambda moment: {"date": f"{moment:%Y-%m-%d}", "hour": str(moment.hour)},
        lambda moment: {"at": f"{moment.isoformat()}+00:00"},
        lambda moment: {"at": moment.isoformat().removesuffix("T00:00:00")},
        lambda moment: {"month": f"{moment:%Y-%m}"},
    ],
)
def test_a_gap_is_named_as_its_series_is(spell):
    partitions = [spell(moment) for moment in moments("2023-09-25", 90, "5h")]
    assert len({str(position(partition).series) for partition in partitions}) == 1
    for moment in (datetime(2024, 3, 5), datetime(2024, 11, 20, 7)):
        assert speller(partitions)(moment) == spell(moment)


@st.composite
def steady_series(draw):
    """Days whose rows depend on the weekday, give or take a tenth."""
    usual, noise = draw(st.lists(st.integers(40, 10**6), min_size=7, max_size=7)), random.Random(draw(st.integers()))
    days = moments(draw(starts), draw(st.integers(35, 120)), "D")
    nulls = {"id": 0, "note": 0.3}
    return [Profile(day, round(usual[day.weekday()] * noise.uniform(0.9, 1.1)), nulls) for day in days]


@given(steady_series(), st.integers(1, 120))
def test_ordinary_days_are_not_unusual_however_few(series, count):
    assert not any(unusual(series[:count]))


FAULTS = {
    "rows, where a": lambda day: day._replace(rows=day.rows // 2),
    "usually has": lambda day: day._replace(rows=day.rows * 3),
    "column id is 100% null": lambda day: day._replace(nulls=day.nulls | {"id": 1}),
    "column extra is new": lambda day: day._replace(nulls=day.nulls | {"extra": 0}),
    "column note is gone": lambda day: day._replace(nulls={"id": 0}),
}


@given(steady_series(), st.integers(0, 1000), st.sampled_from(list(FAULTS)))
def test_one_bad_day_is_found_wherever_it_lies_and_no_other(series, place, words):
    place %= len(series)
    series[place] = FAULTS[words](series[place])
    found = {index: reasons for index, reasons in enumerate(unusual(series)) if reasons}
    assert list(found) == [place]
    assert words in found[place][0]


def test_what_is_not_unusual():
    days = moments("2024-01-01", 70, "D")
    half_a_day = [Profile(day, 100, {}) for day in days[:-1]] + [Profile(days[-1], 30, {}, partial=True)]
    small = [Profile(day, 1 + day.day % 3, {}) for day in days]
    null_on_sundays = [Profile(day, 100, {"clerk": float(day.weekday() == 6)}) for day in days]
    growing = [Profile(day, round(100 * 1.01**index), {}) for index, day in enumerate(days)]
    for series in (half_a_day, small, null_on_sundays, growing):
        assert not any(unusual(series))


def test_a_column_that_comes_to_stay_is_new_once():
    series = [
        Profile(day, 100, {"id": 0} | ({"tax": 0} if day.month == 2 else {})) for day in moments("2024-01-01", 60, "D")
    ]
    assert [day.moment for day, reasons in zip(series, unusual(series), strict=True) if reasons] == [
        datetime(2024, 2, 1)
    ]


@given(
    st.lists(st.tuples(st.sampled_from("abc"), starts), min_size=3, unique=True),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d"]),
)
def test_a_rule_names_the_partition_of_an_item_that_it_has_not_seen(items, format):
    def values(account, day):
        shared = {"first": str(items[0][1]), "other": "a", "last": str(items[0][1] + timedelta(1))}
        return dict(named_texts(ITEM, {"account": account, "day": str(day)})) | shared

    def partitions(account, day):
        return [{"shop": "main", "account": account, "date": day.strftime(format)}]

    rule = narrow(*(learn(values(*item), partitions(*item)) for item in items[:2]))
    assert [apply(rule, values(*item)) for item in items] == [partitions(*item) for item in items]


@settings(max_examples=5)
@given(st.randoms(use_true_random=True))
def test_the_stored_verdicts_do_not_depend_on_the_order_of_saving(chance):
    data_set, days = DataSet("orders", "parquet"), moments("2023-01-01", 420, "D")
    series = [Profile(day, chance.randint(90, 110) // chance.choice([2] + [1] * 20), {"id": 0}) for day in days]
    backfills = [series[start : start + 20] for start in range(0, len(series), 20)]
    chance.shuffle(backfills)
    with TemporaryDirectory() as folder, Store(Project(Path(folder))) as store:
        for backfill in backfills:
            for day, rows, *_ in backfill:
                receipt = Receipt(data_set, {"date": str(day.date())}, rows, 2e9, "stamp", "", {"id": 0})
                store.partitions.save("orders", receipt, "run/task")
            judge(store)
        stored = [each.unusual for each in store.partitions.of_data_set("orders")]
    assert stored == ["; ".join(reasons) for reasons in unusual(series)]
    assert any(stored)
