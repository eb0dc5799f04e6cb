from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.data_sets.periods import period_ends

ZONES = st.sampled_from(["UTC", "Europe/Berlin", "America/Santiago", "Pacific/Auckland"]).map(ZoneInfo)


@given(st.dates(date(2000, 1, 1), date(2036, 1, 1)), ZONES)
def test_every_spelling_of_a_day_ends_when_the_next_day_begins(day, zone):
    spellings = [
        {"date": str(day)},
        {"account": "20240131", "dt": f"{day:%Y%m%d}"},
        {"when": f"{day:%Y/%m/%d}"},
        {"day": str(day.day), "month": str(day.month), "year": str(day.year)},
    ]
    for partition in spellings:
        [end] = period_ends(list(partition), [tuple(partition.values())], zone).values()
        assert datetime.fromtimestamp(end, zone).date() == day + timedelta(1)
        assert datetime.fromtimestamp(end - 3601, zone).date() == day


@pytest.mark.parametrize(
    ("name", "texts", "ends"),
    [
        ("period", ["2024-02", "2024-12"], ["2024-03-01", "2025-01-01"]),
        ("month", ["202402"], ["2024-03-01"]),
        ("year", ["2024"], ["2025-01-01"]),
        ("at", ["2024-01-01", "2024-01-01 06:00:00"], ["2024-01-01 06:00", "2024-01-01 12:00"]),
        ("at", ["2024-01-01 06:00:00+02:00"], ["2024-01-01 05:00"]),
        ("account", ["20991231", "eu", "2024-13-45"], []),
    ],
)
def test_other_periods(name, texts, ends):
    found = period_ends([name], [(text,) for text in texts], UTC)
    assert list(found.values()) == [datetime.fromisoformat(end).replace(tzinfo=UTC).timestamp() for end in ends]
