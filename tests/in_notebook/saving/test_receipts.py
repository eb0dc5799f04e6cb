import subprocess
import sys
import uuid
from datetime import date

import pytest

from nbflow import NbflowError, save
from nbflow.in_notebook import ledger
from nbflow.in_notebook.saving import stamps


@pytest.fixture
def reported(monkeypatch):
    found = []
    monkeypatch.setattr(ledger, "saved", lambda written, url="": found.append(written))
    return found


@pytest.fixture(params=["disk", "memory"])
def place(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"memory://{uuid.uuid4().hex}" if request.param == "memory" else str(tmp_path / "place")


@pytest.mark.parametrize(
    ("name", "partition"), [("a.csv", {}), ("a", {}), ("a", {"z": "é/ %41", "a": date(2024, 1, 1)})]
)
def test_a_receipt_stands_until_its_file_changes(reported, place, name, partition):
    save([{"id": 1, "note": None}, {"id": 2, "note": "a"}], f"{place}/{name}", partition)
    [receipt] = reported[0].receipts
    assert (receipt.rows, receipt.nulls) == (2, {"id": 0, "note": 1})
    asked = [dict(sorted(receipt.partition.items()))]
    assert stamps.read(receipt.data_set, asked) == [receipt.stamp] != [""]
    save([{"id": 3}], f"{place}/{name}", partition)
    assert stamps.read(receipt.data_set, asked) == [reported[1].receipts[0].stamp] != [receipt.stamp]


def test_a_widening_restamps_the_older_partitions(reported, place):
    save([], place, {"day": "x"})
    save([{"id": 1}], place, {"day": "a/b"})
    save([{"id": 2, "new": 1}], place, {"day": "c"})
    empty, first, _ = (written.receipts[0] for written in reported)
    [restamp] = reported[2].restamps
    assert (restamp.partition, restamp.before) == ({"day": "a/b"}, first.stamp)
    assert stamps.read(first.data_set, [first.partition, empty.partition]) == [restamp.after, empty.stamp]


def test_an_upsert_is_refused_only_if_a_key_exists(reported, place, monkeypatch):
    from contextlib import nullcontext

    save([{"id": 1, "n": 1}], place, key="id")
    monkeypatch.setattr(ledger, "claim", lambda *_, **__: nullcontext("a later run saved it"))
    with pytest.raises(NbflowError, match="a later run saved it"):
        save([{"id": 2, "n": 2}, {"id": 1, "n": 0}], place, key="id")
    save([{"id": 2, "n": 2}], place, key="id")
    assert [written.receipts[0].into_empty for written in reported] == [True, False]


def test_reading_stamps_loads_neither_arrow_nor_sqlalchemy(tmp_path):
    save([{"id": 1}], tmp_path, {"day": 1})
    code = f"""
import sys
from nbflow.model.receipts import DataSet
from nbflow.in_notebook.saving import stamps
assert stamps.read(DataSet({str(tmp_path)!r}, "parquet"), [{{"day": "1"}}])[0]
assert not {{"pyarrow", "sqlalchemy", "fsspec"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
