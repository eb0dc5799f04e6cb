import heapq
import random
import subprocess
import sys
from bisect import bisect_left

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow import NbflowError
from nbflow.project.rate_budgets import Budget, Budgets, per_second


def simulate(rates, latency, requests=400, lateness=0.0):
    """When each request went, and how often the budget was asked, with one worker for each rate."""
    budget, dice, sent, asked = Budget(), random.Random(0), [], 0
    workers = [(1.8e9, worker) for worker in range(len(rates))]
    while len(sent) < requests:
        now, worker = heapq.heappop(workers)
        wait = budget.reserve(rates[worker], now)
        asked += 1
        if wait <= 0:
            sent.append(now)
        heapq.heappush(workers, (now + (wait if wait > 0 else latency) + dice.uniform(0, lateness), worker))
    return sent, asked


def busiest(sent, window):
    return max(bisect_left(sent, start + window) - index for index, start in enumerate(sent))


@given(st.integers(1, 300), st.integers(1, 40), st.floats(0, 0.5), st.floats(0, 0.1))
def test_no_second_holds_more_than_the_rate(rate, workers, latency, lateness):
    sent, _ = simulate([rate] * workers, latency, lateness=lateness)
    assert busiest(sent, 1.015) <= rate


@given(st.integers(1, 1000), st.floats(0.001, 0.5))
def test_sixteen_workers_use_nine_tenths_of_what_is_allowed(rate, latency):
    sent, asked = simulate([rate] * 16, latency, lateness=0.002)
    assert len(sent) / (sent[-1] - sent[0]) >= 0.9 * min(rate, 16 / (latency + 0.002))
    assert asked < 3 * len(sent) + 16 * (sent[-1] - sent[0]) / 5  # a long wait is cut into pieces of 5 s


def test_the_lowest_rate_in_use_binds_everyone():
    sent, _ = simulate([10, 100, None, 100], latency=0.01)
    assert busiest(sent, 1) <= 10


NOW = 1.8e9


def test_a_worker_without_a_rate_must_keep_asking_while_another_has_one():
    budget = Budget()
    budget.reserve(100, NOW)
    assert budget.reserve(None, NOW + 0.5) == 0


def test_a_rate_that_nobody_uses_any_more_lapses():
    budget = Budget()
    budget.reserve(1, NOW)
    assert all(budget.reserve(None, NOW + 10) < 0 for _ in range(50))


def test_a_pause_holds_one_host_for_every_process_and_is_never_shortened(tmp_path):
    Budgets(tmp_path).pause("a:80", 4)
    Budgets(tmp_path).pause("a:80", 0.1)
    assert 1 < Budgets(tmp_path).reserve("a:80", None) <= 4.001
    assert Budgets(tmp_path).reserve("b", None) < 0


def test_setting_the_clock_back_lengthens_no_wait():
    budget = Budget()
    budget.pause(3, NOW)
    assert budget.reserve(None, NOW - 3600) == pytest.approx(3, abs=0.001)


def test_waiters_that_were_killed_hold_nobody_up_for_long():
    budget = Budget()
    for _ in range(1000):
        budget.reserve(1, NOW)
    assert budget.reserve(1, NOW + 0.5) <= 5
    assert budget.reserve(1, NOW + 5.5) == 0


def test_a_low_rate_ends_with_the_run_that_asked_for_it(tmp_path):
    code = "import pathlib, sys, nbflow.project.rate_budgets as b; "
    code += "b.Budgets(pathlib.Path(sys.argv[1])).reserve('a', 1 / 3600)"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert Budgets(tmp_path).reserve("a", 1 / 3600) > 0
    (tmp_path / ".rates/a").unlink()
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert Budgets(tmp_path).reserve("a", 100) <= 0.02


@pytest.mark.parametrize(
    ("rate", "expected"),
    [("100/s", 100), ("600/min", 10), (" 60 per Minute", 1), ("900/15m", 1), ("7200/hour", 2), (0.5, 0.5), ("20", 20)],
)
def test_rates_are_read_as_people_write_them(rate, expected):
    assert per_second(rate) == expected


@pytest.mark.parametrize("rate", ["fast", "0/s", 0, -1, "5/0s", "10/ms", "10/month", float("nan")])
def test_what_is_no_rate_is_refused(rate):
    with pytest.raises(NbflowError, match="like 100/s"):
        per_second(rate)
