import pandas as pd
import pytest

from tests.workspace import of_kind


def fetching(work, body, items):
    """A notebook that saves once for each (account, day) pair."""
    return work.notebook(
        "fetch.ipynb",
        "import datetime, os, nbflow",
        f"def fetch(pair):\n    account, day = pair\n    return {body}",
        f"nbflow.loop(fetch, {items}, workers=4)",
    )


def test_two_items_that_replace_one_partition_are_an_error(work):
    body = "nbflow.save([{'account': account}], './data' if account == 'a' else os.path.abspath('data'), {'date': day})"
    tree = work.run(fetching(work, body, "[('a', '2024-01-01'), ('b', datetime.date(2024, 1, 1))]"), status=1)
    items = sorted(of_kind(tree, "item"), key=lambda item: item["status"])
    assert [item["status"] for item in items] == ["failed", "succeeded"]
    assert "data/date=2024-01-01" in str(items[0]["error"])
    assert len(pd.read_parquet(work / "data")) == 1


@pytest.mark.parametrize(
    ("options", "accounts", "expected"),
    [("", "aa", ["a"]), ("key='account'", "ab", ["a", "b"])],
    ids=["the same item twice", "upserts"],
)
def test_saves_that_lose_nothing_may_share_a_partition(work, options, accounts, expected):
    body = f"nbflow.save([{{'account': account}}], 'data', {{'date': day}}, {options})"
    work.run(fetching(work, body, [(account, "2024-01-01") for account in accounts]))
    assert sorted(pd.read_parquet(work / "data").account) == expected


def test_a_database_password_is_in_nothing_that_the_run_writes(work, postgres):
    work.env["SHOP"] = postgres.url
    body = "nbflow.save([{'account': account}], os.environ['SHOP'], {'date': day}, 't'), print(os.environ['SHOP'])"
    result = work.nbflow("run", fetching(work, body, [("a", 1), ("b", 1)]), status=1)
    assert postgres("select count(*) from t") == [(1,)]
    assert "s3cr" not in result.text
    assert not [path for path in (work / "nbflow-runs").rglob("*") if path.is_file() and b"s3cr" in path.read_bytes()]
