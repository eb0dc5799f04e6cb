"""Runs that were stopped, killed and resumed read the same on the page, in the terminal and in `--json`."""

import json
import signal
import time
from datetime import date, timedelta
from html import unescape

from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from nbflow.model.wording import as_ranges
from tests.web.conftest import wait_for_page
from tests.workspace import of_kind, wait_until

YEAR = """
import nbflow, pathlib, time

def fetch(day):
    if day in pathlib.Path("hold").read_text():
        pathlib.Path("held").write_text(day)
        time.sleep(600)
    if day in pathlib.Path("broken").read_text():
        raise ValueError(f"no answer for {day}")
    return nbflow.save([{"n": 1}, {"n": 2}], "data", partition={"date": day})
"""
LOOP = "nbflow.loop(fetch, [f'2024-01-{day:02}' for day in range(1, 32)], on_error='ignore', reuse=True);"
BARS = r"print('\x1b[31mred\x1b[0m\n' + ''.join(f'\r{n}% done' for n in range(101)))"

FLOW = """
import pathlib, time
from nbflow import flow, task

@task
def fetch(day):
    if day == "2024-01-02":
        raise ValueError("no answer")

@task(trigger="all_done")
def load_the_orders_of_the_region_europe(days):
    pathlib.Path("held").touch()
    time.sleep(600)

@task
def load_the_orders_of_the_region_america(before):
    pass

@flow
def month():
    days = fetch.map([f"2024-01-{day:02}" for day in range(1, 5)])
    load_the_orders_of_the_region_america(load_the_orders_of_the_region_europe(days))
"""


def badge(tab):
    return tab.locator(".heading .badge")


def wait_for_hold(work, day):
    wait_until(lambda: work.words("held") == [day])


def check_all_agree(work, site, tab, state, rows):
    """The open page of the latest run, its row in the list, the terminal and `--json` give the same facts."""
    expect(badge(tab)).to_contain_text(state)
    expect(tab.locator(".facts")).to_contain_text(f"Rows saved{rows}")
    tree, listed = work.show(), json.loads(work.nbflow("runs", "--json").stdout)[0]
    assert (tree["state"], tree["rows"]) == (listed["state"], listed["rows"]) == (state, rows)
    assert f"{state}</span>" in (row := site.get("/").text) and f">{rows}</td>" in row
    shown = work.nbflow("show").stdout
    assert f"Run {tree['id']} {state}\n" in shown and f"Saved {rows} rows" in shown
    return tree, shown


def test_an_open_page_follows_a_run_that_is_cancelled_killed_and_resumed_elsewhere(work, site, tab):
    work.notebook("year.ipynb", YEAR, BARS, LOOP)
    work.write("hold", "2024-01-04")
    work.write("broken", "2024-01-02")
    first = work.start("run", "year.ipynb")
    wait_for_hold(work, "2024-01-04")
    tab.goto(f"{site.base}/runs/{work.show()['id']}?token={site.token}")
    expect(tab.locator(".facts")).to_contain_text("Rows saved4")
    expect(tab.locator(".log")).to_have_text("red\n100% done")
    cancel = tab.get_by_role("button", name="Cancel run")
    place = wait_until(cancel.bounding_box)  # it has none in the moment that the page replaces it
    cancel.click()
    first.wait()
    tree, shown = check_all_agree(work, site, tab, "cancelled", 4)
    tab.mouse.click(place["x"] + 9, place["y"] + 9)  # a second click, which finds no other button
    expect(tab.locator(".timeline")).to_contain_text(left := "27 not started: 2024-01-05 to 2024-01-31")
    assert left in shown and of_kind(tree, "loop")[0]["not_started"]["count"] == 27

    work.write("hold", "2024-01-06")
    second = work.start("resume")
    wait_for_hold(work, "2024-01-06")
    expect(tab.locator(".facts")).to_contain_text("Rows saved8")
    second.kill()
    second.wait()
    killed = time.time()
    tree, _ = check_all_agree(work, site, tab, "killed", 8)
    assert tree["ended"] <= killed and tree["seconds"] > tree["ended"] - tree["started"]
    expect(tab.locator(".timeline")).to_contain_text("25 not started")

    work.notebook("year.ipynb", YEAR, "print(", LOOP)
    work.nbflow("resume", status=1)
    expect(tab.locator(".card.failure")).to_contain_text("Failed in cell 2")
    expect(tab.locator(".card.failure pre")).to_contain_text("Cell 2, line 1")
    expect(tab.locator(".timeline")).to_contain_text("not reached in this attempt")

    work.write("hold", "")
    work.notebook("year.ipynb", YEAR.replace('"n": 2', '"n": 3'), BARS, LOOP)
    tab.get_by_role("button", name="Resume run").dblclick()
    tree, shown = check_all_agree(work, site, tab, "succeeded with failures", 60)
    assert tree["attempt"] == 4 and "code that has changed" in tree["remarks"][0] and tree["remarks"][0] in shown
    expect(tab.locator(".remarks")).to_contain_text(["2024-01-02 failed: ValueError", tree["remarks"][0]])
    expect(tab.locator(".attempts li").first).to_contain_text("SyntaxError")
    tab.get_by_role("link", name="Log of attempt 1").click()
    wait_for_page(tab, "/log.*")
    assert tab.locator("body").inner_text().startswith("red\n100% done\n")


