"""The pieces of source that generated loops are made of.

`ID` stands for the loop's name. A body's statements see `account`, `day`, `label`, `rows` and their `total`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class State:
    """Something outside the body that it uses."""

    setup: str  # in a cell above the loop
    use: str  # in the body. It may change `total`, which is saved and returned.
    final: str = "None"  # an output of the notebook
    close: str = ""  # in a cell below the loop
    skippable: bool = False  # skipping a finished item loses nothing
    may_ask: bool = False  # nbflow need not be able to judge it


@dataclass(frozen=True)
class Sink:
    """Where the body puts its rows."""

    write: str
    clear: str  # a set-up cell that removes them
    ordered: bool = False  # a later item overwrites an earlier one
    keeps_all: bool = True  # what each item wrote can be told to be there still


def _harmless(setup, use):
    return State(setup, use, skippable=True)


def _opaque(setup, use, final="None", close=""):
    return State(setup, use, final, close, may_ask=True)


HARMLESS = {
    "number": _harmless("factor_ID = 3", "total *= factor_ID"),
    "table": _harmless("rates_ID = {'eu': [2, 3], 'us': [5, 7]}", "total += rates_ID[account][1]"),
    "helper function": _harmless("import helper_ID", "total = helper_ID.scale(total)"),
    "logger": _harmless("import logging\nlog_ID = logging.getLogger('etl')", "log_ID.info('got %s', label)"),
    "pattern": _harmless("import re\ndigits_ID = re.compile('[0-9]')", "total += len(digits_ID.findall(day))"),
    "date": _harmless("import datetime", "total += datetime.date.fromisoformat(day).day"),
    "local list": _harmless("", "parts = []\nparts.append(total)\ntotal += len(parts)"),
}

IN_MEMORY = {
    "list": State("seen_ID = []", "seen_ID.append(label)", "seen_ID"),
    "dict": State("totals_ID = {}", "totals_ID[label] = total", "totals_ID"),
    "set": State("unique_ID = set()", "unique_ID.add(total)", "sorted(unique_ID)"),
    "nested list": State("tree_ID = {'a': ([],)}", "tree_ID['a'][0].append(total)", "tree_ID['a'][0]"),
    "global": State("sum_ID = 0", "global sum_ID\nsum_ID += total\ntotal = sum_ID", "sum_ID"),
    "bound method": State("kept_ID = []\nkeep_ID = kept_ID.append", "keep_ID(total)", "kept_ID"),
    "queue of work": State("work_ID = list(range(40))", "total += work_ID.pop()", "len(work_ID)"),
    "changed by some": State("odd_ID = []", "if total % 2:\n    odd_ID.append(label)", "odd_ID"),
    "previous value": State("last_ID = [0]", "total, last_ID[0] = total + last_ID[0], total", "last_ID"),
    "Counter": State("import collections\ntally_ID = collections.Counter()", "tally_ID[account] += 1", "{**tally_ID}"),
    "deque": State("import collections\ntail_ID = collections.deque(maxlen=4)", "tail_ID.append(day)", "[*tail_ID]"),
    "class attribute": State("class Stats_ID:\n    calls = 0", "Stats_ID.calls += 1", "Stats_ID.calls"),
    "instance": State(
        "class Box_ID:\n    def __init__(self):\n        self.held = []\n\n"
        "    def add(self, value):\n        self.held.append(value)\n\nbox_ID = Box_ID()",
        "box_ID.add(total)",
        "box_ID.held",
    ),
    "slots": State(
        "class Cell_ID:\n    __slots__ = ['value']\n\ncell_ID = Cell_ID()\ncell_ID.value = 0",
        "cell_ID.value += total",
        "cell_ID.value",
    ),
    "closure": State(
        "def make_ID():\n    count = 0\n    def step():\n        nonlocal count\n        count += 1\n"
        "        return count\n    return step\n\nstep_ID = make_ID()",
        "total += step_ID()",
        "step_ID()",
    ),
    "default argument": State(
        "def note_ID(value, notes=[]):\n    notes.append(value)\n    return len(notes)",
        "total += note_ID(total)",
        "note_ID(0)",
    ),
    "function attribute": State("def mark_ID():\n    pass\n\nmark_ID.count = 0", "mark_ID.count += 1", "mark_ID.count"),
    "helper's list": State("import helper_ID", "helper_ID.remember(label)", "helper_ID.REMEMBERED"),
    "helper imported in the body": State(
        "", "import helper_ID as late\nlate.LATE.append(label)", "__import__('helper_ID').LATE", may_ask=True
    ),
    "count": State("import itertools\nids_ID = itertools.count()", "total += next(ids_ID)", "next(ids_ID)"),
    "Random": State("import random\ndice_ID = random.Random(0)", "total += dice_ID.randrange(1000)"),
    "random": State("import random\nrandom.seed(0)", "total += random.randrange(1000)", may_ask=True),
    "NumPy array": State("import numpy\nbins_ID = numpy.zeros(3)", "bins_ID[total % 3] += 1", "bins_ID.tolist()"),
    "NumPy generator": State(
        "import numpy\nrng_ID = numpy.random.default_rng(0)", "total += int(rng_ID.integers(1000))"
    ),
    "DataFrame": State(
        "import pandas\nframe_ID = pandas.DataFrame({'sum': [0]})",
        "frame_ID.loc[0, 'sum'] += total",
        "int(frame_ID['sum'][0])",
    ),
    "start time": State("import datetime\nloaded_ID = datetime.datetime.now()", "assert loaded_ID.year > 2000"),
}

OPAQUE = {
    "generator": _opaque("squares_ID = (n * n for n in range(99))", "total += next(squares_ID)"),
    "StringIO": _opaque("import io\ntext_ID = io.StringIO()", "text_ID.write(label)", "text_ID.getvalue()"),
    "Queue": _opaque("import queue\nline_ID = queue.Queue()", "line_ID.put(total)", "line_ID.qsize()"),
    "hash": _opaque("import hashlib\nsha_ID = hashlib.sha1()", "sha_ID.update(label.encode())", "sha_ID.hexdigest()"),
    "globals()": _opaque("", "globals()['got_' + label] = total", "sum(n.startswith('got_ID') for n in [*globals()])"),
    "environment": _opaque(
        "import os\nos.environ['TRAIL_ID'] = ''", "os.environ['TRAIL_ID'] += day[-1]", "os.environ['TRAIL_ID']"
    ),
    "transaction": _opaque(
        "import sqlite3\ndb_ID = sqlite3.connect('out/ID-own.db', check_same_thread=False)\n"
        "db_ID.execute('create table if not exists totals (label primary key, total)')",
        "db_ID.execute('replace into totals values (?, ?)', (label, total))",
        close="db_ID.commit()",
    ),
    "database in memory": _opaque(
        "import sqlite3\nmemory_ID = sqlite3.connect(':memory:', check_same_thread=False)\n"
        "memory_ID.execute('create table totals (total)')",
        "memory_ID.execute('insert into totals values (?)', (total,))",
        "memory_ID.execute('select count(*), sum(total) from totals').fetchone()",
    ),
    "ZipFile": _opaque(
        "import zipfile\nzip_ID = zipfile.ZipFile('out/ID.zip', 'w')",
        "zip_ID.writestr(label, str(total))",
        close="zip_ID.close()",
    ),
    "TemporaryDirectory": _opaque(
        "import tempfile\ntemp_ID = tempfile.TemporaryDirectory()",
        "Path(temp_ID.name, label).write_text(str(total))",
        "sorted(path.name for path in Path(temp_ID.name).iterdir())",
    ),
    "buffered file": _opaque(
        "file_ID = open('out/ID.txt', 'w')", "print(label, file=file_ID)", close="file_ID.close()"
    ),
    "CSV writer": _opaque(
        "import csv\nsheet_ID = open('out/ID.csv', 'w')\nwriter_ID = csv.writer(sheet_ID)",
        "writer_ID.writerow([label, total])",
        close="sheet_ID.close()",
    ),
    "autocommit": State(
        "import sqlite3\nauto_ID = sqlite3.connect('out/ID-auto.db', isolation_level=None, check_same_thread=False)\n"
        "auto_ID.execute('create table if not exists labels (label primary key)')",
        "auto_ID.execute('replace into labels values (?)', (label,))",
        skippable=True,
        may_ask=True,
    ),
    "subprocess": State(
        "import subprocess",
        "subprocess.run(['touch', f'out/{label}.done'], check=True)",
        skippable=True,
        may_ask=True,
    ),
}

STATES = HARMLESS | IN_MEMORY | OPAQUE

HELPER = """
FACTOR = 2
REMEMBERED = []
LATE = []


