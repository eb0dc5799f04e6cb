"""The scheduler, in real `nbflow serve` processes."""

import asyncio
import json
import time
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from types import SimpleNamespace

import pytest

from nbflow.engine.launcher import Launcher
from nbflow.project.folder import Project
from nbflow.scheduler import scheduler as scheduling
from nbflow.scheduler.slot_queue import MOST_STARTS
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStore
from tests.scheduler.serving import (
    DUE,
    EVERY_SECOND,
    FOLLOWER,
    JOB,
    NEW_YEAR,
    YEAR,
    YEARLY,
    after_downtime,
    settled,
    statuses,
    stop,
)
from tests.workspace import wait_until


def assert_no_gap_and_no_repeat(work, slots):
    assert all(earlier.time == later.since == later.time - 1 for earlier, later in pairwise(slots))
    runs = json.loads(work.nbflow("runs", "--json", "-n", 1000).stdout)
    assert len({run["logical_date"] for run in runs}) == len(runs)
    assert {run["id"] for run in runs} <= {slot.run for slot in slots}


@pytest.mark.parametrize(("day", "slot"), [("2027-03-28", "03:00:00+02:00"), ("2027-10-31", "02:30:00+02:00")])
def test_half_past_two_in_berlin_runs_once_on_the_days_that_clocks_change(work, records, monkeypatch, day, slot):
    work.write("nbflow.toml", JOB + 'cron = "30 2 * * *"\ntimezone = "Europe/Berlin"\ncatchup = "all"')
    clock = [datetime.fromisoformat(f"{day}T00:00+01:00").timestamp()]
    monkeypatch.setattr(scheduling, "time", SimpleNamespace(time=lambda: clock[0]))
    monkeypatch.setattr(scheduling, "POLL", 0.001)

    async def pass_the_night(launcher):
        scheduler = asyncio.create_task(scheduling.run_scheduler(Project(work.folder), launcher, print))
        for _ in range(36):
            await asyncio.sleep(0.01)
            clock[0] += 600
        while not settled(records()):
            assert not scheduler.done()
            await asyncio.sleep(0.05)
        scheduler.cancel()
        with suppress(asyncio.CancelledError):
            await scheduler

    with Launcher() as launcher:
        asyncio.run(pass_the_night(launcher))
    (run,) = json.loads(work.nbflow("runs", "--json").stdout)
    assert (run["logical_date"], run["status"]) == (f"{day}T{slot}", "succeeded")


def test_a_new_schedule_does_not_run_its_history(work, serve, records):
    work.write("nbflow.toml", EVERY_SECOND + YEARLY.replace(".job]", ".yearly]"))
    began = time.time()
    serve()
    wait_until(lambda: len(work.words("finished")) >= 2)
    assert records("yearly") == []
    assert records()[0].time >= began


def test_two_schedulers_a_kill_and_a_restart_neither_repeat_nor_lose_a_slot(work, serve, records):
    work.write("nbflow.toml", EVERY_SECOND)
    first, second = serve(), serve("Another scheduler")

    def two_more_finish():
        count = len(work.words("finished"))
        wait_until(lambda: len(work.words("finished")) >= count + 2)

    two_more_finish()
    first.kill()
    two_more_finish()
    stop(second)
    time.sleep(2)  # the downtime
    third = serve()
    two_more_finish()
    stop(third)
    assert_no_gap_and_no_repeat(work, records())
    assert "missed" in statuses(records())
    assert "failed" not in statuses(records())


def test_after_downtime_the_latest_slot_runs_and_the_rest_are_reported_once(work, serve, records, inbox, backfill):
    after_downtime(work, YEARLY + inbox.setting, years=3)
    server = serve()
    wait_until(lambda: settled(records()) and "missed 2 slots" in inbox.text())
    wait_until(lambda: "Nothing is unsent" in work.nbflow("outbox", "--list").stdout)  # or a stop would repeat it
    stop(server)
    assert statuses(records()) == ["missed", "missed", "succeeded"]
    (status,) = json.loads(work.nbflow("schedules", "--json").stdout)
    assert (status["missed"], status["last"]["run"]) == (2, records()[-1].run)
    server = serve()
    assert [slot["ran"] for slot in backfill("job", f"{YEAR - 2}-01-01", NEW_YEAR)] == [True, True, False]
    stop(server)
    assert inbox.text().count("To make up for it: nbflow backfill job") == 1


