"""Breaks a run of generated jobs, resumes it, and compares it with an unbroken run.

Starting the command costs more than a job does, so most runs are a flow of several jobs, each stopped at a point of
its own. The seed fixes the jobs, the faults and the points.
"""

import json
import math
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event

import psutil
import pyarrow.parquet

from benchmarks.checks import Failed, of_kind
from benchmarks.resuming.generator import draw_job
from benchmarks.resuming.source import Source

FAULTS = ("error", "error", "error, with --retries", "kill the kernel", "kill the driver", "Ctrl-C", "cancel")
_WHOLE_RUN = ("kill the driver", "Ctrl-C", "cancel")
_PATIENCE = 200
_STRAGGLERS = 3  # seconds to wait for a further job to reach its point: one that asks or is skipped never does


@dataclass
class Outcome:
    seed: int
    jobs: list
    stops: Counter = field(default_factory=Counter)  # by fault, of the jobs that reached their point
    questions: int = 0
    differences: dict = field(default_factory=dict)  # by the job's name, or "run"

    def differ(self, name, text):
        self.differences.setdefault(name, []).append(text)

    def describe(self):
        jobs = {job.name: job for job in self.jobs}
        return "\n".join(
            f"Seed {self.seed}, {jobs.get(name, name)}:" + "".join(f"\n    {text[:700]}" for text in texts)
            for name, texts in self.differences.items()
        )


def draw_jobs(seed):
    dice = random.Random(f"jobs {seed}")
    return [draw_job(dice, f"j{number:02}") for number in range(dice.choice([1, 1, 6, 12, 14]))]


def seeds_for(count, first=0):
    """The seeds from `first` on that together give at least `count` jobs."""
    seed = first
    while count > 0:
        yield seed
        count -= len(draw_jobs(seed))
        seed += 1


def run_trials(folder, program, env, seeds, workers):
    """Yields each seed's outcome."""
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(lambda seed: run_trial(folder / str(seed), program, env, seed), seeds)


def run_trial(folder, program, env, seed):
    """Returns the outcome. The files stay only if there is a difference."""
    outcome = Outcome(seed, draw_jobs(seed))
    with Source() as source, Source() as other:
        unbroken = Project(folder / "unbroken", program, env, source, outcome.jobs)
        broken = Project(folder / "broken", program, env, other, outcome.jobs)
        try:
            wanted = unbroken.finish(unbroken.start("run", unbroken.file))
            if not _is_complete(wanted):
                raise Failed(f"The unbroken run failed: {wanted['error']}")
            found = Trial(broken, outcome).break_and_resume()
            _compare(outcome, (broken, found), (unbroken, wanted))
        except Failed as failure:
            outcome.differ("run", str(failure))
    if not outcome.differences:
        shutil.rmtree(folder)
    return outcome


class Project:
    """A folder of jobs, their server, and the `nbflow` command in it."""

    def __init__(self, folder, program, env, source, jobs):
        self.folder, self.source, self.jobs = folder, source, jobs
        self._program, self._env = program, env
        paths = [job.write(folder, source.url).relative_to(folder) for job in jobs]
        self.list_accounts("eu us")
        (folder / "nbflow.toml").touch()
        self.file = paths[0]
        if len(jobs) > 1:
            self.file = "jobs.py"
            calls = "".join(f"    notebook('{path}')()\n" for path in paths)
            (folder / self.file).write_text(f"from nbflow import flow, notebook\n\n@flow\ndef jobs():\n{calls}")

    def list_accounts(self, accounts):
        for job in self.jobs:
            (self.folder / job.name / "accounts").write_text(accounts)

    def start(self, *arguments):
        if arguments[0] != "cancel":
            arguments = (*arguments, "--json")
        with (self.folder / "log").open("a") as log, (self.folder / f"{arguments[0]}.out").open("w") as out:
            print("$ nbflow", *arguments, file=log, flush=True)
            return psutil.Popen([self._program, *arguments], cwd=self.folder, env=self._env, stdout=out, stderr=log)

    def finish(self, process):
        """Waits for a command. Returns the run's tree."""
        try:
            process.wait(_PATIENCE)
        except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
            process.kill()
            raise Failed(f"{process.args} did not end") from None
        if printed := (self.folder / f"{process.args[1]}.out").read_text():
            with suppress(ValueError):  # it was killed while it printed
                return json.loads(printed)
        if process.args[1] == "show" or process.returncode in (1, 2):
            raise Failed(f"{process.args} printed no tree: {(self.folder / 'log').read_text()[-600:]}")
        return self.finish(self.start("show"))

    def effects(self):
        """How often each label was mailed or appended."""
        appended = (label for path in self.folder.glob("*/*.mail") for label in path.read_text().split())
        return self.source.mailed + Counter(appended)

    def data(self, job):
        out = self.folder / job.name / "out"
        files = (path for path in out.rglob("[!.]*") if path.is_file() and not path.name.endswith(("-wal", "-shm")))
        return {str(path.relative_to(out)): _read(path) for path in files}


