import base64

from playwright.sync_api import expect

from tests.web.conftest import wait_for_page
from tests.web.serving import write_days
from tests.workspace import wait_until

MARKUP = "<img src=x onerror=alert(1)></pre></script><b id=injected>"
PIXEL = base64.b64encode(b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;").decode()


def status(tab):
    return tab.locator(".heading .badge")


def write_markup(work):
    work.notebook(
        "markup.ipynb",
        "import nbflow\nprint(text)\nnbflow.output(echo=text)\nnbflow.notify(text)\nnbflow.loop(str, [text]);",
        f"""
        from IPython.display import HTML, display
        display(HTML('<p id="rich">static</p><script>rich.textContent = "ran"</script><img src="/probe">'))
        display({{"image/gif": "{PIXEL}", "text/plain": "a chart"}}, raw=True)
        """,
        "raise ValueError(text)",
        params='text = ""',
    )
    return work.run("markup.ipynb", "-p", "text", MARKUP, status=1)


def check_markup_is_inert(tab):
    for title in ("Parameters", "Outputs", "Log", "Notifications", "Failed in cell 4"):
        expect(tab.locator(f".card:has(h2:text-is('{title}'))").first).to_contain_text(MARKUP)
    frame = tab.frame_locator("iframe")
    expect(frame.locator(".cell").first).to_contain_text("raise ValueError(text)")
    expect(frame.locator("#rich")).to_have_text("static")
    expect(frame.get_by_alt_text("a chart")).to_have_js_property("naturalWidth", 1)
    assert tab.locator("#injected").count() == frame.locator("#injected").count() == 0


def test_markup_shows_as_text_and_notebook_output_is_sandboxed(work, site, tab):
    run, answered = write_markup(work), []
    tab.on("response", lambda response: answered.append(response.url))
    tab.goto(site.url)
    assert tab.url == f"{site.base}/" and tab.evaluate("document.cookie") == ""
    tab.get_by_role("link", name="markup.ipynb").click()
    check_markup_is_inert(tab)
    tab.goto(f"{site.base}/tasks/{run['id']}/frame")
    expect(tab.locator("#rich")).to_have_text("static")
    assert not [url for url in answered if "probe" in url]


def test_report_is_one_file_with_the_same_sandbox(work, tab):
    write_markup(work)
    work.nbflow("report", "-o", "out/report.html")
    answered = []
    tab.on("response", lambda response: answered.append(response.url))
    tab.goto(address := (work / "out/report.html").as_uri())
    check_markup_is_inert(tab)
    assert [url for url in answered if not url.startswith("data:")] == [address]
    assert tab.locator("form").count() == 0
    for target in tab.eval_on_selector_all("a", "links => links.map(link => link.getAttribute('href'))"):
        assert tab.locator(target).count() == 1


def test_start_watch_cancel_and_resume_with_a_secret(work, site, tab):
    work.notebook(
        "slow.ipynb",
        """
        import pathlib, time
        pathlib.Path("seen").write_text(repr([count, mode, dry, note, api_token]))
        while not pathlib.Path("speak").exists(): time.sleep(0.02)
        print("halfway with", api_token, flush=True)
        while not pathlib.Path("finish").exists(): time.sleep(0.02)
        """,
        params='from typing import Literal\ncount = 1\nmode: Literal["a", "b"] = "a"\ndry = True\n'
        'note = "\\nx\\ny"\napi_token = "default-secret"',
    )
    tab.goto(site.url)
    tab.get_by_role("link", name="Start a run").click()
    tab.get_by_role("link", name="slow.ipynb").click()
    wait_for_page(tab, "notebook=slow.ipynb")
    assert "default-secret" not in tab.content()
    expect(tab.get_by_label("api_token")).to_have_attribute("type", "password")
    tab.get_by_label("api_token").fill("typed-secret")
    tab.get_by_label("mode").select_option("b")
    tab.get_by_label("count").fill("many")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("'many' is not an int")
    tab.get_by_label("count").fill("3")
    tab.keyboard.press("Enter")
    expect(status(tab)).to_contain_text("running")
    tab.get_by_role("button", name="Cancel run").focus()
    work.write("speak", "")
    expect(tab.locator(".log")).to_contain_text("halfway with [secret:api_token]")
    assert (work / "seen").read_text() == repr([3, "b", True, "\nx\ny", "typed-secret"])
    assert work.show()["origins"]["note"] == "default"
    tab.keyboard.press("Enter")  # the focus has outlived the updates
    expect(status(tab)).to_contain_text("cancelled")
    work.write("finish", "")
    tab.get_by_role("button", name="Resume run").click()
    tab.get_by_label("api_token").fill("second-secret")
    tab.keyboard.press("Enter")
    expect(status(tab)).to_contain_text("succeeded")
    expect(tab.locator(".card:has-text('Earlier attempts')")).to_contain_text("cancelled")
    assert "second-secret" in (work / "seen").read_text()
    site.stop()  # so that no file comes or goes while they are read
    stored = b"".join(path.read_bytes() for path in (work / "nbflow-runs").rglob("*") if path.is_file())
    assert b"typed-secret" not in stored and b"second-secret" not in stored


def test_redo_a_date_from_the_calendar_by_keyboard(work, site, tab):
    write_days(work)
    work.run("days.ipynb", "-p", "days", "2024-01-01,2024-01-03,2024-01-04")
    tab.goto(site.url)
    tab.keyboard.press("Tab")
    expect(tab.get_by_role("link", name="Skip to content")).to_be_focused()
    tab.get_by_role("link", name="Calendar").press("Enter")
    wait_for_page(tab, "/calendar")
    tab.get_by_title("2024-01-01").press("ArrowRight")
    tab.keyboard.press("Enter")
    expect(tab.locator("#day")).to_contain_text("Never saved")
    tab.wait_for_load_state()
    tab.get_by_title("2024-01-02").press("ArrowRight")
    tab.keyboard.press("Enter")
    tab.get_by_role("button", name="Redo this date: 2024-01-03").press("Enter")
    expect(tab.locator(".facts")).to_contain_text("Attempt2")
    wait_until(lambda: work.show()["status"] == "succeeded")
    assert work.words("fetched")[3:] == ["2024-01-03"]


def test_pause_a_schedule_in_light_and_dark(work, site, tab):
    work.notebook("job.ipynb", "1")
    work.write("nbflow.toml", '[schedules.yearly]\nrun = "job.ipynb"\ncron = "0 0 1 1 *"')
    tab.goto(f"{site.base}/schedules")
    tab.get_by_label("Token").fill(site.token)
    tab.keyboard.press("Enter")
    tab.get_by_role("button", name="Pause yearly", exact=True).click()
    expect(tab.get_by_role("table")).to_contain_text("paused")
    assert "paused" in work.nbflow("schedules").stdout
    tab.get_by_role("button", name="Unpause yearly").click()
    expect(tab.get_by_role("table")).to_contain_text("-01-01 00:00")
    tab.wait_for_load_state()
    backgrounds = []
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        backgrounds.append(tab.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)"))
    assert backgrounds[0] > 200 and backgrounds[1] < 50


def test_a_flow_starts_from_its_form_and_shows_as_a_graph(work, site, tab):
    work.write(
        "sums.py",
        """
        from nbflow import flow, task

        @task
        def double(number):
            return 2 * number

        @task
        def add(left, right):
            return left + right

        @flow
        def sums(start: int = 1):
            add(double(start), double(start + 1))
        """,
    )
    tab.goto(f"{site.base}/start?token={site.token}")
    tab.get_by_role("link", name="sums.py").click()
    tab.get_by_label("start", exact=True).fill("10")
    tab.keyboard.press("Enter")
    expect(status(tab)).to_contain_text("succeeded")
    expect(tab.locator(".graph .edge")).to_have_count(2)
    tab.locator(".graph a", has_text="add: succeeded").press("Enter")
    expect(tab.locator(".card:has(h2:text-is('Outputs'))")).to_contain_text("42")
    expect(tab.frame_locator("iframe").locator("body")).to_contain_text("return left + right")
