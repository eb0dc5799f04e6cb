import subprocess
import sys
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow import NbflowError, dates
from tests.workspace import today


@pytest.mark.parametrize(
    "start", ["2024-2-28", "2024/02/28", "20240228", 20240228, date(2024, 2, 28), datetime(2024, 2, 28)]
)
def test_both_ends_are_included_however_they_are_typed(start):
    assert dates(start, "2024-03-01") == [date(2024, 2, 28), date(2024, 2, 29), date(2024, 3, 1)]


def test_bounds_may_be_date_tokens():
    yesterday = today() - timedelta(1)
    week = dates("${yyyy-mm-dd-7}", "${yyyy-mm-dd-1}")
    assert len(week) == 7 and week[-1] == yesterday


@given(st.dates(), st.integers(0, 400), st.integers(1, 40))
def test_days_are_evenly_spaced_and_stop_at_the_end(start, length, step):
    end = start + timedelta(min(length, (date.max - start).days))
    found = dates(start, end, timedelta(step))
    assert [(day - start).days for day in found] == list(range(0, (end - start).days + 1, step))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2024-02-01", "2024-01-01"), "end date 2024-01-01 lies before the start date 2024-02-01"),
        (("2024-01-01", "2024-02-01", "-1d"), "does not count up"),
        (("2024-01-01", "2024-02-01", "1m"), "'1m' is not a step"),
        (("2024-01-01", "2024-02-01", "0d"), "is not a step"),
        (("2024-01-01", "2024-02-01", timedelta(hours=36)), "is not a step"),
        (("0024-01-01", "2024-02-01"), "the limit is 100,000"),
        (("03/04/2024", "2024-05-01"), "ambiguous"),
        (("", "2024-05-01"), "is not a date"),
        (("${yyyy-mm-ddd}", "2024-05-01"), "yyyy-mm-ddd} is not a date token"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(NbflowError, match=message):
        dates(*arguments)


def test_dates_and_starting_a_server_need_no_pyspark():
    code = (
        "import sys, nbflow, nbflow.spark_server.registry; nbflow.dates('2024-01-01', '2024-01-02');"
        "sys.exit('pyspark' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
