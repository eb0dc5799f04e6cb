"""Passing values between notebooks."""

import json
from pathlib import Path

import pytest
import scrapbook

from tests.workspace import walk

VALUES = """
import datetime as dt, decimal, numpy, pandas, zoneinfo
from pyspark.sql import Row
values = dict(
    nan=float("nan"), nothing=None, nested=(1, (2, [3.5])), money=decimal.Decimal("1.10"), number=numpy.int64(7),
    days=[dt.date(2024, 2, 29)], rows=[Row(day=dt.date(2024, 1, 1))], text="'\\"\\\\\\n${env:HOME} ${yyyy} {0}",
    moment=dt.datetime(2024, 3, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")), keyed={1: "a", "$date": "b"},
    frame=pandas.DataFrame({"day": [dt.date(2024, 1, 1)], "n": [1]}),
    large=pandas.DataFrame({"n": range(300_000)}), long=[f"{n:0200}" for n in range(10_000)],
)
def check(arrived):
    for name, value in values.items():
        assert type(arrived[name]) is type(value), name
        assert value.equals(arrived[name]) if hasattr(value, "equals") else repr(arrived[name]) == repr(value), name
"""
# The driver's clock gains an hour with each file that a notebook adds, so that no timeout depends on real time.
LATE = """
    import glob, time
    time.monotonic = lambda real=time.monotonic: real() + 3600 * len(glob.glob("late-*"))
"""
HANG = "open(f'late-{time.time()}', 'w'); time.sleep(300)"


def test_values_arrive_equal_as_parameters_and_outputs(work):
    names = (
        "nan = nothing = nested = money = number = days = rows = text = moment = keyed = frame = large = long = None"
    )
    work.notebook("echo.ipynb", VALUES, "import nbflow; check(globals()); nbflow.output(**values)", params=names)
    work.notebook("a.ipynb", VALUES, "import nbflow; check(nbflow.invoke('echo.ipynb', **values))", "open('go')")
    child = work.run("a.ipynb", status=1)["children"][0]
    assert child["status"] == "succeeded"
    path = Path(child["notebook"])
    json.loads(path.read_text(), parse_constant=pytest.fail)
    assert path.stat().st_size < 100_000
    scraps = scrapbook.read_notebook(str(path)).scraps
    assert (scraps["days"].data, scraps["money"].data, list(scraps["frame"].data.n)) == (["2024-02-29"], "1.10", [1])
    work.write("go", "")
    assert work.resume()["children"][0]["attempt"] == 1  # the same values, from the store


def test_then_passes_only_what_it_names_in_order(work):
    work.notebook("sub.ipynb", "print(days, url, other, file=open('log', 'a'))", params="days = url = other = 'own'")
    work.notebook(
        "a.ipynb",
        """
        import nbflow
        nbflow.output(days="d", other="unpassed")
        nbflow.then("sub.ipynb", "days", "url")
        nbflow.then("sub.ipynb", other="given")
        """,
        params="url = 'u'.upper()",
    )
    work.run("a.ipynb")
    assert work.words("log") == ["d", "U", "own", "own", "own", "given"]


def test_then_does_not_run_after_a_failure_or_a_skip(work):
    work.notebook("sub.ipynb", "pass")
    work.notebook(
        "a.ipynb",
        "import nbflow; nbflow.then('sub.ipynb')",
        "nbflow.skip('holiday') if s else 1 / 0",
        params="s = False",
    )
    assert work.run("a.ipynb", status=1)["children"] == []
    task = work.run("a.ipynb", "-p", "s", "true")
    assert (task["status"], task["note"], task["children"]) == ("skipped", "holiday", [])


def test_exit_ends_early_with_outputs(work):
    work.notebook("a.ipynb", "import nbflow\ntry: nbflow.exit(n=1)\nexcept Exception: pass", "1 / 0")
    assert work.run("a.ipynb")["outputs"] == {"n": 1}


@pytest.mark.parametrize("order", [1, -1])
def test_sys_exit_before_a_needed_output_fails(work, order):
    work.notebook("sub.ipynb", "pass", params="days = ''")
    cells = ["sys.exit(0)\nnbflow.output(days='x')", "nbflow.then('sub.ipynb', 'days')"][::order]
    work.notebook("a.ipynb", "import nbflow, sys", *cells)
    task = work.run("a.ipynb", status=1)
    assert "'days'" in task["error"]
    assert task["children"] == []


def test_command_line_then_chains_notebooks_that_never_import_nbflow(work):
    glue = "import scrapbook as sb"
    work.notebook("a.ipynb", glue, "sb.glue('days', [1, 2]); sb.glue('extra', 5)", params="tag = 'a'")
    work.notebook("b.ipynb", glue, "sb.glue('total', sum(days) + n)", params="days = []\nn = 0\ntag = 'b'")
    work.notebook("c.ipynb", glue, "sb.glue('end', total)", params="total = 0")
    tree = work.run("a.ipynb", "--then", "b.ipynb", "--then", "c.ipynb", "--pass", "n=extra", "-p", "tag", "t")
    assert [task["params"] for task in walk(tree)] == [{"tag": "t"}, {"days": [1, 2], "n": 5, "tag": "t"}, {"total": 8}]
    unmatched = work.run("a.ipynb", "--then", "c.ipynb", status=1)
    assert "No output of a.ipynb (days, extra) is a parameter of c.ipynb (total)" in unmatched["error"]
    assert unmatched["children"] == []


