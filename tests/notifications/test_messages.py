"""What is said, and when it is not said again."""

import json
import subprocess
import sys

import pytest

from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.notifications import NotificationStore


def stored(work):
    with Store(Project(work.folder)) as store:
        return NotificationStore(store.database).of_run(store.runs.find().id)


def test_a_webhook_gets_each_date_once_and_then_the_run(work, job, hook):
    run = work.run(job('notify="each", workers=8', days=31), "--notify", hook.url)
    assert sorted(hook.bodies("item")) == [f"fetch 2024-01-{day:02} succeeded: 7" for day in range(1, 32)]
    assert hook.received[-1]["title"] == f"[nbflow run] job.ipynb succeeded ({run['id']})"
    assert "Items: 31 succeeded." in hook.received[-1]["message"]
    assert len({each["headers"]["Idempotency-Key"] for each in hook.received}) == len(hook.received) == 32


def test_a_resume_sends_only_what_is_news(work, job, hook):
    notes = "nbflow.notify('hello'); nbflow.notify('hello')"
    work.run(job(before=notes, broken="2024-01-02"), "--notify", hook.url, status=1)
    assert hook.bodies("note") == ["hello", "hello"]
    assert "2024-01-02: ValueError: no data\nTo finish it: nbflow resume" in hook.bodies("run")[0]
    hook.received.clear()
    work.resume("--notify", hook.url, status=1)
    assert hook.received == []
    work.write("broken", "")
    work.resume("--notify", hook.url)
    assert hook.bodies("item") == ["fetch 2024-01-02 succeeded: 7"]
    assert [each["type"] for each in hook.received] == ["success", "success"]


def test_a_redo_is_news(work, job, hook):
    work.run(job(before="nbflow.notify('hello')"), "--notify", hook.url)
    hook.received.clear()
    work.resume("--redo", "2024-01-03", "--notify", hook.url)
    assert hook.bodies("item") == ["fetch 2024-01-03 succeeded: 7"]
    assert (len(hook.bodies("run")), hook.bodies("note")) == (1, [])


def test_items_that_merely_run_again_are_not_news(work, hook):
    body = "import nbflow; nbflow.loop(lambda n: print(n, file=open('ran', 'a')), [1, 2], notify='each', reuse=False)"
    work.notebook("job.ipynb", body, "1 / 0")
    work.run("job.ipynb", "--notify", hook.url, status=1)
    work.resume("--notify", hook.url, status=1)
    assert work.words("ran") == ["1", "2", "1", "2"]
    assert hook.bodies("item") == ["loop 1 succeeded", "loop 2 succeeded"]


def test_only_an_items_last_attempt_counts_as_a_failure(work, job, hook):
    work.write("nbflow.toml", f'[notify]\nurls = ["{hook.url}"]\nrun = "never"')
    work.run(job('notify="failures", retries=2, retry_delay=0', broken="2024-01-02"), status=1)
    assert [each["message"] for each in hook.received] == ["fetch 2024-01-02 failed: ValueError: no data"]


def test_a_summary_and_the_run_own_up_to_ignored_failures(work, job, hook):
    work.write("nbflow.toml", f'[notify]\nurls = ["{hook.url}"]\nrun = "failure"')
    work.run(job('notify="summary", on_error="ignore"', broken="2024-01-02"))
    assert [each["type"] for each in hook.received] == ["warning", "warning"]
    for each in hook.received:
        assert "succeeded with failures" in each["title"]
        assert "Items: 2 succeeded, 1 failed.\n2024-01-02: ValueError: no data" in each["message"]
    hook.received.clear()
    work.write("broken", "")
    work.resume()
    assert len(hook.received) == len(hook.bodies("summary")) == 1


