"""A finished item answers only for the inputs that it had, and with the value that it gave."""

import pytest

from tests.resume.project import DAYS, FIFTH, SAVE, loop

ACCOUNTS = "accounts = Path('accounts').read_text().split()\nfound = {}"


@pytest.mark.parametrize(
    ("setup", "target"),
    [
        ("class Settings:\n    pass\n\nsettings = Settings()", "settings.account"),
        ("import settings", "settings.account"),
        ("import os", "os.environ['ACCOUNT']"),
    ],
    ids=["an object", "a module", "the environment"],
)
def test_accounts_in_another_order_keep_their_own_results(project, setup, target):
    project.write("settings.py", "account = None")
    project.job(
        ACCOUNTS,
        setup,
        f"def load(day):\n    return fetch({target} + day)[0]['label']",
        f"for account in accounts:\n    {target} = account\n    found[account] = list(nbflow.loop(load, DAYS))",
        "nbflow.output(**found)",
    )
    project.write("accounts", "eu us")
    project.fail(at=f"us{FIFTH}")
    project.write("accounts", "us eu")

    assert project.resume()["outputs"] == {account: [account + day for day in DAYS] for account in ("eu", "us")}
    assert project.fetched() == [f"us{FIFTH}"]


def test_subtasks_that_differ_only_in_a_masked_value_keep_their_own_results(project):
    project.job("fetch(api_key[:2])\nnbflow.output(owner=api_key[:2])", name="account.ipynb", params="api_key = ''")
    project.job(
        ACCOUNTS,
        "for account in accounts:\n"
        "    found[account] = nbflow.invoke('account.ipynb', api_key=account + '-0123456789')['owner']",
        "nbflow.output(**found)",
    )
    project.write("accounts", "eu us")
    project.fail(at="us")
    project.write("accounts", "us eu")

    assert project.resume()["outputs"] == {"eu": "eu", "us": "us"}


@pytest.mark.parametrize(
    ("setup", "rate"),
    [
        ("import helper", "helper.rate()"),
        ("from helper import rate", "rate()"),
        ("import helper\n\nclass Prices:\n    rate = helper.RATE", "Prices.rate"),
    ],
    ids=["a module's global", "a function's global", "a class attribute"],
)
def test_value_that_changed_before_the_resume_reaches_every_item(project, setup, rate):
    helper = "RATE = {}\n\ndef rate():\n    return RATE\n"
    project.write("helper.py", helper.format(2))
    project.job(setup, loop(f"return len(fetch(day)) * {rate}"), "nbflow.output(results=list(results))")
    project.fail()
    project.write("helper.py", helper.format(100))

    assert project.resume()["outputs"] == {"results": [300] * 6}
    assert project.fetched() == [FIFTH]


def test_stored_result_is_of_the_type_that_a_fresh_one_is(project):
    project.job(
        "from collections import Counter",
        loop("check(day)\nreturn Counter('aab')"),
        "nbflow.output(results=[repr(result) for result in results])",
    )
    project.fail()
    results = project.resume()["outputs"]["results"]

    assert results == [results[4]] * 6
    assert "'a': 2" in results[4]


def test_dataframe_keeps_its_values_as_a_result_and_as_an_output(project):
    columns = {"id": [9007199254740993, None], "extra": [{"a": 1}, {"b": 2}]}
    make = f"import pandas\n\ndef make():\n    return pandas.DataFrame({columns}, dtype=object)"
    project.notebook("frame.ipynb", make, "import nbflow\nnbflow.output(frame=make())")
    project.job(
        make,
        "passed = nbflow.invoke('frame.ipynb')['frame']",
        loop("check(day)\nreturn make()"),
        "nbflow.output(frames=[repr(frame.to_dict('list')) for frame in [passed, *results]])",
    )
    project.fail()

    assert project.resume()["outputs"] == {"frames": [repr(columns)] * 7}


@pytest.mark.parametrize(
    ("params", "setup", "option"),
    [
        (None, "key = nbflow.secret('VENDOR')", None),
        ("import nbflow\nvendor: nbflow.Secret = ''", "key = vendor", "vendor"),
        ("password = ''", "key = password", "password"),
        ("db = ''", "key = db", "db"),
    ],
    ids=["secret()", "an annotated parameter", "the run's own parameter", "a password in a parameter's URL"],
)
def test_rotated_secret_keeps_finished_work(project, params, setup, option):
    def give(value):
        if option:
            return ["-p", option, f"postgresql://ann:{value}@localhost/shop" if option == "db" else value]
        project.env["VENDOR"] = value
        return []

    project.job(
        setup,
        "api = nbflow.Api(URL, auth=nbflow.Bearer(key))",
        loop(f"assert key\nreturn {SAVE}"),
        params=params,
    )
    project.fail(*give("first-0123456789"))
    project.fail_once(DAYS[0])  # if its body runs at all
    project.resume(*give("second-0123456789"))

    assert project.fetched() == [FIFTH]
    assert project.saved() == project.served()


def test_rotated_secret_keeps_a_finished_subtask(project):
    project.job("fetch('first')", name="first.ipynb", params="api_key = ''")
    project.job("nbflow.invoke('first.ipynb', api_key=nbflow.secret('VENDOR'))", "check('end')")
    project.env["VENDOR"] = "first-0123456789"
    project.fail(at="end")
    project.env["VENDOR"] = "second-0123456789"
    project.resume()

    assert project.fetched() == []
