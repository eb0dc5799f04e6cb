import gc
import subprocess
import sys

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from nbflow import NbflowError, save
from nbflow.client import ledger
from nbflow.saving import rows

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


def test_new_nested_keys_in_every_partition_cost_linear_rewriting_and_all_are_read(tmp_path, monkeypatch):
    rewritten = []
    monkeypatch.setattr(ledger, "saved", lambda written, url="": rewritten.extend(written.restamps))
    days = [(day * 37 + 50) % 80 for day in range(80)]
    for day in days:
        save([{"id": day, "counts": {f"k{day}": day}}], tmp_path, {"day": day})
    assert len(rewritten) < 4 * len(days)

    def filled(found):
        return sorted((key, value) for counts in found for key, value in counts.items() if value is not None)

    expected = sorted((f"k{day}", day) for day in days)
    assert filled(pd.read_parquet(tmp_path).counts) == expected
    found = duckdb.connect().sql(f"select counts from '{tmp_path}/*/*.parquet'").fetchall()
    assert filled(counts for (counts,) in found) == expected
    save([{"new": 1}], tmp_path, {"day": 80})
    assert len({pq.read_schema(path) for path in tmp_path.rglob("*.parquet")}) == 1