def test_the_scheduler_and_a_backfill_share_their_slots(work, serve, records):
    after_downtime(work, YEARLY + 'catchup = "all"', years=3)
    hold = work.write("hold", "")
    serve()
    wait_until(lambda: work.words("started"))
    backfill = work.start("backfill", "job", "--from", f"{YEAR - 2}-01-01", "--to", NEW_YEAR)
    wait_until(lambda: len(work.words("started")) == 3)
    hold.unlink()
    assert backfill.wait() == 0
    wait_until(lambda: settled(records()))
    assert len(work.words("started")) == len(set(work.words("finished"))) == 3


def test_catchup_all_runs_the_slots_in_order_one_at_a_time(work, serve, records):
    after_downtime(work, YEARLY + 'catchup = "all"', years=3)
    serve()
    wait_until(lambda: settled(records()))
    assert work.words("finished") == [f"{year}-01-01" for year in range(YEAR - 2, YEAR + 1)]


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_run_that_was_cut_off_is_resumed_where_it_was(work, serve, records, how):
    work.notebook("parent.ipynb", "import nbflow; open('parents', 'a').write('ran '); nbflow.then('job.ipynb')")
    after_downtime(work, YEARLY.replace("job.ipynb", "parent.ipynb"))
    hold, server = work.write("hold", ""), serve()
    wait_until(lambda: work.words("started"))
    wait_until(lambda: work.show()["children"])  # a kill loses what is not committed yet
    getattr(server, how)()
    server.wait()
    (before,) = records()
    assert "Removed 0 runs" in work.nbflow("clean", "--older-than", "0s").stdout
    serve("resumed")
    hold.unlink()
    wait_until(lambda: settled(records()))
    assert [(slot.status, slot.run) for slot in records()] == [("succeeded", before.run)]
    assert (work.words("parents"), work.words("finished")) == (["ran"], [NEW_YEAR])


def test_a_run_that_a_person_cancelled_stays_cancelled(work, serve, records):
    after_downtime(work, YEARLY)
    work.write("hold", "")
    server = serve()
    wait_until(lambda: work.words("started"))
    work.nbflow("cancel")
    server.kill()
    with Store(Project(work.folder)) as store:  # as if it had died before it could write down the end
        SlotStore(store).update(records()[0], owed=True, owner="gone")
    serve()
    wait_until(lambda: settled(records()))
    assert (statuses(records()), work.words("started")) == (["cancelled"], [NEW_YEAR])


def test_a_run_that_keeps_being_cut_off_is_given_up(work, serve, records, inbox):
    after_downtime(work, YEARLY + inbox.setting)
    work.write("hold", "")
    with Store(Project(work.folder)) as store:
        SlotStore(store).add([Slot("job", DUE, DUE - 1, owed=True, starts=MOST_STARTS - 1)])
    server = serve()
    wait_until(lambda: work.words("started"))
    server.kill()
    serve()
    wait_until(lambda: settled(records()) and "not resumed again" in inbox.text())
    assert (statuses(records()), work.words("started")) == (["failed"], [NEW_YEAR])


def test_a_slot_that_was_taken_just_before_a_crash_gets_its_run(work, serve, records):
    after_downtime(work, YEARLY)
    with Store(Project(work.folder)) as store:
        SlotStore(store).add(
            [Slot("job", DUE, DUE - 1, "running", owed=True, run="never-made", owner="gone", starts=1)]
        )
    serve()
    wait_until(lambda: settled(records()))
    assert (statuses(records()), work.words("finished")) == (["succeeded"], [NEW_YEAR])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [(YEARLY + "params = { dya = 1 }\n", "has no parameter"), (YEARLY.replace("job.i", "gone.i"), "no notebook")],
)
def test_a_refused_run_is_recorded_and_notified(work, serve, records, inbox, settings, cause):
    after_downtime(work, settings + inbox.setting)
    serve()
    wait_until(lambda: settled(records()) and cause in inbox.text())
    assert statuses(records()) == ["failed"]
    assert cause in work.nbflow("schedules").stdout


