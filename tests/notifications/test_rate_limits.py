"""WeCom's twenty messages a minute, against a stand-in that enforces them, on a clock that the test turns."""

import asyncio
import json
import re
import time
from threading import Timer
from types import SimpleNamespace

import pytest
import requests
from apprise.plugins.wecombot import NotifyWeComBot

from nbflow.model.masking import Secrets
from nbflow.notifications import delivery, sender
from nbflow.notifications.formatting import notification
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.notifications import NewNotification, Outbox


class WeCom:
    def __init__(self):
        self.now = time.time()
        self.asked, self.accepted = [], []
        self.failing = set()  # which requests, by number

    def send(self, request, **_):
        self.asked.append(self.now)
        text = json.loads(request.body)["text"]["content"]
        assert len(text.encode()) <= 2048
        response = requests.Response()
        response.status_code, failed = 200, len(self.asked) in self.failing
        response._content = json.dumps({"errcode": -1 if failed else 0}).encode()
        if not failed:
            self.accepted.append(text)
        return response

    @property
    def busiest_minute(self):
        return max(sum(start <= each <= start + 60 for each in self.asked) for start in self.asked)


@pytest.fixture
def wecom(work, monkeypatch):
    service = WeCom()
    monkeypatch.setattr(requests.Session, "send", service.send)
    monkeypatch.setattr(NotifyWeComBot, "request_rate_per_sec", 0)
    monkeypatch.setattr(sender, "time", SimpleNamespace(time=lambda: service.now, monotonic=time.monotonic))
    work.write("nbflow.toml", '[notify]\nurls = ["wecombot://key"]')
    return service


def send(work, wecom, messages, rounds=30):
    """Queues the messages, and has a new sender hurry through them every 20 seconds. Returns the backlog."""
    project = Project(work.folder)
    with Store(project, create=True) as store:
        outbox, (channel,) = Outbox(store.database), delivery.known_channels(project, project.settings(), Secrets())
        outbox.register(channel.id, channel.label)
        for index, (kind, body) in enumerate(messages):
            outbox.add(NewNotification(notification(kind, "info", "", "title", body), topic=str(index)), [channel.id])
        store.database.flush()
        for _ in range(rounds):
            asyncio.run(delivery.deliver(project, hurry=True))
            wecom.now += 20
        return outbox.backlog(channel.id)


def test_a_thousand_items_stay_within_the_limit_and_the_runs_end_goes_first(work, wecom):
    wecom.failing = {7}
    send(work, wecom, [*(("item", f"<{n}> succeeded: {'行' * 20}") for n in range(1000)), ("run", "the end")])
    assert wecom.busiest_minute == 20 and "the end" in wecom.accepted[0]
    assert re.findall(r"<(\d+)>", "".join(wecom.accepted)) == [str(n) for n in range(1000)]


def test_a_long_message_goes_on_from_the_part_that_failed(work, wecom):
    wecom.failing = {3, 22}
    send(work, wecom, [("note", " ".join(f"第{n}号漢字" for n in range(3000)))])
    assert wecom.busiest_minute == 20
    assert re.findall(r"第(\d+)号", "".join(wecom.accepted)) == [str(n) for n in range(3000)]


def test_the_outbox_command_waits_out_the_limit(work, wecom):
    assert send(work, wecom, [("note", "漢" * 15_000)], rounds=1) == 1
    Timer(0.5, setattr, (wecom, "now", wecom.now + 60)).start()
    with Store(Project(work.folder)) as store:
        assert delivery.send_all(store, [])[0].startswith("Sent 1 message")
    assert wecom.busiest_minute == 20 and "".join(wecom.accepted).count("漢") == 15_000
