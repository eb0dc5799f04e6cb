import io
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
import requests
import trustme
from hypothesis import given
from hypothesis import strategies as st

from nbflow import Api, NbflowError
from nbflow.in_notebook.http import ApiError
from nbflow.in_notebook.http.retry import limit_reset, retry_after
from tests.workspace import wait_until

ROWS = [{"id": 1}]
CUT = b'HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n[{"id": 1}'
BREAKS = {
    "a cut body": CUT,
    "a cut chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[]\r\n",
    "a dropped connection": b"",
    "broken gzip": (200, b"\x1f\x8b nonsense", {"Content-Encoding": "gzip"}),
    "JSON cut where no length was promised": b'HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n[{"id"',
    "500": (500, "oops"),
    "503": (503, "later"),
    "429": (429, "slow down"),
}


@pytest.mark.parametrize("broken", BREAKS.values(), ids=BREAKS)
def test_a_passing_fault_is_retried(serve, broken):
    server = serve(broken, broken, ROWS)
    assert list(server.api().rows("/")) == ROWS
    assert len(server.calls) == 3


@pytest.mark.parametrize("broken", BREAKS.values(), ids=BREAKS)
def test_a_lasting_fault_is_an_error_and_never_zero_rows(serve, broken):
    server = serve(broken)
    with pytest.raises(NbflowError, match=r"GET http://.*/orders") as caught:
        list(server.api(retries=2).rows("/orders"))
    assert isinstance(caught.value, requests.RequestException)
    assert len(server.calls) == 3


def test_a_plain_get_is_retried_too_and_returns_client_errors(serve):
    server = serve(CUT, (404, "no"))
    assert server.api().get("/").status_code == 404
    assert len(server.calls) == 2


@pytest.fixture
def silent(serve):
    """Never answers its first call."""
    over = threading.Event()
    yield serve(lambda call: (call.number > 1 or over.wait()) and ROWS)
    over.set()


def test_a_post_that_times_out_is_not_sent_again(silent):
    with pytest.raises(requests.Timeout, match="idempotent=True"):
        silent.api(timeout="300ms").post("/", json={})
    assert len(wait_until(lambda: silent.calls)) == 1


def test_a_post_that_the_caller_calls_safe_is_sent_again(silent):
    assert list(silent.api().rows("/", json={"q": 1}, idempotent=True, timeout=0.5)) == ROWS
    assert {(call.method, call.body) for call in silent.calls} == {("POST", b'{"q": 1}')}


@pytest.mark.parametrize(("status", "calls"), [(500, 1), (503, 1), (429, 2)])
def test_a_post_is_sent_again_only_if_the_server_turned_it_away(serve, status, calls):
    server = serve((status, ""), ROWS)
    server.api().post("/", json={})
    assert len(server.calls) == calls


def test_a_post_that_never_connected_is_tried_again():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        api = Api(f"http://127.0.0.1:{unused.getsockname()[1]}", retries=2, retry_delay=0)
        with pytest.raises(requests.ConnectionError, match=r"could not connect.*refused.*attempt 3"):
            api.post("/", json={})


def test_a_file_is_sent_whole_on_each_attempt(serve):
    server = serve((503, ""), ROWS)
    server.api().put("/", data=io.BytesIO(b"content"))
    assert [call.body for call in server.calls] == [b"content"] * 2


@pytest.mark.parametrize(
    "wait", [lambda: "0.25", lambda: formatdate(time.time() + 1.5, usegmt=True)], ids=["s", "date"]
)
def test_a_429_makes_every_worker_wait(serve, wait):
    server = serve(lambda call: (429, "", {"Retry-After": wait()}) if call.number == 1 else ROWS)
    assert server.api(retries=0).get("/").status_code == 429
    with ThreadPoolExecutor(8) as workers:
        assert all(workers.map(lambda _: server.api().get("/").ok, range(8)))
    first, *later = server.calls
    assert min(call.arrived for call in later) >= first.arrived + 0.25


@pytest.mark.parametrize("wait", ["99999999999", "9" * 400, "Fri, 31 Dec 9999 23:59:59 GMT"], ids=len)
def test_an_absurd_wait_is_an_error_and_holds_nobody_up(serve, wait):
    server = serve((429, "", {"Retry-After": wait}), ROWS)
    with pytest.raises(ApiError, match="longer than max_wait"):
        server.api().get("/")
    assert server.api().get("/").ok


def test_a_403_that_says_that_the_limit_is_used_up_is_waited_out(serve):
    server = serve((403, "", {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 0.3}), ROWS)
    assert list(server.api().rows()) == ROWS
    assert server.calls[1].arrived >= server.calls[0].arrived + 0.3


def test_another_403_is_not_retried(serve):
    assert (
        serve((403, "", {"X-RateLimit-Remaining": 7, "X-RateLimit-Reset": 1}), ROWS).api().get("/").status_code == 403
    )


@pytest.mark.parametrize("wanted", [30, 60])
def test_a_bare_429_is_waited_out(serve, wanted):
    scale = 100  # of both the server's wait and the default retry_delay
    server = serve(lambda call: ROWS if call.arrived > server.calls[0].arrived + wanted / scale else (429, ""))
    assert list(server.api(retry_delay=0.25 / scale).rows()) == ROWS


def test_ok_holds_for_a_plain_get_too(serve):
    server = serve({"state": "busy"}, {"state": "ready"}, (200, "a file"), {"state": "busy"})
    api = server.api(ok=lambda reply: reply["state"] == "ready")
    assert (api.get("/").json(), api.get("/").text) == ({"state": "ready"}, "a file")
    with pytest.raises(ApiError, match="ok= rejects"):
        api.get("/")


def test_endless_429s_end_in_an_error(serve):
    with pytest.raises(ApiError, match=r"429.*lower the Api's rate"):
        serve((429, "", {"Retry-After": "0.001"})).api().get("/")


def test_429s_use_up_no_retries_while_other_requests_get_through(serve):
    def script(call):
        if call.path == "/unlucky" and call.number < 20:
            api.get("/lucky")
            return 429, ""
        return ROWS

    api = serve(script).api(retries=1)
    assert api.get("/unlucky").ok


@given(st.text() | st.from_regex(r"\w{3}, \d{1,3} Jan \d{1,12} \d\d:\d\d:\d\d (GMT|[+-]\d{1,9})", fullmatch=True))
def test_any_retry_after_gives_a_wait_or_none(text):
    wait = retry_after({"Retry-After": text}, datetime.now(UTC))
    assert wait is None or wait >= 0


def test_a_retry_after_date_is_read_on_the_servers_clock():
    headers = {"Retry-After": "Mon, 01 Jan 2024 00:00:30 GMT", "Date": "Mon, 01 Jan 2024 00:00:00 GMT"}
    assert retry_after(headers, datetime.now(UTC)) == 30


@pytest.mark.parametrize("reset", ["30", "1704067230", "1704067230000"])
def test_a_rate_limits_reset_is_read_in_each_form(reset):
    assert limit_reset({"X-RateLimit-Reset": reset}, datetime(2024, 1, 1, tzinfo=UTC)) == 30


def test_an_unknown_certificate_is_refused_until_its_authority_is_named(serve, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    api = serve(ROWS, tls=tls).api()
    with pytest.raises(NbflowError, match=r"certificate verify failed.*set verify"):
        api.get("/")
    assert api.get("/", verify=str(tmp_path / "ca.pem")).json() == ROWS
    with pytest.raises(NbflowError, match="certificate verify failed"):
        api.get("/")
    api.verify = str(tmp_path / "ca.pem")
    assert api.get("/").json() == ROWS
