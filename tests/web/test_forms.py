"""The form that starts a run, and signing in again after the server has restarted."""

import json
import re
from concurrent.futures import ThreadPoolExecutor, wait

from playwright.sync_api import expect

from nbflow.project.folder import Project
from nbflow.store import locks
from nbflow.web.forms import notebooks_in
from tests.web.conftest import wait_for_page
from tests.web.serving import Site
from tests.workspace import wait_until

PARAMS = (
    'from datetime import date\nend: date = "2024-01-31"\nregions = ["all"]\nurl = ""\nlimit = 1\nday = "${yyyy-mm-dd}"'
)
JOB = "import pathlib\npathlib.Path('seen').write_text(repr([end, regions, url, limit, day]))"
URL = "postgresql://etl:hunter22@db/x"


def runs(work):
    return json.loads(work.nbflow("runs", "--json").stdout)


def test_a_form_keeps_what_was_typed_starts_one_run_and_outlives_a_restart(work, port, tab):
    site = Site(work, "--port", port)
    work.notebook("job.ipynb", JOB, params=PARAMS)
    tab.goto(f"{site.base}/start?notebook=job.ipynb&p.limit=many&date=2024-03-05&token={site.token}")
    tab.get_by_label("regions").fill('"eu", "us"')
    tab.get_by_label("url").fill(URL)
    start = tab.get_by_role("button", name="Start")
    start.click()
    expect(tab.get_by_role("alert")).to_contain_text("'many' is not an int")
    tab.get_by_label("limit").fill("3")
    start.dblclick()
    expect(tab.locator(".heading .badge")).to_contain_text("succeeded")
    assert (work / "seen").read_text() == f"[datetime.date(2024, 1, 31), ['eu', 'us'], '{URL}', 3, '2024-03-05']"
    assert len(runs(work)) == 1

    address = tab.url
    site.stop()
    expect(tab.locator("#offline")).to_be_visible()
    again = Site(work, "--port", port)
    tab.get_by_label("Token").fill(f"{again.url} ")
    tab.keyboard.press("Enter")
    tab.wait_for_url(address)
    tab.get_by_role("link", name="Start one like it").click()
    wait_for_page(tab, "/start.*like=.*")
    expect(tab.get_by_label("Logical date")).to_have_value("2024-03-05")
    start.click()
    expect(tab.get_by_role("alert")).to_contain_text("Type what [secret:url] stands for")
    tab.go_back()
    work.nbflow("clean", "--older-than", "0s")
    expect(tab.get_by_role("alert")).to_contain_text("cleaned away")
    again.stop()


def test_a_request_that_comes_twice_is_one_action(work, site):
    work.notebook("job.ipynb", "import pathlib, time\nwhile not pathlib.Path('go').exists(): time.sleep(0.02)\n1 / 0")
    work.write("go", "")
    like = work.run("job.ipynb", "--date", "2024-03-05T06:30+02:00", status=1)["id"]
    (work / "go").unlink()
    once = re.search(r'name="once" value="(\w+)"', site.get(f"/start?notebook=job.ipynb&like={like}").text)[1]
    form = {"notebook": "job.ipynb", "once": once, "like": like, "date": "2024-03-05"}
    with ThreadPoolExecutor() as pool:
        for path, fields in (("/start", form), (f"/tasks/{like}/resume", {})):
            replies = [*pool.map(site.post, [path] * 2, [fields] * 2), site.post(path, fields)]
            assert len({reply.url for reply in replies}) == 1
    work.write("go", "")
    wait_until(lambda: all(run["status"] == "failed" for run in runs(work)))
    assert [run["logical_date"] for run in runs(work)] == ["2024-03-05T06:30:00+02:00"] * 2
    assert work.show(like)["attempt"] == 2


def test_a_resume_waits_for_a_driver_that_is_still_ending(work, site):
    work.notebook("job.ipynb", "import nbflow\nassert nbflow.context.attempt > 1")
    run = work.run("job.ipynb", status=1)["id"]
    with ThreadPoolExecutor() as pool, locks.own(work / "nbflow-runs" / run):
        reply = pool.submit(site.post, f"/tasks/{run}/resume")
        assert not wait([reply], 0.5).done
    reply.result()
    wait_until(lambda: work.show()["status"] == "succeeded")


def test_notebooks_in_text_formats_are_listed_and_helpers_are_not(work):
    work.write("percent.py", "# %% tags=['parameters']\nn = 1")
    work.write("myst.md", "---\njupytext:\n  text_representation: {}\n---")
    work.write("helper.py", "def add(a, b): ...")
    work.write("README.md", "# Jobs")
    assert list(notebooks_in(Project(work.folder))) == ["myst.md", "percent.py"]
