"""URLs: which are understood, and that they stay secret. Nothing is sent to anyone's hosted service."""

import pytest

from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets
from nbflow.notifications.channel_urls import ChannelUrl, tokens
from nbflow.notifications.delivery import connect
from nbflow.project.folder import Project

TOKEN = "Zk3xW9pQ7rT2vB8nM4cL6hJ1"
FLOW = f"workflows/0a1b2c3d/triggers/manual/paths/invoke?api-version=1&sp=%2Frun&sv=1.0&sig={TOKEN}"


def channel(work, url, secrets=None):
    (found,) = connect([ChannelUrl(url, "--notify")], Project(work.folder), secrets or Secrets())
    return found


@pytest.mark.parametrize(
    ("url", "service"),
    [
        (f"https://hooks.slack.com/services/T000/B000/{TOKEN}", "Slack"),
        (f"slack://T000/B000/{TOKEN}", "Slack"),
        (f"https://prod-1.westeurope.logic.azure.com:443/{FLOW}", "Power Automate"),
        (f"https://a.b.environment.api.powerplatform.com/powerautomate/automations/direct/{FLOW}", "Power Automate"),
        (f"workflows://prod-1.westeurope.logic.azure.com/0a1b2c3d/{TOKEN}", "Power Automate"),
        (f"https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key={TOKEN}", "WeCom"),
        (f"wecombot://{TOKEN}", "WeCom"),
        (f"https://oapi.dingtalk.com/robot/send?access_token={TOKEN}", "DingTalk"),
        (f"dingtalk://SEC{TOKEN}@{TOKEN}", "DingTalk"),
        (f"https://open.larksuite.com/open-apis/bot/v2/hook/{TOKEN}", "Lark"),
        (f"lark://{TOKEN}", "Lark"),
        (f"https://open.feishu.cn/open-apis/bot/v2/hook/{TOKEN}", "Feishu"),
        (f"mailtos://me:{TOKEN}@smtp.example.com?from=me@example.com&to=you@example.com", "E-Mail"),
        (f"https://example.com/notify/{TOKEN}", "Webhook"),
        (f"https://example.com/hooks/{TOKEN}", "Webhook"),
        (f"jsons://example.com/in?+Authorization=Bearer%20{TOKEN}", "Webhook"),
    ],
)
def test_documented_urls_are_understood_and_their_tokens_masked(work, url, service):
    found = channel(work, url, secrets := Secrets())
    assert found.label.startswith(service) and found.human == (service != "Webhook")
    assert TOKEN not in secrets.text(f"{found.label} {TOKEN}")


@pytest.mark.parametrize(
    "url",
    [
        TOKEN,
        f"slak://{TOKEN}",
        f"slack://{TOKEN}",
        f"https://hooks.slack.com/services/{TOKEN}",
        f"https://corp.webhook.office.com/webhookb2/{TOKEN}",
        f"http://[{TOKEN}",
        f"mailto://me:{TOKEN}@example.com?to=not-an-address",
        "https://",
        "",
    ],
)
def test_a_url_that_cannot_work_is_refused_without_showing_it(work, url):
    with pytest.raises(NbflowError, match="not one that can be notified") as refusal:
        channel(work, url)
    assert TOKEN[:6] not in str(refusal.value)


def test_a_bad_url_or_missing_secret_stops_the_run_before_it_starts(work, job):
    name = job(before="open('ran', 'w')")
    assert "--notify: the slak://" in work.nbflow("run", name, "--notify", "slak://a/b", status=2).stderr
    work.write("nbflow.toml", '[notify]\nurls = ["${NO_SUCH_HOOK}"]')
    assert "NO_SUCH_HOOK is not set" in work.nbflow("run", name, status=2).stderr
    assert not (work / "ran").exists()


def test_plain_words_hosts_and_mail_addresses_are_not_tokens():
    assert not list(tokens("https://warehouse01:8443/services/alerts?format=text"))
    assert not list(tokens("mailto://mail1.example.com?from=etl2024@example.com&to=team01%40example.com"))


def test_a_new_password_is_the_same_channel_but_a_new_port_is_not(work):
    first, same, other = (channel(work, f"http://me:{rest}/in") for rest in ("aaaa@h:1", "bbbb@h:1", "aaaa@h:2"))
    assert first.id == same.id != other.id


def test_a_webhook_is_called_as_written_and_its_token_is_written_nowhere(work, job, hook):
    work.write(".env", f"HOOK={TOKEN}")
    work.write("nbflow.toml", f'[notify]\nurls = ["{hook.url}/${{HOOK}}?format=a%2Fb&x=1"]')
    leak = "text = open('.env').read(); print(text); nbflow.notify(text); raise ValueError(text)"
    shown = work.nbflow("run", job(before=leak), status=1).text
    assert {each["path"] for each in hook.received} == {f"/hook/{TOKEN}?format=a%2Fb&x=1"}
    assert hook.bodies("note") == ["HOOK=[secret:HOOK]"]
    assert TOKEN not in shown + "".join(each["title"] + each["message"] for each in hook.received)
    for path in (work / "nbflow-runs").rglob("*"):
        assert path.is_dir() or TOKEN.encode() not in path.read_bytes(), path


@pytest.mark.parametrize(
    "url", [f"slack://T0/B0/{TOKEN}", f"workflows://example.com/ab/{TOKEN}", f"lark://{TOKEN}", f"wecombot://{TOKEN}"]
)
def test_text_mentions_nobody_and_links_nowhere_in_chat(work, monkeypatch, url):
    import requests

    from nbflow.notifications.batching import Message

    posted = []

    def refuse(session, request, **options):
        posted.append(request.body.decode() if isinstance(request.body, bytes) else request.body)
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", refuse)
    marks = ["<!channel>", "<@U123>", "<at>ann</at>", "<at user_id=all>", "[here](https://example.com)", "@all"]
    assert channel(work, url).send(Message((1,), "", "info", " ".join(marks), " ".join(marks)))
    assert "U123" in posted[0] and not [mark for mark in marks if mark in posted[0]]
