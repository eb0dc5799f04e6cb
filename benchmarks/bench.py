"""What a case works with: scratch folders, each side's commands, and a fair way to time them."""

import itertools
import os
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import environments
from benchmarks.checks import Failed

PROGRAMS = Path(__file__).parent / "programs"
PATIENCE = 900
_INHERITED = ("PATH", "JAVA_HOME", "LANG", "LC_ALL", "TZ", "USER", "LOGNAME", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Done:
    seconds: float
    stdout: str


class Side:
    """Runs the commands of one environment."""

    def __init__(self, bench, package, variables):
        environment = environments.environment(package)
        self.label, self.bin = environment.label, environment.bin
        self.env = bench.env | {"PATH": f"{self.bin}{os.pathsep}{bench.env['PATH']}"} | variables
        self._bench = bench

    def run(self, folder, *command, status=0) -> Done:
        self._bench.await_quiet()
        began = time.perf_counter()
        with self.start(folder, *command) as process:
            process.finish(status)
            return Done(time.perf_counter() - began, process.printed())

    @contextmanager
    def start(self, folder, *command):
        """In the background, until the block ends."""
        process = Process([str(word) for word in command], folder, self.env, self._bench.folder())
        try:
            yield process
        finally:
            process.stop()


class Process(subprocess.Popen):
    def __init__(self, command, folder, env, logs):
        # Files and not pipes: a command has ended when it exits, whatever its children still hold open.
        self._logs = logs
        with (logs / "stdout").open("w") as stdout, (logs / "stderr").open("w") as stderr:
            super().__init__(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)

    def printed(self, stream="stdout"):
        return (self._logs / stream).read_text()

    def family(self):
        with suppress(psutil.NoSuchProcess):
            return [leader := psutil.Process(self.pid), *leader.children(recursive=True)]
        return []

    def finish(self, status=0):
        # wait(timeout) polls, which would add up to 50 ms to a figure.
        watchdog = threading.Timer(PATIENCE, self.stop)
        watchdog.daemon = True
        watchdog.start()
        self.wait()
        watchdog.cancel()
        if self.returncode != status:
            raise self._failure(f"exited with status {self.returncode}")

    def wait_for(self, condition):
        """The condition's first true value, which must come while this process runs."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if self.poll() is not None or time.monotonic() > deadline:
                raise self._failure("never got as far as expected")
            time.sleep(0.02)
        return value

    def stop(self):
        if self.poll() is None:
            family = self.family()
            self.terminate()
            for survivor in psutil.wait_procs(family, timeout=15)[1]:
                with suppress(psutil.NoSuchProcess):
                    survivor.kill()

    def _failure(self, what):
        return Failed(f"{' '.join(self.args)} {what}:\n{self.printed()[-1500:]}{self.printed('stderr')[-3000:]}")


class Bench:
    def __init__(self, scratch: Path, quick: bool, scale: float = 1):
        self.quick, self.scale = quick, scale
        self._scratch, self._numbers = scratch, itertools.count()
        # Only what is listed is inherited, so no side sees the user's settings or PYTHONDONTWRITEBYTECODE.
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | environments.OFFLINE
        self.cache = environments.FOLDER / "cache"
        self.env |= {"HOME": str(self.folder()), "XDG_CACHE_HOME": str(self.cache)}
        self.env["NBFLOW_SPARK_DIR"] = str(self.folder())
        self.nbflow = self.side("nbflow")

    def side(self, package, **variables) -> Side:
        return Side(self, package, variables)

    def folder(self) -> Path:
        folder = self._scratch / str(next(self._numbers))
        folder.mkdir()
        return folder

    def size(self, full, quick):
        return quick if self.quick else full

    def race(self, *trials, slow=(), repeats=3):
        """The median of each trial's figure (or tuple of figures), taking turns after a round to warm up.

        The `slow` trials follow the others in the result, and are run once, in the middle round.
        """
        repeats = self.size(repeats, 1)
        figures = {trial: [] for trial in (*trials, *slow)}
        for trial in self.size(trials, ()):
            trial()
        for turn in range(repeats):
            for trial in figures if turn == repeats // 2 else trials:
                figures[trial].append(trial())
        return [_median(found) for found in figures.values()]

    def await_quiet(self):
        """Give what the last command left behind, such as a JVM that is shutting down, two seconds to end."""
        for _ in range(self.size(40, 0)):
            if psutil.cpu_percent(0.05) < 25:
                return

    def close(self):
        self.nbflow.run(self._scratch, "nbflow", "spark", "stop")


def megabytes(processes):
    """Their proportional set size: a page that several processes share counts once in all."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _median(figures):
    if isinstance(figures[0], tuple):
        return tuple(map(statistics.median, zip(*figures, strict=True)))
    return statistics.median(figures)
