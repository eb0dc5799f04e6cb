import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.errors import NbflowError
from nbflow.model.settings import Schedule, Settings
from nbflow.project.folder import Project
from nbflow.scheduler.schedules import read_schedules

DAILY = '[schedules.daily]\nrun = "a.ipynb"\n'
GOOD = DAILY + 'cron = "0 6 * * *"\n'
LATER = '[schedules.later]\nrun = "a.ipynb"\n'


@pytest.mark.parametrize(
    ("text", "key", "advice"),
    [
        (DAILY, "schedules.daily", "exactly one of cron"),
        (GOOD + 'after = "daily"', "schedules.daily", "exactly one of cron"),
        (DAILY + 'cron = "61 6 * * *"', "schedules.daily.cron", "(bad minute). Allowed: minute (0-59)"),
        (DAILY + 'cron = "daily"', "schedules.daily.cron", "@daily"),
        (DAILY + 'cron = "0 6 * *"', "schedules.daily.cron", "too few fields"),
        (DAILY + 'cron = "0 6 30 2 *"', "schedules.daily.cron", "day-of-month"),
        (DAILY + 'cron = "0 6 */31 * 1#5"', "schedules.daily.cron", "never due"),
        (GOOD + 'timezone = "Europe/Berln"', "schedules.daily.timezone", "Did you mean 'Europe/Berlin'?"),
        (GOOD + 'timezone = "Europe"', "schedules.daily.timezone", "IANA"),
        (GOOD + 'timezone = ""', "schedules.daily.timezone", "IANA"),
        (GOOD + 'timeout = "soon"', "schedules.daily.timeout", "like 90s"),
        (GOOD + "timeout = 0", "schedules.daily.timeout", "no limit"),
        (GOOD + "timeout = -5", "schedules.daily.timeout", "like 90s"),
        (GOOD + 'overlap = "queue"', "schedules.daily.overlap", "wait, skip, allow"),
        (GOOD + "retrys = 2", "schedules.daily.retrys", "Did you mean 'retries'?"),
        (GOOD + LATER + 'after = "dayly"', "schedules.later.after", "Did you mean 'daily'?"),
        (GOOD + LATER + 'after = "daily"\ntimezone = "Asia/Tokyo"', "schedules.later.timezone", "Leave this out"),
        (DAILY + 'after = "later"\n' + LATER + 'after = "daily"', ".after", "daily after later after daily"),
        (DAILY + 'after = "daily"', "schedules.daily.after", "cycle"),
        ('retention = "30"\n' + GOOD, "retention", "30d"),
        ('retention = "a month"\n' + GOOD, "retention", "2d"),
    ],
)
def test_a_mistake_names_its_key_and_what_is_allowed(work, text, key, advice):
    work.write("nbflow.toml", text)
    with pytest.raises(NbflowError) as refusal:
        read_schedules(Project(work.folder).settings())
    assert key in str(refusal.value)
    assert advice in str(refusal.value)


@given(st.lists(st.text("0123456789*/,-#LW", min_size=1, max_size=4) | st.just("*"), max_size=7))
def test_any_cron_text_is_refused_or_has_a_next_slot(fields):
    try:
        (entry,) = read_schedules(Settings(schedules={"a": Schedule("a.ipynb", " ".join(fields))})).values()
    except NbflowError as refusal:
        assert "schedules.a.cron" in str(refusal)
    else:
        assert entry.timetable.after(1_800_000_000) > 1_800_000_000


def test_schedules_lists_the_next_time_and_leaves_no_store_behind(work):
    work.write("nbflow.toml", GOOD + 'timezone = "Asia/Tokyo"\n' + LATER + 'after = "daily"')
    daily, later = json.loads(work.nbflow("schedules", "--json").stdout)
    assert daily["next"].endswith("T06:00:00+09:00")
    assert (later["after"], later["timezone"], later["next"]) == ("daily", "Asia/Tokyo", None)
    assert "No scheduler is running" in work.nbflow("schedules").stderr
    assert not (work / "nbflow-runs").exists()


def test_a_pause_is_refused_for_an_unknown_name_and_does_not_override_the_file(work):
    work.write("nbflow.toml", GOOD + "paused = true")
    assert "Did you mean 'daily'?" in work.nbflow("schedules", "--pause", "dayly", status=2).stderr
    assert "paused = true" in work.nbflow("schedules", "--unpause", "daily", status=2).stderr
