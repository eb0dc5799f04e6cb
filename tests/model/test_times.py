from contextlib import suppress
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.date_tokens import expand
from nbflow.model.errors import NbflowError
from nbflow.model.retry import backoff
from nbflow.model.times import parse_date, parse_moment, seconds

moments = st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1))


@given(moments, st.integers(-4000, 4000))
def test_token_offset_counts_days(moment, days):
    assert expand(f"${{yyyy-mm-dd hh:mi:ss{days:+}}}", moment) == f"{moment + timedelta(days):%Y-%m-%d %H:%M:%S}"


def test_token_without_a_day_counts_months_or_years():
    assert expand("${yyyymm-1} ${yy+1} ${yyyymmdd-1}", datetime(2024, 1, 31)) == "202312 25 20240130"


@pytest.mark.parametrize("token", ["${yyyy-mm-ddd}", "${YYYY-MM-DD}", "${yyy}", "${yyyy-mm-dd-x}", "${yyyy-9999}"])
def test_mistyped_token_is_named(token):
    with pytest.raises(NbflowError) as error:
        expand(token, datetime(2024, 1, 1))
    assert token in str(error.value)


@given(st.text("${}ymdhis-+19 T_", max_size=14), moments)
def test_any_text_expands_or_gives_a_clear_error(text, moment):
    with suppress(NbflowError):
        assert expand(text, moment) == text or "${" in text


@given(st.dates(date(1000, 1, 1)), st.sampled_from(["{0}", "{0.year}/{0.month}/{0.day}", "{0:%Y%m%d}", " {0}T00:00 "]))
def test_year_first_dates_are_read(day, form):
    assert parse_date(form.format(day)) == day


@given(st.text("0123456789-/.: TZ+", max_size=24))
def test_any_text_is_a_moment_or_a_clear_error(text):
    with suppress(NbflowError):
        assert parse_moment(text).year == int(text.strip()[:4])


@given(st.integers(0, 99), st.integers(0, 99))
def test_durations_add_up(hours, minutes):
    assert (
        seconds(f"{hours}h {minutes}m")
        == seconds(timedelta(hours=hours, minutes=minutes))
        == hours * 3600 + minutes * 60
    )


@pytest.mark.parametrize("text", ["", "soon", "-5", "5 minutes x", "1h30", float("nan")])
def test_bad_duration_is_refused(text):
    with pytest.raises(NbflowError, match="not a duration"):
        seconds(text)


@given(st.integers(1, 5000))
def test_backoff_grows_to_a_ceiling(failures):
    ceiling = min(60, 2 ** (failures - 1))
    assert ceiling / 2 <= backoff(failures) <= ceiling


@pytest.mark.parametrize("duration", [None, "9" * 400, 1e38], ids=["none", "digits", "float"])
def test_what_no_clock_can_wait_for_is_refused(duration):
    with pytest.raises(NbflowError, match="not a duration"):
        seconds(duration)
