"""Masking changes what is shown, never a value, a key or a claim. What a body captures is not stored."""

from tests.resume.project import FIFTH, SAVE, loop

PASSWORD = "hunter2-9f8e7d6c"


def places_with_the_password(project, *results):
    """Of the store's files, the report and what the commands printed, those that hold it."""
    project.nbflow("report", "-o", "report.html")
    files = [project / "report.html", *(path for path in (project / "nbflow-runs").rglob("*") if path.is_file())]
    printed = {str(result.args): result.text.encode() for result in (*results, project.nbflow("show", "--json"))}
    contents = printed | {path.name: path.read_bytes() for path in files}
    return [name for name, content in contents.items() if PASSWORD.encode() in content]


def test_masked_values_name_partitions_of_their_own(project):
    project.job(
        "def load(token):\n    return nbflow.invoke('coin.ipynb', token=token)['rows']",
        "nbflow.output(rows=list(nbflow.loop(load, ['USDC', 'WETH'])))",
    )
    save = "return nbflow.save(fetch(token), 'out/orders', partition={'coin': token, 'date': day})"
    saving = (loop(save, items="DAYS[:1]"), "nbflow.output(rows=sum(results))")
    project.job(*saving, name="coin.ipynb", params="token = ''")
    project.fail(at="WETH")

    assert project.resume()["outputs"] == {"rows": [3, 3]}
    assert project.fetched() == ["WETH"]
    assert sorted(path.name for path in (project / "out/orders").glob("coin=*")) == ["coin=USDC", "coin=WETH"]
    assert project.saved() == project.served(["USDC", "WETH"])


def test_items_that_hold_a_password_are_masked_and_told_apart(project):
    project.env["HIDDEN"] = PASSWORD[::-1]
    project.job(
        """
        import os

        word = os.environ["HIDDEN"][::-1]
        items = [f"postgresql://etl:{word}a@db/x", f"postgresql://etl:{word}b@db/x"]
        items += [{"password": word + "c"}, {"password": word + "d"}]
        if Path("reversed").exists():
            items.reverse()

        def load(item):
            letter = item["password"][-1] if isinstance(item, dict) else item[-6]
            return fetch(letter)[0]["label"]
        """,
        "nbflow.output(letters=''.join(nbflow.loop(load, items)))",
    )
    project.fail_once("b")
    failed = project.nbflow("run", "job.ipynb", status=1)
    assert places_with_the_password(project, failed) == []

    project.fetched()
    project.write("reversed", "")
    assert project.resume()["outputs"] == {"letters": "dcba"}
    assert project.fetched() == ["b"]


def test_what_a_body_captures_is_stored_nowhere(project):
    project.write("login", PASSWORD)
    project.job(
        """
        word = Path("login").read_text()
        auth = ("etl", word)
        connection = f"Server=db;Uid=etl;Pwd={word}"
        session = requests.Session()
        session.cookies["sid"] = word
        """,
        loop(f"assert auth and connection and session.cookies\nreturn {SAVE}"),
    )
    project.fail_once(FIFTH)
    failed = project.nbflow("run", "job.ipynb", status=1)

    assert places_with_the_password(project, failed) == []