class Trial:
    """The broken run, through all of its resumes."""

    def __init__(self, project, outcome):
        self._project, self._outcome = project, outcome
        self._dice = random.Random(f"faults {outcome.seed}")
        self._loops = {loop.name: (job, loop) for job in outcome.jobs for loop in job.loops}
        self._finished = set()  # the labels of items that the store has shown as succeeded
        self._recorded = set()  # those of them that can't have been under way at a later fault
        self._history = {job.name: [] for job in outcome.jobs}

    def break_and_resume(self):
        """Returns the final tree."""
        faults = self._dice.choices(FAULTS, k=self._dice.choice([1, 1, 2]))
        retries = ["--retries", "1"] if faults[0].endswith("--retries") else []
        tree = self._attempt(["run", self._project.file, *retries], faults.pop(0))
        self._project.list_accounts(self._dice.choice(["eu us", "us eu"]))
        while not _is_complete(tree):
            self._answer(tree)
            fault = faults.pop() if faults else None
            doubted = _doubted_reports(tree)
            self._outcome.questions += len(doubted)
            tree = self._attempt(["resume", tree["id"], *(f"--redo={name}" for name in doubted)], fault)
            if not fault and not self._asking(tree) and not _doubted_reports(tree) - doubted:
                break
        for name in self._outcome.differences.keys() & self._history.keys():
            self._outcome.differ(name, f"after {self._history[name]}")
        return tree

    def _attempt(self, arguments, fault):
        project = self._project
        fetched, effects = project.source.fetched.copy(), project.effects()
        self._reached, self._release = {}, Event()
        points = {job.name: job.draw_point(self._dice) for job in project.jobs if fault}
        for name, point in points.items():
            (project.folder / name / "stop" / point).touch()
            project.source.traps[point] = partial(self._stop_job, fault, name, point)
        self._driver = project.start(*arguments)
        try:
            if fault in _WHOLE_RUN:
                self._stop_run(fault)
            tree = project.finish(self._driver)
        finally:
            self._release.set()
        project.source.traps.clear()
        for name, point in points.items():
            (project.folder / name / "stop" / point).unlink(missing_ok=True)
            self._history[name].append((fault, self._reached.get(name)))
        self._outcome.stops[fault] += len(self._reached)
        self._check_repeats(project.source.fetched - fetched, project.effects() - effects, "--retries" in arguments)
        self._note_finished(tree, fault)
        return tree

    def _stop_job(self, fault, name, point, port):
        """Runs in the server, while the job waits for its reply. That reply is an error."""
        (self._project.folder / name / "stop" / point).unlink()
        self._reached[name] = point
        if fault in _WHOLE_RUN:
            self._release.wait()
        elif fault == "kill the kernel":
            for process in self._driver.children(recursive=True):
                with suppress(psutil.Error):
                    if any(connection.laddr.port == port for connection in process.net_connections("tcp4")):
                        process.kill()
                        return

    def _stop_run(self, fault):
        count, deadline = 0, time.monotonic() + _PATIENCE
        while count < len(self._project.jobs) and time.monotonic() < deadline:
            if self._driver.poll() is not None:
                return
            if len(self._reached) > count:
                count, deadline = len(self._reached), time.monotonic() + _STRAGGLERS
            time.sleep(0.02)
        time.sleep(self._dice.choice([0, 0.2]))
        with suppress(psutil.NoSuchProcess):
            family = self._driver.children(recursive=True)
            if fault == "kill the driver":
                self._driver.kill()
                _await_end(family)
            elif fault == "Ctrl-C":
                self._driver.send_signal(signal.SIGINT)
                self._release.set()
            else:
                self._project.start("cancel").wait()

    def _check_repeats(self, fetched, effects, retried):
        """`retried` says that the command may have made two attempts, between which only one item was unfinished."""
        for job, loop in self._loops.values():
            told_to_repeat = loop.answered and not loop.answer
            for label in loop.labels:
                stopped = self._reached.get(job.name, "").startswith(label)
                most = 1 if retried and not stopped else math.inf
                most_fetches = 0 if label in self._recorded and not stopped else most
                most_effects = 0 if label in self._finished else most
                if fetched[label] > most_fetches and not loop.may_fetch_again:
                    self._outcome.differ(job.name, f"{label} had finished, and was fetched again")
                if effects[label] > most_effects and not told_to_repeat:
                    self._outcome.differ(job.name, f"{label} had finished, and its effect was repeated unasked")

    def _note_finished(self, tree, fault):
        items = [item for item in of_kind(tree, "item") if not of_kind(item, "loop") and item["printed"]]
        succeeded = {item["printed"].split()[0] for item in items if item["status"] == "succeeded"}
        for name, (job, loop) in self._loops.items():
            point = self._reached.get(job.name)
            if (point and point.startswith(f"{name}_")) or (not point and fault in _WHOLE_RUN):
                self._recorded -= set(loop.labels)
        self._recorded |= succeeded
        self._finished |= succeeded

    def _asking(self, tree):
        """The unanswered loops in whose cell a notebook has stopped to ask, with the question."""
        asking = {}
        for task in of_kind(tree, "notebook"):
            error = task["error"] or ""
            if "reuse=True" in error and "reuse=False" in error and task["cell"]:
                (path,) = self._project.folder.glob(f"j*/{task['name']}")
                cell = json.loads(path.read_text())["cells"][task["cell"] - 1]
                names = re.findall(r"results_(j\d\d[ab])", "".join(cell["source"]))
                asking |= {name: error for name in names if not self._loops[name][1].answered}
        return asking

    def _answer(self, tree):
        for name, error in self._asking(tree).items():
            job, loop = self._loops[name]
            if not loop.may_ask:
                self._outcome.differ(job.name, f"it asked without need: {error}")
            loop.answered = True
            job.write(self._project.folder, self._project.source.url)
            self._history[job.name].append(f"{name}: reuse={loop.answer}")
            self._outcome.questions += 1


