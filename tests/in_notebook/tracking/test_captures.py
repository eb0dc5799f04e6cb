"""What nbflow makes of a loop's body, and what the policy decides from it."""

import subprocess
import sys
import textwrap
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from nbflow.in_notebook.tracking.captures import Captures
from nbflow.model.reuse import Action, Facts, decide

IMPORTS = """
import collections, csv, dataclasses, datetime, decimal, enum, functools, io, itertools, json, logging, os, queue
import random, re, sqlite3, subprocess, sys, tempfile, threading, time, typing, urllib.parse, uuid, zipfile
from pathlib import Path
import numpy as np, pandas as pd, requests, nbflow
"""


def source_of(setup, body):
    return f"{IMPORTS}\n{textwrap.dedent(setup)}\ndef body(n):\n    {body}\n"


@pytest.fixture
def judged(monkeypatch, tmp_path):
    def judge(setup, body):
        monkeypatch.chdir(tmp_path)
        module = types.ModuleType("__flow__")
        monkeypatch.setitem(sys.modules, "__flow__", module)
        exec(compile(source_of(setup, body), "notebook.py", "exec"), vars(module))
        captures = Captures(module.body)
        if not captures.unknown:
            module.body(1)
            captures.check()
        return captures

    return judge


PLAIN = [
    ("api = nbflow.Api('http://127.0.0.1:1', auth=nbflow.Bearer('abcdef'))", "api.rows('/', paginate=nbflow.Pages())"),
    ("pages = nbflow.Cursor('next')", "return pages, nbflow.save"),
    ("s = requests.Session(); s.auth = requests.auth.HTTPBasicAuth('a', 'b')", "return s, requests.get"),
    ("frame = pd.DataFrame({'a': [1, 2], 'b': ['x', None], 'c': [{}, []]})", "return frame[frame.a == n].to_dict()"),
    ("log = logging.getLogger('x'); lock = threading.Lock()", "with lock: log.info(n); print(n, file=sys.stderr)"),
    ("start = datetime.datetime.now(datetime.UTC); day = pd.Timestamp('2024')", "return start, day"),
    ("out = Path('out'); rate = decimal.Decimal(2); word = re.compile('a')", "return out / word.pattern, rate"),
    ("", "return os.path.join(os.environ.get('HOME', ''), urllib.parse.quote('a')), uuid.uuid4(), time.time()"),
    ("from os.path import join\nfrom time import sleep\nfrom json import dumps", "sleep(0); join('a', dumps(n))"),
    ("from numpy import add, mean\nfrom os import makedirs", "return add(n, mean([1])), makedirs"),
    ("@dataclasses.dataclass\nclass C:\n  x: list = dataclasses.field(default_factory=list)\nc = C()", "return c, C()"),
    ("class E(enum.Enum):\n  A = 1\nclass T(typing.NamedTuple):\n  a: int\nt = T(1)", "return E.A, E(1), t, T(n)"),
    ("@functools.lru_cache\ndef f(n): return n\ng = functools.partial(f, 1)", "return f(n) + g()"),
    ("big = list(range(1000)); names = {'a', 'b'}; d = collections.defaultdict(list)", "return big[n], names, d"),
    ("class K:\n  size = 2\n  @property\n  def p(self): return self.size\nk = K()", "return k.p"),
    ("", "import json, os.path; from datetime import date; return json.dumps(n), date.today(), os.path.sep"),
    ("sub = nbflow.notebook('a.ipynb'); z = np.zeros(3)", "return sub, z[n]"),
    ("a = []; b = [a]; a.append(b)", "return a, b"),
    ("", "with open('f', 'w') as file: csv.writer(file).writerow([n])"),
]


@pytest.mark.parametrize(("setup", "body"), PLAIN)
def test_ordinary_body_is_plain(judged, setup, body):
    captures = judged(setup, body)
    assert (captures.unknown, captures.changes) == ("", "")


def test_inputs_are_described_alike_in_every_process():
    def described(seed):
        cases = [(setup, body) for setup, body in PLAIN if "now(" not in setup]
        script = "from nbflow.in_notebook.tracking.captures import Captures\n" + "".join(
            f"{source_of(*case)}print(Captures(body).values)\n" for case in cases
        )
        environment = {"PYTHONHASHSEED": seed}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True).stdout

    assert described("1") == described("2")