def test_an_inner_item_is_named_with_its_outer_one(work):
    inner = "nbflow.loop(lambda day: nbflow.skip('closed'), ['mon'], notify='each')"
    work.notebook("job.ipynb", f"import nbflow; nbflow.loop(lambda account: {inner}, ['acme', 'zeta'])")
    work.run("job.ipynb")
    assert [each.body for each in stored(work)[:2]] == [
        f"{name} > loop mon skipped: closed" for name in ("acme", "zeta")
    ]


def test_templates_word_the_messages(work, job, hook):
    work.write("nbflow.toml", '[notify.templates]\nitem = "unused"\nrun = "{notebook}: {succeeded} of {total}"')
    work.run(job('notify="each", message="{index}. {item} gave {result}"', days=1), "--notify", hook.url)
    assert [each["message"] for each in hook.received] == ["0. 2024-01-01 gave 7", "job.ipynb: 1 of 1"]


def test_an_unknown_field_is_refused_before_any_item(work, job):
    run = work.run(job('notify="summary", message="{totl}"'), status=1)
    assert "unknown field {totl}. Did you mean 'total'?" in json.dumps(run["error"])
    assert run["children"][0]["children"] == []
    work.write("nbflow.toml", '[notify.templates]\nitem = "{item.__class__}"')
    assert "nbflow.toml: The item message template has an unknown" in work.nbflow("run", job(), status=2).stderr


def test_with_no_channel_they_show_and_are_stored_without_apprise(work):
    work.notebook("job.ipynb", "import nbflow; nbflow.loop(lambda n: 1 / (n - 499), range(500), notify='each')")
    work.env["PYTHONPROFILEIMPORTTIME"] = "1"
    shown = work.nbflow("run", "job.ipynb", status=1).stderr
    assert "nbflow.notifications" in shown and "apprise" not in shown
    assert shown.count("[item] ") == 41
    assert "[item] loop 499 failed: ZeroDivisionError" in shown and "459 more notifications" in shown
    assert [each.kind for each in stored(work)] == ["item"] * 500 + ["run"]


@pytest.mark.parametrize(("by_hand", "sent"), [("false", ["loud"]), ("true", ["loop 1 succeeded: 1", "quiet", "loud"])])
def test_by_hand_nothing_is_sent_unless_asked(work, hook, by_hand, sent):
    work.write("nbflow.toml", f'[notify]\nurls = ["{hook.url}"]\nby_hand = {by_hand}')
    script = "import nbflow as n; n.loop(lambda x: x, [1], notify='each'); n.notify('quiet'); n.notify('loud', True)"
    # The private driver shares this stderr, so the call returns once that has ended too.
    done = subprocess.run([sys.executable, "-c", script], cwd=work.folder, capture_output=True, text=True, check=True)
    assert "quiet" in done.stdout
    assert [each["message"] for each in hook.received] == sent


def test_a_scheduled_run_is_reported_with_its_schedule_and_day(work, job, hook):
    work.write("nbflow.toml", f'[schedules.daily]\nrun = "{job()}"\ncron = "@daily"\nnotify = ["{hook.url}"]')
    work.nbflow("backfill", "daily", "--from", "2024-03-01", "--to", "2024-03-01")
    assert hook.received[-1]["title"].startswith("[nbflow run] job.ipynb succeeded (daily for 2024-03-01, ")


def test_a_message_names_its_profile_and_the_time_of_an_hourly_slot(work, hook):
    work.notebook("bad.ipynb", "1 / 0")
    schedule = f'[profiles.dev.schedules.often]\nrun = "bad.ipynb"\ncron = "@hourly"\nnotify = ["{hook.url}"]'
    work.write("nbflow.toml", schedule)
    slot = "2024-03-01 07:00"
    work.nbflow("backfill", "often", "--from", slot, "--to", slot, "--profile", "dev", status=1)
    run, (message,) = work.show("--profile", "dev")["id"], hook.received
    assert message["title"] == f"[nbflow run] bad.ipynb failed (often for {slot}, {run}) [dev]"
    assert message["message"].endswith(f"nbflow resume {run} --profile dev")
