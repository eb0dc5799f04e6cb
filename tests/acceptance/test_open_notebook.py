"""The notebook that is open in Jupyter: its parameters, its settings, its name, and its failures."""

import json
from datetime import timedelta

import nbformat
import pytest

from tests.acceptance.kernel import Kernel
from tests.workspace import today, wait_until

SUB = "print(day, region, file=open('calls', 'a'))"


@pytest.fixture
def yesterday():
    return str(today() - timedelta(1))


def test_a_saved_notebook_gets_its_dates_and_follows_its_settings_and_name(work, yesterday):
    params = "day = '${yyyy-mm-dd-1}'; region = 'eu'; api_token = 'mine-123456'"
    work.notebook("a.ipynb", "template = '${yyyy}'", params=params)
    sub = work.notebook("sub.ipynb", SUB, params="day = region = ''")
    sub.write_text(sub.read_text().replace('"id": "c', '"id": "s'))
    work.write("nbflow.toml", "[params]\nregion = 'us'\napi_token = 'theirs-123456'")
    with Kernel(work.folder, "a.ipynb") as jupyter:
        jupyter("import nbflow")
        shown = jupyter(params, id="c0")
        assert f"day = {yesterday}" in shown
        assert "gives region us in `nbflow run`" in shown and "keeps eu" in shown
        assert "gives api_token another value" in shown and "123456" not in shown
        assert "gives" not in jupyter("template = '${yyyy}'; nbflow.save([{'v': 1}], 'out', partition={'date': day})")
        assert (work / f"out/date={yesterday}").is_dir()
        jupyter("nbflow.invoke('sub.ipynb', day=template)")
        assert work.words("calls") == ["${yyyy}", "us"]

        work.write("nbflow.toml", "wokers = 2")
        assert "Did you mean 'workers'" in jupyter("nbflow.invoke('sub.ipynb')", "error").replace("\\'", "'")
        work.write("nbflow.toml", "[params]\nregion = 'asia'")
        (work / "a.ipynb").rename(work / "b.ipynb")
        jupyter("nbflow.then('sub.ipynb', day=day)")
        assert work.words("calls")[2:] == [yesterday, "asia"]
        assert work.show()["name"] == "b.ipynb"
        (work / "b.ipynb").unlink()
        assert "b.ipynb, which is no longer there" in jupyter("nbflow.loop(abs, [1])")


def test_an_unknown_notebook_passes_dates_and_never_saves_under_a_token(work, yesterday):
    work.notebook("sub.ipynb", SUB, params="day = region = ''")
    work.write("nbflow.toml", "workers = ")
    with Kernel(work.folder) as jupyter:
        jupyter("import nbflow; day = '${yyyy-mm-dd-1}'")
        assert "nbflow.toml: Invalid value" in jupyter("nbflow.loop(abs, [1])", "error")
        work.write("nbflow.toml", "")
        jupyter("nbflow.then('sub.ipynb', day=day, region=f'eu/{day}')")
        assert work.words("calls") == [yesterday, f"eu/{yesterday}"]
        assert "holds a date token" in jupyter("nbflow.save([{'v': 1}], 'out', partition={'date': day})", "error")
        assert not list(work.folder.glob("out/date*"))

        work.notebook("bad.ipynb", "1 / 0")
        shown = jupyter("nbflow.loop(nbflow.notebook('bad.ipynb'), [{}])", "error")
        assert 'Failed in: <a href="nbflow-runs/' in shown
        jupyter("nbflow.loop(abs, [1])")
        wait_until(lambda: work.show()["status"] == "failed")
        shown = jupyter("nbflow.runs(status='failed')")
        assert "ZeroDivisionError" in shown and ">bad-" in shown


def test_a_failed_parent_links_to_the_cause_until_it_is_mended_and_its_notebook_runs_in_its_folder(work):
    work.notebook("jobs/sub.ipynb", "open('<b>*ready*')")
    save = "import nbflow; nbflow.save([{'v': 1}], 'data')"
    work.notebook("jobs/parent.ipynb", save, "nbflow.then('sub.ipynb')")
    tree = work.run("jobs/parent.ipynb", "--date", "2024-03-06", status=1)
    output = work / tree["notebook"]
    nbformat.validate(document := json.loads(output.read_text()))
    banner, link = document["cells"][0]["source"], tree["children"][0]["notebook"].rpartition("/")[2]
    assert f"[sub.ipynb]({link}) failed in cell 1" in banner and "\n    FileNotFoundError" in banner
    work.write("jobs/<b>*ready*", "")
    assert work.resume()["notebook"] == tree["notebook"]
    assert "failed-subtasks" not in output.read_text()

    with Kernel(output.parent, output.name) as jupyter:
        assert "This is an output notebook" in jupyter(save.replace("data", "again"))
        work.notebook("jobs/day.ipynb", "import nbflow; nbflow.output(ds=nbflow.context.ds)")
        assert "2024-03-06 2024-03-06" in jupyter("print(nbflow.context.ds, nbflow.invoke('day.ipynb')['ds'])")
    assert (work / "jobs/again").is_dir() and not (output.parent / "again").exists()