@pytest.mark.parametrize(
    ("setup", "body", "name"),
    [
        ("seen = []", "seen.append(n)", "seen"),
        ("seen = {'a': [{'b': set()}]}", "seen['a'][0]['b'].add(n)", "seen"),
        ("seen = [0] * 1000", "seen[500] = n", "seen"),
        ("", "global seen; seen = n", "seen"),
        ("class K:\n  all = []", "K.all.append(n)", "K"),
        ("class K:\n  __slots__ = ('x',)\nk = K()", "k.x = n", "k"),
        ("def keep(n, seen=[]): seen.append(n)", "keep(n)", "seen"),
        ("def f(): f.calls += 1\nf.calls = 0", "f()", "f"),
        ("def f(): pass", "f.last = n", "f"),
        ("seen = collections.Counter()", "seen[n] += 1", "seen"),
        ("seen = collections.deque(); put = seen.append", "put(n)", "put"),
        ("seen = pd.DataFrame({'a': [0, 0]})", "seen.loc[n, 'a'] = 5", "seen"),
        ("seen = pd.DataFrame({'a': [[], []]})", "seen.a[0].append(n)", "seen"),
        ("a = []; b = [a]; a.append(b)", "b.append(a)", "a"),
        ("ids = itertools.count()", "next(ids)", "ids"),
        ("ids = (i for i in range(9))", "next(ids)", "ids"),
        ("rng = random.Random(0)", "rng.random()", "rng"),
        ("rng = np.random.default_rng(0)", "rng.random()", "rng"),
        ("", "random.random()", "random.random"),
        ("text = io.StringIO()", "text.write('a')", "text"),
        ("q = queue.Queue()", "q.put(n)", "q"),
        ("s = requests.Session()", "s.headers['X'] = str(n)", "s"),
    ],
)
def test_state_in_memory_is_named(judged, setup, body, name):
    captures = judged(setup, body)
    assert (captures.unknown, captures.changes) == ("", name)


@pytest.mark.parametrize(
    ("setup", "body", "name"),
    [
        ("db = sqlite3.connect(':memory:')", "db.execute('select 1')", "db"),
        ("class K: pass\nk = K(); k.parts = {'db': sqlite3.connect(':memory:')}", "k", "k"),
        ("rows = map(str, sqlite3.connect(':memory:').execute('select 1'))", "next(rows)", "rows"),
        ("out = open('f', 'a')", "out.write('x')", "out"),
        ("out = zipfile.ZipFile('f', 'w')", "out.writestr('a', '')", "out"),
        ("", "subprocess.run(['true'])", "subprocess.run"),
        ("", "os.system('true')", "os.system"),
        ("from os import system", "system('true')", "system"),
        ("", "import smtplib", "smtplib"),
        ("", "import os; os.system('true')", "os.system"),
        ("", "globals()['x'] = n", "globals"),
        ("", "nbflow.sql('select 1')", "nbflow.sql"),
        ("", "pd.DataFrame().to_sql('t', 'sqlite:///a')", "to_sql"),
        ("class T(threading.Thread): pass", "T()", "T"),
    ],
)
def test_what_cannot_be_judged_is_named(judged, setup, body, name):
    assert judged(setup, body).unknown == name


words = st.sampled_from(["", "x"])
flags = dict.fromkeys(["redo", "unfinished_below", "ambiguous", "stale", "newer_run"], st.booleans())
texts = ["other_inputs", "lost", "unchecked", "overtaken", "incomplete", "changes", "unknown", "effect"]
any_facts = st.builds(Facts, **flags, **dict.fromkeys(texts, words))
answers = st.sampled_from([None, True, False])


@given(any_facts, answers)
def test_policy_never_skips_against_a_fact_and_never_repeats_an_effect_unasked(facts, reuse):
    decision = decide(facts, reuse)
    if decision.action == Action.SKIP:
        assert not any([facts.redo, facts.lost, facts.unchecked, facts.other_inputs, facts.incomplete])
        assert reuse or not (facts.changes or facts.unknown or facts.stale)
    else:
        assert decision.reason
    if decision.action in (Action.REPLAY, Action.FETCH) and reuse is None and not facts.redo:
        assert not (facts.effect or facts.unknown)
    assert decision.action != Action.ASK or reuse is None
    assert decision.action != Action.REPLAY or not (facts.newer_run or facts.lost)


@given(any_facts, answers, st.sampled_from(["lost", "other_inputs", "changes", "unknown", "effect"]))
def test_a_further_doubt_never_lets_an_item_be_skipped(facts, reuse, doubt):
    if decide(facts, reuse).action != Action.SKIP:
        assert decide(replace(facts, **{doubt: "x"}), reuse).action != Action.SKIP