def test_retries_and_the_timeout_apply(work, serve, records):
    after_downtime(work, YEARLY + 'retries = 1\ntimeout = "0.3s"')
    work.write("hold", "")
    serve()
    wait_until(lambda: settled(records()))
    root = work.show()
    assert (statuses(records()), root["attempt"], root["error"]) == (["failed"], 2, "Timed out after 300ms.")


def test_a_follower_runs_for_the_same_date_once_its_upstream_has_succeeded(work, serve, records):
    after_downtime(work, YEARLY + 'timezone = "Asia/Tokyo"\n' + FOLLOWER)
    broken = work.write(f"break-{NEW_YEAR}", "")
    serve()
    wait_until(lambda: settled(records()))
    assert (statuses(records()), records("later")) == (["failed"], [])
    broken.unlink()
    work.resume()
    wait_until(lambda: settled(records("later")))
    assert work.words("finished") == [NEW_YEAR, f"later:{NEW_YEAR}"]


@pytest.mark.parametrize(("overlap", "second"), [("wait", "waiting"), ("skip", "missed"), ("allow", "running")])
def test_overlap_decides_what_a_slot_does_while_the_one_before_runs(work, serve, records, overlap, second):
    work.write("nbflow.toml", "workers = 100\n" + EVERY_SECOND + f'overlap = "{overlap}"')
    hold = work.write("hold", "")
    serve()
    wait_until(lambda: work.words("started"))
    index = len(records())
    wait_until(lambda: statuses(records())[index:][:1] == [second])
    hold.unlink()
    wait_until(lambda: not records()[index].owed)
    assert records()[index].status == ("missed" if overlap == "skip" else "succeeded")


def test_slots_of_a_pause_are_recorded_and_not_run(work, serve, records):
    work.write("nbflow.toml", EVERY_SECOND)
    work.nbflow("schedules", "--pause", "job")
    server = serve()
    wait_until(lambda: len(records()) >= 2)
    work.nbflow("schedules", "--unpause", "job")
    wait_until(lambda: work.words("finished"))
    stop(server)
    assert statuses(records())[:2] == ["paused", "paused"]
    assert_no_gap_and_no_repeat(work, records())


def test_edits_apply_and_a_broken_one_leaves_the_last_good_schedules_running(work, serve, inbox):
    work.write("nbflow.toml", YEARLY)
    server = serve()
    work.write("nbflow.toml", EVERY_SECOND + inbox.setting)
    wait_until(lambda: work.words("finished"))
    work.write("nbflow.toml", EVERY_SECOND + "retries = [")
    wait_until(lambda: "last good schedules keep running" in server.said())
    count = len(work.words("finished"))
    wait_until(lambda: len(work.words("finished")) >= count + 2)
    listed = work.nbflow("schedules", status=2)
    assert "* * * * * *" in listed.stdout
    assert "nbflow.toml" in listed.stderr
    (work / "job.ipynb").rename(work / "moved.ipynb")
    wait_until(lambda: "There is no notebook" in inbox.text())
    work.write("nbflow.toml", EVERY_SECOND.replace("job.i", "moved.i").replace("{ day", '{ label = "new:", day'))
    wait_until(lambda: work.words("finished")[-1].startswith("new:"))


def test_retention_removes_old_runs_and_keeps_their_slots(work, serve, records):
    after_downtime(work, 'retention = "1s"\n' + YEARLY)
    serve("Removed 1 run")
    assert [(slot.status, slot.run) for slot in records()] == [("succeeded", None)]
    assert json.loads(work.nbflow("runs", "--json").stdout) == []
