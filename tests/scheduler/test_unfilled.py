"""Healing, filling and dismissing slots, and running a follower again."""

import json
import sqlite3
from collections import Counter
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from nbflow.project.folder import Project
from nbflow.scheduler.healing import goes_first, to_heal
from nbflow.scheduler.problems import current_problems
from nbflow.store import Store
from nbflow.store.database import MIGRATIONS
from nbflow.store.slots import EARLIEST, LATEST, Slot, SlotStatus, SlotStore, Unfilled
from tests.scheduler.serving import FOLLOWER, NEW_YEAR, YEAR, YEARLY, after_downtime, settled, statuses, stop
from tests.workspace import wait_until

HEAL = 'heal = "4000d"\n'
DAYS = [f"{YEAR - back}-01-01" for back in range(6)]  # DAYS[n] is n years ago


def slot_of(back, name="job", **fields):
    time = int(datetime(YEAR - back, 1, 1, tzinfo=UTC).timestamp())
    return Slot(name, time, time - 1, **fields)


def add(work, *slots):
    with Store(Project(work.folder), create=True) as store:
        SlotStore(store).add(slots)


def listed(work, name="job"):
    (status,) = json.loads(work.nbflow("schedules", name, "--json").stdout)
    return [(slot["time"][:10], slot["state"]) for slot in status["slots"]]


def idle(slots):
    return settled(slots) and not any(slot.request or slot.stale for slot in slots)


def test_heal_goes_first_and_a_slot_that_keeps_failing_neither_holds_up_nor_spams(
    work, serve, records, inbox, backfill
):
    work.write("nbflow.toml", YEARLY + HEAL + inbox.setting)
    broken = work.write(f"break-{DAYS[4]}", "")
    (failed,) = backfill("job", DAYS[4], DAYS[4], status=1)
    add(work, slot_of(20, status="missed"), slot_of(5, status="paused"), slot_of(3, status="missed"))
    server = serve()

    def come_due(back):
        count = len(work.words("started"))
        add(work, slot_of(back, owed=True))
        wait_until(
            lambda: f"{DAYS[back]} 00:00 succeeded" in server.said() and work.words("started").count(DAYS[4]) > 3 - back
        )
        wait_until(lambda: idle(records()))
        return work.words("started")[count:]

    assert come_due(2) == [DAYS[4], DAYS[3], DAYS[2]]
    assert come_due(1) == [DAYS[1], DAYS[4]]
    assert listed(work) == [(DAYS[4], "failed"), (DAYS[5], "paused"), (f"{YEAR - 20}-01-01", "missed")]
    broken.unlink()
    assert come_due(0) == [DAYS[0], DAYS[4]]
    assert (records()[2].status, records()[2].run) == ("succeeded", failed["run"])
    wait_until(lambda: inbox.text().count(f"succeeded (job for {DAYS[4]}"))
    assert inbox.text().count(f"failed (job for {DAYS[4]}") == 1
    stop(server)


def test_heal_forces_neither_a_resume_that_must_ask_nor_old_rows_over_new(work, serve, records, backfill):
    work.notebook(
        "job.ipynb",
        f"""
        import nbflow, sqlite3
        nbflow.save([{{"day": day}}], "days", partition={{"date": day}})
        if day == "{DAYS[2]}":
            connection = sqlite3.connect(":memory:", check_same_thread=False)
            def mail(number):
                connection.execute("SELECT 1")
                print(number, file=open("mailed", "a"), flush=True)
                assert number == 1
            nbflow.loop(mail, [1, 2], workers=1)
        nbflow.save([{{"day": day}}], "latest.parquet")
        """,
        params='day = "${yyyy-mm-dd}"',
    )
    after_downtime(work, YEARLY + HEAL)
    backfill("job", DAYS[2], DAYS[1], status=1)
    add(work, slot_of(3, status="missed"))
    serve(f"{NEW_YEAR} 00:00 succeeded")
    (status,) = json.loads(work.nbflow("schedules", "--json").stdout)
    asks, overwrites = status["slots"]
    assert "reuse=True" in asks["note"] and work.words("mailed").count("1") == 1
    assert "latest.parquet since this slot was due" in overwrites["note"]
    assert pd.read_parquet(work / "latest.parquet")["day"].tolist() == [NEW_YEAR]
    assert (work / "days" / f"date={DAYS[3]}").exists()


