"""Whether a resume skips a loop's finished items, runs them again or asks, by what the body reaches."""

import os
import random
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.resume.project import DAYS, FIFTH, SAVE, loop
from tests.workspace import walk

FINISHED = [day for day in DAYS if day != FIFTH]
HELPER = "FACTOR = 2\nSEEN = []\n\ndef scale(value):\n    return value * FACTOR\n"
MAIL = 'api.post("/mail", params={"label": day})'


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        pytest.param(
            "import logging, helper\nlog = logging.getLogger('etl')\nlimits = {'least': [1]}",
            f"log.warning('loading %s', day)\nreturn helper.scale({SAVE}) + limits['least'][0]",
            id="the usual body",
        ),
        pytest.param(
            "import pandas",
            """
            check(day)
            frame = pandas.DataFrame(requests.get(URL + "/rows", params={"label": day}).json()["data"])
            frame.to_csv(f"out/{day}.csv")
            return len(frame) + 5
            """,
            id="requests and pandas",
        ),
        pytest.param(
            "import datetime, re, tqdm\nbar = tqdm.tqdm(total=6)\ndigits = re.compile('[0-9]')",
            f"bar.update()\nassert digits.match(json.dumps(datetime.date.fromisoformat(day).day))\nreturn {SAVE} + 4",
            id="a progress bar and the standard library",
        ),
    ],
)
def test_body_that_keeps_nothing_is_skipped_outright(project, setup, body):
    project.write("helper.py", HELPER)
    project.job(setup, loop(body), "nbflow.output(results=list(results))")
    project.fail()
    for day in FINISHED:
        project.fail_once(day)  # if its body runs at all

    assert project.resume()["outputs"] == {"results": [7] * 6}
    assert project.fetched() == [FIFTH]


def test_body_that_returns_nothing_and_sends_mail_is_skipped(project):
    project.job(loop(f"check(day)\n{MAIL}"))
    project.fail()
    project.resume()

    assert sorted(project.source.mailed.elements()) == DAYS


CLEAR_FOLDER = "import shutil\nshutil.rmtree('out/orders', ignore_errors=True)"


@pytest.mark.parametrize("retries", [0, 1])
def test_folder_that_a_cell_above_clears_is_filled_again(project, retries):
    project.job(CLEAR_FOLDER, loop(f"return {SAVE}"))
    project.fail_once(FIFTH)
    run = project.run("job.ipynb", "--retries", retries, status=1 - retries)
    if not retries:
        run = project.resume()

    assert project.saved() == project.served()
    assert run["rows"] == 18


@pytest.mark.parametrize("how", ["partition={'date': day}", "key=['label', 'id']"])
def test_table_that_a_cell_above_drops_is_filled_again(project, how):
    project.job(
        "import sqlite3\nsqlite3.connect('shop.db').execute('drop table if exists orders').connection.close()",
        loop(f"return nbflow.save(fetch(day), 'sqlite:///shop.db', table='orders', {how})"),
    )
    project.fail()
    project.resume()

    with closing(sqlite3.connect(project / "shop.db")) as database:
        assert [value for (value,) in database.execute("select value from orders order by 1")] == sorted(
            project.served()
        )


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        (f"return {SAVE}", "orders/date={}/*.parquet"),
        ("Path(f'out/{day}.json').write_text(json.dumps(fetch(day)))\nreturn 1", "{}.json"),
    ],
    ids=["save", "open"],
)
def test_only_what_was_deleted_or_changed_is_fetched_anew(project, body, pattern):
    project.job(loop(body))
    project.fail()
    deleted, emptied = (next((project / "out").glob(pattern.format(day))) for day in DAYS[1:3])
    whole = emptied.read_bytes()
    deleted.unlink()
    emptied.write_bytes(next((project / "out").glob(pattern.format(DAYS[0]))).read_bytes())
    project.resume()

    assert project.fetched() == [*DAYS[1:3], FIFTH]
    assert deleted.exists()
    assert emptied.read_bytes() == whole


def _draws():
    dice = random.Random(0)
    return [dice.random() for _ in DAYS]


@pytest.mark.parametrize(
    ("setup", "use", "final", "wanted"),
    [
        pytest.param("import helper", "helper.SEEN.append(day)", "helper.SEEN", DAYS, id="a helper's list"),
        pytest.param("class Log:\n    days = []", "Log.days.append(day)", "Log.days", DAYS, id="a class's list"),
        pytest.param(
            "import itertools\nids = itertools.count()", "return next(ids)", "results", [*range(6)], id="a counter"
        ),
        pytest.param(
            "import random\ndice = random.Random(0)", "return dice.random()", "results", _draws(), id="a generator"
        ),
        pytest.param(
            "import datetime\nloaded_at = datetime.datetime.now()",
            "return loaded_at",
            "[result == loaded_at for result in results]",
            [True] * 6,
            id="the time above the loop",
        ),
    ],
)
def test_body_with_state_in_memory_runs_again_with_no_request(project, setup, use, final, wanted):
    project.write("helper.py", HELPER)
    project.job(setup, loop(f"{SAVE}\n{use}\nreturn 1"), f"nbflow.output(final=list({final}))")
    project.fail()

    assert project.resume()["outputs"] == {"final": wanted}
    assert project.fetched() == [FIFTH]
    assert project.saved() == project.served()


def test_body_that_changes_its_own_item_runs_again_with_no_request(project):
    project.job(
        "items = [{'date': day} for day in DAYS]",
        loop("day['rows'] = len(fetch(day['date']))\nreturn 1", items="items"),
        "nbflow.output(rows=[item.get('rows') for item in items])",
    )
    project.fail()

    assert project.resume()["outputs"] == {"rows": [3] * 6}
    assert project.fetched() == [FIFTH]


