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


def test_run_all_gives_the_data_and_the_output_notebook_opens(work, lab, browser):  # noqa: F811
    body = "lambda day: nbflow.save([{'orders': 7}], 'data', partition={'day': day})"
    work.notebook("subtask.ipynb", f"import nbflow; nbflow.loop({body}, days)", params="days = []")
    work.notebook("parent.ipynb", "import nbflow; days = ['mon', 'tue']", "nbflow.then('subtask.ipynb', 'days')")
    tab = browser.new_page()
    tab.goto(f"{lab['url']}lab/tree/parent.ipynb?token={lab['token']}")
    expect(tab.locator("#jp-main-statusbar")).to_contain_text("Idle")
    tab.get_by_role("menuitem", name="Run", exact=True).click()
    tab.locator("[data-command='runmenu:run-all']").click()
    expect(tab.locator(".jp-OutputArea").last).to_contain_text("✓ subtask.ipynb  2 rows")
    assert sorted(pandas.read_parquet(work / "data").day) == ["mon", "tue"]
    expect(tab.get_by_text("mon  1 row")).not_to_contain_text("1 rows")

    tab.locator(".jp-OutputArea").get_by_role("link", name="subtask").click()
    expect(tab.locator(".jp-Notebook:visible table")).to_contain_text("tue")