def test_followers_run_again_only_when_their_upstream_data_changes(work, serve, records, backfill):
    copy = """
        import nbflow, pathlib
        print(target, file=open("ran", "a"), flush=True)
        value = pathlib.Path("api").read_text()[:letters]
        nbflow.loop(lambda n: nbflow.save([{"value": value}], target, partition={"date": day}), [1])
    """
    work.notebook("job.ipynb", copy, params='day = "${yyyy-mm-dd}"\ntarget = "a"\nletters = 9')
    follower = '[schedules.{}]\nrun = "job.ipynb"\nafter = "{}"\nparams = {{ target = "{}", letters = 1 }}\n'.format
    work.write("api", "one")
    after_downtime(work, YEARLY + follower("b", "job", "b") + follower("c", "b", "c"))
    server = serve(f"c for {NEW_YEAR} 00:00 succeeded")

    def after(change):
        """What runs because of a change."""
        count = len(work.words("ran"))
        change()
        for name in ("job", "b", "c"):
            with Store(Project(work.folder)) as store:
                SlotStore(store).record_versions()
            wait_until(lambda name=name: idle(records(name)))
        return work.words("ran")[count:]

    def redo():
        work.nbflow("redo", "1", "--run", records()[0].run)

    assert after(redo) == ["a"]
    assert after(lambda: backfill("job", NEW_YEAR, NEW_YEAR, "--redo")) == ["a"]
    work.write("api", "other")  # b keeps only the first letter
    assert after(redo) == ["a", "b"]

    stop(server)
    work.write("api", "two")
    redo()
    work.nbflow("clean", "--older-than", "0s")
    assert listed(work, "b") == [(NEW_YEAR, "stale")]
    assert after(serve) == ["b", "c"]
    assert pd.read_parquet(work / "c")["value"].tolist() == ["t"]


def test_unfilled_slots_stay_listed_until_they_are_filled_or_dismissed(work, records, backfill):
    work.write("nbflow.toml", YEARLY + 'params = { day = "wrong" }')
    work.write("break-wrong", "")
    (failed,) = backfill("job", DAYS[1], DAYS[1], status=1)
    refused = slot_of(2, status="failed", note="There is no notebook.")
    add(work, slot_of(4, status="paused"), slot_of(3, status="missed"), refused, slot_of(0, status="succeeded"))
    text = work.nbflow("schedules").stdout
    assert "1 failed, 1 refused, 1 missed, 1 paused" in text and "the API is down" in text

    work.write("nbflow.toml", YEARLY)
    assert "gets a new run" in work.nbflow("redo", "job.ipynb", "--run", failed["run"]).stderr
    assert "Dismissed 1 slot" in work.nbflow("schedules", "--dismiss", "job", "--from", DAYS[3], "--to", DAYS[3]).stderr
    work.nbflow("schedules", "--fill", "job")
    assert work.words("finished") == [DAYS[1], DAYS[4], DAYS[2]]
    assert statuses(records()) == ["succeeded", "dismissed", "succeeded", "succeeded", "succeeded"]
    assert listed(work) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (YEARLY.replace("job.i", "gone.i"), "no notebook"),
        (YEARLY + "params = { dya = 1 }\n", "no parameter 'dya'"),
        (YEARLY + 'notify = ["${NO_SUCH_HOOK}"]\n', "NO_SUCH_HOOK"),
    ],
)
def test_a_schedule_that_would_be_refused_is_known_at_once_with_its_followers(work, text, cause):
    project, follower = Project(work.folder), '[schedules.later]\nrun = "job.ipynb"\nafter = "job"\n'
    work.write("nbflow.toml", text + follower)
    own, following = current_problems(project).sentences(project)
    assert own.startswith("Schedule job won't run.") and cause in own
    assert following == "Schedule later won't run. It runs after job."
    work.write("nbflow.toml", YEARLY + follower)
    assert current_problems(project).sentences(project) == []


