import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests

from nbflow import Api, Cursor

DAYS = [f"2024-01-{day:02}" for day in range(1, 32)]


def fetch(api, days=DAYS, **params):
    def day(date):
        return list(api.rows("/orders", {"date": date, **params}, "data", Cursor("next")))

    with ThreadPoolExecutor(16) as workers:
        return [row for rows in workers.map(day, days) for row in rows]


def test_each_date_has_two_pages_of_its_own_orders(demo_server):
    api = Api(demo_server())
    rows = fetch(api)
    assert api.get("/stats").json()["dates"] == dict.fromkeys(DAYS, 2)
    rows += fetch(api, account="other")
    assert len({row["id"] for row in rows}) == len(rows) >= 2 * 25 * len(DAYS)
    assert all(row["created_at"].startswith(row["date"]) for row in rows)


def test_faults_are_seeded_and_change_no_row(demo_server):
    apis = [Api(demo_server("--faults", "0.3"), retries=20, retry_delay=0) for _ in range(2)]
    assert fetch(apis[0]) == fetch(apis[1]) == fetch(Api("demo"))
    first, second = (api.get("/stats").json() for api in apis)
    assert first == second
    assert first["requests"] - first["faults"] == 2 * len(DAYS) < first["requests"]


def test_the_rate_limit_answers_429(demo_server):
    url = demo_server("--rate", "1/h", "--latency", "1ms")
    first, second = (requests.get(f"{url}/orders?date=2024-01-01") for _ in range(2))
    assert (first.status_code, second.status_code) == (200, 429)
    assert 3000 < int(second.headers["Retry-After"]) <= 3600


def test_workers_without_a_rate_get_every_row_from_a_limited_server(demo_server):
    assert fetch(Api(demo_server("--rate", "40/s"))) == fetch(Api("demo"))


@pytest.mark.parametrize("query", ["", "date=31.01.2024", "date=2024-01-01&cursor=x"])
def test_a_bad_query_is_a_400(query):
    assert Api("demo").get(f"/orders?{query}").status_code == 400


def test_the_demo_starts_at_the_first_request_and_ends_with_a_killed_process():
    code = "import nbflow; api = nbflow.Api('demo'); print(); input(); print(api.get('/stats').ok); input()"
    with subprocess.Popen([sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        assert not psutil.Process(user.pid).children()
        user.stdin.write(b"\n")
        user.stdin.flush()
        assert user.stdout.readline() == b"True\n"
        (server,) = psutil.Process(user.pid).children()
        user.kill()
    # An orphan stays a zombie where process 1 reaps nothing.
    while psutil.wait_procs([server], timeout=0.05)[1] and server.status() != psutil.STATUS_ZOMBIE:
        pass
