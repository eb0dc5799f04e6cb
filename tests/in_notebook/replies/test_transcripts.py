"""The replies that a loop's items keep for a resume."""

import json
import os
import stat
import time

import pytest

from tests.in_notebook.replies.conftest import stored_text
from tests.workspace import of_kind, wait_until

DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]
FIRST, SECOND, THIRD = DAYS
TWICE = sorted(DAYS * 2)
SIGN = """
account = {!r}
def sign(request):
    request.headers["X-Account"] = account
    return request
"""


def write_job(work, orders, body="got.extend(rows(day))", api="", setup=""):
    """The body fills a list, so a resume runs its finished items again. The run fails until `go` exists."""
    work.notebook(
        "job.ipynb",
        f"""
import json, os, pathlib, nbflow, requests
{setup}
api = nbflow.Api({orders.url!r}, retries=1, retry_delay=0.001, {api})
got = []

def rows(day, **params):
    return api.rows("/orders", {{"day": day, **params}}, select="data", paginate=nbflow.Cursor("next"))

def fetch(day):
    {body}

nbflow.loop(fetch, {DAYS!r}, workers=1)
""",
        "pathlib.Path('got.json').write_text(json.dumps(got))",
        "assert os.path.exists('go')",
    )


def fail_once(work, orders, **job):
    write_job(work, orders, **job)
    work.run("job.ipynb", status=1)
    orders.take_days()
    work.write("go", "")


def got(work):
    return json.loads((work / "got.json").read_text())


def transcripts(work):
    return sorted((work / "nbflow-runs/.replies").glob("*/*/*"))


def test_finished_items_run_again_with_no_request_and_success_removes_the_replies(work, orders):
    fail_once(work, orders)
    before, kept = got(work), transcripts(work)
    assert len(kept) == 3
    assert {stat.S_IMODE(path.stat().st_mode) for path in kept} == {0o600}
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in kept[0].parents[:3]} == {0o700}
    work.resume()
    assert orders.take_days() == []
    assert got(work) == before
    assert list((work / "nbflow-runs/.replies").iterdir()) == []


def test_interleaved_and_half_read_calls_replay(work, orders):
    body = "got.extend([*zip(rows(day), rows(day)), next(rows(day, kind='b'))]); nbflow.skip('enough')"
    fail_once(work, orders, body=body)
    before = got(work)
    work.resume()
    assert orders.take_days() == []
    assert got(work) == before


def test_a_failed_item_fetches_anew(work, orders):
    orders.broken[SECOND, 2] = (200, "<html>Maintenance</html>")
    fail_once(work, orders)
    orders.broken.clear()
    work.resume()
    assert orders.take_days() == [SECOND, SECOND]
    assert [row["day"] for row in got(work)] == TWICE


def test_resume_replay_gives_a_failed_item_its_replies_until_the_fix_works(work, orders):
    orders.broken[SECOND, 2] = {"data": [{"date": SECOND}], "next": None}
    fail_once(work, orders, body="got.extend([row['day'] for row in rows(day)])")
    orders.broken.clear()
    assert "KeyError" in work.nbflow("resume", "--replay", status=1).text
    write_job(work, orders, body="got.extend([row.get('day') or 'was ' + row['date'] for row in rows(day)])")
    work.resume("--replay")
    assert orders.take_days() == []
    assert got(work) == [FIRST, FIRST, SECOND, f"was {SECOND}", THIRD, THIRD]


def test_old_pages_are_never_joined_to_live_ones(work, orders):
    fail_once(work, orders, body="got.append(next(rows(day)))")
    write_job(work, orders, body="got.extend(rows(day))")
    assert "The next resume fetches it anew" in work.nbflow("resume", status=1).text
    work.resume()
    assert [row["day"] for row in got(work)] == TWICE
    assert min(row["request"] for row in got(work)) > 3


def test_a_rejected_reply_is_not_replayed(work, orders):
    answer = orders.server.script
    orders.server.script = lambda call: {"success": False, "data": []} if call.number == 2 else answer(call)
    fail_once(work, orders)
    before = got(work)
    work.resume()
    assert orders.take_days() == []
    assert got(work) == before
    assert len(before) == 6


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"body": "got.extend(rows(day, kind=1))"}, {"body": "got.extend(rows(day, kind=2))"}),
        ({"api": "auth=nbflow.Bearer('token-of-ann')"}, {"api": "auth=nbflow.Bearer('token-of-bob')"}),
        ({"api": "headers={'X-Tenant': 'a'}"}, {"api": "headers={'X-Tenant': 'b'}"}),
        ({"setup": SIGN.format("ann"), "api": "auth=sign"}, {"setup": SIGN.format("bob"), "api": "auth=sign"}),
    ],
    ids=["request", "credential", "header", "own auth"],
)
def test_another_request_fetches_anew(work, orders, before, after):
    fail_once(work, orders, **before)
    write_job(work, orders, **after)
    work.resume()
    assert orders.take_days() == TWICE


