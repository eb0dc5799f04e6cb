from playwright.sync_api import expect

from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStore
from tests.workspace import wait_until

HOURLY = '[schedules.hourly]\nrun = "job.ipynb"\ncron = "@hourly"\npaused = true\nparams = { host = "%s" }\n'
MIDNIGHT = 1704067200  # 2024-01-01


def test_problems_show_on_every_page_and_each_unfilled_slot_can_be_filled_or_dismissed(work, request, tab):
    work.write("nbflow.toml", "workers = [")
    site = request.getfixturevalue("site")
    for path, status in [("/", 200), ("/calendar", 200), ("/schedules", 200), ("/start", 200), ("/nothing", 404)]:
        assert "No schedule runs until this is mended" in site.get(path, status).text

    def set_host(host):
        work.write("nbflow.toml", HOURLY % host)
        assert any(line.startswith("Read 1 schedule") for line in site.process.stderr)  # the scheduler has seen it

    set_host("typo")
    tab.goto(site.url)
    expect(tab.get_by_role("alert")).to_contain_text("Schedule hourly won't run. There is no notebook")

    code = "assert host != 'typo', 'no such host'\nprint(hour, file=open('ran', 'a'), flush=True)"
    work.notebook("job.ipynb", code, params='host = ""\nhour = "${hh}"')
    work.nbflow("backfill", "hourly", "--from", "2024-01-01 09:00", "--to", "2024-01-01 09:00", status=1)
    with Store(Project(work.folder)) as store:
        states = [("paused", "")] * 3 + [("missed", "No scheduler was running.")] * 2 + [("failed", "No notebook.")]
        SlotStore(store).add(
            Slot("hourly", MIDNIGHT + 3600 * hour, 0, status, note=note) for hour, (status, note) in enumerate(states)
        )
    wait_until(lambda: "unfilled" in site.get("/").text)
    tab.goto(f"{site.base}/schedules")
    expect(tab.get_by_role("alert")).to_have_count(0)
    expect(tab.get_by_role("main")).to_contain_text("1 failed, 1 refused, 2 missed")
    set_host("mended")
    tab.get_by_role("link", name="List all").click()
    tab.get_by_role("button", name="Dismiss hourly for 2024-01-01 00:00").click()
    tab.get_by_role("button", name="Fill hourly for 2024-01-01 04:00").click()
    wait_until(lambda: work.words("ran") == ["04"])

    failed = run_of(work, 9)
    assert failed not in site.post(f"/tasks/{failed}/resume", {"redo": failed}).url
    wait_until(lambda: work.words("ran") == ["04", "09"])
    site.post("/schedules/fill", {"name": "hourly", "from": "2024-01-01 00:00", "to": "2024-01-01 06:00"})
    wait_until(lambda: len(work.words("ran")) == 7)
    assert work.words("ran")[2:] == ["01", "02", "03", "05", "06"]
    assert "no slot to fill" in site.post("/schedules/fill", {"name": "hourly", "to": "2023-01-01"}, 400).text

    work.write("nbflow.toml", "workers = [")
    expect(tab.get_by_role("alert")).to_contain_text("The last good schedules keep running")


def run_of(work, hour):
    with Store(Project(work.folder)) as store:
        return SlotStore(store).get("hourly", MIDNIGHT + 3600 * hour).run