def test_heal_leaves_what_someone_decided_and_puts_a_stubborn_slot_last():
    assert [slot.time for slot in to_heal((Slot("a", -n, 0), state) for n, state in enumerate(Unfilled))] == [-3, -1, 0]
    stubborn = Slot("a", 5, 4, heals=1)
    assert [goes_first(stubborn, success) for success in (None, 4, 6)] == [True, True, False]
    assert goes_first(replace(stubborn, heals=0), 6)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("adusm"), st.integers(0, 3), st.sampled_from(SlotStatus), st.booleans())))
def test_the_counts_are_those_of_the_listed_slots_whatever_is_written(tmp_path_factory, steps):
    with Store(Project(tmp_path_factory.getbasetemp() / "no store")) as store:
        slots = SlotStore(store)
        for action, time, status, flag in steps:
            old, new = slots.get("a", time), Slot("a", time, 0, status, note="why" if flag else "", stale=flag)
            match action:
                case "a":
                    slots.add([new])
                case "d":
                    slots.dismiss("a", time, time)
                case "u":
                    slots.undo_swap(new, old if flag else None)
                case "s":
                    slots.swap(old, new)
                case "m":
                    slots.move(new, "b")
        for name in "ab":
            found = Counter(state for _, state in slots.unfilled(name, EARLIEST, LATEST))
            assert slots.unfilled_counts()[name] == found


def test_the_slots_of_a_released_store_are_counted(work):
    (work / "nbflow-runs").mkdir()
    old = sqlite3.connect(work / "nbflow-runs/nbflow.db")
    old.executescript("".join(file.read_text() for file in sorted(MIGRATIONS[0].glob("*.sql"))))
    old.executescript(
        """INSERT INTO slots (schedule, time, since, status) VALUES ('job', 1, 0, 'missed'), ('job', 2, 1, 'succeeded');
           PRAGMA user_version = 1"""
    )
    old.close()
    with Store(Project(work.folder)) as store:
        assert SlotStore(store).unfilled_counts() == {"job": {"missed": 1}}


def test_with_no_scheduler_a_fill_runs_the_slots_that_wait_for_one(work, records, backfill):
    after_downtime(work, YEARLY + FOLLOWER)
    backfill("job", DAYS[2], DAYS[1])
    assert statuses(records("later")) == ["waiting"] * 2
    assert json.loads(work.nbflow("schedules", "later", "--json").stdout)[0]["waiting"] == 2
    work.nbflow("schedules", "--fill", "later")
    assert work.words("finished")[2:] == [f"later:{DAYS[2]}", f"later:{DAYS[1]}"]
    assert idle(records("later"))


def test_a_slot_has_its_runs_state_and_a_schedule_that_wont_run_has_no_next_time(work, backfill):
    work.notebook("job.ipynb", "import nbflow\nnbflow.loop(lambda n: 1 / n, [0, 1], on_error='ignore')")
    work.write("nbflow.toml", YEARLY)
    (result,) = backfill("job", NEW_YEAR, NEW_YEAR)
    (work / "job.ipynb").unlink()
    (status,) = json.loads(work.nbflow("schedules", "--json").stdout)
    assert result["state"] == status["last"]["state"] == work.show()["state"] == "succeeded with failures"
    assert "@yearly UTC  won't run" in work.nbflow("schedules").stdout


def test_ignored_failures_leave_a_slot_unfilled_and_a_clean_keeps_the_cause(work, backfill):
    work.write("nbflow.toml", YEARLY)
    work.notebook("job.ipynb", "import nbflow; nbflow.loop(lambda name: open(name).read(), ['in'], on_error='ignore')")
    backfill("job", DAYS[2], DAYS[1])
    work.nbflow("clean", "--older-than", "0s")
    (status,) = json.loads(work.nbflow("schedules", "job", "--json").stdout)
    assert [(slot["state"], "'in'" in slot["note"]) for slot in status["slots"]] == [("incomplete", True)] * 2
    assert None in [slot["run"] for slot in status["slots"]]
    work.write("in", "")
    work.nbflow("schedules", "--fill", "job")
    assert listed(work) == []