@pytest.mark.parametrize(
    ("setup", "use", "count"),
    [
        pytest.param(
            "import sqlite3\nkeeper = sqlite3.connect('shop.db', check_same_thread=False)\n"
            "keeper.execute('create table if not exists days (day)')",
            "keeper.execute('insert into days values (?)', [day])",
            "keeper.commit() or keeper.execute('select count(*) from days').fetchone()[0]",
            id="a transaction",
        ),
        pytest.param(
            "import duckdb\nkeeper = duckdb.connect()\nkeeper.execute('create table days (day text)')",
            "keeper.execute('insert into days values (?)', [day])",
            "keeper.execute('select count(*) from days').fetchone()[0]",
            id="DuckDB in memory",
        ),
        pytest.param(
            "import zipfile\nkeeper = zipfile.ZipFile('days.zip', 'w')",
            "keeper.writestr(day, '')",
            "len(keeper.namelist())",
            id="a ZipFile",
        ),
        pytest.param(
            "import rich.table\nkeeper = rich.table.Table('day')",
            "keeper.add_row(day)",
            "keeper.row_count",
            id="a library's sheet",
        ),
    ],
)
def test_body_that_cannot_be_judged_asks_and_runs_again_when_told_to(project, setup, use, count):
    body, ending = f"rows = fetch(day)\n{use}\nreturn len(rows)", f"nbflow.output(count={count})"
    project.job(setup, loop(body), ending)
    project.fail()

    assert "keeper" in project.question()
    assert set(project.fetched()) <= {FIFTH}

    project.job(setup, loop(body, "reuse=False"), ending)
    assert project.resume()["outputs"] == {"count": 6}


def test_files_in_a_temporary_directory_are_written_again(project):
    project.job(
        "import tempfile\nfolder = tempfile.TemporaryDirectory()",
        loop("return Path(folder.name, day).write_text(json.dumps(fetch(day)))"),
        "nbflow.output(files=sorted(path.name for path in Path(folder.name).iterdir()))",
    )
    project.fail()

    assert project.resume()["outputs"] == {"files": DAYS}


@pytest.mark.parametrize(("answer", "mailed"), [(True, DAYS), (False, sorted(DAYS + FINISHED))])
def test_answer_decides_whether_a_subprocess_is_repeated(project, answer, mailed):
    body = 'check(day)\nsubprocess.run(["sh", "-c", \'echo "$0" >> mailed\', day], check=True)\nreturn 1'
    project.job("import subprocess", loop(body))
    project.fail()
    assert "subprocess" in project.question()

    project.job("import subprocess", loop(body, f"reuse={answer}"))
    project.resume()
    assert sorted(project.words("mailed")) == mailed


def test_first_run_says_which_loop_cannot_be_judged(project):
    setup = "import sqlite3\nkeeper = sqlite3.connect(':memory:', check_same_thread=False)"
    project.job(setup, loop("return keeper.execute('select 1').fetchone()"))
    said = project.nbflow("run", "job.ipynb").stderr

    assert "keeper" in said
    assert "reuse=" in said


def test_lines_in_a_buffer_are_not_lost_with_a_killed_kernel(project):
    setup = "import os\nPath('pid').write_text(str(os.getpid()))\nlines = open('days.txt', 'a')"
    body = "check(day)\nprint(day, file=lines)\nreturn 1"
    project.job(setup, loop(body), "lines.close()")
    project.fail_once(FIFTH, lambda: os.kill(int(project.words("pid")[0]), signal.SIGKILL))
    project.run("job.ipynb", status=1)
    assert "lines" in project.question()

    project.job(setup, loop(body, "reuse=False"), "lines.close()")
    project.resume()
    assert sorted(set(project.words("days.txt"))) == DAYS


@pytest.mark.parametrize(
    ("setup", "use", "effect", "named"),
    [
        pytest.param("seen = []", "seen.append(day)", MAIL, "POST", id="state and a request"),
        pytest.param(
            "import time\nbegan = time.time()",
            "assert began",
            "with open('sent.txt', 'a') as file:\n    print(day, file=file)",
            "sent.txt",
            id="a changed input and an appended file",
        ),
        pytest.param(CLEAR_FOLDER, "", MAIL.replace('api.post("', 'requests.post(URL + "'), "POST", id="rows gone"),
    ],
)
def test_outside_effect_is_not_repeated_unasked(project, setup, use, effect, named):
    project.job(setup, loop(f"{SAVE}\n{use}\n{effect}\nreturn 1"))
    project.fail()

    assert named in project.question()
    assert sorted([*project.source.mailed.elements(), *project.words("sent.txt")]) in (FINISHED, DAYS)


def test_reuse_skips_the_items_that_an_upsert_would_run_again_for_their_order(project):
    body = f"nbflow.save(fetch(day), 'sqlite:///shop.db', table='orders', key=['label', 'id'])\n{MAIL}"
    project.job(loop(body))
    project.fail()
    project.nbflow("resume", status=None)  # it may ask, since it can't tell that the days have different keys
    project.job(loop(body, "reuse=True"))
    project.nbflow("resume", "job.ipynb", status=None)

    assert project.show()["status"] == "succeeded"
    assert sorted(project.source.mailed.elements()) == DAYS


def test_question_is_not_ignored_with_the_failures_of_items(project):
    project.job("seen = []", loop(f"check(day)\nseen.append(day)\n{MAIL}", "on_error='ignore'"))
    project.fail_once(FIFTH)
    assert [task["status"] for task in walk(project.run("job.ipynb"))].count("failed") == 1

    assert "POST" in project.question()