def test_a_cookie_that_pages_set_is_no_part_of_the_settings(serve):
    api = serve((200, [], {"Set-Cookie": "balancer=1"}), (200, [], {"Set-Cookie": "login=2"})).api()
    api.cookies.set("own", "3")
    list(api.rows())
    api.post("/login")
    assert api.settings()["cookies"] == {"own": "3", "login": "2"}


def test_a_rotated_secret_keeps_the_transcript(work, orders):
    work.env["KEY"] = "the-old-key"
    fail_once(work, orders, api="auth=nbflow.Bearer(nbflow.secret('KEY'))")
    work.env["KEY"] = "the-new-key"
    work.resume()
    assert orders.take_days() == []


def test_an_unchanged_auth_function_keeps_the_transcript(work, orders):
    fail_once(work, orders, setup=SIGN.format("ann"), api="auth=sign")
    work.resume()
    assert orders.take_days() == []


def test_an_item_with_other_requests_fetches_anew(work, orders):
    fail_once(work, orders, body="api.get('/orders', {'day': 'other'}); got.extend(rows(day))")
    work.resume()
    assert orders.take_days() == [*TWICE, "other", "other", "other"]


def test_a_damaged_transcript_fetches_anew(work, orders):
    fail_once(work, orders, body="got.extend(list(rows(day)))")
    cut, changed, _ = transcripts(work)
    cut.write_bytes(cut.read_bytes()[:-5])
    changed.write_bytes(changed.read_bytes().replace(b"cursor=2", b"cursor=7"))
    work.resume()
    assert len(orders.take_days()) == 4
    assert [row["page"] for row in got(work)] == [1, 2] * 3


def test_a_killed_item_fetches_anew_and_those_before_it_replay(work, orders):
    answer = orders.server.script
    orders.server.script = lambda call: (wait_until(lambda: call.number != 4 or (work / "go").exists()), answer(call))[
        1
    ]
    write_job(work, orders)
    process = work.start("run", "job.ipynb")
    wait_until(lambda: len(orders.server.calls) == 4)
    wait_until(lambda: "succeeded" in [item["status"] for item in of_kind(work.show(), "item")])
    process.kill()
    process.wait()
    orders.take_days()
    work.write("go", "")
    work.resume()
    assert orders.take_days() == [SECOND, SECOND, THIRD, THIRD]


def test_an_attempt_with_no_request_ends_the_transcript(work, orders):
    fail_once(work, orders, body="got.extend([day] if os.path.exists('quiet') else rows(day))")
    (work / "go").rename(work / "quiet")
    work.resume(status=1)
    assert transcripts(work) == []


def test_credentials_and_replies_that_hold_a_secret_are_not_kept(work, orders):
    work.env["SIGNING"] = "s3cr3t/value+1"
    orders.broken[SECOND, 2] = (200, r'{"data": [{"echo": "s3cr3t\/value+1"}], "next": null}')
    orders.broken[THIRD, 2] = (200, {"data": [], "next": None}, {"Set-Cookie": "session=cookie-value"})
    api = "auth=nbflow.ApiKey('key-in-the-query', param='k'), params={'appid': 'plain-app-id'}"
    fail_once(work, orders, api=api, setup="nbflow.secret('SIGNING')")
    text = stored_text(work / "nbflow-runs/.replies")
    assert f'"day": "{FIRST}"' in text
    assert [word for word in ("s3cr3t", "key-in-the-query", "plain-app-id", "cookie-value") if word in text] == []
    work.resume()
    assert orders.take_days() == [SECOND, SECOND]


def test_the_setting_limits_what_a_run_keeps(work, orders):
    work.write("nbflow.toml", "replies = '1KB'")
    write_job(work, orders)
    assert "reached the `replies` limit" in work.nbflow("run", "job.ipynb", status=1).text
    assert 0 < sum(path.stat().st_size for path in transcripts(work)) <= 1000
    orders.take_days()
    work.write("go", "")
    work.resume()
    assert orders.take_days() == [SECOND, SECOND, THIRD, THIRD]


def test_the_setting_turns_replies_off_or_is_refused(work, orders):
    work.write("nbflow.toml", "replies = false")
    fail_once(work, orders)
    assert not (work / "nbflow-runs/.replies").exists()
    work.write("nbflow.toml", "replies = 'plenty'")
    assert "'plenty' is not a size" in work.nbflow("resume", status=2).text


def test_replies_go_after_seven_days_and_with_their_run(work, orders):
    fail_once(work, orders)
    old = transcripts(work)
    os.utime(old[0].parent, (0, time.time() - 7.1 * 86400))
    (work / "go").unlink()
    work.run("job.ipynb", status=1)
    assert len(transcripts(work)) == 3
    assert not old[0].parents[1].exists()
    work.nbflow("clean", "--older-than", "0s")
    assert transcripts(work) == []
