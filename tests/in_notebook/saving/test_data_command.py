import json

LOAD = """
import nbflow

def fetch(day):
    assert day.day != 2
    nbflow.save([{"id": 1}, {"id": 2}], nbflow.secret("DB"), table="orders", partition={"date": day})

nbflow.loop(fetch, nbflow.dates("2024-01-01", "2024-01-04"))
"""


def test_a_server_is_asked_with_the_password_from_the_environment(work, postgres):
    work.notebook("load.ipynb", LOAD)
    work.env["DB"] = postgres.url
    work.run("load.ipynb", status=1)
    postgres("DELETE FROM orders WHERE date = '2024-01-04'")
    [orders] = json.loads(work.nbflow("data", "--json").stdout)
    assert (orders["rows"], orders["failed"], orders["missing"]) == (
        4,
        [{"date": "2024-01-02"}],
        [{"date": "2024-01-04"}],
    )
    del work.env["DB"]
    assert "its password is not stored" in work.nbflow("data", status=2).stderr
    assert json.loads(work.nbflow("data", postgres.url, "--json").stdout) == [orders]
