"""In JupyterLab, through a browser."""

import json
import subprocess

import pandas
import pytest
from playwright.sync_api import expect

from tests.web.conftest import browser  # noqa: F401
from tests.workspace import wait_until


@pytest.fixture
def lab(work, tmp_path_factory):
    """The address of a JupyterLab that serves the project, with none of the user's settings."""
    home = tmp_path_factory.mktemp("jupyter")
    work.env |= {f"JUPYTER_{name}_DIR": str(home) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = "--no-browser --allow-root --ip=127.0.0.1 --port=0 --LabApp.extension_manager=readonly"
    offline = "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    server = work.start(
        *options.split(), offline, "--LabApp.news_url=", program="jupyter-lab", stderr=subprocess.DEVNULL
    )
    (text,) = wait_until(lambda: [text for path in home.glob("jpserver-*.json") if (text := path.read_text())])
    yield json.loads(text)
    server.terminate()
    server.wait(30)


FETCH = """
import nbflow, os, time

def fetch(account, day):
    print(account, day, file=open("calls", "a"), flush=True)
    while day >= 2 and not os.path.exists("go"):
        time.sleep(0.01)
    return nbflow.save([{"orders": 7}], "nested", partition={"account": account, "day": day})

def account(name):
    return sum(nbflow.loop(lambda day: fetch(name, day), range(10), workers=2))
"""


def test_run_all_stop_and_follow_a_failure_to_its_cause(work, lab, browser, tmp_path):  # noqa: F811
    body = "lambda day: nbflow.save([{'orders': 7}], 'data', partition={'day': day})"
    work.notebook("subtask.ipynb", f"import nbflow; nbflow.loop({body}, days)", params="days = []")
    work.notebook("middle.ipynb", "import nbflow; nbflow.then('broken.ipynb')")
    work.notebook("broken.ipynb", "price = {}['price']")
    work.notebook(
        "parent.ipynb",
        f"{FETCH}days = ['mon', 'tue']",
        "nbflow.then('subtask.ipynb', 'days')",
        "nbflow.loop(account, ['north', 'south', 'west'], workers=2, notify='each')",
        "nbflow.invoke('middle.ipynb')",
        "nbflow.runs(status='failed')",
        params="day = '${yyyy-mm-dd-1}'",
    )
    tab = browser.new_page(viewport={"width": 1300, "height": 1500})
    tab.set_default_timeout(60_000)
    tab.goto(f"{lab['url']}lab/tree/parent.ipynb?token={lab['token']}")
    notebook = tab.locator(".jp-Notebook:visible")
    _, setup, subtask, loop, failure, runs = (notebook.locator(".jp-OutputArea").nth(index) for index in range(6))

    def run(command):
        tab.get_by_role("menuitem", name="Run", exact=True).click()
        tab.locator(f".lm-Menu [data-command='runmenu:{command}']").click()

    def wait_for_notebook(name):
        expect(tab.locator("#jp-main-dock-panel .lm-TabBar-tab.lm-mod-current")).to_contain_text(name)
        expect(notebook).to_have_count(1)

    def switch_to(name):
        tab.locator("#jp-main-dock-panel .lm-TabBar-tab", has_text=name).click()
        wait_for_notebook(name)

    expect(tab.locator("#jp-main-statusbar")).to_contain_text("Idle")
    run("run-all")
    expect(setup).to_contain_text("day = 20")
    expect(subtask).to_contain_text("✓ subtask.ipynb  2 rows")
    assert sorted(pandas.read_parquet(work / "data").day) == ["mon", "tue"]
    expect(tab.get_by_text("mon  1 row")).not_to_contain_text("1 rows")

    expect(loop).to_contain_text("4 of 20 items, in 2 inner loops")
    wait_until(lambda: len(work.words("calls")) == 2 * 8)
    tab.locator(".jp-NotebookPanel-toolbar [data-command='notebook:interrupt-kernel']").click()
    expect(loop).to_contain_text("Stopping after the items under way")
    tab.screenshot(path=tmp_path / "stopping.png")
    work.write("go", "")
    expect(loop).to_contain_text("Run the cell again to do only what is left.")
    tab.screenshot(path=tmp_path / "stopped.png")
    assert len(work.words("calls")) == 2 * 8

    for cell, shown in ((3, "[item] account west"), (4, "Failed in"), (5, "KeyError")):
        notebook.locator(".jp-InputArea-editor").nth(cell).click()
        tab.keyboard.press("Control+Enter")
        expect(notebook.locator(".jp-OutputArea").nth(cell)).to_contain_text(shown)
    assert len(work.words("calls")) == 2 * 30
    tab.screenshot(path=tmp_path / "failed.png")

    subtask.get_by_role("link", name="subtask").click()
    wait_for_notebook("subtask-")
    expect(notebook.locator("table", has_text="tue")).to_be_visible()
    for output in (failure, runs):
        switch_to("parent.ipynb")
        output.get_by_role("link", name="broken").click()
        wait_for_notebook("broken-")
        expect(notebook).to_contain_text("KeyError")

    (middle,) = work.folder.glob("nbflow-runs/*/middle-*.ipynb")
    tab.goto(f"{lab['url']}lab/tree/{middle.relative_to(work.folder)}?reset")
    expect(notebook).to_contain_text("KeyError: 'price'")
    tab.screenshot(path=tmp_path / "parent.png")
    notebook.get_by_role("link", name="broken.ipynb").click()
    wait_for_notebook("broken-")