def _doubted_reports(tree):
    """The finished reports that a resume has asked about: they open SQLite, and set-up code clears files."""
    errors = " ".join(task["error"] or "" for task in of_kind(tree, "notebook"))
    return set(re.findall(r"--redo (j\d\d_report)", errors))


def _compare(outcome, broken, unbroken):
    for job in outcome.jobs:
        found, wanted = (_results(job, *side) for side in (broken, unbroken))
        for what in sorted(found.keys() | wanted.keys()):
            if found.get(what) != wanted.get(what):
                outcome.differ(job.name, f"{what}: found {found.get(what)!s:.300}, expected {wanted.get(what)!s:.300}")
    if not outcome.differences and broken[1]["rows"] != unbroken[1]["rows"]:
        outcome.differ("run", f"it reports {broken[1]['rows']} rows, and the unbroken run {unbroken[1]['rows']}")


def _results(job, project, tree):
    """All that must be the same in both runs, by name."""
    results = project.data(job)
    results["effects"] = sorted(label for label in project.effects() if label.startswith(job.name))
    for task in of_kind(tree, "notebook"):
        if task["name"].startswith(job.name):
            results[task["name"]] = "succeeded" if _is_complete(task) else (task["status"], task["error"])
            results |= {f"output {name} of {task['name']}": value for name, value in task["outputs"].items()}
    return results


def _read(path):
    if path.suffix == ".parquet":
        return sorted(pyarrow.parquet.ParquetFile(path).read().to_pylist(), key=str)
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            names = "select name from sqlite_master where name in ('orders', 'totals', 'labels')"
            tables = [name for (name,) in database.execute(names)]
            return {table: sorted(database.execute(f"select * from {table}")) for table in tables}
    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return [(name, archive.read(name)) for name in archive.namelist()]
    return path.read_bytes()


def _walk(task):
    yield task
    for child in task["children"]:
        yield from _walk(child)


def _is_complete(tree):
    return all(task["status"] == "succeeded" for task in _walk(tree))


def _await_end(processes):
    deadline = time.monotonic() + _PATIENCE
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    raise Failed(f"{process} outlived its driver")
                time.sleep(0.02)
