from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.scheduler.catchup import AT_ONCE, come_due, edited
from nbflow.scheduler.timetable import DAY, Timetable
from nbflow.store.slots import StoredSchedule

# Clocks change by an hour, at midnight, by half an hour, and by a whole day.
CHANGES = [
    ("Europe/Berlin", "2027-03-28T01:00Z"),
    ("Europe/Berlin", "2027-10-31T01:00Z"),
    ("America/Santiago", "2024-09-08T04:00Z"),
    ("America/Havana", "2024-11-03T05:00Z"),
    ("Australia/Lord_Howe", "2024-04-06T15:00Z"),
    ("Australia/Lord_Howe", "2024-10-05T15:30Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),
    ("UTC", "2024-02-29T00:00Z"),
]
MINUTES = {"*/15": range(0, 60, 15), "0": [0], "30": [30], "0,30": [0, 30], "45": [45]}
HOURS = {"*": range(24), "*/2": range(0, 24, 2), "0": [0], "2": [2], "1-3": [1, 2, 3], "23": [23]}


def at(text):
    return int(datetime.fromisoformat(text).timestamp())


def walk_the_clock(minute, hour, zone, start, end):
    """The slots, found by looking at a clock every quarter of an hour."""
    step, slots = timedelta(minutes=15), []
    latest = datetime.fromtimestamp(start - DAY, ZoneInfo(zone)).replace(tzinfo=None)
    for time in range(start - DAY + 900, end + 1, 900):
        wall = datetime.fromtimestamp(time, ZoneInfo(zone)).replace(tzinfo=None)
        newly_reached = [latest + step * count for count in range(1, (wall - latest) // step + 1)]
        latest = max(latest, wall)
        shown = [wall] if "*" in minute + hour else newly_reached
        if time > start and any(one.minute in MINUTES[minute] and one.hour in HOURS[hour] for one in shown):
            slots.append(time)
    return slots


@pytest.mark.parametrize("cron", ["30 2 * * *", "0 30 2 * * *"])
@pytest.mark.parametrize(("day", "expected"), [("2027-03-28", "03:00+02:00"), ("2027-10-31", "02:30+02:00")])
def test_half_past_two_in_berlin_comes_once_on_the_days_that_clocks_change(cron, day, expected):
    timetable = Timetable(cron, "Europe/Berlin")
    midnight = timetable.instant(datetime.fromisoformat(day))
    assert list(timetable.between(midnight, midnight + DAY)) == [at(f"{day}T{expected}")]


@given(
    st.sampled_from(CHANGES),
    st.sampled_from(list(MINUTES)),
    st.sampled_from(list(HOURS)),
    st.sampled_from(["", "0 "]),
    st.integers(-3 * 3600, 3 * 3600),
)
def test_slots_agree_with_a_clock_from_wherever_one_asks(change, minute, hour, seconds, shift):
    zone, middle = change[0], at(change[1])
    timetable = Timetable(f"{seconds}{minute} {hour} * * *", zone)
    slots = walk_the_clock(minute, hour, zone, middle - 2 * DAY, middle + 2 * DAY)
    assert list(timetable.between(middle - 2 * DAY, middle + 2 * DAY)) == slots
    assert timetable.after(middle + shift) == min(slot for slot in slots if slot > middle + shift)
    assert timetable.before(middle + shift) == max(slot for slot in slots if slot < middle + shift)


def test_rare_slots_are_found_in_both_directions():
    leap = Timetable("0 0 29 2 *", "UTC")
    assert leap.moment(leap.after(at("2024-03-01T00:00Z"))) == datetime(2028, 2, 29, tzinfo=UTC)
    assert leap.moment(leap.before(at("2024-02-29T00:00Z"))) == datetime(2020, 2, 29, tzinfo=UTC)
    assert Timetable("*/30 2 31 10 *", "Europe/Berlin").after(at("2027-01-01T00:00Z")) == at("2027-10-31T02:00+02:00")


HOURLY = StoredSchedule("hourly", "a.ipynb", "@hourly", None, "Europe/Berlin", held=False, seen=at("2027-10-30T12:10Z"))


@given(st.lists(st.integers(0, 30_000), max_size=8), st.sampled_from(["none", "latest", "all"]), st.booleans())
def test_each_slot_gets_one_record_and_intervals_join_up_however_the_scheduler_wakes(naps, catchup, paused):
    stored, now, records = HOURLY, HOURLY.seen, []
    for nap in naps:
        now += nap
        slots, stored = come_due(stored, catchup, paused=paused, started=HOURLY.seen, now=now)
        records += slots
    assert [slot.time for slot in records] == list(range(at("2027-10-30T13:00Z"), now + 1, 3600))
    assert all(slot.time - slot.since == 3600 for slot in records)
    assert all(earlier.time == later.since for earlier, later in pairwise(records))


@pytest.mark.parametrize(
    ("catchup", "expected"),
    [("none", "missed missed missed"), ("latest", "missed missed waiting"), ("all", "waiting waiting waiting")],
)
def test_catchup_decides_which_late_slots_run(catchup, expected):
    now = HOURLY.seen + 3 * 3600
    for started in (now, HOURLY.seen):  # after a restart, and after a suspend
        assert [
            slot.status for slot in come_due(HOURLY, catchup, paused=False, started=started, now=now)[0]
        ] == expected.split()


def test_a_long_downtime_is_recorded_in_parts_of_which_only_the_last_slot_runs():
    now = HOURLY.seen + (AT_ONCE + 5) * 3600
    first, stored = come_due(HOURLY, "latest", paused=False, started=now, now=now)
    rest, _ = come_due(stored, "latest", paused=False, started=now, now=now)
    assert [slot.status for slot in first + rest] == ["missed"] * (AT_ONCE + 4) + ["waiting"]


def test_a_changed_cron_has_no_past_and_its_first_interval_leaves_no_gap():
    six = StoredSchedule("daily", "a.ipynb", "0 6 * * *", None, "UTC", held=False, seen=at("2024-01-01T00:00Z"))
    nine = StoredSchedule("daily", "a.ipynb", "0 9 * * *", None, "UTC", held=False)
    _, stored = come_due(six, "all", paused=False, started=0, now=at("2024-01-01T10:00Z"))
    (slot,), _ = come_due(
        edited(stored, nine, at("2024-01-01T10:00Z")), "all", paused=False, started=0, now=at("2024-01-02T10:00Z")
    )
    assert (slot.since, slot.time) == (at("2024-01-01T06:00Z"), at("2024-01-02T09:00Z"))
