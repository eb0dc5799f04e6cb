import json
import signal
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from nbflow.model.keys import digest
from tests.workspace import wait_until

DAILY = '[schedules.job]\nrun = "job.ipynb"\ncron = "30 2 * * *"\ntimezone = "Europe/Berlin"\n'
DAYS = [f"2024-01-0{day}" for day in range(1, 7)]
ALL_DAYS = ("backfill", "job", "--from", DAYS[0], "--to", DAYS[-1])


@pytest.fixture(autouse=True)
def daily(work):
    work.write("nbflow.toml", DAILY)


def test_each_day_runs_once_with_its_date_and_interval_across_both_clock_changes(work, backfill):
    spring, autumn = backfill("job", "2024-03-30", "2024-04-01"), backfill("job", "2024-10-27", "2024-10-27")
    assert [slot["outputs"]["interval"] for slot in spring + autumn] == [
        ["2024-03-29T02:30:00+01:00", "2024-03-30T02:30:00+01:00"],
        ["2024-03-30T02:30:00+01:00", "2024-03-31T03:00:00+02:00"],
        ["2024-03-31T03:00:00+02:00", "2024-04-01T02:30:00+02:00"],
        ["2024-10-26T02:30:00+02:00", "2024-10-27T02:30:00+02:00"],
    ]
    assert sorted(work.words("finished")) == ["2024-03-30", "2024-03-31", "2024-04-01", "2024-10-27"]


def test_a_second_backfill_resumes_the_failed_slot_and_redo_runs_all_anew(work, backfill):
    broken = work.write(f"break-{DAYS[1]}", "")
    first = backfill("job", DAYS[0], DAYS[2], status=1)
    assert [slot["status"] for slot in first] == ["succeeded", "failed", "succeeded"]
    assert "the API is down" in first[1]["error"]
    broken.unlink()
    second = backfill("job", DAYS[0], DAYS[2])
    assert [slot["run"] for slot in second] == [slot["run"] for slot in first]
    assert [slot["ran"] for slot in second] == [False, True, False]
    assert sorted(work.words("finished")) == DAYS[:3]
    third = backfill("job", DAYS[0], DAYS[2], "--redo")
    assert not {slot["run"] for slot in third} & {slot["run"] for slot in first}
    assert sorted(work.words("finished")) == sorted(DAYS[:3] * 2)


def test_a_slot_that_was_resumed_by_hand_is_done(work, backfill):
    broken = work.write(f"break-{DAYS[0]}", "")
    backfill("job", DAYS[0], DAYS[0], status=1)
    broken.unlink()
    work.resume()
    assert not backfill("job", DAYS[0], DAYS[0])[0]["ran"]


def test_a_failed_slot_starts_anew_once_its_parameters_are_mended(work, backfill):
    work.write("nbflow.toml", DAILY + 'params = { day = "wrong" }')
    work.write("break-wrong", "")
    backfill("job", DAYS[0], DAYS[0], status=1)
    work.write("nbflow.toml", DAILY + 'params = { day = "${yyyy-mm-dd-1}" }')
    assert backfill("job", DAYS[0], DAYS[0])[0]["outputs"]["day"] == "2023-12-31"


def test_two_backfills_at_once_run_each_slot_once_and_both_report_all(work):
    hold = work.write("hold", "")
    work.write(f"break-{DAYS[0]}", "")
    both = [work.start(*ALL_DAYS, "--workers", 2, "--json") for _ in range(2)]
    wait_until(lambda: len(work.words("started")) == 4)
    hold.unlink()
    for process in both:
        assert [slot["status"] for slot in json.loads(process.communicate()[0])] == ["failed"] + ["succeeded"] * 5
    assert sorted(work.words("started")) == DAYS


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_backfill_is_finished_by_the_next(work, backfill, number, status):
    hold = work.write("hold", "")
    process = work.start(*ALL_DAYS, "--workers", 2)
    wait_until(lambda: len(work.words("started")) == 2)
    process.send_signal(number)
    assert process.wait() == status
    assert len(work.words("started")) == 2
    again = work.start(*ALL_DAYS, "--workers", 2)
    wait_until(lambda: len(work.words("started")) == 4)
    hold.unlink()
    assert again.wait() == 0
    assert sorted(work.words("finished")) == DAYS
    assert len(json.loads(work.nbflow("runs", "--json").stdout)) == len(DAYS)


def test_a_notebook_has_a_slot_a_day_for_each_set_of_parameters(work, backfill):
    for label in ("a:", "b:", "a:"):
        backfill("job.ipynb", DAYS[0], DAYS[1], "-p", "label", label)
    assert sorted(work.words("finished")) == [f"{label}:{day}" for label in "ab" for day in DAYS[:2]]


def test_a_new_secret_resumes_the_same_slots_and_is_not_stored(work, backfill):
    work.notebook(
        "private.ipynb", "assert api_token == 'second-value'", params="import nbflow\napi_token: nbflow.Secret = ''"
    )
    (failed,) = backfill("private.ipynb", DAYS[0], DAYS[0], "-p", "api_token", "first-value", status=1)
    (mended,) = backfill("private.ipynb", DAYS[0], DAYS[0], "-p", "api_token", "second-value")
    assert failed["run"] == mended["run"]
    assert not any(
        b"first-value" in path.read_bytes() for path in (work / "nbflow-runs").rglob("*.*") if path.is_file()
    )


def test_future_slots_never_run(backfill):
    now = datetime.now(UTC)
    slots = backfill("job.ipynb", f"{now:%F}", f"{now + timedelta(days=9):%F}")
    assert slots
    assert all(datetime.fromisoformat(slot["logical_date"]) <= datetime.now(UTC) for slot in slots)
    assert backfill("job", "2999-01-01", "2999-01-05") == []


