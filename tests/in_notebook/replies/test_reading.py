"""Reading a failed item's replies, and trying a fix on them."""

import json
import pickle

import pytest

import nbflow
from tests.in_notebook.replies.test_transcripts import FIRST, SECOND, fail_once

BROKEN = {"data": [{"date": SECOND, "remark": "only-in-the-reply"}], "next": None}


@pytest.fixture
def failed(work, orders, monkeypatch):
    orders.broken[SECOND, 2] = BROKEN
    fail_once(work, orders, body="got.extend([row['day'] for row in rows(day)])")
    monkeypatch.chdir(work.folder)


def test_the_command_lists_failed_items_and_prints_their_replies(work, failed):
    listed = work.nbflow("replies").stdout
    assert SECOND in listed
    assert FIRST not in listed
    shown = work.nbflow("replies", SECOND)
    assert [json.loads(line)["next"] for line in shown.stdout.splitlines()] == ["2", None]
    assert "200 GET http://127.0.0.1" in shown.stderr
    assert json.loads(work.nbflow("replies", SECOND, "-n", "-1").stdout) == BROKEN
    assert "numbered from 1 to 2" in work.nbflow("replies", SECOND, "-n", "3", status=2).text
    assert "No run has replies of '2030-01-01'" in work.nbflow("replies", "2030-01-01", status=2).text
    work.nbflow("report", "-o", "report.html")
    assert "only-in-the-reply" not in (work / "report.html").read_text()


def test_a_fix_is_tried_on_the_replies_with_no_request(orders, failed):
    replies = nbflow.replies()
    assert replies[-1].json() == BROKEN
    assert pickle.loads(pickle.dumps(replies[-1])).json() == BROKEN
    assert nbflow.replies(FIRST)[0].json()["data"][0]["day"] == FIRST
    api = nbflow.Api(orders.url, auth=nbflow.Bearer("a-token-of-my-own"))

    def days(day):
        rows = api.rows("/orders", {"day": day}, select="data", paginate=nbflow.Cursor("next"))
        return [row.get("day") or row["date"] for row in rows]

    with nbflow.replies(SECOND):
        assert days(SECOND) == days(SECOND) == [SECOND, SECOND]
        with pytest.raises(nbflow.NbflowError, match="is not among the replies"):
            days(FIRST)
    assert orders.take_days() == []
    assert days(FIRST) == [FIRST, FIRST]


def test_a_later_success_does_not_hide_the_failure(work, orders, failed):
    orders.broken.clear()
    (work / "go").unlink()
    later = work.run("job.ipynb", status=1)["id"]
    assert nbflow.replies(SECOND)[-1].json() == BROKEN
    assert nbflow.replies(SECOND, run=later)[-1].json()["data"][0]["day"] == SECOND


def test_the_error_reply_that_ended_the_retries_is_kept(work, orders, monkeypatch):
    orders.broken[SECOND, 2] = (502, "bad gateway")
    fail_once(work, orders)
    monkeypatch.chdir(work.folder)
    assert [(reply.status_code, reply.text) for reply in nbflow.replies(SECOND)[1:]] == [(502, "bad gateway")]
