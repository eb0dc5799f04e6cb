"""Draws a job at random: a notebook with its loops, subtasks and follower, and what its author knows about it."""

import itertools
import re
import textwrap
from dataclasses import dataclass

from benchmarks import notebooks
from benchmarks.api import days
from benchmarks.resuming import parts

# A flag file decides where a job stops, so the source and all that it captures are the same in each attempt.
HEAD = """
import json
from pathlib import Path

import nbflow
import requests

URL = {url!r}
api = nbflow.Api(URL)
Path("out").mkdir(exist_ok=True)

def check(point):
    if Path("stop", point).exists():
        requests.get(URL + "/stop", params={{"point": point}}).raise_for_status()
"""
_FOLLOWER = """
import contextlib, sqlite3

found = sorted(str(path.parent) for path in Path("out").glob("*/**/*.parquet"))
found += sorted(path.read_text() for path in Path("out").glob("*/*.json"))
for path in sorted(Path("out").glob("*.db")):
    with contextlib.closing(sqlite3.connect(path)) as database:
        for (table,) in database.execute("select name from sqlite_master where name = 'orders'").fetchall():
            found += database.execute(f"select count(*), sum(total) from {table}").fetchall()
Path("out/report.txt").write_text(repr(found))
nbflow.output(found=found)
"""


@dataclass
class Loop:
    name: str
    shape: str
    states: list
    fetch: str
    sink: str
    effect: str
    result: str
    days: int
    notebook: str  # "main", or how the main notebook calls the subtask that has the loop: "invoke" or "then"
    cleared_in: str | None  # the notebook whose set-up cell clears the sink: "main" or "own"
    on_error: str
    workers: int = 1
    may_be_stale: bool = False  # it is in a subtask or invokes some, and a resume may change what comes before it
    answered: bool = False

    @property
    def labels(self):
        accounts = parts.SHAPES[self.shape].accounts
        return [f"{self.name}_{account}_{day}" for account in accounts for day in days(self.days)]

    @property
    def order_matters(self):
        return parts.SINKS[self.sink].ordered or any(state not in parts.HARMLESS for state in self.states)

    @property
    def answer(self):
        """The `reuse=` that its author gives: True if skipping the finished items loses nothing."""
        skippable = parts.SHAPES[self.shape].skippable and all(parts.STATES[name].skippable for name in self.states)
        return skippable and not (self.cleared_in or self.may_be_stale or parts.SINKS[self.sink].ordered)

    @property
    def may_ask(self):
        """Whether a resume has a reason to ask: state that it can't judge, or an effect that it would repeat."""
        may_repeat = not self.answer or "upsert" in self.sink  # a receipt doesn't say which keys it wrote
        return any(parts.STATES[name].may_ask for name in self.states) or (self.effect != "none" and may_repeat)

    @property
    def may_fetch_again(self):
        """Whether a finished item's rows may be gone, or it must run again and made requests that aren't recorded."""
        unrecorded = self.fetch == "requests" or self.effect.endswith("post")
        gone = self.cleared_in or not parts.SINKS[self.sink].keeps_all or "TemporaryDirectory" in self.states
        return bool(gone) or self.may_be_stale or (unrecorded and not self.answer)

    def cells(self):
        states = [parts.STATES[name] for name in self.states]
        statements = [
            'label = f"ID_{account}_{day}"\nprint(label)\ncheck(label + ".start")',
            parts.FETCHES[self.fetch],
            "total = sum(row['value'] for row in rows)",
            *(state.use for state in states),
            "rows = [row | {'total': total} for row in rows]",
            parts.SINKS[self.sink].write,
            parts.EFFECTS[self.effect],
            f'check(label + ".end")\nreturn {parts.RESULTS[self.result]}',
        ]
        accounts = "['eu', 'us']" if self.order_matters else "Path('accounts').read_text().split()"
        cells = [
            self.clearing("own"),
            f"days_ID = {days(self.days)}\naccounts_ID = {accounts}",
            *(state.setup for state in states),
            "def work_on_ID(account, day):\n" + textwrap.indent("\n".join(filter(None, statements)), "    "),
            "check('ID.above')",
            parts.SHAPES[self.shape].source,
            "check('ID.below')",
            *(state.close for state in states),
            f"nbflow.output(results_ID=results_ID, state_ID=[{', '.join(state.final for state in states)}])",
        ]
        return [self._fill(cell) for cell in cells if cell]

    def clearing(self, notebook):
        return self._fill(parts.SINKS[self.sink].clear) if self.cleared_in == notebook else ""

    def points(self):
        """Where it can be stopped, inside its items and around them."""
        steps = ["start", "end"] if self.fetch == "requests" else ["start", "page", "end"]
        inside = [f"{label}.{step}" for label in self.labels for step in steps]
        return inside, [f"{self.name}.above", f"{self.name}.below"]

    def _fill(self, source):
        source = source.replace("OPTIONS", f"workers={self.workers}, on_error={self.on_error!r}, ANSWER")
        source = source.replace(", ANSWER", f", reuse={self.answer}" if self.answered else "")
        return re.sub(r"(?<![A-Z])ID(?![A-Z])", self.name, source)