def test_times_narrow_the_span(work, backfill):
    work.write("nbflow.toml", DAILY.replace("30 2", "0 *"))
    slots = backfill("job", "2024-01-01 22:00", "2024-01-01 23:00")
    assert [slot["logical_date"] for slot in slots] == ["2024-01-01T22:00:00+01:00", "2024-01-01T23:00:00+01:00"]


def test_an_hour_that_repeats_has_both_its_slots(work, backfill):
    work.write("nbflow.toml", DAILY.replace("30 2", "0 *"))
    slots = backfill("job", "2024-10-27 02:00", "2024-10-27 02:00")
    assert [slot["logical_date"] for slot in slots] == ["2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00"]


def test_a_stopped_redo_says_where_to_go_on(work, backfill):
    backfill("job", DAYS[0], DAYS[1])
    work.write("hold", "")
    process = work.start("backfill", "job", "--from", DAYS[0], "--to", DAYS[1], "--redo", "--workers", 1)
    wait_until(lambda: len(work.words("started")) == 3)
    process.terminate()
    assert f"Slots from {DAYS[1]}T02:30:00+01:00 on were not redone" in process.communicate()[1]


def test_a_notebook_that_cannot_know_its_day_is_pointed_out(work):
    work.notebook("fixed.ipynb", params="day = '2020-01-01'")
    command = ("backfill", "fixed.ipynb", "--from", DAYS[0], "--to", DAYS[0])
    assert "seems not to use its day" in work.nbflow(*command).stderr
    assert "seems not" not in work.nbflow(*command, "-p", "day", "${yyyy-mm-dd}").stderr


def test_days_that_ran_under_an_earlier_cron_are_not_run_again(work, backfill):
    backfill("job", DAYS[1], DAYS[1])
    work.write("nbflow.toml", DAILY.replace("30 2", "0 9"))
    backfill("job", DAYS[0], DAYS[2])
    assert sorted(work.words("finished")) == DAYS[:3]


def test_a_follower_is_backfilled_only_where_its_upstream_succeeded(work, backfill):
    work.write("nbflow.toml", DAILY + '[schedules.later]\nrun = "job.ipynb"\nafter = "job"')
    backfill("job", DAYS[0], DAYS[0])
    done, blocked = backfill("later", DAYS[0], DAYS[1], status=1)
    assert (done["status"], blocked["status"]) == ("succeeded", "waiting")
    assert "runs after job" in blocked["error"]


def test_a_refused_redo_leaves_the_slot_finished(work, backfill, records):
    backfill("job", DAYS[0], DAYS[0])
    before = records()
    assert "Did you mean 'label'?" in work.nbflow(*ALL_DAYS, "--redo", "-p", "labl", "x", status=2).stderr
    assert records() == before


@pytest.mark.parametrize(
    ("name", "first", "last", "message"),
    [
        ("jobs", DAYS[0], DAYS[1], "Did you mean 'job'?"),
        ("jobs.ipynb", DAYS[0], DAYS[1], "Did you mean 'job.ipynb'?"),
        ("job", DAYS[1], DAYS[0], f"--to {DAYS[0]} lies before --from {DAYS[1]}"),
        ("job", "03/04/2024", DAYS[0], "ambiguous"),
        ("job", "0024-01-01", DAYS[0], "out of range"),
        ("often", DAYS[0], "2025-01-01", "more than 100,000 slots"),
    ],
)
def test_a_bad_request_is_refused(work, name, first, last, message):
    work.write("nbflow.toml", DAILY + '[schedules.often]\nrun = "job.ipynb"\ncron = "* * * * *"')
    assert message in work.nbflow("backfill", name, "--from", first, "--to", last, status=2).stderr


@pytest.fixture
def coins(work):
    work.notebook("coins.ipynb", "print(token, file=open('calls', 'a'))", "open('fixed')", params="token = 'DAI'")
    return work.write("fixed", "")


def test_values_that_are_masked_have_slots_of_their_own(work, backfill, coins):
    for options in ([], ["-p", "token", "USDC"], ["-p", "token", "WETH"], ["-p", "token", "USDC"]):
        backfill("coins.ipynb", DAYS[0], DAYS[0], *options)
    assert work.words("calls") == ["DAI", "USDC", "WETH"]
    assert not [path for path in work.folder.glob("nbflow-runs/*.db*") if b"USDC" in path.read_bytes()]


def test_a_schedules_failed_slot_is_resumed_only_with_the_same_masked_value(work, backfill, coins):
    work.write("nbflow.toml", DAILY.replace("job.ipynb", "coins.ipynb"))
    coins.unlink()
    first, same, other = (
        backfill("job", DAYS[0], DAYS[0], "-p", "token", token, status=1)[0]["run"]
        for token in ("USDC", "USDC", "WETH")
    )
    assert first == same != other


def test_slots_stored_without_their_masked_value_are_kept_for_one_value(work, backfill, coins):
    backfill("coins.ipynb", DAYS[0], DAYS[0], "-p", "token", "USDC")
    former = f"coins.ipynb#{digest([])}"
    with closing(sqlite3.connect(work / "nbflow-runs/nbflow.db")) as database, database:
        database.execute("UPDATE slots SET schedule = ?", [former])
    assert backfill("coins.ipynb", DAYS[0], DAYS[0])[0]["ran"]
    again = work.nbflow("backfill", "coins.ipynb", "--from", DAYS[0], "--to", DAYS[0], "-p", "token", "USDC")
    assert "1 done before" in again.stdout and "--redo" in again.stderr
    backfill("coins.ipynb", DAYS[0], DAYS[0], "-p", "token", "WETH")
    assert work.words("calls") == ["USDC", "DAI", "WETH"]
