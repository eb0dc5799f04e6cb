"""Telling an API that is down from dates that always fail."""

import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Barrier
from types import SimpleNamespace

import pytest
import requests

from nbflow import Api, ApiError, NbflowError
from nbflow.in_notebook import scope
from nbflow.in_notebook.http import outages
from nbflow.model.errors import Outage


def fetch(api, day, attempt=1, plain=False):
    """Fetches as a loop's item would, and returns its error, if any."""
    token = scope.item.set(SimpleNamespace(name=str(day), attempt=attempt, outer=None, transcript=None))
    try:
        api.get("/", params={"day": day}) if plain else list(api.rows("/", {"day": day}))
    except NbflowError as error:
        return error
    finally:
        scope.item.reset(token)


def stops_at(api, days, **options):
    return next((day for day in days if isinstance(fetch(api, day, **options), Outage)), None)


def failing_for(bad, reply=(500, "")):
    return lambda call: reply if int(call.query["day"]) in bad else []


@pytest.mark.parametrize("reply", [(503, ""), b"", {"success": False, "data": []}], ids=str)
@pytest.mark.parametrize("retries", [0, 1])
def test_an_api_that_is_down_is_an_outage(serve, reply, retries):
    assert stops_at(serve(reply).api(retries=retries), range(100)) == 24


def test_plain_requests_notice_an_outage_too(serve):
    assert stops_at(serve((503, "")).api(retries=1), range(100), plain=True) == 24


def test_an_api_that_goes_down_midway_is_an_outage(serve):
    api = serve(lambda call: [] if call.number <= 10 else (503, "")).api(retries=1)
    assert stops_at(api, range(100)) == 34


def test_slow_failures_are_an_outage_within_about_a_minute(serve, monkeypatch):
    clock = count(0, 6)
    monkeypatch.setattr(outages, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert stops_at(serve((503, "")).api(retries=0), range(100)) == 9


def test_a_host_that_takes_no_connection_is_an_outage_also_on_resume():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        api = Api(f"http://127.0.0.1:{unused.getsockname()[1]}", retries=0)
        error = [fetch(api, day, attempt=2) for day in range(25)][-1]
    assert all(isinstance(error, kind) for kind in (Outage, ApiError, requests.ConnectionError))
    assert "seems to be down" in str(error) and "could not connect" in str(error)


@pytest.mark.parametrize("bad", [range(10), range(0, 200, 2), range(5, 150)], ids=str)
def test_dates_that_always_fail_are_no_outage(serve, bad):
    assert stops_at(serve(failing_for(bad)).api(retries=0), range(200)) is None


def test_client_errors_are_no_outage(serve):
    assert stops_at(serve((404, "")).api(), range(50)) is None


def test_one_batch_of_bad_dates_on_many_workers_is_no_outage(serve):
    together = Barrier(32, timeout=60)
    api = serve(lambda call: (together.wait(), (500, ""))[1]).api(retries=0)
    with ThreadPoolExecutor(32) as workers:
        assert not any(isinstance(error, Outage) for error in workers.map(lambda day: fetch(api, day), range(32)))


def test_a_resume_gets_past_bad_dates_at_the_start(serve):
    api = serve(failing_for(range(40))).api(retries=0)
    assert stops_at(api, range(100)) == 24
    outages._hosts.clear()
    assert stops_at(api, range(25), attempt=2) is None
    assert stops_at(api, range(25, 100)) is None


def test_running_a_cell_again_gets_past_them_too(serve):
    api = serve(failing_for(range(40))).api(retries=0)
    assert [stops_at(api, range(100)) for _ in range(2)] == [24, None]
