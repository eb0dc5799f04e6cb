import os
import re
import shutil
import signal

from playwright.sync_api import expect

from tests.web.conftest import reopen
from tests.web.serving import write_days
from tests.workspace import of_kind, wait_until

YEAR = """
import nbflow, os, time

def load(account):
    def fetch(day):
        print(account, day, sep="/", file=open("fetched", "a"), flush=True)
        while os.path.exists(f"hang_{day}"):
            time.sleep(0.05)
        assert not os.path.exists(f"fail_{account}_{day}"), "the server answered 500"
        count = (40 if day.weekday() >= 5 else 120) + day.toordinal() * 7 % 13
        count = {"2024-01-24": count // 2, "2024-02-03": 0}.get(str(day), count)
        nbflow.save([{"id": n} for n in range(count)], "data/orders", partition={"account": account, "date": day})

    nbflow.loop(fetch, nbflow.dates(start, end), reuse=True)

for account in accounts:
    load(account)
"""


def succeeded(work, attempt=1):
    return wait_until(lambda: (run := work.show())["status"] == "succeeded" and run["attempt"] == attempt)


def test_each_thing_that_needs_a_look_has_a_button_that_mends_just_that(work, site, tab):
    work.notebook("year.ipynb", YEAR, params='accounts = ["north", "south"]\nstart = "2024-01-01"\nend = "2024-12-30"')
    work.write("hang_2024-03-03", "")
    process = work.start("run", "year.ipynb", "-p", "accounts", "north")
    wait_until(lambda: len(work.words("fetched")) == 63)
    tab.goto(f"{site.base}/calendar?token={site.token}")
    expect(tab.get_by_title("2024-03-04: pending")).to_be_visible()
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    problems = tab.locator("#findings")
    expect(problems.get_by_role("button", name="Resume, for at least 303 dates")).to_be_visible()
    expect(tab.locator(".headline")).to_contain_text("303 missing, 2 unusual")
    expect(tab.get_by_title("2024-02-03: unusual, 0 rows")).to_be_visible()
    expect(problems).to_contain_text(re.compile(r"6\d rows, where a Wednesday usually has 12\d"))
    problems.get_by_role("button", name="Mark as fine: 2024-02-03").click()
    expect(tab.locator("#day")).to_contain_text("Marked as fine")
    expect(tab.locator(".headline")).to_contain_text("303 missing, 1 unusual")

    (work / "hang_2024-03-03").unlink()
    problems.get_by_role("button", name="Resume").click()
    succeeded(work, attempt=2)
    assert len(work.words("fetched")) == 63 + 303

    # Thirteen dates fail for one account. They are all listed, and a redo fetches one.
    failing = [work.write(f"fail_south_2024-01-{day:02}", "") for day in range(2, 15)]
    work.run("year.ipynb", "-p", "end", "2024-01-31", status=1)
    for path in failing:
        path.unlink()
    before = len(work.words("fetched"))
    tab = reopen(tab, f"{site.base}/calendar")
    problems = tab.locator("#findings")
    expect(tab.locator(".accounts [aria-current]")).to_contain_text("account=south")
    expect(problems.get_by_role("button", name="Resume, for at least 13 dates")).to_be_visible()
    problems.get_by_role("link", name="More").click()
    problems.get_by_role("button", name="Redo this date: 2024-01-02 account=south").click()
    expect(tab.locator(".card:has(h2:text('Receipts'))")).to_contain_text("data/orders account=south/date=2024-01-02")
    wait_until(lambda: work.show()["status"] == "failed")
    assert work.words("fetched")[before:] == ["south/2024-01-02"]
    work.resume()

    # With the runs cleaned away, a form is filled in for the dates and the account that were deleted.
    work.nbflow("clean", "--older-than", "0s")
    (work / "fetched").unlink()
    for day in range(3):
        shutil.rmtree(work / f"data/orders/account=north/date=2024-06-1{day}")
    tab = reopen(tab, f"{site.base}/calendar")
    problems = tab.locator("#findings")
    problems.get_by_role("button", name="Fetch 3 dates").click()
    tab.get_by_role("button", name="Start").click()
    expect(tab.locator(".heading .badge")).to_contain_text("succeeded")
    assert work.words("fetched") == [f"north/2024-06-1{day}" for day in range(3)]