def scale(value):
    return value * FACTOR


def remember(value):
    REMEMBERED.append(value)
"""

_REMOVE_FOLDER = "import shutil\nshutil.rmtree('out/ID', ignore_errors=True)"
_DROP_TABLE = (
    "import contextlib, sqlite3\nwith contextlib.closing(sqlite3.connect('out/ID.db')) as cleaner:\n"
    "    cleaner.execute('drop table if exists orders')"
)
_MAKE_FOLDER = "Path('out/ID').mkdir(exist_ok=True)\n"
_PARTITION = "partition={'account': account, 'date': day}"

SINKS = {
    "none": Sink("", ""),
    "Parquet": Sink(f"nbflow.save(rows, 'out/ID', {_PARTITION})", _REMOVE_FOLDER),
    "Parquet, cleared in part": Sink(
        f"nbflow.save(rows, 'out/ID', {_PARTITION})",
        "import shutil\nshutil.rmtree('out/ID/account=eu/date=2024-01-02', ignore_errors=True)",
    ),
    "SQLite partition": Sink(f"nbflow.save(rows, 'sqlite:///out/ID.db', table='orders', {_PARTITION})", _DROP_TABLE),
    "SQLite upsert": Sink("nbflow.save(rows, 'sqlite:///out/ID.db', table='orders', key=['label', 'id'])", _DROP_TABLE),
    "SQLite upsert of the same keys": Sink(
        "nbflow.save(rows, 'sqlite:///out/ID.db', table='orders', key='id')", _DROP_TABLE, ordered=True
    ),
    "Parquet upsert of the same keys": Sink("nbflow.save(rows, 'out/ID', key='id')", _REMOVE_FOLDER, ordered=True),
    "open": Sink(
        _MAKE_FOLDER + "with open(f'out/ID/{label}.json', 'w') as file:\n    json.dump(rows, file)", _REMOVE_FOLDER
    ),
    "write and rename": Sink(
        _MAKE_FOLDER + "Path(f'out/ID/{label}.part').write_text(json.dumps(rows))\n"
        "Path(f'out/ID/{label}.part').replace(f'out/ID/{label}.json')",
        _REMOVE_FOLDER,
    ),
    "one file": Sink(
        _MAKE_FOLDER + "Path('out/ID/last.json').write_text(json.dumps(rows))",
        _REMOVE_FOLDER,
        ordered=True,
        keeps_all=False,
    ),
}

FETCHES = {
    "Api": "rows = list(api.rows('/rows', params={'label': label}, select='data', paginate=nbflow.Cursor('next')))",
    "requests": "rows = requests.get(URL + '/rows', params={'label': label}).json()['data']",
    "subtask": "rows = nbflow.invoke('fetch.ipynb', label=label)['rows']",
}

EFFECTS = {
    "none": "",
    "Api.post": "api.post('/mail', params={'label': label})",
    "requests.post": "requests.post(URL + '/mail', params={'label': label})",
    "append": "with open('ID.mail', 'a') as mail:\n    print(label, file=mail)",
}

RESULTS = {"total": "total", "dict": "{'label': label, 'total': total}", "None": "None"}


@dataclass(frozen=True)
class Shape:
    """How `work_on_ID(account, day)` is called. `OPTIONS` stands for the loop's further arguments."""

    source: str
    accounts: tuple = ("eu", "us")
    skippable: bool = True


