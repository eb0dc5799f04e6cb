"""`run --record` and `--replay`."""

import json
import shutil

from tests.in_notebook.replies.conftest import stored_text
from tests.workspace import EXAMPLES, of_kind

RESULT = "import json, pathlib; pathlib.Path('result.json').write_text(json.dumps(result))"


def record_and_replay(work, server, *arguments):
    """Checks that the replay sends nothing and gives the same result, and returns that."""
    work.run("job.ipynb", "--record", "tape")
    recorded, calls = json.loads((work / "result.json").read_text()), len(server.calls)
    (work / "result.json").unlink()
    work.run("job.ipynb", "--replay", "tape", *arguments)
    assert json.loads((work / "result.json").read_text()) == recorded
    assert len(server.calls) == calls
    return recorded


def test_every_kind_of_call_replays_with_no_token_request(work, serve):
    def script(call):
        if call.path == "/token":
            return {"access_token": "issued-by-oauth", "expires_in": 3600}
        if call.path == "/moved":
            return 302, "", {"Location": "/list"}
        return (503, "down") if call.path == "/down" else (200, [call.number, call.body.decode()], {"X-Kept": "yes"})

    server = serve(script)
    connect = f"""
        import nbflow, requests
        auth = nbflow.OAuth2("{server.url}/token", "client", "the-client-secret")
        api = nbflow.Api("{server.url}", auth=auth, retries=1, retry_delay=0.001)
        """
    work.notebook("child.ipynb", connect, "nbflow.output(rows=list(api.rows('/list')))")
    work.notebook(
        "job.ipynb",
        connect,
        """
        result = [api.get("/status").json() for _ in range(3)]
        result += [api.post("/search", json={"q": q}).json() for q in "ab"]
        result += [api.get("/moved").headers["x-kept"], list(api.rows("/list"))]
        result += [api.get("/file", stream=True).raw.read().decode()]
        result += [api.send(api.prepare_request(requests.Request("GET", "/prepared"))).json()]
        result += [nbflow.invoke("child.ipynb")["rows"]]
        try:
            api.get("/down")
        except nbflow.ApiError as error:
            result += [error.response.status_code]
        """,
        RESULT,
    )
    result = record_and_replay(work, server)
    assert [number for number, _ in result[:3]] == [2, 3, 4]
    assert result[-1] == 503
    assert json.loads(result[7])[1] == ""
    text = stored_text(work / "tape")
    assert "issued-by-oauth" not in text
    assert "the-client-secret" not in text


def test_equal_requests_reach_their_own_items_in_any_order(work, serve):
    server = serve(lambda call: [call.number])
    work.notebook(
        "job.ipynb",
        f"""
        import nbflow
        api = nbflow.Api("{server.url}")
        fetch = lambda name: [*api.rows("/next"), *api.rows("/next")]
        names = list("abcdef")[::order]
        result = dict(zip(names, nbflow.loop(fetch, names, workers=4)))
        """,
        RESULT,
        params="order = 1",
    )
    result = record_and_replay(work, server, "-p", "order", "-1")
    assert sorted(number for pair in result.values() for number in pair) == list(range(1, 13))


def test_a_further_recording_replaces_the_replies_of_items_that_have_moved(work, serve):
    server = serve(lambda call: [call.number])
    connect = f"import nbflow; api = nbflow.Api('{server.url}')"
    load = "result = nbflow.loop(lambda day: next(api.rows('/orders', {'day': day})), list(days))"
    work.notebook("job.ipynb", connect, load, RESULT, params="days = 'bcc'")
    work.run("job.ipynb", "--record", "tape", "-p", "days", "ab")
    assert record_and_replay(work, server) == [3, 4, 5]
    work.run("job.ipynb", "--replay", "tape", "-p", "days", "ab")
    assert json.loads((work / "result.json").read_text()) == [1, 3]


def test_a_request_or_account_that_was_not_recorded_is_an_error(work, serve):
    server = serve([1])
    code = f"import nbflow; nbflow.Api('{server.url}', auth=nbflow.Bearer(account * 9)).get('/x', {{'day': day}})"
    work.notebook("job.ipynb", code, params="day = 1\naccount = 'a'")
    work.run("job.ipynb", "--record", "tape")
    for change in (("day", "2"), ("account", "b")):
        assert (
            "is not recorded in tape"
            in work.nbflow("run", "job.ipynb", "--replay", "tape", "-p", *change, status=1).text
        )
    assert len(server.calls) == 1


def test_a_replay_needs_no_real_secret_token_or_cookie_but_the_same_account(work, serve):
    server = serve(lambda call: (200, [call.number], {"Set-Cookie": f"visit={call.number}"}))
    work.notebook(
        "job.ipynb",
        f"""
        import nbflow, requests
        key, cache = nbflow.secret("KEY"), {{}}

        def sign(request):
            if not cache:
                cache["token"] = requests.post("{server.url}/token", data=account + key).text
            request.headers["X-Signed"] = cache["token"]
            return request

        api = nbflow.Api("{server.url}", auth=sign)
        result = [api.get("/a").json(), list(api.rows("/b")), api.get("/c").json()]
        """,
        RESULT,
        params="account = 'ann'",
    )
    work.env["KEY"] = "the-real-key"
    assert record_and_replay(work, server) == [[2], [3], [4]]
    work.env["KEY"] = "a-dummy"
    work.run("job.ipynb", "--replay", "tape")
    work.run("job.ipynb", "--replay", "tape", "-p", "account", "bob", status=1)
    assert len(server.calls) == 4


def test_the_token_that_a_login_issues_is_not_recorded(work, serve):
    server = serve(lambda call: {"token": "live/session-token"} if call.path == "/login" else [call.number])
    work.notebook(
        "job.ipynb",
        f"""
        import nbflow
        result = []
        for _ in range(2):
            token = nbflow.Api("{server.url}").post("/login", json={{"password": "open-sesame"}}).json()["token"]
            result += nbflow.Api("{server.url}", headers={{"Authorization": f"Bearer {{token}}"}}).rows("/list")
        """,
        RESULT,
    )
    assert record_and_replay(work, server) == [2, 4]
    text = stored_text(work / "tape")
    assert "session-token" not in text
    assert "open-sesame" not in text


def test_a_reply_that_holds_a_secret_is_left_out_and_both_runs_say_so(work, serve):
    work.env["API_KEY"] = "known-to-the-run"
    server = serve([{"key": "known-to-the-run"}])
    work.notebook("job.ipynb", f"import nbflow; list(nbflow.Api('{server.url}').rows())")
    assert "API_KEY are not recorded" in work.nbflow("run", "job.ipynb", "--record", "tape").text
    assert "known-to-the-run" not in stored_text(work / "tape")
    assert "held the secret API_KEY" in work.nbflow("run", "job.ipynb", "--replay", "tape", status=1).text


def test_the_demo_job_is_rebuilt_in_another_project(work):
    shutil.copy(EXAMPLES / "subtask.ipynb", work.folder)
    days = ("-p", "loop_container", "2024-01-01,2024-01-02,2024-01-03")
    recorded = work.run("subtask.ipynb", *days, "--record", "tape")
    for folder in ("nbflow-runs", "data"):
        shutil.rmtree(work / folder)
    replayed = work.run("subtask.ipynb", *days, "--replay", "tape")
    assert [item["rows"] for item in of_kind(replayed, "item")] == [item["rows"] for item in of_kind(recorded, "item")]
    assert replayed["rows"] == recorded["rows"] > 0