def test_a_schedule_that_loads_the_day_before_is_filled_without_date_arithmetic(work, site, tab):
    save = 'import nbflow\nnbflow.save([{"n": 1}], "data", partition={"date": day})'
    work.notebook("job.ipynb", save, params='day = "${yyyy-mm-dd-1}"')
    work.write("nbflow.toml", '[schedules.nightly]\nrun = "job.ipynb"\ncron = "0 6 * * *"\npaused = true')
    for day in ("2024-12-29", "2024-12-31"):
        work.nbflow("backfill", "nightly", "--from", day, "--to", day)
    work.nbflow("clean", "--older-than", "0s")
    assert site.calendar("schedule:nightly")["2024-12-29"] == "succeeded, 1 rows"
    tab.goto(f"{site.base}/calendar?token={site.token}")
    tab.get_by_role("button", name="Backfill 1 date: 2024-12-29").click()
    wait_until(lambda: site.calendar("data:data")["2024-12-29"] == "saved, 1 rows")


def test_a_later_run_mends_a_date_and_an_old_failure_shows_again_when_it_is_resumed(work, site):
    write_days(work)
    first = work.run(
        "days.ipynb", "-p", "days", "2024-01-01,2024-01-02,2024-01-03,2024-01-04,2024-01-05",
        "-p", "broken", "2024-01-02,2024-01-03", "-p", "empty", "2024-01-04", "-p", "closed", "2024-01-05", status=1,
    )  # fmt: skip
    work.run("days.ipynb", "-p", "days", "2024-01-02,2024-01-07")
    assert site.calendar("notebook:days.ipynb") == site.calendar("data:data")
    assert site.calendar("data:data") == {
        "2024-01-01": "saved, 2 rows",
        "2024-01-02": "saved, 2 rows",
        "2024-01-03": "failed",
        "2024-01-04": "empty, 0 rows",
        "2024-01-05": "empty",
        "2024-01-06": "missing",
        "2024-01-07": "saved, 2 rows",
    }
    assert 'name="p.days" value="2024-01-06"' in site.get("/calendar").text
    work.resume(first["id"], status=1)
    assert site.calendar("data:data")["2024-01-02"] == "failed, 2 rows"


def test_only_the_owner_sees_replies_and_buttons(work, request):
    work.env["NBFLOW_VIEWER_TOKEN"] = "a-viewers-token-of-some-length"
    site = request.getfixturevalue("site")
    fetch = """
        import nbflow
        api = nbflow.Api("demo")
        def fetch(day):
            paging = nbflow.Cursor("next", param="cursor")
            rows = list(api.rows("/orders", params={"date": day}, select="data", paginate=paging))
            assert day.day == 1
            nbflow.save(rows, "data", partition={"date": day})
        nbflow.loop(fetch, nbflow.dates("2024-01-01", "2024-01-02"))
    """
    work.notebook("job.ipynb", fetch)
    item = f"/tasks/{of_kind(work.run('job.ipynb', status=1), 'item')[1]['id']}"
    assert "200 GET" in site.get(item).text
    assert site.get(f"{item}/replies/1").json()["data"]
    site.get(f"{item}/replies/99", 404)
    viewer = {"headers": {"Authorization": f"token {work.env['NBFLOW_VIEWER_TOKEN']}"}}
    assert "200 GET" not in site.get(item, **viewer).text
    site.get(f"{item}/replies/1", 403, **viewer)
    shown = site.get("/calendar", **viewer).text
    assert "2024-01-02: failed" in shown
    assert 'method="post"' not in shown