def _for_each_account(setup, assign, read):
    return Shape(
        f"{setup}\n\ndef day_ID(day):\n    return work_on_ID({read}, day)\n\nresults_ID = {{}}\n"
        f"for account in accounts_ID:\n    {assign}\n"
        "    results_ID[account] = list(nbflow.loop(day_ID, days_ID, OPTIONS))"
    )


SHAPES = {
    "flat": Shape("results_ID = list(nbflow.loop(lambda day: work_on_ID('eu', day), days_ID, OPTIONS))", ("eu",)),
    "partial": Shape(
        "import functools\nresults_ID = list(nbflow.loop(functools.partial(work_on_ID, 'eu'), days_ID, OPTIONS))",
        ("eu",),
    ),
    "own item": Shape(
        "def fill_ID(item):\n    item['result'] = work_on_ID('eu', item['day'])\n    return 1\n\n"
        "results_ID = [{'day': day} for day in days_ID]\nnbflow.loop(fill_ID, results_ID, OPTIONS)",
        ("eu",),
        skippable=False,
    ),
    "repeat": Shape(
        "def round_ID(number):\n    return [number + 1, work_on_ID('eu', days_ID[number])]\n\n"
        "results_ID = list(nbflow.repeat(round_ID, until=lambda result: result[0] == len(days_ID), ANSWER))",
        ("eu",),
    ),
    "nested": Shape(
        "def account_ID(account):\n"
        "    return list(nbflow.loop(lambda day: work_on_ID(account, day), days_ID, OPTIONS))\n\n"
        "results_ID = dict(zip(accounts_ID, nbflow.loop(account_ID, accounts_ID, ANSWER)))"
    ),
    "for": _for_each_account("", "pass", "account"),
    "for, through an object": _for_each_account(
        "import types\nsettings_ID = types.SimpleNamespace()", "settings_ID.account = account", "settings_ID.account"
    ),
    "for, through a module": _for_each_account("import helper_ID", "helper_ID.account = account", "helper_ID.account"),
    "for, through the environment": _for_each_account(
        "import os", "os.environ['ACCOUNT_ID'] = account", "os.environ['ACCOUNT_ID']"
    ),
}