def test_a_cancelled_flow_shows_a_map_as_one_box_and_what_never_started(work, site, tab):
    work.write("month.py", FLOW)
    running = work.start("run", "month.py")
    wait_until((work / "held").exists)
    tab.goto(f"{site.base}/runs/{work.show()['id']}?token={site.token}")
    boxes = tab.locator(".graph a")
    expect(boxes).to_contain_text(["3 succeeded, 1 failed", "running", "pending"])
    expect(boxes.first).to_contain_text("✗ 2024-01-02")
    running.terminate()
    expect(boxes).to_contain_text(["fetch", "europe: cancelled", "america: not started"])
    assert "america" in boxes.last.locator("text").all_text_contents()[-2]
    expect(tab.locator(".timeline")).to_contain_text(left := "1 not started: load_the_orders_of_the_region_america")
    shown = work.nbflow("show").stdout
    assert left in shown and "✗ fetch[2024-01-02]  failed" in shown


def test_a_runs_page_says_why_a_resume_started_a_loop_over(work, site):
    work.notebook("job.ipynb", "import nbflow\nseen = []\nnbflow.loop(lambda n: seen.append(1 / n), [1, 0])")
    run = work.run("job.ipynb", status=1)["id"]
    shown = work.nbflow("resume", status=1).stdout
    reason = of_kind(work.show(), "loop")[0]["reason"]
    assert "seen" in reason and reason in shown and reason in unescape(site.get(f"/runs/{run}").text)


def test_a_run_between_retries_is_not_failed_and_says_when_it_is_being_cancelled(work, site):
    work.notebook("job.ipynb", "raise ValueError")
    running = work.start("run", "job.ipynb", "--retries", 9)
    wait_until(lambda: '"waiting to retry"' in work.nbflow("runs", "--json").stdout)
    wait_until(lambda: "waiting to retry</span>" in site.get("/").text)
    run = work.show()["id"]
    running.send_signal(signal.SIGSTOP)
    asked = site.post(f"/tasks/{run}/cancel").text
    running.send_signal(signal.SIGCONT)
    assert "cancelling</span>" in asked and "<button disabled>Cancel run" in asked
    running.wait()
    assert work.show()["state"] == "cancelled"


def test_an_item_that_is_stopped_between_retries_waits_no_longer(work):
    work.notebook("job.ipynb", "import nbflow\nnbflow.loop(int, ['x'], retries=1, retry_delay='10m')")
    running = work.start("run", "job.ipynb")
    wait_until(lambda: '"waiting to retry"' in work.nbflow("show", "--json", status=None).stdout)
    running.terminate()
    running.wait()
    assert [item["state"] for item in of_kind(work.show(), "item")] == ["failed"]


@given(st.lists(st.integers(0, 40), max_size=30), st.booleans())
def test_ranges_stand_for_exactly_their_members(numbers, as_dates):
    names = [str(date(2024, 2, 10) + timedelta(n) if as_dates else n) for n in range(41)]
    found = []
    for entry in as_ranges([names[n] for n in numbers], 30):
        ends = [names.index(name) for name in entry.split(" to ")]
        found += range(ends[0], ends[-1] + 1)
    assert found == numbers
