"""Channels that are down, slow or shared."""

import asyncio
import re

import pytest

from nbflow.notifications.delivery import deliver, post
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.notifications import NotificationStore
from tests.workspace import wait_until


def configure(work, url):
    work.write("nbflow.toml", f'[notify]\nurls = ["{url}"]\nrun = "never"')


@pytest.mark.parametrize("status", [503, 302])
def test_what_a_dead_channel_missed_goes_out_with_the_next_run(work, job, hook, status):
    configure(work, hook.url)
    hook.answer = lambda message: status
    assert "3 messages unsent. Failed to send JSON POST notification" in work.nbflow("run", job()).stderr
    assert "2024-01-03 succeeded" in work.nbflow("outbox", "--list").stdout
    hook.answer = lambda message: 200
    work.run(job("", days=0))
    assert len(hook.received) == 3
    assert work.nbflow("outbox").stdout == "Nothing is unsent.\n"


def test_a_run_ends_while_its_channel_hangs(work, job, hook):
    hook.hang()
    work.patch = ""
    assert "To send them: nbflow outbox --notify URL" in work.nbflow("run", job(), "--notify", hook.url).stderr
    assert len(wait_until(lambda: hook.asked)) == 1
    hook.answer = lambda message: 200
    assert "give it again" in work.nbflow("outbox", status=1).stdout
    assert "Sent 4 messages" in work.nbflow("outbox", "--notify", hook.url).stdout
    assert hook.asked[0]["headers"]["Idempotency-Key"] == hook.received[0]["headers"]["Idempotency-Key"]


def test_a_channel_that_recovers_is_served_during_the_run(work, job, hook):
    hook.answer = lambda message: 200 if len(hook.asked) > 1 else 500
    work.start("run", job(before="nbflow.notify('early'); import time; time.sleep(100)"), "--notify", hook.url)
    assert wait_until(lambda: hook.bodies("note")) == ["early"]


def test_a_resume_without_notify_keeps_the_messages_and_says_so(work, job, hook):
    work.run(job(broken="2024-01-02"), "--notify", hook.url, status=1)
    hook.received.clear()
    work.write("broken", "")
    shown = work.nbflow("resume").stderr
    assert "whose URL is not stored" in shown and "2 messages unsent" in shown
    assert hook.received == []
    work.nbflow("outbox", "--notify", hook.url)
    assert hook.bodies("item") == ["fetch 2024-01-02 succeeded: 7"]


def test_a_killed_run_loses_no_message(work, hook):
    configure(work, hook.url)
    hook.hang()
    work.notebook(
        "job.ipynb",
        "import nbflow, os, time",
        "def loop(n):\n    time.sleep(600 if n == 79 and not os.path.exists('go') else 0.01)\n    return n",
        "nbflow.loop(loop, range(80), notify='each', reuse=True)",
    )
    driver = work.start("run", "job.ipynb")
    wait_until(lambda: hook.asked)
    driver.kill()
    driver.wait()
    hook.answer = lambda message: 200
    work.write("go", "")
    work.resume(work.show()["id"])
    work.nbflow("outbox")
    assert hook.bodies("item") == [f"loop {n} succeeded: {n}" for n in range(80)]


def test_processes_that_share_a_channel_send_nothing_twice(work, job, hook):
    configure(work, hook.url)
    hook.answer = lambda message: 503
    work.run(job(days=60))
    hook.answer = lambda message: hook.released.wait(0.02) or 200
    assert [sender.wait() for sender in [work.start("outbox") for _ in range(3)]] == [0, 0, 0]
    assert len(hook.received) == len(set(hook.bodies("item"))) == 60


def test_a_message_that_is_always_refused_lets_the_others_pass(work, job, hook):
    configure(work, hook.url)
    hook.answer = lambda message: 400 if "01-01" in message["message"] else 200
    work.run(job())
    for _ in range(3):
        listing = work.nbflow("outbox", status=1).stdout
    assert len(hook.received) == 2
    channel = re.search(r"Webhook (\w+) \(notify.urls\) has 1 message unsent.*400", listing)[1]
    assert work.nbflow("outbox", "--drop", channel).stdout == "Dropped 1 message.\nNothing is unsent.\n"


def test_messages_can_move_to_a_new_url_and_outlive_their_run(work, job, hook):
    hook.answer = lambda message: 200 if message["path"] == "/hook/new" else 404
    channel = re.search(r"Webhook (\w+)", work.nbflow("run", job(), "--notify", hook.url).stderr)[1]
    with Store(Project(work.folder)) as store:
        notifications, run = NotificationStore(store.database), store.runs.find()
        assert [each.unsent for each in notifications.of_run(run.id, 3)[1:]] == [True, True]
        notifications.drop_run(run.id)
        assert notifications.count(run.id) == 0
    work.nbflow("outbox", "--move", channel, "--notify", f"{hook.url}/new")
    assert len(hook.received) == 4


def test_a_schedules_message_goes_out_once_for_each_key(work, hook):
    work.write("nbflow.toml", f'[schedules.daily]\nrun = "x.ipynb"\ncron = "0 0 * * *"\nnotify = ["{hook.url}"]')
    project = Project(work.folder)
    for key in ("monday", "monday", "tuesday"):
        with Store(project, create=True) as store:
            post(store, "daily", key, f"Missed {key}.")
        asyncio.run(deliver(project))
    assert hook.bodies("schedule") == ["Missed monday.", "Missed tuesday."]


def test_deliver_backs_off_and_never_raises(work, hook):
    configure(work, hook.url)
    hook.answer = lambda message: 503
    project = Project(work.folder)
    with Store(project, create=True) as store:
        post(store, "daily", "monday", "Missed.")
        store.database.later("UPDATE channels SET failures = 20")
    for _ in range(2):
        asyncio.run(deliver(project))
    work.write("nbflow.toml", "not toml")
    asyncio.run(deliver(project, hurry=True))
    assert len(hook.asked) == 1


def test_a_flood_of_mail_becomes_a_digest_of_every_item(work, job, mailbox):
    work.run(job(days=31, broken="2024-01-09"), "--notify", mailbox.url, status=1)
    *digests, last = mailbox.received
    assert last["Subject"].startswith("[nbflow run] job.ipynb failed")
    assert len(digests) <= 5 and any("1 failed" in mail["Subject"] for mail in digests)
    listed = re.findall(r"fetch 2024-01-(\d\d)", "".join(mail.get_body().get_content() for mail in digests))
    assert listed == [f"{day:02}" for day in range(1, 32)]


def test_a_refused_recipient_costs_the_others_nothing(work, job, mailbox):
    configure(work, f"{mailbox.url},nobody@example.com")
    work.run(job(days=1))
    work.nbflow("outbox", status=1)
    assert [mail["To"] for mail in mailbox.received] == ["team@example.com"]


@pytest.mark.parametrize(("option", "shown"), [("", "<b>é"), ("&format=html", "&lt;b&gt;é")])
def test_text_stays_text_in_mail(work, job, mailbox, option, shown):
    configure(work, mailbox.url + option)
    work.run(job("", before=r"nbflow.notify('<b>é\r\nBcc: other@example.com')"))
    (mail,) = mailbox.received
    assert "<b>é Bcc: other@example.com" in mail["Subject"] and mail["Bcc"] is None
    assert shown in mail.get_body().get_content()