def test_unknown_parameter_is_refused_before_anything_runs(work):
    work.notebook("a.ipynb", "pass", params="start_date = ''")
    work.notebook("none.ipynb", "pass")
    assert "Did you mean 'start_date'?" in work.nbflow("run", "a.ipynb", "-p", "start_dat", "x", status=2).stderr
    assert "no cell tagged 'parameters'" in work.nbflow("run", "none.ipynb", "-p", "x", "1", status=2).stderr
    assert "${yyyy-mm-ddd}" in work.nbflow("run", "a.ipynb", "-p", "start_date", "${yyyy-mm-ddd}", status=2).stderr
    assert not (work / "nbflow-runs").exists()


def test_parameters_keep_their_type_and_origin_through_subtask_and_resume(work):
    params = """
        from datetime import date
        code, version, dry = "", "", True
        day: date = None
        since = "${yyyymmdd-1}"
        region = "default"
    """
    work.write("nbflow.toml", "[params]\nregion = 'eu'\ncode = 'lost'\nundeclared = 1")
    work.write("p.yaml", "version: 1.10\nday: 2024/01/03")
    work.notebook(
        "sub.ipynb",
        "print(repr((code, version, dry, day, since, region)), file=open('log', 'a')); open('go')",
        params=params,
    )
    work.notebook("a.ipynb", "import nbflow; nbflow.then('sub.ipynb', 'code', 'version', 'dry', 'day')", params=params)
    task = work.run(
        "a.ipynb", "-p", "code", "007", "-p", "dry", "false", "-f", "p.yaml", "--date", "2024-03-01", status=1
    )
    work.write("go", "")
    work.write("nbflow.toml", "")
    work.resume()
    assert (work / "log").read_text() == "('007', '1.10', False, datetime.date(2024, 1, 3), '20240229', 'eu')\n" * 2
    assert [task["origins"][name] for name in ("code", "since", "region")] == ["command line", "default", "project"]


def test_context_describes_the_run(work):
    work.notebook(
        "a.ipynb",
        """
        from nbflow import context as c, output
        output(seen=[c.run_id, c.task_name, c.ds, c.attempt, c.params, c.format("${yyyy-mm-1}"), c.by_hand])
        """,
        params="x = 1",
    )
    task = work.run("a.ipynb", "--date", "2024-01-31")
    assert task["outputs"]["seen"] == [task["id"], "a.ipynb", "2024-01-31", 1, {"x": 1}, "2023-12", False]


def test_subtasks_nest_deeper_than_there_are_workers(work):
    work.write("nbflow.toml", "workers = 1")
    work.notebook(
        "a.ipynb", "import nbflow; nbflow.output(n=n and 1 + nbflow.invoke('a.ipynb', n=n - 1)['n'])", params="n = 0"
    )
    assert work.run("a.ipynb", "-p", "n", "6")["outputs"] == {"n": 6}


def test_endless_recursion_is_an_error_with_the_chain(work):
    work.notebook("a.ipynb", "import nbflow; nbflow.invoke('a.ipynb')")
    error = work.run("a.ipynb", status=1)["error"]
    assert "a.ipynb > a.ipynb" in error
    assert len(error) < 1000


def test_retries_and_timeout_of_a_subtask(work):
    work.patch = LATE
    work.notebook("sub.ipynb", "import nbflow, time", f"if nbflow.context.attempt == 1: {HANG}")
    work.notebook("a.ipynb", "import nbflow; nbflow.notebook('sub.ipynb', retries=1, timeout='1h')()")
    assert work.run("a.ipynb")["children"][0]["attempt"] == 2
    assert "Timed out after 1h00m" in work.run("sub.ipynb", "--timeout", "1h", status=1)["error"]


def test_many_subtasks_leave_processes_files_and_memory_flat(work):
    work.notebook("sub.ipynb", "pass", params="n = 0")
    work.notebook(
        "a.ipynb",
        """
        import nbflow, psutil
        server = psutil.Process().parent()
        driver, seen = server.parent(), []
        for n in range(200):
            nbflow.invoke("sub.ipynb", n=n)
            if n in (49, 199):
                files = driver.num_fds() + server.num_fds()
                seen.append([len(driver.children(recursive=True)), files, driver.memory_info().rss])
        nbflow.output(seen=seen)
        """,
    )
    early, late = work.run("a.ipynb")["outputs"]["seen"]
    assert late[0] == early[0]
    assert late[1] <= early[1] + 4
    assert late[2] < early[2] * 1.08


def test_timeout_names_the_cell_and_line_that_were_running(work):
    work.patch = LATE
    work.notebook("sub.ipynb", "import time", HANG, params="n = 0")
    work.notebook("a.ipynb", "import nbflow; nbflow.then('sub.ipynb', n=1)")
    shown = work.nbflow("run", "sub.ipynb", "-p", "n", 1, "--timeout", "1h", status=1).text
    assert "failed in cell 3: Timed out after 1h00m." in shown
    assert "time.sleep(300)" in shown
    assert (
        work.run("a.ipynb", "--timeout", "1h", status=1)["error"] == "Timed out after 1h00m: sub.ipynb was in cell 3."
    )


def test_report_gives_a_cause_only_where_it_arose(work):
    work.notebook("sub.ipynb", "import nbflow", "nbflow.loop(lambda n: 1 / n, [1, 0])")
    work.notebook("a.ipynb", "import nbflow; nbflow.then('sub.ipynb')")
    result = work.nbflow("run", "a.ipynb", status=1)
    assert "sub.ipynb  failed in cell 2  (" in result.stdout
    for stream in (result.stdout, result.stderr):
        (told,) = [line for line in stream.splitlines() if "✗" in line and "ZeroDivisionError" in line]
        assert told.strip().startswith("✗ 0")
