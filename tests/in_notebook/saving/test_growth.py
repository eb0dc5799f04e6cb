import gc
import json
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest

from nbflow import NbflowError, load, save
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


def read_maps(folder):
    return [row["value"] for row in ds.dataset(folder).to_table().to_pylist(maps_as_pydicts="strict")]


def test_endless_new_keys_stop_rewriting_the_older_files(tmp_path, monkeypatch):
    rewritten = []
    monkeypatch.setattr(ledger, "saved", lambda written, url="": rewritten.extend(written.restamps))
    for day in range(10, 90):
        save([{"value": {f"k{day}": day}}], tmp_path, {"day": day})
    assert len(rewritten) == sum(range(files.MOST_KEY_WIDENINGS + 1))
    expected = [{f"k{day}": day} for day in range(10, 90)]
    assert read_maps(tmp_path) == expected
    assert list(map(dict, pd.read_parquet(tmp_path).value)) == expected
    assert pl.read_parquet(f"{tmp_path}/*/*.parquet")["value"].to_list() == expected
    query = f"select value['k85'] from '{tmp_path}/day=8*/*.parquet' where day = 85"
    assert duckdb.connect().sql(query).fetchall() == [(85,)]
    with pytest.raises(NbflowError, match="'value' would hold both int64 and string"):
        save([{"value": {"new": "N/A"}}], tmp_path, {"day": 90})


NEW_KEYS = {
    "decimals": lambda day: {f"k{day}": Decimal(day) / 8},
    "dates": lambda day: {f"k{day}": date(2024, 1, day)},
    "integers, and later floats": lambda day: {f"k{day}": day if day < 6 else day / 4},
    "records": lambda day: {f"k{day}": {"n": day, "tags": ["a"]}},
    "inside a struct": lambda day: {"name": "x", "by_id": {f"k{day}": day}},
    "inside a list": lambda day: [{f"k{day}": day}, {"k": 0}],
    "at two depths": lambda day: {f"k{day}": {f"inner{day}": day}},
}


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("make", NEW_KEYS.values(), ids=NEW_KEYS)
def test_a_dict_that_becomes_a_map_keeps_its_values(tmp_path, monkeypatch, make, key):
    monkeypatch.setattr(files, "MOST_KEY_WIDENINGS", 2)
    for day in [*range(1, 8), 1]:
        save([{"id": 1, "value": make(day)}], tmp_path, {"day": day}, key=key)
    assert read_maps(tmp_path) == load(tmp_path).value.tolist() == list(map(make, range(1, 8)))


def test_a_map_of_mixed_values_holds_json_and_can_be_declared_as_json(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_KEY_WIDENINGS", 2)
    values = [{"name": "1", f"k{day}": value} for day, value in enumerate([1, "", 2**60, 0.5, [True], {"a": "b"}])]
    for day, value in enumerate(values):
        save([{"value": value}], tmp_path, {"day": day})
    assert [{key: json.loads(text) for key, text in found.items()} for found in read_maps(tmp_path)] == values
    assert load(tmp_path).value.tolist() == values
    save([{"value": values[0]}], tmp_path, {"day": 0}, schema={"value": "json"})
    assert list(map(json.loads, read_maps(tmp_path))) == values


def test_a_change_to_a_map_that_a_kill_cut_off_is_finished_by_the_next_save(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_KEY_WIDENINGS", 2)
    first = tmp_path / "day=0/part-0.parquet"
    for day in range(4):
        save([{"value": {f"k{day}": day}}], tmp_path, {"day": day})
        if day == 1:
            as_struct = first.read_bytes()
        if day == 2:
            first.write_bytes(as_struct)
            (tmp_path / ".nbflow").unlink()
    assert read_maps(tmp_path) == [{f"k{day}": day} for day in range(4)]
