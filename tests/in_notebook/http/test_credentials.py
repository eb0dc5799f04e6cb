import base64
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from nbflow import Api, ApiKey, Basic, Bearer, NbflowError, NextUrl, OAuth2
from nbflow.in_notebook.http import ApiError, concealing, oauth

KEY = "open-sesame"
ENCODED = base64.b64encode(f"ann:{KEY}".encode()).decode()


def custom(request):
    request.headers["Authorization"] = f"Token {KEY}"
    return request


WAYS = {
    "bearer": (lambda: {"auth": Bearer(KEY + "\n")}, f"Authorization: Bearer {KEY}\n"),
    "key in a header": (lambda: {"auth": ApiKey(KEY, "X-Door")}, f"X-Door: {KEY}"),
    "key in the query": (lambda: {"auth": ApiKey(KEY, param="k")}, f"k={KEY}"),
    "basic": (lambda: {"auth": Basic("ann", KEY)}, f"Basic {ENCODED}"),
    "tuple": (lambda: {"auth": ("ann", KEY)}, f"Basic {ENCODED}"),
    "requests' own": (lambda: {"auth": HTTPBasicAuth("ann", KEY)}, f"Basic {ENCODED}"),
    "function": (lambda: {"auth": custom}, f"Token {KEY}"),
    "header": (lambda: {"headers": {"X-Auth-Token": KEY}}, f"X-Auth-Token: {KEY}"),
    "parameter": (lambda: {"params": {"apikey": KEY}}, f"apikey={KEY}"),
}
each_way = pytest.mark.parametrize(("options", "sent"), WAYS.values(), ids=WAYS)


@each_way
def test_credentials_reach_each_page_and_redirect_once_and_are_masked(serve, options, sent):
    def script(call):
        query = call.target.partition("?")[2]
        return [(302, "", {"Location": f"/b?{query}"}), {"data": [1], "next": f"/c?{query}"}, {"data": [2]}][
            call.number - 1
        ]

    server = serve(script)
    assert list(server.api(**options()).rows("/a", paginate=NextUrl("next"))) == [1, 2]
    assert [call.everything.count(sent) for call in server.calls] == [1, 1, 1]
    assert KEY in concealing.known


@each_way
@pytest.mark.parametrize("lead", ["redirect", "next page", "link header"])
def test_credentials_are_not_sent_to_another_host(serve, options, sent, lead):
    other = serve((307, "", {"Location": "/again"}), {"data": [2]})

    def script(call):
        url = f"{other.url}/b?page=2&{call.target.partition('?')[2]}"
        status = 302 if lead == "redirect" else 200
        return (
            status,
            {"data": [], "next": url},
            {"Location": url, "Link": f"<{url}>; rel=next", "Set-Cookie": f"s={KEY}"},
        )

    paginate = NextUrl("next") if lead == "next page" else None
    assert list(serve(script).api(**options()).rows("/a", paginate=paginate, headers={"X-Odd": KEY})) == [2]
    assert other.calls[0].query == {"page": "2"}
    assert not [call for call in other.calls if KEY in call.everything or ENCODED in call.everything]


