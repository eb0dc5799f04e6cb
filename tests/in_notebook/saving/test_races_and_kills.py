import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import duckdb
import pandas as pd
import pytest

from nbflow import load, save
from nbflow.in_notebook.saving import disk, files, rows
from nbflow.in_notebook.saving.remote import Remote
from nbflow.model.errors import Outage, WriteConflict

RACER = """
import sys, nbflow
from concurrent.futures import ThreadPoolExecutor
me, to, table = int(sys.argv[1]), sys.argv[2], sys.argv[3] or None
def work(n):
    nbflow.save([{"id": n, "amount": n + 0.5 if n > 20 else n, f"c{n % 5}": 1}], to, {"day": n}, table)
    nbflow.save([{"id": 100 + n}, {"id": 999}], to, {"day": -1}, table, key="id")
nbflow.save
print(flush=True)
sys.stdin.read()
list(ThreadPoolExecutor(8).map(work, range(me, 32, 2)))
"""

VICTIM = """
import os, sys, nbflow
steps = int(sys.argv[1])
def dying(real):
    def call(*arguments):
        global steps
        steps -= 1
        if steps < 0:
            os.kill(os.getpid(), 9)
        return real(*arguments)
    return call
os.replace, os.unlink = dying(os.replace), dying(os.unlink)
nbflow.save([{"id": 10, "new": "a"}, {"id": 11}], ".", {"day": 1})
"""


def race(to, table=""):
    command = [sys.executable, "-c", RACER]
    racers = [subprocess.Popen([*command, me, to, table], stdin=subprocess.PIPE, stdout=subprocess.PIPE) for me in "01"]
    for racer in racers:
        with racer.stdout:
            racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    assert [racer.wait() for racer in racers] == [0, 0]


def test_threads_and_processes_race_to_create_widen_and_upsert_a_data_set(tmp_path):
    race(tmp_path / "set")
    frame = pd.read_parquet(tmp_path / "set")
    assert sorted(frame.id) == [*range(32), *range(100, 132), 999]
    assert frame.amount.sum() == sum(range(32)) + 11 * 0.5
    assert frame[[f"c{n}" for n in range(5)]].sum().sum() == 32


def test_threads_and_processes_race_to_create_widen_and_upsert_a_table(database):
    race(database.url, "orders")
    assert database("select id from orders order by id") == [(n,) for n in [*range(32), *range(100, 132), 999]]
    assert database("select sum(amount), sum(coalesce(c0, c1, c2, c3, c4)) from orders") == [(501.5, 32)]


def test_racing_replacements_of_one_partition_leave_one_of_them_whole(tmp_path, database):
    def work(n):
        save([{"id": n}] * 20, tmp_path / "set", {"day": 1})
        save([{"id": n}] * 20, database.url, {"day": 1}, "orders")

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(32)))
    assert pd.read_parquet(tmp_path / "set").id.value_counts().tolist() == [20]
    assert database("select count(*) from orders group by id") == [(20,)]


def test_a_kill_at_any_step_leaves_old_rows_or_new_and_the_next_save_tidies_up(tmp_path):
    outcomes = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        for day in range(3):
            save([{"id": day}], folder, {"day": day})
        status = subprocess.run([sys.executable, "-c", VICTIM, str(step)], cwd=folder).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        ids = sorted(pd.read_parquet(folder).id)
        assert duckdb.connect().sql(f"select count(*) from '{folder}/**/*.parquet'").fetchall() == [(len(ids),)]
        outcomes.add(tuple(ids))

        save([{"id": 3}], folder, {"day": 3})
        assert len({tuple(pd.read_parquet(path).columns) for path in folder.rglob("*.parquet")}) == 1
        save([{"id": 10, "new": "a"}, {"id": 11}], folder, {"day": 1})
        assert pd.read_parquet(folder).new.count() == 1
        assert not list(folder.rglob("*.tmp"))
    assert outcomes == {(0, 1, 2), (0, 2, 10, 11)}


def test_the_file_and_every_new_folder_are_on_disk_before_save_returns(tmp_path, monkeypatch):
    save([{"id": 1}], tmp_path, {"shop": "a", "day": 1})
    events, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), events.append(os.fstat(descriptor).st_ino)))
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), events.append("rename")))
    save([{"id": 1}], tmp_path, {"shop": "b", "day": 1})
    file = tmp_path / "shop=b" / "day=1" / "part-0.parquet"
    day, shop, root = (folder.stat().st_ino for folder in file.parents[:3])
    assert events == [root, shop, file.stat().st_ino, "rename", day]


def test_a_small_save_lets_others_write_once_the_disk_has_proved_slow(tmp_path, monkeypatch):
    locked = []

    def slow_sync(descriptor):
        locked.append(disk.turn._lock.locked())
        time.sleep(0.005)

    monkeypatch.setattr(os, "fsync", slow_sync)
    monkeypatch.setattr(disk._Turn, "_file_syncs", deque())
    save([{"id": 1}], tmp_path, {"day": 1})
    assert locked[0]
    locked.clear()
    save([{"id": 1}], tmp_path, {"day": 2})
    assert set(locked) == {False}


def test_a_disk_that_takes_and_gives_few_bytes_at_a_time_loses_none(tmp_path, monkeypatch):
    write, read = os.write, os.read
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda descriptor, content: write(descriptor, content[:50]))
        patch.setattr(os, "read", lambda descriptor, size: read(descriptor, min(size, 50)))
        save([{"id": 1}], tmp_path, {"day": 1})
        save([{"id": 2}], tmp_path, {"day": 2})
        assert disk.Disk().read(tmp_path / ".nbflow") == (tmp_path / ".nbflow").read_bytes()
    assert pd.read_parquet(tmp_path).id.tolist() == [1, 2]


def test_a_full_disk_leaves_the_old_rows(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    save([{"id": 1}], tmp_path, {"day": 1})
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Outage, match=r"day=1.*No space left"):
        save([{"id": 2}], tmp_path, {"day": 1})
    assert pd.read_parquet(tmp_path).id.tolist() == [1]
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")  # noqa: PTH110
def test_a_full_temporary_folder_is_one_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MOST_IN_MEMORY", 0)
    with open("/dev/full", "r+b") as full:  # noqa: PTH123
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: full)
        with pytest.raises(Outage, match=r"No space left.*TMPDIR"):
            save(({"id": n} for n in range(20_000)), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("step", ["replace", "_upload"])
def test_machines_that_share_no_lock_keep_each_others_upserts(tmp_path, monkeypatch, step):
    """Another machine saves after this one has read the file, or just as it uploads."""
    to, real, waiting = f"memory://{tmp_path}/orders.parquet", getattr(Remote, step), [2]
    monkeypatch.setattr(disk.Disk, "lock", lambda *_, **__: nullcontext())
    monkeypatch.setattr(files, "_MOST_TRIES", 2)
    save([{"id": 0}], to, key="id")
    saved = [0, 1]

    def interleaved(*arguments):
        with suppress(WriteConflict):
            if waiting:
                save([{"id": waiting.pop()}], to, key="id")
                saved.append(2)
        return real(*arguments)

    monkeypatch.setattr(Remote, step, interleaved)
    save([{"id": 1}], to, key="id")
    assert sorted(load(to).id) == saved == {"replace": [0, 1, 2], "_upload": [0, 1]}[step]
