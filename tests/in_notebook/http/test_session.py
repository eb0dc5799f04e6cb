import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from nbflow import Api, NbflowError


@pytest.mark.parametrize(
    ("base", "path", "target"),
    [
        ("/v1", "/orders", "/v1/orders"),
        ("/v1/", "orders", "/v1/orders"),
        ("/v1/orders", "", "/v1/orders"),
        ("/v1?format=json", "/orders?a=1", "/v1/orders?format=json&a=1"),
        ("", "/orders:search", "/orders:search"),
        ("/v1 \n", "/a b", "/v1/a%20b"),
    ],
)
def test_a_path_is_added_to_the_base_url(serve, base, path, target):
    server = serve([])
    api = Api(server.url + base)
    api.get(path)
    assert (server.calls[0].target, api.base_url) == (target, server.url + base)


@pytest.mark.parametrize("base_url", ["api.example.com", "", None, "ftp://example.com", "http://", "http://a:b"])
def test_what_is_no_address_is_refused(base_url):
    with pytest.raises(NbflowError, match="not an API's address"):
        Api(base_url)


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)


@given(TEXT, st.dictionaries(TEXT, TEXT | st.integers() | st.none() | st.lists(TEXT) | st.just(date(2024, 1, 1))))
def test_a_url_is_spelled_as_requests_spells_it(path, params):
    request = requests.Request("GET", f"http://127.0.0.1/{path}", params=params)
    assert Api("http://127.0.0.1").prepare_request(request).url == request.prepare().url


@given(st.text("a/.:;~ é[%?#2", max_size=8), st.dictionaries(TEXT, TEXT | st.integers(), min_size=1))
def test_a_plain_query_is_spelled_as_requests_spells_it(path, params):
    request = requests.Request("GET", f"http://127.0.0.1/{path}", params=params)
    assert Api("http://127.0.0.1").prepare_request(request).url == request.prepare().url


def test_it_is_a_requests_session(serve):
    server = serve((302, "", {"Location": "/b", "Set-Cookie": "visit=1"}), [1])
    seen = []
    with server.api(headers={"A": "1", "B": "2"}, params={"p": "1"}) as api:
        assert isinstance(api, requests.Session)
        api.hooks["response"].append(lambda response, **_: seen.append(response.status_code))
        response = api.get("/a", params={"q": "2"}, headers={"b": None}, cookies={"own": "2"}, stream=True)
        assert (response.raw.read(), [hop.status_code for hop in response.history]) == (b"[1]", [302])
        assert api.send(requests.Request("GET", server.url).prepare()).json() == [1]
    first, second, _ = server.calls
    assert (first.target, first.headers["A"], first.headers["B"]) == ("/a?p=1&q=2", "1", None)
    assert set(second.headers["Cookie"].split("; ")) == {"visit=1", "own=2"}
    assert seen == [302, 200]


def test_endless_redirects_are_an_error(serve):
    with pytest.raises(requests.TooManyRedirects):
        serve((302, "", {"Location": "/"})).api().get("/")


def test_the_environments_proxy_is_used(serve, monkeypatch):
    proxy, server = serve([1]), serve([2])
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    assert list(server.api().rows("/orders")) == [1]
    assert proxy.calls[0].target == f"{server.url}/orders"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert list(server.api().rows("/orders")) == [2]


def test_workers_share_connections_and_cookies(serve):
    together = threading.Barrier(32, timeout=60)

    def script(call):
        together.wait()
        return 200, [call.query["n"]], {"Set-Cookie": f"c{call.query['n']}=1"}

    server = serve(script)
    api = server.api()
    with ThreadPoolExecutor(32) as workers:
        answers = list(workers.map(lambda n: next(api.rows("/", {"n": n})), range(128)))
    assert answers == [str(n) for n in range(128)]
    assert len(api.cookies) == 128
    assert len({call.connection for call in server.calls}) == 32