def test_a_challenge_from_another_host_is_not_answered(serve):
    other = serve((401, "", {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'}))
    api = serve((302, "", {"Location": other.url})).api(auth=HTTPDigestAuth("ann", KEY))
    assert api.get("/").status_code == 401
    assert [call.headers["Authorization"] for call in other.calls] == [None]


def test_a_body_is_not_sent_to_a_next_page_on_another_host(serve):
    other = serve([])
    with pytest.raises(NbflowError, match="another host"):
        list(serve({"data": [1], "next": other.url}).api().rows(json={"key": KEY}, paginate=NextUrl("next")))
    assert not other.calls


def test_a_login_may_come_from_the_url_or_netrc(serve, tmp_path, monkeypatch):
    server = serve([])
    Api(server.url.replace("//", f"//ann:{KEY}@")).get("/")
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login ann password {KEY}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.api().get("/")
    server.api(headers={"Authorization": "Bearer mine"}).get("/")
    assert [call.headers["Authorization"] for call in server.calls] == [f"Basic {ENCODED}"] * 2 + ["Bearer mine"]


def test_an_error_does_not_show_the_key(serve):
    api = serve(lambda call: (400, f"{'x' * 380} {call.target}")).api(auth=ApiKey("open sesame/1", param="k"))
    with pytest.raises(ApiError, match="secret:api_key") as caught:
        list(api.rows("/"))
    assert "open" not in str(caught.value)


@pytest.mark.parametrize("token", [None, "", " ", "two\nlines"])
def test_a_missing_or_broken_token_is_refused(token):
    with pytest.raises(NbflowError, match="The token"):
        Bearer(token)


@pytest.fixture
def issuer(serve):
    return serve(lambda call: {"access_token": f"issued-{call.number}", "expires_in": "3600"})


def test_sixteen_workers_fetch_one_token_and_renew_it_once(serve, issuer):
    together = threading.Barrier(16, timeout=60)

    def script(call):
        if call.headers["Authorization"] == "Bearer issued-1":
            together.wait()
            return 401, ""
        return []

    api = serve(script).api(auth=OAuth2(issuer.url, "ann", KEY, scope=["read", "list"]))
    with ThreadPoolExecutor(16) as workers:
        assert all(workers.map(lambda _: api.post("/").ok, range(16)))
    assert [call.form for call in issuer.calls] == [{"grant_type": "client_credentials", "scope": "read list"}] * 2
    assert issuer.calls[0].headers["Authorization"] == f"Basic {ENCODED}"
    assert {KEY, "issued-1", "issued-2"} <= set(concealing.known)


def test_a_token_is_renewed_before_it_expires(serve, issuer, monkeypatch):
    server = serve([])
    api = server.api(auth=OAuth2(issuer.url, "ann", KEY))
    for now in (0, 3000, 3590):
        monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda now=now: now))
        api.get("/")
    assert [call.headers["Authorization"][-1] for call in server.calls] == ["1", "1", "2"]


@pytest.mark.parametrize(
    "options",
    [{"refresh_token": "refresh-0"}, {"params": {"grant_type": "refresh_token", "refresh_token": "refresh-0"}}],
)
def test_a_rotated_refresh_token_is_used_from_then_on(serve, options, tmp_path):
    def issue(call):
        if (call.form["grant_type"], call.form["refresh_token"]) != ("refresh_token", f"refresh-{call.number - 1}"):
            return 400, {"error": "invalid_grant"}
        return {"access_token": "issued", "expires_in": 1e-9, "refresh_token": f"refresh-{call.number}"}

    stored = tmp_path / "token"
    api = serve([]).api(auth=OAuth2(serve(issue).url, "ann", KEY, on_refresh=stored.write_text, **options))
    assert all(api.get("/").ok for _ in range(2))
    assert pickle.loads(pickle.dumps(api)).get("/").ok
    assert stored.read_text() == "refresh-3"
    assert {"refresh-0", "refresh-3"} <= set(concealing.known)


def test_a_token_that_never_works_is_an_error(serve, issuer):
    with pytest.raises(ApiError, match="401"):
        list(serve((401, "")).api(auth=OAuth2(issuer.url, "ann", KEY)).rows())


def test_a_token_server_may_want_the_client_in_the_form(serve):
    issuer = serve(lambda call: {"access_token": "issued"} if call.form.get("client_secret") == KEY else (401, ""))
    server = serve([])
    server.api(auth=OAuth2(issuer.url, "ann", KEY)).get("/")
    assert server.calls[0].headers["Authorization"] == "Bearer issued"


@pytest.mark.parametrize(
    ("reply", "message"), [((401, {"error": "invalid_client"}), "invalid_client"), ({"jwt": "x"}, "access_token")]
)
def test_a_refused_client_is_told_why(serve, reply, message):
    with pytest.raises(ApiError, match=message):
        serve([]).api(auth=OAuth2(serve(reply).url, "ann", KEY)).get("/")


def test_an_api_can_be_sent_to_another_process(serve, issuer):
    server = serve([1])
    api = server.api(auth=OAuth2(issuer.url, "ann", KEY), rate="500/s")
    api.get("/")
    twin = pickle.loads(pickle.dumps(api))
    assert (list(twin.rows()), twin.rate) == ([1], 500)
    assert server.calls[1].headers["Authorization"] == "Bearer issued-2"


@each_way
def test_credentials_are_masked_in_the_process_that_they_were_sent_to(serve, options, sent):
    packed = pickle.dumps(serve([]).api(**options() | ({"auth": Bearer(KEY)} if sent.startswith("Token") else {})))
    concealing.known.clear()
    pickle.loads(packed).get("/")
    assert KEY in concealing.known