def test_a_schedule_misses_only_days_that_were_due_and_no_slot_hides_another(work, site):
    work.notebook(
        "job.ipynb",
        "import nbflow, os\nassert os.path.exists('mended') or f'{nbflow.context.logical_date:%d %H}' != '05 06'",
    )
    work.write("nbflow.toml", '[schedules.twice]\nrun = "job.ipynb"\ncron = "0 6,18 * 1 mon-fri"\npaused = true')
    work.nbflow("backfill", "twice", "--from", "2024-01-05", "--to", "2024-01-05", status=1)
    work.nbflow("backfill", "twice", "--from", "2024-01-09", "--to", "2024-01-09")
    assert site.calendar("schedule:twice") == {
        "2024-01-05": "failed",
        "2024-01-08": "missing",
        "2024-01-09": "succeeded",
    }
    work.write("mended", "")
    work.nbflow("backfill", "twice", "--from", "2024-01-05", "--to", "2024-01-05")
    assert site.calendar("schedule:twice")["2024-01-05"] == "succeeded"


def test_loops_that_save_nothing_and_backfills_by_day(work, site):
    weeks = "['2024-01-01', '2024-01-08', '2024-01-22', '2024-01-29']"
    work.notebook("weeks.ipynb", f"import nbflow\nnbflow.loop(str, {weeks})")
    work.nbflow("backfill", "weeks.ipynb", "--from", "2024-03-01", "--to", "2024-03-02")
    assert [day for day, state in site.calendar("notebook:weeks.ipynb").items() if state == "missing"] == ["2024-01-15"]
    assert "weeks.ipynb by day" in site.get("/calendar").text
    work.nbflow("clean", "--older-than", "0s")
    assert site.calendar("notebook:weeks.ipynb")["2024-01-08"] == "succeeded"

    days = "nbflow.dates('2024-01-01', '2024-01-31')"
    work.notebook("stops.ipynb", f"import nbflow\nnbflow.loop(lambda day: 1 / (3 - day.day), {days}, on_error='stop')")
    work.run("stops.ipynb", status=1)
    assert "Resume, for at least 29 dates" in site.get("/calendar?of=notebook:stops.ipynb").text


def test_a_failed_date_stays_failed_until_the_same_account_succeeds_for_it(work, site):
    upsert = """
        import nbflow, os
        for shop in os.environ["SHOPS"].split():
            def fetch(day):
                assert not os.path.exists("down")
                nbflow.save([{"id": f"{account} {shop} {day}"}], "sqlite:///shop.db", table="orders", key="id")
            nbflow.loop(fetch, nbflow.dates(start, "2024-01-02"))
    """
    work.notebook("job.ipynb", upsert, params='account = "eu"\nstart = "2024-01-02"')

    def state_after(shop, *arguments, status=0):
        work.env["SHOPS"] = shop
        work.run("job.ipynb", *arguments, status=status)
        return site.calendar("notebook:job.ipynb")["2024-01-02"].partition(",")[0]

    down = work.write("down", "")
    assert state_after("web", status=1) == "failed"
    down.unlink()
    assert state_after("web", "-p", "account", "us") == "failed"
    work.nbflow("clean", "--older-than", "0s")
    assert state_after("till") == "failed"
    assert state_after("web", "-p", "start", "2024-01-01") == "succeeded"


def test_after_a_clean_a_form_keeps_the_parameters_and_promises_nothing_that_missing_would_leave_out(work, site):
    complete = """
        import nbflow
        def fetch(day):
            nbflow.save([{"n": 1}] * (10 if day.day == 17 else 100), folder, partition={"date": day})
            nbflow.save([{"n": 1}], "second", partition={"date": day})
        nbflow.loop(fetch, nbflow.missing(folder, date=nbflow.dates(start, end)))
    """
    work.notebook("job.ipynb", complete, params='folder = "trial"\nstart = "2024-01-01"\nend = "2024-01-31"')
    work.run("job.ipynb", "-p", "folder", "real")
    for _ in range(2):
        work.nbflow("clean", "--older-than", "0s")
    shutil.rmtree(work / "real/date=2024-01-09")
    shutil.rmtree(work / "second/date=2024-01-12")
    second = site.get("/calendar?of=data:second").text
    assert "fetches only what real lacks" in second
    assert 'name="p.start"' not in second
    shown = site.get("/calendar?of=data:real").text
    assert 'name="p.folder" value="real"' in shown
    assert re.findall(r'name="p.start" value="(.*?)"', shown) == ["2024-01-09"]
    assert "delete it to have it fetched again" in shown
