import gc
import json
import shutil
import subprocess
import sys

import duckdb
import pandas as pd
import polars as pl
import pytest

from nbflow import NbflowError, save
from nbflow.in_notebook import ledger
from nbflow.in_notebook.saving import files, rows

STREAM = """
import sys, nbflow
count = int(sys.argv[1])
def rows():
    for n in range(count):
        yield {"id": n, "day": n % 3, "text": f"{n:0500}"}
    yield {"id": 0.5, "day": 0, "late": True}
nbflow.save(rows(), sys.argv[2], ["day"], format=sys.argv[3])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_memory_does_not_grow_with_a_generator_whose_last_row_widens_it(tmp_path, format):
    peaks = []
    for count in (100_000, 600_000):
        command = [sys.executable, "-c", STREAM, str(count), tmp_path / str(count), format]
        peaks.append(int(subprocess.check_output(command)))
    assert peaks[1] < 1.5 * peaks[0]
    found = duckdb.connect().sql(f"select count(*), count(late) from '{tmp_path}/600000/*/*.{format}'")
    assert found.fetchall() == [(600_001, 1)]


@pytest.mark.parametrize("format", ["parquet", "csv", "jsonl"])
def test_rows_of_megabytes_are_saved_and_read_back_by_an_upsert(tmp_path, format):
    code = f"""
import nbflow
for start in (0, 2):
    nbflow.save([{{"id": n, "text": "x" * 3_000_000}} for n in (start, 1)], ".", key="id", format={format!r})
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    read = {"parquet": pd.read_parquet, "csv": pd.read_csv, "jsonl": lambda path: pd.read_json(path, lines=True)}[
        format
    ]
    assert read(tmp_path / f"part-0.{format}").text.tolist() == ["x" * 3_000_000] * 3


def test_a_bad_row_after_many_were_spilled_leaves_the_old_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MOST_IN_MEMORY", 1000)
    usual = gc.get_threshold()
    save([{"n": 1}], tmp_path)
    with pytest.raises(NbflowError, match=r"row 20,001 has 'N/A'"):
        save(({"n": n if n < 20_000 else "N/A"} for n in range(20_001)), tmp_path)
    assert pd.read_parquet(tmp_path).n.tolist() == [1]
    assert gc.get_threshold() == usual


def filled(found):
    return sorted((key, value) for counts in found for key, value in counts.items() if value is not None)


def test_every_reader_gets_every_nested_key_from_any_partitions(tmp_path):
    for day in range(10, 30):
        save([{"counts": {f"k{day}": day}}], tmp_path, {"day": day})
    shutil.rmtree(tmp_path / "day=10")
    expected = [(f"k{day}", day) for day in range(11, 30)]
    assert filled(pd.read_parquet(tmp_path).counts) == expected
    assert filled(pl.read_parquet(f"{tmp_path}/*/*.parquet")["counts"]) == expected
    found = duckdb.connect().sql(f"select counts from '{tmp_path}/day=2*/*.parquet'").fetchall()
    assert filled(counts for (counts,) in found) == expected[9:]


def test_endless_new_keys_are_refused_until_the_column_is_json(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_KEY_WIDENINGS", 3)
    for day in range(4):
        save([{"counts": {f"k{day}": day}, "other": {"a": 1}}], tmp_path, {"day": day})
    for _ in range(2):
        with pytest.raises(NbflowError, match='"counts": "json"'):
            save([{"counts": {"k4": 4}}], tmp_path, {"day": 4})
    assert len(pd.read_parquet(tmp_path)) == 4
    save([{"counts": {"k0": 0}, "other": {"b": 1}}], tmp_path, {"day": 0})

    rewritten = []
    monkeypatch.setattr(ledger, "saved", lambda written, url="": rewritten.extend(written.restamps))
    for day in range(4, 80):
        save([{"counts": {f"k{day}": day}}], tmp_path, {"day": day}, schema={"counts": "json"})
    assert len(rewritten) == 4
    assert filled(map(json.loads, pd.read_parquet(tmp_path).counts)) == sorted((f"k{day}", day) for day in range(80))