@dataclass
class Job:
    name: str
    loops: list
    follower: str | None  # "invoke" or "then"

    def write(self, folder, url):
        """Writes its notebooks into a folder of their own. Returns the path of the main one."""
        folder = folder / self.name
        (folder / "stop").mkdir(parents=True, exist_ok=True)
        head = HEAD.format(url=url)
        main = [head, *filter(None, (loop.clearing("main") for loop in self.loops))]
        for loop in self.loops:
            (folder / f"helper_{loop.name}.py").write_text(parts.HELPER)
            if loop.fetch == "subtask":
                fetch = (parts.FETCHES["Api"], "nbflow.output(rows=rows)")
                notebooks.write(folder / "fetch.ipynb", head, *fetch, params="label = ''")
            if loop.notebook == "main":
                main += loop.cells()
            else:
                notebooks.write(folder / f"{loop.name}.ipynb", head, *loop.cells())
                main.append(_call(loop.notebook, loop.name))
        if self.follower:
            notebooks.write(folder / f"{self.name}_report.ipynb", head, f"check('{self.name}.report')", _FOLLOWER)
            main.append(_call(self.follower, f"{self.name}_report"))
        return notebooks.write(folder / f"{self.name}.ipynb", *main)

    def draw_point(self, dice):
        inside, around = dice.choice(self.loops).points()
        if self.follower:
            around += [f"{self.name}.report"] * 2
        return dice.choice(inside if dice.random() < 0.7 else around)


def draw_job(dice, name):
    loops = [_draw_loop(dice, name + letter) for letter in "ab"[: dice.choice([1, 1, 2])]]
    loops.sort(key=lambda loop: loop.notebook == "then")
    for earlier, loop in itertools.pairwise(loops):
        result_may_change = earlier.on_error == "ignore" or earlier.effect == "append"
        # The last account stays in the environment, which subtasks inherit, and a resume may reorder the accounts.
        leaves_variable = earlier.notebook == "main" and earlier.shape == "for, through the environment"
        starts_subtask = loop.fetch == "subtask" or loop.notebook != "main"
        loop.may_be_stale = (loop.fetch == "subtask" and result_may_change) or (leaves_variable and starts_subtask)
    follower = dice.choice([None, "then", "then" if loops[-1].notebook == "then" else "invoke"])
    return Job(name, loops, follower)


def _draw_loop(dice, name):
    groups = dice.choices([parts.HARMLESS, parts.IN_MEMORY, parts.OPAQUE], [4, 4, 2], k=dice.choice([0, 1, 1, 2]))
    sink = dice.choice([*parts.SINKS, "Parquet", "Parquet"])
    loop = Loop(
        name,
        shape=dice.choice([*parts.SHAPES, "flat", "flat", "nested"]),
        states=list(dict.fromkeys(dice.choice(list(group)) for group in groups)),
        fetch=dice.choices(list(parts.FETCHES), [20, 3, 1])[0],
        sink=sink,
        effect=dice.choices(list(parts.EFFECTS), [10, 1, 1, 1])[0],
        result=dice.choice(list(parts.RESULTS)),
        days=dice.randint(2, 5),
        notebook=dice.choices(["main", "invoke", "then"], [4, 1, 1])[0],
        cleared_in=None if sink == "none" else dice.choices([None, "own", "main"], [6, 1, 1])[0],
        on_error=dice.choices(["continue", "stop", "ignore"], [4, 1, 1])[0],
    )
    if not loop.order_matters:
        loop.workers = dice.choice([1, 3])
    return loop


def _call(how, name):
    if how == "then":
        return f"nbflow.then('{name}.ipynb')"
    return f"nbflow.output(from_{name}=nbflow.invoke('{name}.ipynb'))"
